import re

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import gaussjax as gj
from gaussjax.kernels import RBF, Matern32, Matern52
from tests.helpers import (
    check_derivatives,
    close,
    dense_gp,
    no_compilation,
    rbf,
    shaped,
    working_memory,
)


@pytest.mark.parametrize(
    ("n", "m"), [(1, 1), (8, 3), (9, 3), (16, 3), (17, 3), (49, 5), (531, 1027)]
)
def test_matches_the_dense_formulas(n, m, rng):
    X, y, Z = rng.normal(size=(n, 3)), rng.normal(size=n), rng.normal(size=(m, 3))
    gp = gj.GP(RBF([0.7, 1, 2], 1.5), 0.1, mean=2.0)
    evidence, mean, covariance = dense_gp(X, y - 2, Z, [0.7, 1, 2], 1.5)
    posterior = gp.condition(X, y)
    targets, joint = posterior.predict(Z), posterior.joint(Z)
    close(gp.log_marginal_likelihood(X, y), evidence)
    close((targets.mean, targets.variance), (mean + 2, np.diag(covariance) + 0.1))
    close((joint.mean, joint.covariance), (mean + 2, covariance))


def test_latent_mean_alone_and_prior(rng):
    X, y, Z = rng.normal(size=(3, 10))
    gp = gj.GP(RBF(), 0.1)
    _, mean, covariance = dense_gp(X, y, Z)
    close(gp.condition(X, y).predict_latent(Z).variance, np.diag(covariance))
    close(gp.condition(X, y).predict_mean(Z), mean)
    close(gp.joint(X).covariance, rbf(X, X))


def test_no_data_give_the_prior_and_no_test_points_nothing():
    gp = gj.GP(RBF(variance=2), 0.5, mean=3)
    assert gp.log_marginal_likelihood([], []) == 0
    for posterior in gp.condition([], []), gp.condition([np.nan], [np.nan], observed=[False]):
        targets = posterior.predict([1])
        close((targets.mean, targets.variance), ([3.0], [2.5]))
        assert posterior.predict([]).mean.shape == (0,)


def test_known_variances_add_to_the_noise(rng):
    X, y, Z, known = *rng.normal(size=(3, 10)), rng.uniform(size=10)
    evidence, mean, covariance = dense_gp(X, y, Z, noise=0.1 + known)
    gp = gj.GP(RBF(), 0.1)
    close(gp.log_marginal_likelihood(X, y, y_variance=known), evidence)
    targets = gp.condition(X, y, y_variance=known).predict(Z)
    close((targets.mean, targets.variance), (mean, np.diag(covariance) + 0.1))


class Line(gj.Pytree):
    slope: jax.Array

    def __call__(self, x):
        return self.slope @ x


@pytest.mark.parametrize(
    "line",
    [
        lambda slope: Line(slope[None]),
        lambda slope: lambda x: slope * x,
        lambda slope: jax.tree_util.Partial(lambda w, f, x: f(w * x[0]), slope, lambda x: x),
    ],
    ids=["pytree", "closure", "pytree with a function leaf"],
)
def test_callable_means_are_differentiable_and_batch(line, rng):
    X, y, Z = rng.normal(size=(3, 10))

    def mean_at(slope):
        return gj.GP(RBF(), 0.1, mean=line(slope)).condition(X, y).predict(Z).mean.sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(mean_at)))(jnp.array([0.0, 2.0]))
    at_zero, slope = dense_gp(X, y, Z)[1].sum(), (Z - dense_gp(X, X, Z)[1]).sum()
    close((values, slopes), ([at_zero, at_zero + 2 * slope], [slope, slope]))


@pytest.mark.parametrize("n", [3, pytest.param(10, marks=pytest.mark.exhaustive), 50])
def test_derivatives_in_everything(n, rng):
    def results(args):
        gp, X, y, Z, known = args
        posterior = gp.condition(X, y, y_variance=known)
        return (
            gp.log_marginal_likelihood(X, y, y_variance=known),
            posterior.predict(Z),
            posterior.joint(Z).covariance,
        )

    gp = gj.GP(Matern52([0.7, 1, 2], 1.5), 0.2, mean=0.3)
    data = (
        rng.normal(size=(n, 3)),
        rng.normal(size=n),
        rng.normal(size=(2, 3)),
        rng.uniform(0.1, 1, n),
    )
    check_derivatives(results, (gp, *data))


def test_reverse_over_reverse_and_forward_over_forward_agree(rng):
    X, y = rng.normal(size=(10, 3)), rng.normal(size=10)

    def evidence(scales):
        return gj.GP(Matern32(scales), 0.1).log_marginal_likelihood(X, y)

    scales = jnp.array([0.7, 1, 2])
    close(
        jax.jit(jax.jacrev(jax.grad(evidence)))(scales),
        jax.jit(jax.jacfwd(jax.jacfwd(evidence)))(scales),
    )


def test_gradient_through_chunks_of_test_points(rng):
    X, y, Z = rng.normal(size=300), rng.normal(size=300), rng.normal(size=1031)
    posterior = gj.GP(RBF(), 0.1).condition(X, y)
    gradient = jax.jit(jax.grad(lambda Z: posterior.predict(Z).variance.sum()))(Z)
    above, below = (np.diag(dense_gp(X, y, Z + step)[2]) for step in (1e-5, -1e-5))
    close(gradient, (above - below) / 2e-5, 1e-6)


def test_first_derivatives_at_coincident_points():
    X, y = [[0, 0], [1, 0.5], [1, 0.5], [-0.5, 2]], [0.3, -1, -0.8, 0.6]
    gp = gj.GP(Matern32(0.8, 1.5), 0.1)
    slope = jax.grad(lambda x: gp.condition(X, y).predict(x[None]).mean[0])(jnp.array([1, 0.5]))
    close(slope, [-0.2709158524655322, -0.07282327913501024])
    close(
        jax.grad(lambda gp: gp.log_marginal_likelihood(X, y))(gp).kernel.lengthscale,
        -0.08582030166614336,
    )


def test_second_derivative_at_a_training_point():
    posterior = gj.GP(Matern52(0.5, 2), 0.05).condition([0, 0.4, 1.1], [1, -0.5, 0.25])
    close(jax.hessian(lambda x: posterior.predict([x]).mean[0])(0.4), 16.20808910580649)


def test_variance_is_never_negative():
    X, y = (
        np.linspace(0, 1, 9),
        np.array([0, 35.11, 56.94, 57.25, 35.91, 1, -34.29, -56.62, -57.54]),
    )
    half = [
        6.103507715549288e-05,
        6.103414672143389e-05,
        6.1031125124044364e-05,
        6.102685827733848e-05,
    ]
    expected = [*half, 6.1024754182703306e-05, *half[::-1]]
    gp = gj.GP(RBF(0.25, 4096), 2.0**-14)
    close(gp.condition(X, y).predict_latent(X).variance, expected, 1e-5)
    single = gp.condition(X.astype(np.float32), y.astype(np.float32)).predict_latent(X)
    assert single.variance.dtype == np.float32
    assert (single.variance >= 0).all()
    assert np.isfinite(single.stddev).all()
    np.testing.assert_allclose(single.variance, expected, atol=0.004)


def test_a_factorisation_beyond_float32_says_so():
    X = np.arange(24, dtype=np.float32) / 16
    y = np.cos(2 * X.astype(float)).astype(np.float32)
    gp = gj.GP(RBF(1, 25), 1e-6)
    with pytest.raises(ValueError, match=r"could not be factorised.*noise_variance.*float64"):
        gp.condition(X, y)
    latent = gp.condition(X.astype(float), y).predict_latent([0.53125])
    close((latent.mean, latent.variance), ([0.4866806126382813], [1.937281284751671e-07]), 1e-6)
    close(gp.log_marginal_likelihood(X.astype(float), y), 101.78930809066861, 1e-6)


def test_float32_keeps_full_precision_products():
    y = [0.02, 0.459, 0.861, 0.977, 0.929, 0.578, 0.161, -0.371, -0.737, -0.998, -0.939, -0.726]
    latent = (
        gj.GP(RBF(), 1e-4)
        .condition(np.arange(12, dtype=np.float32) / 4, y)
        .predict_latent([0.375, 1.625])
    )
    assert latent.mean.dtype == np.float32
    np.testing.assert_allclose(latent.mean, [0.6753997795302852, -0.11105769502474161], atol=1e-3)
    np.testing.assert_allclose(
        latent.variance, [5.518038631590381e-05, 4.171488183612347e-05], atol=2e-6
    )


@pytest.mark.parametrize("unit", [1e-100, 1e-5, 1, 1e100])
def test_there_is_no_jitter(unit):
    gp, data = gj.GP(RBF(1, unit**2), 0.1 * unit**2), ([0, 1, 2.5], unit * np.array([0.5, -0.2, 1]))
    latent = gp.condition(*data).predict_latent([0.5, 2])
    close(latent.mean / unit, [0.08935895989781664, 0.5264106495644084])
    close(latent.variance / unit**2, [0.08415374831897253, 0.15812869431979476])
    close(gp.log_marginal_likelihood(*data), -3.6166437186618436 - 3 * np.log(unit))


@pytest.mark.parametrize("unit", [1e-15, 1e15])
@pytest.mark.parametrize("n", [1, 2, 8, 20])
def test_float32_in_extreme_units(n, unit, rng):
    X, y = rng.normal(size=(2, n)).astype(np.float32)
    targets = gj.GP(RBF(1, unit**2), 0.1 * unit**2).condition(X, unit * y).predict([0.3])
    _, mean, covariance = dense_gp(X.astype(float), y, [0.3])
    close((targets.mean / unit, targets.variance / unit**2), (mean, covariance[0] + 0.1), 1e-4)


@pytest.mark.parametrize("n", [4, 12, 60])
def test_repeated_inputs_need_noise(n, rng):
    X, y = 3 * np.arange(float(n)), rng.normal(size=n)
    close(gj.GP(RBF(), 0).condition(X, y).predict(X).mean, y)
    X[-1] = X[1]
    close(gj.GP(RBF(), 0.1).log_marginal_likelihood(X, y), dense_gp(X, y, X)[0])
    for variance in 0.3, 1, 7:
        with pytest.raises(ValueError, match="repeated inputs"):
            gj.GP(RBF(1, variance), 0).log_marginal_likelihood(X, y)


@pytest.mark.parametrize("n", [500, 1100])
def test_blocked_solves_are_as_accurate_as_a_plain_one(n):
    X, Z = np.linspace(0, 5, n), np.linspace(0.3, 4.7, 150)
    variance = gj.GP(RBF(), 1e-10).condition(X, np.sin(X)).predict_latent(Z).variance
    plain = np.diag(dense_gp(X, np.sin(X), Z, noise=1e-10)[2])
    assert 1e-13 < plain.min() < plain.max() < 1e-10
    assert abs(variance - plain).max() < 1e-14


@pytest.mark.parametrize("n", [8, 16])
def test_unrolled_solves_are_accurate_when_ill_conditioned(n):
    X = np.linspace(0, 1, n)

    def k(A, B):
        return mpmath.matrix([[mpmath.exp(-((mpmath.mpf(a) - b) ** 2) / 2) for b in B] for a in A])

    with mpmath.workdps(50):
        exact = float(
            1 - (k([0.47], X) * (k(X, X) + 1e-10 * mpmath.eye(n)) ** -1 * k(X, [0.47]))[0]
        )
    batch = np.broadcast_to(X[:, None], (1024, n, 1))
    variance = gj.GP(RBF(), 1e-10).condition(batch, np.sin(X)).predict_latent([0.47]).variance
    assert abs(variance - exact).max() < 2e-15 < 1e-3 * exact


def test_a_second_call_compiles_nothing(rng):
    def work(value, X):
        gp = gj.GP(RBF(value) + Matern32(), value)
        return gp.log_marginal_likelihood(X, X), gp.condition(X, X).predict(X).interval(0.9)

    work(1, [1, 2, 3])
    with no_compilation():
        work(np.float64(2), rng.normal(size=3))


def test_prediction_memory_does_not_grow_with_the_test_points():
    posterior = jax.eval_shape(gj.GP(RBF(np.ones(8))).condition, shaped(2000, 8), shaped(2000))
    fewer, more = (
        working_memory(gj.GPPosterior.predict, posterior, shaped(m, 8)) for m in (10**6, 10**7)
    )
    assert more < 1.1 * fewer < 1e9


def test_prediction_from_few_points_is_linear_in_memory():
    posterior = gj.GP(RBF()).condition(np.arange(8), np.ones(8))
    fewer, more = (
        working_memory(gj.GPPosterior.predict, posterior, shaped(m)) for m in (1000, 2000)
    )
    assert more <= 2.2 * fewer


def test_the_mean_alone_solves_nothing():
    posterior = jax.eval_shape(gj.GP(RBF()).condition, shaped(100), shaped(100))

    def solves(function):
        text = jax.jit(function).lower(posterior, shaped(10**4)).compile().as_text()
        return re.search(r'custom_call_target="[^"]*(trsm|triangularSolve)', text)

    assert solves(lambda p, Z: p.predict(Z).variance)
    assert not solves(lambda p, Z: p.predict(Z).mean)
    assert not solves(gj.GPPosterior.predict_mean)


# Distances are unrolled up to 16 inputs, and take a loop with its own buffers above that.
@pytest.mark.parametrize("inputs", [(4, 16), (40, 80)])
def test_gradient_memory_does_not_grow_with_the_inputs(inputs):
    gradient = jax.grad(gj.GP.log_marginal_likelihood, (0, 1))
    few, many = (
        working_memory(gradient, gj.GP(RBF(np.ones(d))), shaped(500, d), shaped(500))
        for d in inputs
    )
    assert many < few + 2 * 500**2 * 8
