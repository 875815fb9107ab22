"""Structures at sizes where a dense matrix is out of the question."""

import jax
import numpy as np
import pytest
import scipy.stats

import gaussjax as gj
from tests.helpers import close, definite, dense_log_prob, shaped, working_memory

LARGE = {
    "Diagonal": (gj.Diagonal, shaped(10**6)),
    "LowRank": (gj.LowRank, shaped(10**5, 20), shaped(10**5)),
    "Kronecker": (gj.Kronecker, shaped(300, 300), shaped(300, 300)),
}


@pytest.mark.parametrize("name", LARGE)
def test_operations_fit_in_a_gigabyte(name):
    structure, *arrays = LARGE[name]

    def work(*arrays):
        p = gj.MVN(0, structure(*arrays))
        x = p.sample(jax.random.key(0))
        results = [
            jax.value_and_grad(gj.MVN.log_prob)(p, x),
            p.kl_divergence(gj.MVN(x, gj.Isotropic(1, p.dim))),
        ]
        if structure is not gj.Kronecker:
            results += [
                p.marginalize(keep=slice(0, None, 2)),
                p.condition(slice(0, None, 2), x[::2]),
            ]
        return results

    assert working_memory(work, *arrays) < 5e8


def test_a_large_low_rank_density(rng):
    factor, x = rng.normal(size=(10**5, 20)), rng.normal(size=10**5)
    basis, singular_values, _ = np.linalg.svd(factor, full_matrices=False)
    along = x @ basis
    expected = (
        scipy.stats.norm(0, np.sqrt(singular_values**2 + 2)).logpdf(along).sum()
        - (x @ x - along @ along) / 4
        - (len(x) - 20) * np.log(4 * np.pi) / 2
    )
    close(gj.MVN(0, gj.LowRank(factor, 2)).log_prob(x), expected)


def test_a_large_kronecker_density(rng):
    left, right, x = definite(rng, 300), definite(rng, 300), rng.normal(size=(300, 300))
    expected = scipy.stats.matrix_normal(rowcov=left, colcov=right).logpdf(x)
    close(gj.MVN(0, gj.Kronecker(left, right)).log_prob(x.ravel()), expected)


def test_kronecker_of_structures(rng):
    factor, matrix, x = rng.normal(size=(3, 1)), definite(rng, 2), rng.normal(size=12)
    p = gj.MVN(0, gj.Kronecker(gj.LowRank(factor, 1), gj.Kronecker(gj.Isotropic(2, 2), matrix)))
    dense = np.kron(factor @ factor.T + np.eye(3), np.kron(2 * np.eye(2), matrix))
    close(p.log_prob(x), dense_log_prob(x, np.zeros(12), dense))
    close(np.cov(p.sample(jax.random.key(0), 50_000).T), dense, 0.03)


def test_regression_on_many_rows_builds_no_square_of_them(rng):
    design, y = rng.normal(size=(200_000, 3)), rng.normal(size=200_000)
    posterior = gj.LinearGaussian(design, 2).posterior(gj.MVN(0, gj.Isotropic(1, 3)), y)
    close(posterior.mean, np.linalg.solve(design.T @ design + 2 * np.eye(3), y @ design))


@pytest.mark.parametrize(
    "call",
    [
        lambda: gj.MVN(0, gj.Isotropic(1, 10**6)).covariance,
        lambda: gj.MVN(0, gj.LowRank(np.ones((10**6, 1)), 1)).precision,
        lambda: gj.MVN(0, gj.Kronecker(np.eye(1000), np.eye(1000))).condition([0], [0]),
        lambda: gj.MVN(0, gj.Isotropic(1, 10**6)).sample(jax.random.key(0), 10**6),
    ],
)
def test_dense_work_is_refused_with_its_size(call):
    with pytest.raises(ValueError, match=r"needs about [\d,.]+ GB"):
        call()
