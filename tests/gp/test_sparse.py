import jax
import numpy as np
import pytest

import gaussjax as gj
from gaussjax.kernels import RBF
from tests.helpers import (
    check_derivatives,
    close,
    dense_gp,
    moments,
    rbf,
    shaped,
    working_memory,
)


def titsias(X, y, noise, U, Z):
    """The bound, and the latent mean and covariance."""
    inducing, cross, new = rbf(U, U), rbf(U, X), rbf(U, Z)
    middle, pull = inducing + cross / noise @ cross.T, cross @ (y / noise)
    log_det = (
        np.log(2 * np.pi * noise).sum()
        + np.linalg.slogdet(middle)[1]
        - np.linalg.slogdet(inducing)[1]
    )
    unexplained = 1 - (cross * np.linalg.solve(inducing, cross)).sum(0)
    bound = (
        -(log_det + ((y**2 + unexplained) / noise).sum() - pull @ np.linalg.solve(middle, pull)) / 2
    )
    reduction = new.T @ (np.linalg.inv(inducing) - np.linalg.inv(middle)) @ new
    return bound, new.T @ np.linalg.solve(middle, pull), rbf(Z, Z) - reduction


def test_masked_rows_in_chunks_and_in_a_stream_with_coinciding_points(rng):
    X, y, U, Z = (
        rng.uniform(0, 9, (2500, 3)),
        rng.normal(size=2500),
        rng.uniform(0, 9, (130, 3)),
        np.eye(3),
    )
    known, seen = rng.uniform(size=2500), np.arange(2500) % 3 > 0
    bound, *expected = titsias(X[seen], y[seen], 0.1 + known[seen], U, Z)
    gp = gj.SparseGP(RBF(), np.vstack([U[:3], U]), 0.1)
    data = np.where(seen[:, None], X, np.nan), np.where(seen, y, np.nan), seen, known
    close(gp.log_marginal_likelihood(*data), bound)
    posterior = gp.condition(*(a[:100] for a in data)).update(*(a[100:] for a in data))
    close((posterior.log_marginal_likelihood, *moments(posterior.joint(Z))), (bound, *expected))


@pytest.mark.parametrize("points", [lambda X: X, len])
def test_the_data_as_inducing_points_give_the_exact_gp(points, rng):
    X, y, Z = rng.uniform(0, 5, 60), rng.normal(size=60), np.array([0.3, 4])
    evidence, mean, covariance = dense_gp(X, y, Z)
    posterior = gj.SparseGP(RBF(), points(X), 0.1).condition(X, y)
    latent = posterior.predict_latent(Z)
    close(
        (posterior.log_marginal_likelihood, latent.mean, latent.variance),
        (evidence, mean, np.diag(covariance)),
        1e-7,
    )


def test_derivatives(rng):
    X, y = rng.normal(size=(2, 30))

    def results(gp):
        return gp.log_marginal_likelihood(X, y), gp.condition(X, y).predict([0.5])

    check_derivatives(results, gj.SparseGP(RBF(), [-1, 0.2, 1], 0.3))


def test_each_chosen_point_had_the_most_variance_left(rng):
    X = rng.normal(size=(50, 2))
    chosen = np.asarray(gj.choose_inducing_points(RBF(2), X, 6))
    for count in range(1, 6):
        left = np.diag(dense_gp(chosen[:count], np.zeros(count), X, 2, noise=0)[2])
        close(chosen[count], X[left.argmax()])


@pytest.mark.broad
def test_the_gradient_of_a_million_rows_needs_little_memory(rng):
    gp = gj.SparseGP(RBF(np.ones(8)), rng.normal(size=(512, 8)))
    assert (
        working_memory(
            jax.grad(gj.SparseGP.log_marginal_likelihood), gp, shaped(10**6, 8), shaped(10**6)
        )
        < 2e8
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.SparseGP(RBF(), 2.5), "positive integer"),
        (lambda: gj.SparseGP(RBF(), [[0, 1]]).condition([1], [1]), "1 columns like X"),
        (lambda: gj.SparseGP(RBF(), [0], 0).log_marginal_likelihood([1], [1]), "must be positive"),
        (lambda: gj.GP(RBF()).condition(*np.zeros((2, 10**6))), "SparseGP.*MarkovGP"),
        (lambda: gj.fit(gj.GP(RBF()), *np.zeros((2, 10**6))), "Fitting an exact GP needs"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
