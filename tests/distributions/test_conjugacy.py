"""The evidence against the product of SciPy's one-step predictive densities."""

import jax
import numpy as np
import pytest
from scipy import stats

import gaussjax as gj
from tests.helpers import close, member, stack

W = np.array([[2, 0.5], [0.5, 1]])


def student(p, x):
    return stats.t.logpdf(x, 2 * p.shape, p.location, np.sqrt(p.rate * (1 + 1 / p.count) / p.shape))


def multivariate_student(p, x):
    degrees = p.degrees.item() - 1
    return stats.multivariate_t.logpdf(
        x, p.location, np.linalg.inv(p.scale) * (1 + 1 / p.count) / degrees, degrees
    )


CASES = {
    "Bernoulli": (
        gj.Beta(2, 0.5),
        gj.Bernoulli,
        [1, 0, 1, 1],
        {},
        lambda p, x: stats.betabinom.logpmf(x, 1, p.a, p.b),
    ),
    "Binomial": (
        gj.Beta(2, 0.5),
        gj.Binomial,
        [1, 0, 5, 3],
        {"trials": 5},
        lambda p, x: stats.betabinom.logpmf(x, 5, p.a, p.b),
    ),
    "Categorical": (
        gj.Dirichlet([1, 2, 3]),
        gj.Categorical,
        [2, 0, 2, 2],
        {"classes": 3},
        lambda p, x: np.log(p.concentration[int(x)] / p.concentration.sum()),
    ),
    "Multinomial": (
        gj.Dirichlet([1, 2, 3]),
        gj.Multinomial,
        [[1, 0, 2], [0, 0, 3], [1, 1, 1], [3, 0, 0]],
        {"trials": 3},
        lambda p, x: stats.dirichlet_multinomial.logpmf(x, np.asarray(p.concentration), 3),
    ),
    "Poisson": (
        gj.Gamma(2, 0.5),
        gj.Poisson,
        [1, 0, 5, 3],
        {},
        lambda p, x: stats.nbinom.logpmf(x, p.shape, p.rate / (p.rate + 1)),
    ),
    "Exponential": (
        gj.Gamma(2, 0.5),
        gj.Exponential,
        [1, 0, 5.5, 3],
        {},
        lambda p, x: stats.lomax.logpdf(x, p.shape, scale=p.rate),
    ),
    "Normal": (gj.NormalGamma(1, 0.5, 2, 3), gj.Normal, [1, -2, 5.5, 3], {}, student),
    "MVN": (
        gj.NormalWishart([1, 0], 0.5, 3, W),
        gj.MVN,
        [[1, -2], [5.5, 3], [0, 0], [2, 1]],
        {},
        multivariate_student,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_updating_in_parts_equals_updating_at_once(name):
    prior, family, x, fixed, predictive = CASES[name]
    x = np.array(x, float)
    stepwise, expected = prior, 0
    for i in range(len(x)):
        expected += predictive(stepwise, x[i])
        only = np.arange(len(x)) == i
        stepwise, _ = gj.conjugate_update(
            stepwise, family, np.where(only, x.T, np.nan).T, only, **fixed
        )
    close(
        gj.conjugate_update(prior, family, x, np.ones(len(x), bool), **fixed), (stepwise, expected)
    )


def test_a_batch_with_trials_for_each_sample():
    x, trials = np.array([[1, 2], [0, 7], [3, 3]]), np.array([[3], [9], [4]])
    posterior, evidence = gj.conjugate_update(
        stack([gj.Beta(1, 1), gj.Beta(2, 3)]), gj.Binomial, x, trials=trials
    )
    close((posterior.a, posterior.b), ([5.0, 14], [13.0, 7]))
    close(
        member((posterior, evidence), 1),
        gj.conjugate_update(gj.Beta(2, 3), gj.Binomial, x[:, 1], trials=[3, 9, 4]),
    )


def test_the_evidence_differentiates_twice():
    # One waiting time x has the evidence a bᵃ / (b + x)ᵃ⁺¹.
    gradient = jax.grad(lambda b: gj.conjugate_update(gj.Gamma(2, b), gj.Exponential, [3])[1])
    close(jax.jit(jax.value_and_grad(gradient))(1.0), (2 - 3 / 4, -2 + 3 / 16))


def test_a_strong_prior_in_float32():
    _, evidence = gj.conjugate_update(gj.Gamma(1e6, 1e6), gj.Poisson, np.float32([2]))
    assert evidence.dtype == np.float32
    close(evidence, stats.nbinom.logpmf(2, 1e6, 1e6 / (1e6 + 1)), 1e-5)


def test_no_data_leave_the_prior():
    prior = CASES["Normal"][0]
    close(gj.conjugate_update(prior, gj.Normal, []), (prior, 0.0))


@pytest.mark.parametrize(
    ("arguments", "fixed", "message"),
    [
        ((gj.Beta(1, 1), gj.Poisson, [1]), {}, "no conjugate prior.*Gamma-Poisson"),
        ((gj.Beta(1, 1), gj.Bernoulli, [1, -1]), {}, "be 0 or 1.*recode"),
        ((gj.Beta(1, 1), gj.Bernoulli, [1, np.nan]), {}, "observed="),
        ((gj.Beta(1, 1), gj.Bernoulli, [1]), {"trials": 3}, "takes no"),
        ((gj.Beta(1, 1), gj.Binomial, [1]), {}, "pass trials="),
        ((gj.Beta(1, 1), gj.Binomial, [4]), {"trials": 3}, "from 0 to trials"),
        ((gj.Dirichlet([1, 1]), gj.Categorical, [2]), {}, "class index"),
        ((gj.Dirichlet([1, 1]), gj.Multinomial, [[1, 1, 1]]), {}, "match the prior"),
        ((gj.Gamma(5, 1), gj.Poisson, [-1]), {}, "non-negative whole"),
    ],
)
def test_bad_input_names_its_cause(arguments, fixed, message):
    with pytest.raises(ValueError, match=message):
        gj.conjugate_update(*arguments, **fixed)
