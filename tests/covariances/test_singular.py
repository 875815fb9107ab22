import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import check_derivatives, close, dense_conditional, dense_log_prob, moments, rbf

KEY = jax.random.key(0)
TWINS = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 4]])


@pytest.mark.parametrize(
    "structure",
    [gj.Full(TWINS), gj.Semidefinite(TWINS), gj.LowRank([[1], [1], [0]], [0, 0, 4])],
    ids=repr,
)
def test_twin_coordinates(structure):
    p = gj.MVN(0, structure)
    draws = p.sample(KEY, 100)
    close(draws[:, 0], draws[:, 1], 1e-15)
    q = p.condition([0], [0.7])
    close(moments(q), ([0.7, 0], [[0.0, 0], [0, 4]]), 1e-13)
    close(q.sample(KEY, 3)[:, 0], [0.7] * 3, 1e-13)
    close(p.marginalize(keep=[0, 2]).log_prob([0, 0]), -2.5310242469692907)
    close(p.affine([[1, -1, 0], [1, 1, 0]]).variance, [0.0, 4])


@pytest.mark.parametrize(
    "call",
    [
        lambda: gj.MVN(0, TWINS).log_prob([0, 0, 0]),
        lambda: gj.MVN(0, TWINS).precision,
        lambda: gj.MVN(0, TWINS).entropy(),
        lambda: gj.MVN(0, TWINS).condition([0, 1], [1, 1]),
        lambda: gj.MVN(0, 0.1 * TWINS + 0.7 * np.ones((3, 3))).condition([0], [1]).log_prob([1, 0]),
        lambda: gj.MVN.from_precision(0, TWINS).variance,
        lambda: gj.MVN(0, gj.Diagonal([1, 0])).log_prob([0, 0]),
        lambda: gj.MVN(0, gj.Diagonal([1, 0])).condition([1], [0]),
        lambda: gj.MVN(0, gj.LowRank([[1], [2]], 0)).log_prob([1, 2]),
        lambda: gj.MVN(0, gj.Kronecker(TWINS, [[1]])).log_prob([0, 0, 0]),
        lambda: gj.MVN(0, gj.Semidefinite(TWINS)).condition([0, 1], [1, 2]),
        lambda: gj.MVN(0, gj.Semidefinite(TWINS)).partial_correlation(),
    ],
)
def test_what_needs_an_inverse_says_so(call):
    with pytest.raises(ValueError, match=r"singular.*Semidefinite"):
        call()


@pytest.mark.parametrize(
    "dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.exhaustive)]
)
def test_a_smooth_prior_on_close_points(dtype):
    x = np.linspace(0, 2, 1000)
    gram = rbf(x, x)
    p = gj.MVN(0, gram.astype(dtype))
    draws = np.asarray(p.sample(KEY, 4000))
    assert draws.dtype == dtype
    close(np.cov(draws[:, ::100].T), gram[::100, ::100], 0.08)
    assert abs(np.diff(draws, 2)).max() < 1e-3

    ends = np.array([1, -1], dtype)
    q = p.condition([0, 999], ends)
    mean, covariance = dense_conditional(np.zeros(1000), gram, [0, 999], ends)
    close(moments(q), (mean, covariance), 1e-5)
    close(np.var(q.sample(KEY, 4000), 0), np.diag(covariance), 0.08)


@pytest.mark.parametrize("noise", [0, 1e-8])
def test_a_posterior_made_of_rounding_errors_can_be_sampled_and_mapped(noise):
    X, Z = np.linspace(0, 4, 11), np.linspace(-1, 5, 61)
    joint = gj.GP(gj.kernels.RBF(), noise).condition(X, np.sin(X)).joint(Z)
    close(np.var(joint.sample(KEY, 4000), 0), joint.variance, 0.08)
    close(joint.sample(KEY)[10:51:4], np.sin(X), 1e-3)
    steps = joint.affine(np.diff(np.eye(61), 2, 0))
    close(np.var(steps.sample(KEY, 4000), 0), steps.variance, 0.08)


def test_negative_eigenvalues_at_rounding_level_count_as_zero():
    p = gj.MVN([1, 2], [[-1e-17, 1e-17], [1e-17, 4]])
    assert p.variance[0] == 0
    assert p.sample(KEY)[0] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("size", "rank"), [(3, 2), pytest.param(12, 11, marks=pytest.mark.exhaustive), (60, 20)]
)
def test_the_rank_does_not_depend_on_units(size, rank, dtype, rng):
    factors = rng.normal(size=(50, size, rank)) * 10 ** rng.uniform(-6, 6, (50, size, 1))
    p = gj.MVN(0, gj.Semidefinite((factors @ factors.mT).astype(dtype)))
    # The entropy exceeds the negative log density at the mean by half the rank.
    np.testing.assert_allclose(2 * (p.entropy() + p.log_prob(p.mean)), rank, atol=0.01)
    z = rng.normal(size=(50, rank))
    x = np.einsum("bij,bj->bi", factors, z).astype(dtype)
    close(p.mahalanobis_squared(x), (z**2).sum(1), 1e4 * np.finfo(dtype).eps)


def test_densities_on_the_support(rng):
    factor, mean = rng.normal(size=(5, 3)), rng.normal(size=5)
    covariance, x = factor @ factor.T, mean + factor @ rng.normal(size=3)
    p, seen = gj.MVN(mean, gj.Semidefinite(covariance)), np.arange(5) != 2
    close(p.log_prob(x), dense_log_prob(x, mean, covariance))
    close(p.log_prob(x, seen), dense_log_prob(x[seen], mean[seen], covariance[np.ix_(seen, seen)]))
    close(p.precision, np.linalg.pinv(covariance, 1e-12))
    assert p.log_prob(x + 1e-4) == -np.inf
    close(p.kl_divergence(gj.MVN(mean, gj.Semidefinite(2 * covariance))), 1.5 * (np.log(2) - 0.5))
    assert (
        p.kl_divergence(gj.MVN(mean, np.eye(5)))
        == gj.MVN(mean, np.eye(5)).kl_divergence(p)
        == np.inf
    )
    assert p.kl_divergence(gj.MVN(mean, gj.Semidefinite(np.diag([1, 1, 1, 0, 0])))) == np.inf


def test_the_pseudo_determinant_in_mixed_units():
    direction = np.array([1e-8, 1, 1e8])
    p = gj.MVN(0, gj.Semidefinite(np.outer(direction, direction)))
    close(p.log_prob(direction), -(1 + np.log(2 * np.pi * direction @ direction)) / 2)


def test_conditioning_on_a_singular_block(rng):
    factor = rng.normal(size=(6, 4))
    factor[3] = factor[0] - 2 * factor[1]
    covariance, x, given = factor @ factor.T, factor @ rng.normal(size=4), [3, 0, 1]
    p, expected = (
        gj.MVN(0, gj.Semidefinite(covariance)),
        dense_conditional(np.zeros(6), covariance, given, x[given]),
    )
    q = p.condition(given, x[given])
    close(moments(q), expected)
    close(q.log_prob(x[[2, 4, 5]]), dense_log_prob(x[[2, 4, 5]], *expected))
    close(moments(p.impute(x, np.isin(range(6), given)).marginalize(drop=given)), expected)
    close(
        moments(
            gj.LinearGaussian(np.eye(6)[given], 0).posterior(p, x[given]).marginalize(drop=given)
        ),
        expected,
    )


def test_derivatives_that_keep_the_rank(rng):
    def results(factor):
        p = gj.MVN(0, gj.Semidefinite(factor @ factor.T))
        return p.log_prob(factor.sum(1)), p.sample(KEY)

    check_derivatives(results, rng.normal(size=(4, 2)) * [[1], [2], [3], [4]])


def test_a_singular_member_leaves_the_others_alone():
    draws = jax.vmap(lambda c: gj.MVN(0, c).sample(KEY))(jnp.stack([TWINS, TWINS + np.eye(3)]))
    close(draws[0], gj.MVN(0, TWINS).sample(KEY))
    close(draws[1], np.linalg.cholesky(TWINS + np.eye(3)) @ jax.random.normal(KEY, (3,)))


def test_low_rank_gradients_with_a_zero_on_the_diagonal(rng):
    factor, noise, x = rng.normal(size=(5, 2)), np.array([1, 0, 2, 1, 0.5]), rng.normal(size=5)
    inverse = np.linalg.inv(factor @ factor.T + np.diag(noise))
    slope = (np.outer(inverse @ x, inverse @ x) - inverse) / 2
    gradient = jax.grad(gj.MVN.log_prob)(gj.MVN(0, gj.LowRank(factor, noise)), x).structure
    close((gradient.factor, gradient.diagonal), (2 * slope @ factor, np.diag(slope)))
