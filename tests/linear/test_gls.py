import numpy as np
import pytest
from statsmodels.datasets import longley

import gaussjax as gj
from tests.helpers import check_derivatives, close, definite, moments


def test_longley_to_ten_digits():
    """NIST's certified values."""
    data = longley.load_pandas()
    fit = gj.gls(np.column_stack([np.ones(16), data.exog]), data.endog, 1, estimate_scale=True)
    coefficients = [
        -3482258.63459582, 15.0618722713733, -0.035819179292591, -2.02022980381683,
        -1.03322686717359, -0.0511041056535807, 1829.15146461355,
    ]  # fmt: skip
    errors = [
        890420.383607373, 84.9149257747669, 0.0334910077722432, 0.488399681651699,
        0.214274163161675, 0.22607320006937, 455.478499142212,
    ]  # fmt: skip
    np.testing.assert_allclose(fit.coefficients.mean, coefficients, rtol=1e-10)
    np.testing.assert_allclose(fit.coefficients.variance**0.5, errors, rtol=1e-10)
    close(fit.scale**0.5, 304.854073561965, 1e-10)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: gj.Full(definite(rng, 6)),
        lambda rng: gj.LowRank(rng.normal(size=(6, 2)), np.arange(6)),
        lambda rng: gj.Kronecker(definite(rng, 2), definite(rng, 3)),
    ],
)
def test_estimates_and_blups_for_a_batch_of_responses(make, rng):
    structure, X, Y = make(rng), rng.normal(size=(6, 2)), rng.normal(size=(3, 6))
    V, k = np.asarray(gj.MVN(0, structure).covariance), np.array([1, 2])
    cross, precision = V[0] / 2, np.linalg.inv(V)
    covariance = np.linalg.inv(X.T @ precision @ X)
    beta = Y @ precision @ X @ covariance
    fit = gj.gls(X, Y, structure)
    close(moments(fit.coefficients), (beta, np.tile(covariance, (3, 1, 1))))
    blup, gap = fit.predict(k, cross, V[0, 0]), k - cross @ precision @ X
    close(blup.mean, beta @ k + (Y - beta @ X.T) @ precision @ cross)
    close(blup.variance[0], V[0, 0] - cross @ precision @ cross + gap @ covariance @ gap)


ONE_WAY = np.column_stack([np.ones(6), np.repeat(np.eye(2), 3, 0)]) * [1, 1e6, 1]


def test_a_rank_deficient_design_answers_only_what_is_estimable():
    fit = gj.gls(ONE_WAY, [1, 2, 3, 7, 8, 12], 1, estimate_scale=True)
    assert fit.rank == 2
    contrast = fit.estimate([0, -1e6, 1])
    close((fit.scale, contrast.mean, contrast.variance), (16 / 4, 7, 4 * 2 / 3))
    with pytest.raises(ValueError, match="not estimable"):
        fit.estimate([0, 1, 0])


def test_derivatives_at_an_orthogonal_design(rng):
    def results(arguments):
        return moments(gj.gls(*arguments[:2], gj.Diagonal(arguments[2]), True).coefficients)

    check_derivatives(results, (np.repeat(np.eye(2), 2, 0), rng.normal(size=4), np.ones(4)))
