"""The rules that hold everywhere, applied to every model."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import gaussjax as gj
from gaussjax.kernels import Matern32
from tests.helpers import all_nan, close, member, no_compilation

pytestmark = pytest.mark.broad

X = np.array([3, 1, 4, 1, 5, 9])
Y = np.array([2, 7, 1, 8, 2, 8])
SEEN = np.arange(6) != 2


def level(variance):
    walk = gj.LinearGaussian([[1]], variance)
    return gj.StateSpace(gj.MVN([0], gj.Isotropic(variance, 1)), walk, walk)


# Each from a variance, which for the Gaussian ones is the square of the unit of y.
MODELS = {
    "GP": lambda v: gj.GP(Matern32(2, v), v, gj.LinearTrend([])),
    "MarkovGP": lambda v: gj.MarkovGP(Matern32(2, v), v),
    "SparseGP": lambda v: gj.SparseGP(Matern32(2, v), [2, 6], v),
    "StateSpace": level,
    "MixedModel": lambda v: gj.MixedModel([gj.RandomEffect(X % 2, v)], v),
    "LatentGP": lambda v: gj.LatentGP(Matern32(2, v), gj.Poisson),
    "BayesianGLM": lambda v: gj.BayesianGLM(gj.MVN([0], gj.Isotropic(v, 1)), gj.Poisson),
}


def evidence(model, y, observed=SEEN, X=X):
    if isinstance(model, gj.StateSpace):
        return model.log_marginal_likelihood(y, observed)
    return model.log_marginal_likelihood(X, y, observed)


@pytest.mark.parametrize("name", MODELS)
def test_ordinary_input_pickles_and_units(name):
    model = MODELS[name](2.0)
    expected, copy = evidence(model, Y * 1.0), pickle.loads(pickle.dumps(model))
    with no_compilation():
        close(evidence(copy, Y.tolist(), SEEN.tolist(), X.tolist()), expected, 0)
        close(evidence(model, pd.Series(Y).where(SEEN), pd.Series(SEEN), pd.Series(X)), expected, 0)
    with pytest.raises(ValueError, match="observed="):
        evidence(model, np.where(X == 9, np.nan, Y))
    if name not in ("LatentGP", "BayesianGLM"):
        freedom = 4 if name in ("GP", "MixedModel") else 5
        close(evidence(MODELS[name](2e-40), Y * 1e-20) + freedom * np.log(1e-20), expected)


@pytest.mark.parametrize("name", MODELS)
def test_a_float32_batch_in_which_a_variance_and_a_target_are_bad(name):
    variances, y = (
        np.array([2.0, -0.1, 2]),
        np.where(SEEN, Y, np.nan) + np.array([[0], [0], [np.inf]]),
    )
    value_and_slope = jax.value_and_grad(lambda v, y: evidence(MODELS[name](v), y))
    values, slopes = results = jax.jit(jax.vmap(value_and_slope))(variances, y.astype(np.float32))
    above, below = (evidence(MODELS[name](2 + step), Y * 1.0) for step in (1e-5, -1e-5))
    assert values.dtype == np.float32
    close((values[0], slopes[0]), ((above + below) / 2, (above - below) / 2e-5), 1e-3)
    assert all_nan(member(results, slice(1, None)))
