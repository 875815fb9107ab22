"""The kinds of input on which other libraries fail, put to every model that can meet them."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from gaussjax.kernels import Constant, Matern32, Matern52
from tests.helpers import all_nan, close, member, shaped, working_memory

pytestmark = pytest.mark.broad


class Gaussian(gj.ExpFamily):
    """N(η, 1), under which Laplace's approximation is exact."""

    eta: jax.Array = gj.field(gj.REAL, rank=0, default=0.0)

    def u(self, x):
        return x

    def log_h(self, x):
        return -(x**2 + np.log(2 * np.pi).item()) / 2

    def log_partition(self, eta):
        return eta**2 / 2


# From a kernel, the noise's variance and the data, a posterior. The latent one needs a noise of 1.
PROCESSES = {
    "GP": lambda k, noise, X, *y: gj.GP(k, noise).condition(X, *y),
    "MarkovGP": lambda k, noise, X, *y: gj.MarkovGP(k, noise).condition(X, *y),
    "SparseGP": lambda k, noise, X, *y: gj.SparseGP(k, X, noise).condition(X, *y),
    "LatentGP": lambda k, noise, X, *y: gj.LatentGP(k, Gaussian).condition(X, *y),
    "ridge": lambda k, noise, X, y, seen=None: gj.kernel_ridge(k, X, y, noise, observed=seen),
}
each_process = pytest.mark.parametrize("name", PROCESSES)
X, Y = np.array([0, 0.4, 1.1]), np.array([1, -0.5, 0.25])


def latent(posterior, Z):
    if isinstance(posterior, gj.RidgeFit):
        return (posterior.predict(Z),)
    normal = posterior.predict_latent(Z)
    return normal.mean, normal.variance


def dense_latent(variance, lengthscale, X, y, Z):
    """For a Matérn-5/2 kernel and a noise of 1."""

    def gram(a, b):
        r = 5**0.5 * abs(a[:, None] - b) / lengthscale
        return variance * (1 + r + r * r / 3) * np.exp(-r)

    slope = np.linalg.solve(gram(X, X) + np.eye(len(X)), gram(X, Z))
    return y @ slope, variance - (slope * gram(X, Z)).sum(0)


def close_in_part(actual, expected, tolerance=1e-9):
    close(actual, expected[: len(actual)], tolerance)


@each_process
def test_derivatives_at_a_training_point(name):
    posterior = PROCESSES[name](Matern52(0.5, 40), 1.0, X, Y)
    slope = jax.grad(lambda z: latent(posterior, z[None])[0][0])
    first, second = jax.jit(jax.value_and_grad(slope))(0.4)
    below, above = dense_latent(40, 0.5, X, Y, np.array([0.4 - 1e-6, 0.4 + 1e-6]))[0]
    close(first, (above - below) / 2e-6, 1e-7)
    close(second, 16.20808910580649)


@each_process
def test_unix_time_a_column_of_targets_and_pickling(name):
    times, new = 1.79e9 + np.array([0, 7, 19]), 1.79e9 + np.array([12, 40])
    posterior = PROCESSES[name](Matern52(10, 100), 1.0, times, Y[:, None])
    expected = dense_latent(100, 10, times, Y, new)
    close_in_part(latent(posterior, new), expected)
    for clone in pickle.loads(pickle.dumps(posterior)), copy.deepcopy(posterior):
        close_in_part(jax.jit(latent)(clone, new), expected)
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"Centre.*x64"):
        PROCESSES[name](Matern52(10, 100), 1.0, times, Y)


@each_process
def test_shapes_that_would_broadcast_and_columns_out_of_range(name):
    build = PROCESSES[name]
    with pytest.raises(ValueError, match="columns"):
        latent(build(Matern52(), 1.0, X, Y), np.ones((2, 2)))
    with pytest.raises(ValueError, match="lengthscale"):
        build(Matern52([1, 3]), 1.0, X, Y)
    with pytest.raises(ValueError, match="active_dims"):
        build(Matern52(active_dims=[1]), 1.0, X, Y)


@each_process
@pytest.mark.parametrize("variance", [2.0**26, 2.5e7])
def test_float32_near_its_limit_is_right_or_says_why(name, variance):
    """The first is sparse with little noise, and the second too dense to factorise."""
    count, lengthscale = (9, 0.25) if variance == 2**26 else (24, 100)
    X = np.linspace(0, 1, count, dtype=np.float32)
    y = np.cos(2 * X) * np.float32(variance**0.5)
    try:
        moments = latent(PROCESSES[name](Matern52(lengthscale, variance), 1.0, X, y), X)
    except ValueError as error:
        assert count == 24
        assert "float64" in str(error)  # noqa: PT017
        return
    expected = dense_latent(variance, lengthscale, *(a.astype(float) for a in (X, y, X)))
    close(moments[0], expected[0], 1e-2)
    for variances in moments[1:]:
        assert variances.min() >= 0
        np.testing.assert_allclose(variances, expected[1], atol=1e-6 * variance)


@each_process
def test_posteriors_out_of_vmap_with_gaps(name):
    seen = np.array([[True, False, True], [False, False, False], [True, True, True]])
    y, Z = np.where(seen, Y, np.nan), np.array([0.2, 0.4])
    batch = jax.vmap(lambda y, seen: PROCESSES[name](Matern52(0.5, 3), 1.0, X, y, seen))(y, seen)
    assert batch.batch_shape == (3,)
    expected = [dense_latent(3, 0.5, X[mask], Y[mask], Z) for mask in seen]
    close_in_part(latent(batch, Z), tuple(map(np.array, zip(*expected, strict=True))))


def walk(initial, drift, noise):
    return gj.StateSpace(initial, gj.LinearGaussian([[1]], drift), gj.LinearGaussian([[1]], noise))


def scalar(variance):
    return gj.MVN([0], gj.Isotropic(variance, 1))


def from_mvn(p, index=0):
    return p.mean.ravel()[index], p.variance.ravel()[index]


def from_process(gp, y):
    return member(latent(gp.condition(np.arange(len(y)), y), [0]), 0)


def from_mixed(variance, noise, y):
    # A last row, in a group of its own, is all that the fixed effect sees.
    last = np.arange(len(y) + 1) == len(y)
    model = gj.MixedModel([gj.RandomEffect(last, variance)], noise)
    return from_mvn(model.condition(last, np.append(y, y[:1])).random_effects[0])


# The posterior of one level, of the given variance, that is seen several times.
LEVELS = {
    "MarkovGP": lambda v, noise, y: from_process(gj.MarkovGP(Constant(v), noise), y),
    "SparseGP": lambda v, noise, y: from_process(gj.SparseGP(Constant(v), [0], noise), y),
    "filter": lambda v, noise, y: from_mvn(walk(scalar(v), 0, noise).filter(y), -1),
    "smoother": lambda v, noise, y: from_mvn(walk(scalar(v), 0, noise).smooth(y)),
    "MixedModel": from_mixed,
    "LinearGaussian": lambda v, noise, y: from_mvn(
        gj.LinearGaussian([[1]] * len(y), noise).posterior(scalar(v), y)
    ),
    "BayesianGLM": lambda v, noise, y: from_mvn(
        gj.BayesianGLM(scalar(v), Gaussian)
        .condition([noise**-0.5] * len(y), y / noise**0.5)
        .weights
    ),
}


@pytest.mark.parametrize("name", LEVELS)
@pytest.mark.parametrize(("dtype", "vague", "tolerance"), [("f4", 1e9, 1e-2), ("f8", 1e17, 1e-6)])
def test_a_vague_prior_a_zero_variance_and_tiny_units(name, dtype, vague, tolerance):
    y = np.array([16, 17, 15, 16, 17], dtype)
    for variance, unit in (vague, 1), (2, 1e-10), (0, 1):
        remaining = variance / (1 + len(y) * variance)
        actual = LEVELS[name](variance * unit**2, unit**2, y * unit)
        close(actual, (remaining * y.sum() * unit, remaining * unit**2), tolerance)


def evidence_of(model, *data):
    return model.log_marginal_likelihood(*data)


def series(initial=None, drift=None, noise=None):
    initial, drift, noise = (np.eye(2) if a is None else a for a in (initial, drift, noise))
    parts = (gj.LinearGaussian(np.eye(2), a) for a in (drift, noise))
    return evidence_of(gj.StateSpace(gj.MVN(0, initial), *parts), np.ones((3, 2)))


def mixed(**parts):
    return evidence_of(gj.MixedModel([gj.RandomEffect([0, 0, 1], **parts)], 9), np.ones(3), Y)


DESIGN = np.column_stack([np.ones(3), X])
TAKES_A_COVARIANCE = {
    "initial state": lambda c: series(initial=c),
    "transition": lambda c: series(drift=c),
    "observation": lambda c: series(noise=c),
    "random effect": lambda c: mixed(covariance=c, design=DESIGN),
    "relationship": lambda c: mixed(relationship=c),
    "BayesianGLM": lambda c: evidence_of(gj.BayesianGLM(gj.MVN(0, c)), DESIGN, Y > 0),
    "LinearGaussian": lambda c: (
        gj.LinearGaussian(np.eye(2), c).posterior(gj.MVN(0, 9 * np.eye(2)), Y[:2]).mean
    ),
    "a prior": lambda c: gj.LinearGaussian(np.eye(2), 9).marginal(gj.MVN(0, c)).log_prob(Y[:2]),
    "gls": lambda c: gj.gls([1, 1], Y[:2], c).coefficients.mean,
    "Kronecker": lambda c: gj.MVN(0, gj.Kronecker(c, [[1]])).log_prob(Y[:2]),
    "Wishart": lambda c: gj.Wishart(3, c).log_prob(np.eye(2)),
    "NormalWishart": lambda c: gj.NormalWishart([0, 0], 1, 3, c).entropy(),
}


@pytest.mark.parametrize("name", TAKES_A_COVARIANCE)
def test_invalid_and_singular_covariances(name):
    call, bad = TAKES_A_COVARIANCE[name], np.array([[[2, 1.5], [0, 2]], [[1, 3], [3, 1]]])
    for matrix in bad:
        with pytest.raises(ValueError, match=r"symmetric|definite"):
            call(matrix)
    singular = np.ones((2, 2))
    results = jax.jit(jax.vmap(call))(np.array([*bad, singular, singular + 1e-9 * np.eye(2)]))
    assert all_nan(results[:2])
    if name in ("gls", "Kronecker", "Wishart", "NormalWishart"):  # These need an inverse.
        assert all_nan(results[2])
    else:
        close(results[2], results[3], 1e-7)


ONES = np.ones(3)
PREDICTIONS = {
    name: lambda Z, build=build: latent(build(Matern32(), 1.0, X, Y), Z)
    for name, build in PROCESSES.items()
} | {
    "classes": lambda Z: (
        gj.LatentGP(Matern32(), gj.Categorical, classes=3).condition(X, [0, 1, 2]).predict(Z)
    ),
    "BayesianGLM": lambda Z: gj.BayesianGLM(scalar(1)).condition(X, Y > 0).predict(Z),
    "MixedModel": lambda Z: (
        gj.MixedModel([gj.RandomEffect([0, 0, 1])]).condition(ONES, Y).predict(Z, [Z.astype(int)])
    ),
    "gls": lambda Z: gj.gls(ONES, Y, 1).predict(Z[:, None], jnp.outer(Z, ONES), Z),
    "sample_function": lambda Z: (
        gj.GP(Matern32()).condition(X, Y).sample_function(jax.random.key(0))(Z)
    ),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PREDICTIONS)
def test_memory_is_at_most_linear_in_the_test_points(name):
    few, many = (working_memory(PREDICTIONS[name], shaped(m)) for m in (10_000, 100_000))
    assert many <= 11 * few + 8 * 100_000


@pytest.mark.parametrize("likelihood", [gj.Bernoulli, gj.Probit, gj.Poisson])
def test_labels_outside_the_support(likelihood):
    for model in gj.LatentGP(Matern32(), likelihood), gj.BayesianGLM(scalar(1), likelihood):
        with pytest.raises(ValueError, match=r"y must be (0 or 1 \(recode|a non-negative whole)"):
            gj.fit(model, X, [-1, 1, 1])


WAVE = np.array([520, 561, 590, 605, 605, 585, 556, 522, 475, 444, 433, 435, 454, 483.0])
TIMES, GROUPS = np.arange(14.0), np.arange(14) // 3
FITS = {
    "MarkovGP": lambda x, y: gj.fit(gj.MarkovGP(Matern32()), x, y),
    "SparseGP": lambda x, y: gj.fit(
        gj.SparseGP(Matern32(), x[::3]), x, y, freeze="inducing_points"
    ),
    "MixedModel": lambda x, y: gj.fit(gj.MixedModel([gj.RandomEffect(GROUPS, design=x)]), x**0, y),
    "LatentGP": lambda x, y: gj.fit(gj.LatentGP(Matern32(), gj.Poisson), x, WAVE),
    "BayesianGLM": lambda x, y: gj.fit(
        gj.BayesianGLM(gj.MVN(0, gj.Diagonal([1, 1])), gj.Poisson),
        np.column_stack([x**0, x]),
        WAVE,
        only="prior.covariance",
    ),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FITS)
def test_a_fit_does_not_depend_on_units(name):
    freedom = {"MixedModel": 13, "LatentGP": 0, "BayesianGLM": 0}.get(name, 14)
    plain = FITS[name](TIMES, WAVE)
    for unit in 1e-9, 1e9:
        scaled = FITS[name](TIMES * unit, WAVE * unit)
        assert scaled.converged
        shifted = scaled.log_marginal_likelihood + freedom * np.log(unit)
        np.testing.assert_allclose(shifted, plain.log_marginal_likelihood, atol=1e-3)


@pytest.mark.exhaustive
def test_a_variance_on_the_boundary_is_flagged():
    y = np.array([1.0, -1] * 5)
    best = -5 * (1 + np.log(2 * np.pi))
    for result, path in (
        (gj.fit(gj.GP(Constant()), TIMES[:10], y), "kernel.variance"),
        (gj.fit(gj.MarkovGP(Constant()), TIMES[:10], y), "kernel.variance"),
        (gj.fit(gj.SparseGP(Constant(), [0.0]), TIMES[:10], y), "kernel.variance"),
        (
            gj.fit(walk(scalar(0), 1, 1), y, only=["transition.noise", "observation.noise"]),
            "transition.noise.variance",
        ),
    ):
        np.testing.assert_allclose(result.log_marginal_likelihood, best, atol=1e-3)
        assert result.boundary == [path]
