import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn.datasets import load_iris

import gaussjax as gj
from gaussjax.kernels import RBF
from gaussjax.likelihoods.integrals import logit_of_expected_sigmoid
from tests.helpers import (
    all_nan,
    check_derivatives,
    close,
    load,
    member,
    moments,
    rbf,
)


@pytest.fixture(scope="module")
def pima():
    train, test = (load("MASS", name) for name in ("Pima.tr", "Pima.te"))
    X, Z = (table.iloc[:, :7].to_numpy() for table in (train, test))
    return (X - X.mean(0)) / X.std(0), train.type == "Yes", (Z - X.mean(0)) / X.std(0)


def test_pima(pima):
    X, y, Z = pima
    gp = gj.LatentGP(RBF(3, 4))
    evidence, slopes = jax.value_and_grad(gj.LatentGP.log_marginal_likelihood)(gp, X, y)
    close(evidence, -104.11496846325436, 1e-11)
    close(
        [4 * slopes.kernel.variance, 3 * slopes.kernel.lengthscale],
        [-0.7898079042599186, 5.022889183140965],
        1e-7,
    )
    posterior = gp.condition(X, y)
    latent = posterior.predict_latent(Z[:2])
    close(latent.mean, [1.7929724880973918, -2.723956777879219], 1e-8)
    close(latent.variance, [0.36910974762011906, 0.4413233651465567], 1e-8)
    chances = [
        0.8419098193959357,
        0.07301944037187963,
        0.05004575060926594,
        0.07082573634694786,
        0.7380936715577793,
    ]
    close(posterior.predict(Z[:5]).probability, chances, 1e-8)


def test_pima_with_the_probit_link(pima):
    X, y, Z = pima
    gp = gj.LatentGP(RBF(3, 4), gj.Probit)
    close(gp.log_marginal_likelihood(X, y), -106.31602719347816, 1e-11)
    close(gp.condition(X, y).predict(Z[:2]).probability, [0.9100062849099734, 0.05931541924471867])


@pytest.mark.broad
def test_pima_fitted_from_defaults(pima):
    result = gj.fit(gj.LatentGP(RBF()), *pima[:2], freeze="mean")
    assert result.converged
    assert result.log_marginal_likelihood == pytest.approx(-102.7209770830399, abs=1e-5)


def dense_laplace(K, cross, prior, log_prob, derivatives, start):
    """Textbook Newton with dense matrices: the evidence, and the latent mean and covariance."""
    f, identity = start, np.eye(len(K))
    for _ in range(60):
        slope, W = derivatives(f)
        a = np.linalg.solve(identity + W @ K, W @ f + slope)
        f = K @ a
    evidence = log_prob(f).sum() - a @ f / 2 - np.linalg.slogdet(identity + W @ K)[1] / 2
    return evidence, cross.T @ a, prior - cross.T @ np.linalg.solve(identity + W @ K, W @ cross)


class UnitNormal(gj.ExpFamily):
    eta: jax.Array = gj.field(gj.REAL, rank=0, default=0.0)

    def u(self, x):
        return x

    def log_h(self, x):
        return -(x**2 + np.log(2 * np.pi)) / 2

    def log_partition(self, eta):
        return eta**2 / 2


X = np.linspace(0, 9, 10)
SIZES = np.arange(1.0, 11) * 3
Y = np.array([0, 6, 2, 11, 15, 3, 0, 9, 27, 20])
# The keyword for the size, and the distribution given f and the size.
FAMILIES = {
    gj.Poisson: ("exposure", lambda f, size: stats.poisson(size * np.exp(f))),
    gj.Binomial: ("trials", lambda f, size: stats.binom(size, special.expit(f))),
    UnitNormal: (None, lambda f, size: stats.norm(f)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_families_with_gaps_match_a_dense_implementation(family):
    (keyword, given), Z, seen = FAMILIES[family], np.array([2.5, 12]), X != 4
    x, y, sizes = X[seen], Y[seen], SIZES[seen]
    log_prob = "logpmf" if keyword else "logpdf"
    evidence, mean, covariance = dense_laplace(
        *(rbf(a, b, 1, 2) for a, b in [(x, x), (x, Z), (Z, Z)]),
        lambda f: getattr(given(f, sizes), log_prob)(y),
        lambda f: (y - given(f, sizes).mean(), np.diag(given(f, sizes).var())),
        np.zeros(9),
    )
    gp = gj.LatentGP(RBF(1, 2), family)
    data = [np.where(seen, a, np.nan) for a in (X, Y, SIZES)]
    options = {keyword: data[2]} if keyword else {}
    close(gp.log_marginal_likelihood(*data[:2], seen, **options), evidence)
    posterior = gp.condition(*data[:2], seen, **options)
    close(moments(posterior.joint(Z)), (mean, covariance))

    nodes, weights = special.roots_hermitenorm(150)
    new = given(mean[:, None] + np.sqrt(np.diag(covariance))[:, None] * nodes, 7)
    first, second = (m @ weights / weights.sum() for m in (new.mean(), new.var() + new.mean() ** 2))
    forecast = posterior.predict(Z, **{keyword: 7} if keyword else {})
    close((forecast.mean, forecast.variance), (first, second - first**2), 1e-6)


def test_iris_matches_a_dense_softmax_and_relabelling_permutes_it(rng):
    X, y = (a[::3] for a in load_iris(return_X_y=True))
    Z, labels = X[[5, 28, 45]] + 0.1, np.eye(3)[y].T.ravel()

    def derivatives(f):
        chances = special.softmax(f.reshape(3, -1), 0)
        stacked = np.vstack([np.diag(row) for row in chances])
        return labels - chances.ravel(), np.diag(chances.ravel()) - stacked @ stacked.T

    evidence, mean, covariance = dense_laplace(
        *(np.kron(np.eye(3), rbf(a, b, 1.5, 9)) for a, b in [(X, X), (X, Z), (Z, Z)]),
        lambda f: labels * special.log_softmax(f.reshape(3, -1), 0).ravel(),
        derivatives,
        np.zeros(150),
    )
    mean, covariance = mean.reshape(3, 3).T, np.einsum("aibi->iab", covariance.reshape(3, 3, 3, 3))
    gp = gj.LatentGP(RBF(1.5, 9), gj.Categorical, classes=3)
    close(gp.log_marginal_likelihood(X, y), evidence)
    posterior = gp.condition(X, y)
    close(moments(posterior.predict_latent(Z)), (mean, covariance))

    chances = posterior.predict(Z).probabilities
    draws = [rng.multivariate_normal(*pair, 10**6) for pair in zip(mean, covariance, strict=True)]
    close(chances, special.softmax(draws, -1).mean(1), 2e-3)
    close(gp.condition(X, (y + 1) % 3).predict(Z).probabilities, np.roll(chances, 1, -1))


def test_probabilities_at_any_latent_variance():
    def exact(mean, variance):
        sd = np.sqrt(variance)
        density = lambda f: special.expit(f) * stats.norm.pdf(f, mean, sd)  # noqa: E731
        breaks = np.clip([-40, 0, 40], mean - 12 * sd, mean + 12 * sd)
        return integrate.quad(density, mean - 12 * sd, mean + 12 * sd, points=breaks, epsabs=0)[0]

    variances = np.array([1e-6, 0.99, 1.01, 9, 1e3, 1e10])
    means = np.outer([-3, -0.4, 0, 1.5], np.sqrt(variances) + 1)
    means[0, :4] = -60
    chances = special.expit(jax.jit(jnp.vectorize(logit_of_expected_sigmoid))(means, variances))
    np.testing.assert_allclose(chances, np.vectorize(exact)(means, variances), rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "y", "variance"),
    [
        (gj.Bernoulli, X > 4, 1e10),
        (gj.Bernoulli, X >= 0, 1e10),
        (gj.Poisson, Y * 10**6, 1e10),
        (gj.Poisson, Y * 10**6, 1e-3),
    ],
)
def test_extreme_data_reach_the_mode_found_in_high_precision(family, y, variance):
    mode = gj.LatentGP(RBF(1, variance), family).condition(X, y).predict_mean(X)
    expected = mp.exp if family is gj.Poisson else lambda f: 1 / (1 + mp.exp(-f))
    with mp.workdps(50):
        precision = mp.matrix(rbf(X, X, 1, variance)) ** -1

        def gradient(*f):
            slopes = [int(target) - expected(value) for target, value in zip(y, f, strict=True)]
            return list(mp.matrix(slopes) - precision * mp.matrix(f))

        exact = mp.findroot(gradient, mode.tolist())
    close(mode, [float(value) for value in exact], 1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"likelihood": gj.Poisson},
        pytest.param({"likelihood": gj.Categorical, "classes": 3}, marks=pytest.mark.broad),
    ],
)
def test_derivatives_pass_through_the_mode(options):
    def results(gp):
        data = np.where(X == 4, np.nan, X), Y % 3, X != 4
        return gp.log_marginal_likelihood(*data), gp.condition(*data).predict_latent([2.5]).variance

    check_derivatives(results, gj.LatentGP(RBF(1.5, 2), mean=0.3, **options))


def test_a_float32_batch_in_which_one_member_has_bad_labels():
    gp, labels = gj.LatentGP(RBF(2, 9)), np.stack([Y > 5, Y > 10, np.sign(Y - 5)]).astype("f4")
    evidence, slopes = jax.jit(
        jax.vmap(
            jax.value_and_grad(lambda gp, y: gp.log_marginal_likelihood(X.astype("f4"), y)),
            (None, 0),
        )
    )(gp, labels)
    assert evidence.dtype == np.float32
    close(evidence[:2], gp.log_marginal_likelihood(X, labels[:2]), 1e-5)
    assert all_nan((evidence[2], member(slopes, 2)))
    assert np.isfinite(slopes.mean[:2]).all()


def test_a_glm_matches_the_dense_function_space_form(rng):
    design, Z, seen = rng.normal(size=(10, 3)), rng.normal(size=(2, 3)), X != 4
    data = np.where(seen[:, None], design, np.nan), Y, seen, SIZES
    glm = gj.BayesianGLM(gj.MVN(0, gj.Isotropic(2, 3)), gj.Binomial)
    K = [2 * a @ b.T for a, b in [(design[seen], design[seen]), (design[seen], Z), (Z, Z)]]
    given = lambda f: stats.binom(SIZES[seen], special.expit(f))  # noqa: E731
    evidence, mean, covariance = dense_laplace(
        *K,
        lambda f: given(f).logpmf(Y[seen]),
        lambda f: (Y[seen] - given(f).mean(), np.diag(given(f).var())),
        np.zeros(9),
    )
    close(glm.log_marginal_likelihood(*data), evidence)
    latent = glm.condition(*data).predict_latent(Z)
    close((latent.mean, latent.variance), (mean, np.diag(covariance)))


def test_a_large_glm_in_any_units_solves_its_equations(rng):
    design = rng.normal(size=(70_001, 4)) * [1, 1e6, 1e-6, 1] + [0, 0, 0, 100]
    y, prior = rng.logistic(size=70_001) < design[:, 0], np.array([1, 1e-12, 1e12, 1])
    weights = gj.BayesianGLM(gj.MVN(0, gj.Diagonal(prior))).condition(design, y).weights
    chances = special.expit(design @ np.asarray(weights.mean))
    precision = design.T * (chances * (1 - chances)) @ design + np.diag(1 / prior)
    np.testing.assert_allclose(weights.covariance, np.linalg.inv(precision), rtol=1e-7)
    np.testing.assert_allclose((y - chances) @ design, weights.mean / prior, rtol=1e-4)


def test_derivatives_of_a_glm(rng):
    def results(arguments):
        glm = gj.BayesianGLM(gj.MVN(arguments[0], gj.Diagonal(arguments[0] ** 2)))
        return glm.log_marginal_likelihood(arguments[1], Y > 5)

    check_derivatives(results, (np.array([1.0, 2]), rng.normal(size=(10, 2))))


def test_laplace_climbs_out_of_a_convex_tail_and_differentiates():
    def approximate(centre):
        q = gj.laplace(
            lambda z: -3 * jnp.log1p((((z - centre) / jnp.array([1e-3, 50])) ** 2).sum()), [1.0, 0]
        )
        return q.mean, q.variance

    close(approximate(np.array([2.0, 3])), ([2, 3], np.array([1e-6, 2500]) / 6))
    close(jax.jacrev(approximate)(np.array([2.0, 3]))[0], np.eye(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.LatentGP(RBF()).condition([0, 1], [-1, 1]), r"recode -1/\+1 as y > 0"),
        (lambda: gj.LatentGP(RBF()).condition([0, 1], [1, 2]), "1/2 as y - 1"),
        (lambda: gj.LatentGP(RBF(), gj.Poisson).condition([0, 1], [1, 0.5]), "whole number"),
        (lambda: gj.fit(gj.LatentGP(RBF(), gj.Poisson), [0, 1], [1, -1]), "non-negative"),
        (lambda: gj.LatentGP(RBF(), gj.Binomial).condition([0], [1]), "pass trials="),
        (lambda: gj.fit(gj.LatentGP(RBF(), gj.Binomial), [0], [3], trials=2), "0 to trials"),
        (lambda: gj.LatentGP(RBF()).condition([0], [1], exposure=2), "gj.Poisson"),
        (lambda: gj.LatentGP(RBF(), gj.Categorical), "classes=k"),
        (lambda: gj.LatentGP(RBF(), gj.Gamma), "one natural parameter"),
        (lambda: gj.LatentGP(RBF(), gj.Exponential).condition([0], [1]), "did not converge"),
        (lambda: gj.BayesianGLM(gj.MVN([0], [[1]])).condition(np.eye(2), [0, 1]), "a column for"),
        (lambda: gj.laplace(lambda z: jax.nn.log_sigmoid(z[0]), [0.0]), "found no mode"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
