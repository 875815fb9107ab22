import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import gaussjax as gj
from gaussjax.fitting import progress
from gaussjax.kernels import RBF, Periodic
from tests.helpers import close, dense_gp, load, member, no_compilation

# Raw prices far from zero, on which an optimiser that starts from ones stays stuck.
X = np.arange(14) * 50.0
PRICES = np.array([
    52000, 56071, 58991, 60451, 60544, 58476, 55647, 52174, 47530, 44435, 43321, 43512, 45409, 48339
])  # fmt: skip


def values(gp):
    return np.hstack([gp.kernel.lengthscale, gp.kernel.variance, gp.noise_variance])


def test_raw_mcycle():
    data = load("MASS", "mcycle")
    result = gj.fit(gj.GP(RBF()), data.times, data.accel, freeze="mean")
    assert result.log_marginal_likelihood == pytest.approx(-621.1365633849591, abs=1e-5)
    np.testing.assert_allclose(values(result.model), [5.240466, 2046.6627, 508.63468], rtol=1e-3)
    assert (result.converged, result.boundary, result.model.mean) == (True, [], 0)


def test_concrete_is_searched_on_a_subsample_and_finished_on_all():
    table = load("modeldata", "concrete").to_numpy()[np.arange(1030) % 10 > 0]
    table = (table - table.mean(0)) / table.std(0)
    result = gj.fit(gj.GP(RBF(np.ones(8))), table[:, :-1], table[:, -1], freeze="mean")
    assert result.converged
    assert result.log_marginal_likelihood >= -325.97
    oracle = dense_gp(table[:, :-1], table[:, -1], table[:1, :-1], *_parameters(result.model))[0]
    close(result.log_marginal_likelihood, oracle)

    # A start at the best known optimum is not lost to the subsample.
    kernel = RBF([4.04, 4.91, 4.71, 1.32, 3.04, 1.82, 0.932, 0.799], 1.74)
    result = gj.fit(gj.GP(kernel, 0.048), table[:, :-1], table[:, -1], freeze="mean")
    assert result.log_marginal_likelihood == pytest.approx(-323.5092982517166, abs=1e-4)


def _parameters(gp):
    return map(np.asarray, (gp.kernel.lengthscale, gp.kernel.variance, gp.noise_variance))


def test_unscaled_data():
    result = gj.fit(gj.GP(RBF()), X, PRICES, freeze="mean")
    assert result.log_marginal_likelihood == pytest.approx(-121.07797367301892, abs=1e-5)
    np.testing.assert_allclose(values(result.model), [302.30014, 1477394230, 63957.94], rtol=1e-3)
    assert result.starts[-1] < -170  # From the user's ones alone.


def test_other_units_give_the_same_model_and_compile_nothing():
    first = gj.fit(gj.GP(RBF()), X, PRICES)
    gp = gj.GP(RBF())
    with no_compilation():
        again, other = gj.fit(gp, X, PRICES), gj.fit(gp, 1e-6 * X + 3, 1e-12 * PRICES)
    close(again.model, first.model, 0)
    np.testing.assert_allclose(
        values(other.model), values(first.model) * [1e-6, 1e-24, 1e-24], 1e-4
    )
    close(other.model.mean, 1e-12 * first.model.mean, 1e-6)


@pytest.mark.parametrize("level", [0, 3.3, -1e9])
def test_constant_targets(level):
    result = gj.fit(gj.GP(RBF()), X, np.full(14, level))
    assert {"noise_variance", "kernel.variance"} <= set(result.boundary)
    close(result.model.condition(X, np.full(14, level)).predict([25]).mean, [level])


def test_a_single_point():
    forecast = gj.fit(gj.GP(RBF()), [1], [5]).model.condition([1], [5]).predict([1, 9])
    close(forecast.mean, [5, 5])


def test_noise_free_data_end_at_a_usable_boundary():
    result = gj.fit(gj.GP(RBF(), noise_variance=0), X, np.sin(X / 100))
    assert (result.converged, result.boundary) == (True, ["noise_variance"])
    close(result.model.condition(X, np.sin(X / 100)).predict([325]).mean, [np.sin(3.25)], 1e-5)


def test_an_exhausted_budget_is_not_convergence():
    assert not gj.fit(gj.GP(RBF()), X, PRICES, max_evaluations=3).converged


def test_a_prior_moves_the_optimum_as_in_scipy():
    gp, prior = gj.GP(RBF(300, 1e9), 6e4), scipy.stats.gamma(400, scale=0.5)
    result = gj.fit(gp, X, PRICES, only="kernel.lengthscale", priors={"kernel": gj.Gamma(400, 2)})

    def evidence(lengthscale):
        return dense_gp(X, PRICES, X[:1], lengthscale, 1e9, 6e4)[0]

    best = scipy.optimize.minimize_scalar(lambda t: -evidence(t) - prior.logpdf(t), (150, 250)).x
    close(result.model.kernel.lengthscale, best, 1e-5)
    close(result.log_marginal_likelihood, evidence(best), 1e-6)
    assert result.model.noise_variance == 6e4


@pytest.mark.broad
def test_an_unknown_period_is_found_in_float32_with_gaps(rng):
    t = rng.uniform(0, 900, 45).astype(np.float32)
    y = (np.sin(2 * np.pi * t / 73) + 0.1 * rng.normal(size=45)).astype(np.float32)
    y[::9] = np.nan
    result = gj.fit(gj.GP(Periodic()), t, y, observed=~np.isnan(y))
    assert result.converged
    assert result.model.kernel.period.dtype == np.float32
    close(result.model.kernel.period, 73, 0.01)


def test_fits_under_vmap_are_independent():
    targets = np.stack([PRICES, np.sin(X / 30) + np.cos(X**2), np.full(14, np.nan)])
    results = jax.vmap(lambda y: gj.fit(gj.GP(RBF()), X, y))(targets)
    for index in 0, 1:
        alone = gj.fit(gj.GP(RBF()), X, targets[index])
        close(results.log_marginal_likelihood[index], alone.log_marginal_likelihood, 1e-7)
    assert results.converged.tolist() == [True, True, False]
    assert np.isnan(values(member(results.model, 2))).all()


class Sample(gj.Pytree):
    """A user's model, with a covariance matrix and a probability."""

    p: gj.MVN
    coin: gj.Bernoulli

    def log_marginal_likelihood(self, x, *, flips):
        return self.p.log_prob(x).sum() + self.coin.log_prob(flips).sum()


def test_a_users_model_reaches_the_known_maximum(rng):
    x = rng.normal(size=(30, 2)) @ [[300, 0.1], [0, 0.2]] + [500, 2]
    result = gj.fit(Sample(gj.MVN([0, 0], np.eye(2)), gj.Bernoulli(0.5)), x, flips=[1, 0, 1, 1])
    assert result.converged
    np.testing.assert_allclose(result.model.p.covariance, np.cov(x.T, ddof=0), 1e-3)
    np.testing.assert_allclose(result.model.p.mean, x.mean(0), 1e-3)
    close(result.model.coin.probability, 0.75, 1e-3)


def test_unconstrain_round_trips_and_leaves_out_what_is_frozen():
    model = Sample(gj.MVN([1, 2], [[4, 1], [1, 2]]), gj.Bernoulli(0.2))
    params, build = gj.unconstrain(model, freeze="p.mean")
    assert list(params) == ["p.covariance.matrix", "coin.probability"]
    close(build(params), model)
    moved = build(jax.tree.map(lambda x: x - 5, params))
    assert np.linalg.eigvalsh(moved.p.covariance).min() > 0
    close(moved.p.mean, [1, 2], 0)


def test_progress_shows_on_a_terminal_only(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    for is_terminal in False, True:
        screen = io.StringIO()
        screen.isatty = lambda answer=is_terminal: answer
        monkeypatch.setattr("sys.stderr", screen)
        gj.fit(gj.GP(RBF()), X, PRICES)
        assert ("run 1 of 4" in screen.getvalue()) == is_terminal


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gp: gj.fit(gp, X, PRICES, freeze="kernel.length"), "are: kernel.lengthscale, "),
        (lambda gp: gj.unconstrain(gp, only=["noise"]), "only names 'noise'"),
        (lambda gp: gj.fit(gp, X, PRICES, priors={"x": jnp.log}), "priors names 'x'"),
        (lambda gp: gj.fit(gp, X, PRICES, only=[]), "No parameter is left"),
        (lambda gp: gj.fit(gp, X, PRICES * np.nan), "observed="),
        (lambda gp: gj.fit(gp.kernel, X, PRICES), "log_marginal_likelihood method"),
        (lambda gp: gj.fit(gp.replace(mean=[0, 1]), X, PRICES), "jax.vmap"),
        (lambda gp: gj.unconstrain(gp.replace(noise_variance=0)), "freeze='noise_variance'"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(gj.GP(RBF()))
