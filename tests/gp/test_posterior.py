"""Updating, leaving out, drawing functions, and unknown trends."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from gaussjax import kernels
from tests.helpers import all_nan, check_derivatives, close, dense_gp, moments, rbf

GP = gj.GP(kernels.RBF(), 0.1)
KEY = jax.random.key(0)


def data(rng, count):
    return rng.normal(size=(count, 2)), rng.normal(size=count), rng.normal(size=(3, 2))


def dense_kriging(X, y, Z, noise=0.1):
    """The restricted evidence, and the latent moments, with an unknown plane as the mean."""
    H, G = (np.column_stack([np.ones(len(a)), a]) for a in (X, Z))
    C, cross = rbf(X, X) + noise * np.eye(len(X)), np.vstack([rbf(X, Z), G.T])
    system = np.block([[C, H], [H.T, np.zeros((3, 3))]])
    weights = np.linalg.solve(system, np.append(y, np.zeros(3)))
    terms = np.linalg.slogdet(system)[1] + y @ weights[:-3] + (len(y) - 3) * np.log(2 * np.pi)
    return -terms / 2, weights @ cross, rbf(Z, Z) - cross.T @ np.linalg.solve(system, cross)


@pytest.mark.parametrize(
    ("old", "more"), [(7, 3), (47, 4), pytest.param(600, 2, marks=pytest.mark.broad)]
)
def test_an_update_equals_a_refit_across_layouts(old, more, rng):
    X, y, Z = data(rng, old + more)
    posterior = GP.condition(X[:old], y[:old]).update(X[old:], y[old:])
    close(moments(posterior.joint(Z)), dense_gp(X, y, Z)[1:])


def test_updates_in_a_scan_with_masks_known_noise_and_a_batch_of_targets(rng):
    X, _, Z = data(rng, 52)
    Y, known, seen = rng.normal(size=(2, 52)), rng.uniform(size=52), np.arange(52) % 5 != 1
    start = GP.condition(X[:2], Y[:, :2], seen[:2], known[:2]).with_capacity(55)
    rows = X[2:, None], np.where(seen, Y, np.nan).T[2:, :, None], seen[2:, None], known[2:, None]
    end = jax.lax.scan(lambda posterior, row: (posterior.update(*row), None), start, rows)[0]
    for y, mean in zip(Y, end.predict_mean(Z), strict=True):
        close(mean, dense_gp(X[seen], y[seen], Z, noise=0.1 + known[seen])[1])


def test_a_full_posterior_refuses_more():
    full = GP.condition([0.0], [1.0]).with_capacity(1)
    with pytest.raises(ValueError, match="room for only 1"):
        full.update([1.0], [2.0])
    assert all_nan(jax.jit(lambda p: p.update([1.0], [2.0]).weights)(full))
    with pytest.raises(ValueError, match="could not be factorised"):
        GP.replace(noise_variance=0).condition([0.0], [1.0]).update([0.0], [2.0])


@pytest.mark.parametrize(("mean", "oracle"), [(0.0, dense_gp), (gj.LinearTrend(), dense_kriging)])
def test_leave_one_out_equals_refitting_without_each_point(mean, oracle, rng):
    X, y, _ = data(rng, 50)
    left_out = GP.replace(mean=mean).condition(X, y).leave_one_out()
    refits = [oracle(np.delete(X, i, 0), np.delete(y, i), X[i : i + 1]) for i in range(50)]
    close(left_out.mean, [refit[1][0] for refit in refits])
    close(left_out.variance, [refit[2][0, 0] + 0.1 for refit in refits])


def test_universal_kriging_far_from_the_origin_with_gaps_and_an_update(rng):
    X, y, Z = (np.round(a * 1024) / 1024 for a in data(rng, 20))
    seen, gp = np.arange(20) % 4 != 0, GP.replace(mean=gj.LinearTrend())
    evidence, mean, covariance = dense_kriging(X[seen], y[seen], Z)
    X, y, Z = X + 2**30, np.where(seen, y, np.nan), Z + 2**30
    posterior = gp.condition(X[:17], y[:17], seen[:17]).update(X[17:], y[17:])
    close(gp.log_marginal_likelihood(X, y, seen), evidence)
    close(moments(posterior.joint(Z)), (mean, covariance))
    close(posterior.predict_latent(Z).variance, np.diag(covariance))


def test_derivatives_of_the_restricted_evidence(rng):
    gp = GP.replace(mean=gj.LinearTrend())
    check_derivatives(lambda a: a[0].log_marginal_likelihood(*a[1:]), (gp, *data(rng, 10)[:2]))


def test_a_trend_that_the_inputs_do_not_determine_raises():
    with pytest.raises(ValueError, match="determine its slopes"):
        GP.replace(mean=gj.LinearTrend()).condition([[0, 1], [1, 1], [2, 1]], [1, 2, 3])


ALL_KERNELS = (
    kernels.RBF([0.7, 2]) * kernels.Periodic(0.8, period=3)
    + kernels.Matern12(active_dims=[1]) * kernels.Linear(0.5)
    + kernels.Matern32() * kernels.Constant(2)
    + kernels.Matern52(0.5)
    + kernels.RationalQuadratic(alpha=0.7)
    + kernels.Polynomial(2, 0.5, 0.3)
)


@pytest.mark.broad
def test_random_features_reproduce_every_kernel(rng):
    X = rng.normal(size=(5, 2))

    @jax.jit
    def sampled(kernel):
        return [term._features(KEY, 200_000, X[0])(X) for term in kernel.terms]

    for features, gram in zip(
        sampled(ALL_KERNELS), jax.jit(lambda k: [t(X) for t in k.terms])(ALL_KERNELS), strict=True
    ):
        close(np.inner(features, features) / 200_000, gram, 0.015)


def test_sampled_functions_have_the_posterior_moments_and_slopes(rng):
    X, y, Z = data(rng, 10)
    batch = GP.replace(mean=gj.LinearTrend()).condition(X, np.tile(y, (20_000, 1)))
    f = batch.sample_function(KEY, features=64)
    _, mean, covariance = dense_kriging(X, y, Z)
    draws, slopes = jax.jvp(f, (Z,), (jnp.ones_like(Z),))
    close(draws.mean(0), mean, 0.03)
    close(np.cov(draws.T), covariance, 0.03)
    close(slopes, (f(Z + 1e-6) - f(Z - 1e-6)) / 2e-6, 1e-6)


@pytest.mark.broad
@pytest.mark.parametrize(
    "model",
    [
        gj.MarkovGP(kernels.Matern12(), 0.3),
        gj.SparseGP(kernels.RBF(), [0, 1.5], 0.3),
        gj.LatentGP(kernels.RBF(), gj.Poisson),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_other_models_draw_functions_with_their_own_moments(model):
    posterior, Z = model.condition([1, 0, 2], [3, 0, 1]), [0.2, 1.1, 4]
    draws = jax.vmap(lambda key: posterior.sample_function(key, 16)(Z))(
        jax.random.split(KEY, 20_000)
    )
    latent = posterior.predict_latent(Z)
    close((draws.mean(0), draws.var(0)), (latent.mean, latent.variance), 0.03)
