"""Identities that hold for every Gaussian, on seeded random ones."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import gaussjax as gj
from tests.helpers import close, definite, moments

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
orders = st.permutations(range(5))
forms = st.sampled_from([gj.MVN, gj.MVN.from_precision])
powers_of_ten = st.floats(-12, 12).map(lambda exponent: 10**exponent)


@given(generators, orders, forms)
def test_marginalising_and_conditioning_commute(rng, order, form):
    p, value = form(rng.normal(size=5), definite(rng, 5)), rng.normal(size=1)
    known, *keep = order[:3]
    first = p.marginalize(keep=[known, *keep]).condition([0], value)
    second = p.condition([known], value).marginalize(keep=[i - (i > known) for i in keep])
    close(moments(first), moments(second))


@given(generators, orders, forms)
def test_the_law_of_total_variance(rng, order, form):
    p, known = form(rng.normal(size=5), definite(rng, 5)), order[:2]
    regression, rest = p.regression(known), p.marginalize(drop=known)
    close(p.explained_covariance(known) + regression([0, 0]).covariance, rest.covariance)
    close(moments(regression.marginal(p.marginalize(keep=known))), moments(rest))


@given(generators, orders, forms)
def test_the_joint_is_the_marginal_times_the_conditional(rng, order, form):
    p, x, known = form(rng.normal(size=5), definite(rng, 5)), rng.normal(size=5), order[:2]
    seen = np.isin(range(5), known)
    close(p.log_prob(x, seen) + p.condition(known, x[known]).log_prob(x[~seen]), p.log_prob(x))


@given(generators, st.lists(powers_of_ten, min_size=5, max_size=5).map(np.array))
def test_units_only_rescale_a_conditional(rng, units):
    mean, covariance, x = rng.normal(size=5), definite(rng, 5), rng.normal(size=2)
    plain = gj.MVN(mean, covariance).condition([0, 1], x)
    scaled = gj.MVN(units * mean, np.outer(units, units) * covariance).condition(
        [0, 1], units[:2] * x
    )
    close(
        (scaled.mean / units[2:], scaled.covariance / np.outer(units[2:], units[2:])),
        moments(plain),
    )


@given(generators, powers_of_ten, powers_of_ten)
def test_units_and_order_only_rescale_a_gp(rng, length, height):
    X, y, Z = rng.normal(size=(3, 11))
    shuffled = rng.permutation(11)
    plain = gj.GP(gj.kernels.Matern52(), 0.1).condition(X, y).predict(Z)
    gp = gj.GP(gj.kernels.Matern52(length, height**2), 0.1 * height**2)
    scaled = gp.condition(length * X[shuffled], height * y[shuffled]).predict(length * Z)
    close((scaled.mean / height, scaled.variance / height**2), (plain.mean, plain.variance))
