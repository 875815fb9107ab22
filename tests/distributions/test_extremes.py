"""The families at the edge of their domain and at huge parameters, against mpmath."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import gaussjax as gj
from tests.helpers import close

SIZES = [1e-3, 0.03, 0.7, 7.5, 26, 1e3, 1e6]
PAIRS = np.array(list(itertools.product(SIZES, SIZES)))
both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def exactly(function, *arrays):
    with mp.workdps(50):
        return np.vectorize(lambda *args: float(function(*(mp.mpf(float(a)) for a in args))))(
            *arrays
        )


def assert_ulps(actual, expected, ulps, scale=1):
    """Within so many rounding errors of the larger of the value and `scale`."""
    error = abs(np.asarray(actual, float) - expected) / np.maximum(abs(expected), scale)
    assert error.max() <= ulps * np.finfo(actual.dtype).eps


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def resultant(kappa):
    return mp.besseli(1, kappa) / mp.besseli(0, kappa)


def test_zero_probabilities_and_the_edge_of_the_support():
    entropy, gradient = jax.value_and_grad(lambda x: gj.Categorical(logits=x).entropy())(
        jnp.array([1, -np.inf, -0.5])
    )
    close((entropy, gradient), (0.4750515636922869, [-0.22371967810549928, 0, 0.22371967810549928]))
    close(
        jax.value_and_grad(lambda b: gj.Beta(1, b).log_prob(0))(3.5), (1.252762968495368, 1 / 3.5)
    )
    close(jax.value_and_grad(lambda b: gj.Gamma(1, b).log_prob(0))(2.5), (0.9162907318741551, 0.4))
    close(jax.value_and_grad(lambda rate: gj.Poisson(rate).log_prob(0))(0.0), (0.0, -1.0))
    close(jax.value_and_grad(lambda p: gj.Binomial(5, p).log_prob(5))(1.0), (0.0, 5.0))
    close(jax.value_and_grad(lambda p: gj.Bernoulli(p).log_prob(0))(0.0), (0.0, -1.0))
    assert gj.Gamma([0.5, 2], 1).log_prob(0).tolist() == [np.inf, -np.inf]
    assert gj.Bernoulli([0, 0, 0.5]).kl_divergence(
        gj.Bernoulli([0, 0.5, 0])
    ).tolist() == pytest.approx([0, np.log(2), np.inf])
    assert gj.Categorical([0, 0, 1]).kl_divergence(
        gj.Categorical(logits=[0, -np.inf, 0])
    ) == pytest.approx(np.log(2))
    assert not np.any(
        [gj.Poisson(0).entropy(), gj.Binomial(3, 1).entropy(), gj.Multinomial(3, [0, 1]).entropy()]
    )
    assert gj.Bernoulli([0, 1]).natural.tolist() == [-np.inf, np.inf]
    assert gj.Categorical.from_data([0, 0, 2]).probabilities[1] == 0


@pytest.mark.parametrize(
    ("p", "outside"),
    [
        (gj.Bernoulli(logit=1.25), [-1, 2, 0.5]),
        (gj.Categorical([0.5, 0.5]), [-1, 2, 0.5]),
        (gj.Poisson(2), [-1, 0.5, np.inf]),
        (gj.Gamma(1, 2.5), [-1, np.inf]),
        (gj.Beta(1, 2), [-0.1, 1.1]),
        (gj.Dirichlet([1, 2]), [[0.5, 0.6], [-0.5, 1.5]]),
        (gj.Wishart(3, np.eye(2)), [[[1, 2], [2, 1]], [[1, 0.5], [0, 1]]]),
    ],
    ids=lambda p: type(p).__name__,
)
def test_outside_the_support(p, outside):
    values, tangents = jax.jvp(lambda p: p.log_prob(outside), (p,), (p,))
    assert (values == -np.inf).all()
    assert not tangents.any()


@both_precisions
def test_large_logits_keep_their_digits(dtype):
    logits = np.array([-800, -50, 50, 800], dtype)

    @jax.jit
    @jax.vmap
    def results(logit):
        families = (
            gj.Bernoulli(logit=logit),
            gj.Binomial(1, logit=logit),
            gj.Categorical(logits=jnp.stack([0 * logit, logit])),
        )
        return jnp.stack([p.log_prob(1) for p in families]), jnp.stack(
            [p.entropy() for p in families[::2]]
        )

    (values, entropies), (slopes, _) = jax.jvp(results, (logits,), (np.ones_like(logits),))
    tail = np.exp(-50)
    np.testing.assert_allclose(values.T, [[-800, -50, -tail, 0]] * 3, rtol=1e-5)
    np.testing.assert_allclose(slopes.T, [[1, 1, tail, 0]] * 3, rtol=1e-5)
    np.testing.assert_allclose(entropies.T, [[0, 51 * tail, 51 * tail, 0]] * 2, rtol=1e-5)
    np.testing.assert_allclose(
        gj.Bernoulli(logit=logits).kl_divergence(gj.Bernoulli(logit=-logits)),
        abs(logits),
        rtol=1e-6,
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-7)])
def test_parameters_of_a_million(dtype, tolerance):
    n, k, big, near = 1e6, 250_500.0, dtype(1e6), dtype(1_000_100)

    @jax.jit
    def results(big, near):
        identity = jnp.eye(2, dtype=dtype)
        return {
            "poisson": gj.Poisson(4 * big).log_prob(4_001_000),
            "gamma kl": gj.Gamma(big, big).kl_divergence(gj.Gamma(near, big)),
            "gamma": gj.Gamma(big, big).log_prob(1 + 2**-10),
            "gamma entropy": gj.Gamma(big, big).entropy(),
            "binomial": gj.Binomial(big, dtype(0.25)).log_prob(k),
            "beta": gj.Beta(big, near).log_prob(0.5 + 2**-11),
            "beta kl": gj.Beta(big, big).kl_divergence(gj.Beta(near, big)),
            "von mises": gj.VonMises(dtype(0), big).log_prob(2**-10),
            "poisson entropy": gj.Poisson(big).entropy(),
            "binomial entropy": gj.Binomial(big, dtype(0.25)).entropy(),
            "wishart": gj.Wishart(big, identity).log_prob(near * identity),
            "wishart entropy": gj.Wishart(big, identity).entropy(),
            "gamma slope": 1e3 * jax.grad(lambda a: gj.Gamma(a, big).log_prob(1 + 2**-10))(big),
        }

    expected = {
        "poisson": -8.644955582587707,
        "gamma kl": 0.004999835841500346,
        "gamma": stats.gamma(n, scale=1 / n).logpdf(1 + 2**-10),
        "gamma entropy": stats.gamma(n, scale=1 / n).entropy(),
        "binomial": stats.binom(n, 0.25).logpmf(k),
        "beta": stats.beta(n, n + 100).logpdf(0.5 + 2**-11),
        "beta kl": exactly(
            lambda a, c: (
                log_beta(c, a) - log_beta(a, a) + (a - c) * (mp.psi(0, a) - mp.psi(0, 2 * a))
            ),
            n,
            n + 100,
        ),
        "von mises": stats.vonmises(n).logpdf(2**-10),
        "poisson entropy": np.log(2 * np.pi * np.e * n) / 2 - 1 / (12 * n),
        "binomial entropy": stats.entropy(stats.binom(n, 0.25).pmf(np.arange(240_000, 260_000))),
        "wishart": stats.wishart(n, np.eye(2)).logpdf((n + 100) * np.eye(2)),
        "wishart entropy": stats.wishart(n, np.eye(2)).entropy(),
        "gamma slope": 1e3 * (np.log1p(2**-10) + 0.5 / n),
    }
    actual = results(big, near)
    assert {value.dtype for value in actual.values()} == {np.dtype(dtype)}
    assert {name: float(value) for name, value in actual.items()} == pytest.approx(
        {name: float(value) for name, value in expected.items()}, abs=tolerance
    )


@pytest.mark.parametrize("shape", [0.3, 9e3, 2e4])
def test_the_derivative_of_gamma_draws(shape):
    draws, slopes = jax.jvp(
        lambda a: gj.Gamma(a, 1).sample(jax.random.key(0), 50_000), (shape,), (1.0,)
    )
    if shape < 1:
        assert slopes.mean() == pytest.approx(1, abs=0.03)
    else:  # Each draw keeps its quantile.
        levels = stats.gamma.cdf(draws[:20], shape)
        close(
            slopes[:20],
            stats.gamma.ppf(levels, shape + 0.5) - stats.gamma.ppf(levels, shape - 0.5),
            1e-8,
        )


def test_divergences_of_close_members_are_not_negative(rng):
    a, b = (10 ** rng.uniform(-3, 6, (2, 5000))).astype(np.float32)
    c = np.nextafter(a, np.inf)
    for family in gj.Gamma, gj.Beta, gj.Normal, gj.VonMises:
        assert (family(b, a).kl_divergence(family(b, c)) >= 0).all()


@both_precisions
def test_gamma_inversion(dtype):
    shape, rate = PAIRS.T
    m = (
        exactly(lambda a, b: mp.psi(0, a) - mp.log(b), shape, rate).astype(dtype),
        (shape / rate).astype(dtype),
    )
    solvable = np.log(m[1].astype(float)) - m[0] > 16 * np.finfo(dtype).eps * np.maximum(
        abs(m[0]), 1
    )
    m = m[0][solvable], m[1][solvable]
    p = gj.Gamma.from_mean_parameters(m)
    assert solvable.sum() >= 42
    assert_ulps(m[0], exactly(lambda a, b: mp.psi(0, a) - mp.log(b), p.shape, p.rate), 8)
    assert_ulps(m[1], exactly(lambda a, b: a / b, p.shape, p.rate), 2, scale=0)


@both_precisions
@pytest.mark.parametrize("size", [2, 5])
def test_dirichlet_inversion(dtype, size, rng):
    def forward(alphas):
        with mp.workdps(50):
            rows = [[mp.mpf(float(a)) for a in row] for row in np.asarray(alphas)]
            return np.array(
                [[float(mp.psi(0, a) - mp.psi(0, sum(row))) for a in row] for row in rows]
            )

    alphas = PAIRS if size == 2 else 10 ** rng.uniform(-3, 6, (200, size))
    m = forward(alphas).astype(dtype)
    # Rounding can push the largest concentrations out of the domain.
    m = m[1 - np.exp(m.astype(float)).sum(1) > 2 * np.finfo(dtype).eps]
    assert len(m) > 0.85 * len(alphas)
    assert_ulps(m, forward(gj.Dirichlet.from_mean_parameters(m).concentration), 8)


@both_precisions
def test_von_mises_inversion(dtype):
    length = exactly(resultant, np.geomspace(1e-3, 1e6, 60)).astype(dtype)
    p = gj.VonMises.from_mean_parameters(np.stack([length, 0 * length], -1))
    assert_ulps(length, exactly(resultant, p.concentration), 8, scale=0)


def test_the_gradient_of_a_uniform_von_mises():
    gradient = jax.grad(lambda eta: gj.VonMises.from_natural(eta).log_prob(0.3))(np.zeros(2))
    close(gradient, [np.cos(0.3), np.sin(0.3)])


@both_precisions
def test_wishart_inversion(dtype):
    def log_det(degrees):
        return sum(mp.psi(0, (degrees - i) / 2) + mp.log(2 / degrees) for i in range(3))

    degrees = (2 + np.geomspace(1e-3, 1e6, 30)).astype(dtype)
    m = exactly(log_det, degrees).astype(dtype)
    found = gj.Wishart.from_mean_parameters((np.eye(3, dtype=dtype), m)).degrees
    assert_ulps(found, degrees.astype(float), 8)


def test_estimates_from_float32_data_far_from_zero(rng):
    x = rng.normal(1e4, 0.5, 100_000).astype(np.float32)
    exact = x.astype(float)
    close(gj.Normal.from_data(x).variance, exact.var(), 1e-5)
    close(gj.MVN.from_data(x[:, None]).covariance[0, 0], exact.var(), 1e-4)
    # So concentrated, each family's estimate is that of a normal.
    close(gj.Gamma.from_data(x).variance, exact.var(), 1e-3)
    close(gj.Beta.from_data(x / 2**14).variance, exact.var() / 2**28, 1e-3)
    close(gj.VonMises.from_data(x / 2**14).concentration, 2**28 / exact.var(), 1e-3)


@pytest.mark.parametrize(
    ("p", "oracle"),
    [
        (gj.Poisson(np.float32(9.9)), stats.poisson(9.9)),
        (gj.Poisson(np.float32(10)), stats.poisson(10)),
        (gj.Poisson(np.float32(4e6)), stats.poisson(4e6)),
        (gj.Binomial(np.float32(1e6), np.float32(0.25)), stats.binom(10**6, 0.25)),
        (gj.Binomial(np.float32(21), np.float32(0.5)), stats.binom(21, 0.5)),
        (gj.Binomial(np.float32(99), np.float32(0.9)), stats.binom(99, 0.9)),
        (gj.VonMises(np.float32(0), np.float32(1e6)), stats.norm(0, 1e-3)),
        (gj.VonMises(0, 0), stats.uniform(-np.pi, 2 * np.pi)),
        (gj.Gamma(np.float32(1e6), np.float32(1)), stats.gamma(1e6)),
        (gj.Gamma(1, 1), stats.gamma(1)),
        (gj.Gamma(0.05, 1), stats.gamma(0.05)),
    ],
    ids=lambda p: repr(p) if isinstance(p, gj.ExpFamily) else "",
)
def test_samplers_follow_the_distribution(p, oracle):
    draws, levels = np.sort(p.sample(jax.random.key(0), 400_000)), np.linspace(0.001, 0.999, 200)
    points = oracle.ppf(levels)
    assert abs(
        np.searchsorted(draws, points, "right") / len(draws) - oracle.cdf(points)
    ).max() < 2 / np.sqrt(len(draws))


@pytest.mark.parametrize("kappa", [0, 1e-9, 0.03, 0.05, 0.99, 1.01])
def test_a_von_mises_is_smooth_in_eta_through_the_origin(kappa):
    angles = np.arange(64) * np.pi / 32
    u, eta = np.stack([np.cos(angles), np.sin(angles)]), kappa * np.array([0.6, -0.8])
    weights = np.exp(eta @ u)
    fisher = np.cov(u, aweights=weights, ddof=0)
    curvatures, fisher_and_inverse = _von_mises_curvatures(eta, u @ weights / weights.sum())
    close(curvatures, np.stack([-fisher, fisher, fisher, fisher]), 1e-12)
    close(fisher_and_inverse, (fisher, np.linalg.inv(fisher)), 1e-12)


@jax.jit
def _von_mises_curvatures(eta, m):
    def values(moved):
        p, q = gj.VonMises.from_natural(moved), gj.VonMises.from_natural(eta)
        return jnp.stack(
            [p.log_prob(0.3), p.log_normalizer(), p.kl_divergence(q), q.kl_divergence(p)]
        )

    inverse = jax.jacfwd(lambda m: gj.VonMises.from_mean_parameters(m).natural)(m)
    return jax.hessian(values)(eta), (gj.VonMises.from_natural(eta).fisher(), inverse)
