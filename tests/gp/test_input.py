import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gaussjax as gj
from gaussjax.kernels import RBF, Periodic
from tests.helpers import close, dense_gp

GP = gj.GP(RBF(), 0.1)
X, Y, Z = [3, 0, 1], [2, 5, 4], [2, 4]
UNIX = 1_790_000_000 + np.array([0, 7, 19, 30, 46])
HEIGHTS = [0.2, 0.9, -0.4, -1.1, 0.5]


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        lambda a: np.array(a, np.uint8),
        lambda a: jnp.array(a, jnp.uint32),
        lambda a: np.array(a, object),
        lambda a: np.array(a, float)[:, None],
        lambda a: np.array(a[::-1], float)[::-1],
        lambda a: pd.Series(a, index=np.arange(len(a))[::-1]),
        lambda a: pd.Series(a, dtype="Int64"),
        lambda a: pd.DataFrame({"a": a}),
    ],
)
def test_ordinary_input_equals_clean_input(convert):
    evidence, mean, _ = dense_gp(np.array(X), np.array(Y), np.array(Z))
    close(GP.log_marginal_likelihood(convert(X), convert(Y)), evidence)
    close(GP.condition(convert(X), convert(Y)).predict(convert(Z)).mean, mean)


def test_two_inputs():
    posterior = GP.condition([[0, 0], [1, 0], [0, 2]], [1, 2, -1])
    latent = posterior.predict_latent([[0.25, 1.5]])
    close((latent.mean, latent.variance), ([-0.43505365455101586], [0.2887301865411951]))
    for bad in [[0.25], [1.5]], [0.25, 1.5]:
        with pytest.raises(ValueError, match="X_new must have 2 columns"):
            posterior.predict(bad)


def test_unix_time_in_float64():
    gp = gj.GP(RBF(10), 0.01)
    latent = gp.condition(UNIX, HEIGHTS).predict_latent([1790000012, 1790000040])
    close(latent.mean, [0.6741134981680226, -0.022899055038923297])
    close(latent.variance, [0.02701620545759703, 0.12633454573479905])
    close(gp.log_marginal_likelihood(UNIX, HEIGHTS), -5.688344085052952)


@pytest.mark.usefixtures("without_x64")
@pytest.mark.parametrize(
    "call",
    [
        lambda: gj.GP(RBF(10)).condition(UNIX, HEIGHTS),
        lambda: gj.GP(RBF(1e9)).log_marginal_likelihood(UNIX.astype(float), HEIGHTS),
        lambda: gj.GP(RBF(10)).condition(jnp.array(UNIX), HEIGHTS),
        lambda: gj.GP(RBF(10) + RBF(1e9)).condition([0, *UNIX[1:]], HEIGHTS),
        lambda: gj.GP(RBF(10)).condition([0], [1]).predict(UNIX[1:2]),
        lambda: gj.GP(RBF()).condition(HEIGHTS, UNIX),
        lambda: gj.GP(RBF(10)).joint(UNIX),
        lambda: Periodic(period=60)([0, *UNIX]),
        lambda: jax.grad(lambda s: gj.GP(RBF(s)).log_marginal_likelihood(UNIX, HEIGHTS))(10.0),
    ],
)
def test_unix_time_in_float32_names_both_remedies(call):
    with pytest.raises(ValueError, match=r"float32.*Centre.*x64"):
        call()


@pytest.mark.usefixtures("without_x64")
def test_harmless_narrowing_passes():
    times, seen = [0.1, 7.1, 19.1, 30.1, UNIX[1]], np.arange(5) < 4
    targets = gj.GP(RBF(10), 0.01).condition(times, HEIGHTS, seen).predict([12.1, 12.1 + 1e-9])
    assert targets.mean.dtype == np.float32
    close(targets.mean, dense_gp(times[:4], HEIGHTS[:4], [12.1, 12.1], 10, noise=0.01)[1], 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: GP.condition(X, [1, np.nan, 2]),
            r"y must be finite, got nan at index \[1\].*observed=~np.isnan\(y\)",
        ),
        (lambda: GP.condition(X, [1, None, 2]), "y must be finite"),
        (lambda: GP.condition(X, np.ma.array(Y, mask=[0, 1, 0])), "y must be finite"),
        (lambda: GP.condition(X, [1, np.nan, 2], [False, True, True]), "y must be finite"),
        (
            lambda: jax.jit(lambda gp: gp.log_marginal_likelihood(X, [1, np.nan, 2]))(GP),
            "y must be finite",
        ),
        (lambda: GP.log_marginal_likelihood([0, np.nan, 1], Y), "X must be finite.*observed"),
        (lambda: GP.condition(X, Y).predict([np.nan]), "X_new must be finite"),
        (lambda: GP.condition(X, [1, 2]), r"y must have shape \(\.\.\., 3\)"),
        (lambda: GP.condition(X, np.ones((3, 2))), "Batch axes come first"),
        (
            lambda: GP.condition(np.ones((2, 3, 1)), np.ones((4, 3))),
            r"broadcast together.*\(2,\).*\(4,\)",
        ),
        (lambda: GP.condition(X, Y, observed=[0, 1, 2]), "observed must be boolean"),
        (lambda: GP.condition(X, Y, y_variance=[1, -0.01, 1]), "y_variance must be non-negative"),
        (lambda: GP.condition(["a", "b", "c"], Y), "X must hold real numbers"),
        (lambda: GP.condition(pd.date_range("2020", periods=3), Y), "for dates"),
        (lambda: GP.condition([[1, 2], [3], [4]], Y), "X must be a rectangular array"),
        (lambda: GP.condition(X, Y).predict(1.0), "single point"),
        (lambda: gj.GP(RBF(), -1), "noise_variance must be non-negative"),
        (lambda: gj.GP(RBF), "kernel must be a Kernel"),
        (
            lambda: gj.GP(RBF(), mean=lambda x: jnp.ones(2)).condition(X, Y),
            "mean must map one point",
        ),
        (
            lambda: jax.tree.map(jnp.negative, GP).condition(X, Y),
            "kernel.lengthscale must be positive",
        ),
        (lambda: GP.condition(np.zeros(10**6), np.zeros(10**6)), r"needs about [\d,.]+ GB"),
        (
            lambda: GP.log_marginal_likelihood(np.zeros((1000, 10**4, 1)), np.zeros(10**4)),
            "needs about",
        ),
        (lambda: GP.condition(X, Y).joint(np.zeros(10**6)), "needs about.*predict_latent"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
