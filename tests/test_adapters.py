import pickle
import sys

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpyro import distributions
from sklearn import gaussian_process, kernel_ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gaussjax as gj
from gaussjax import plot
from gaussjax.numpyro import to_numpyro
from gaussjax.sklearn import GPClassifier, GPRegressor, KernelRidge
from tests.helpers import close


@pytest.mark.broad
@pytest.mark.parametrize(
    "estimator",
    [
        KernelRidge(),
        pytest.param(GPRegressor(optimize=False), marks=pytest.mark.exhaustive),
        pytest.param(GPRegressor(), marks=pytest.mark.exhaustive),
        pytest.param(GPClassifier(optimize=False), marks=pytest.mark.exhaustive),
        pytest.param(GPClassifier(), marks=[pytest.mark.exhaustive, pytest.mark.timeout(900)]),
    ],
    ids=str,
)
def test_estimator_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.usefixtures("without_x64")
def test_float64_results_survive_pickling_without_x64(rng):
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    ours = GPRegressor(noise_variance=0.1, optimize=False).fit(X + 1e6, y)
    ours = pickle.loads(pickle.dumps(ours))
    kernel = gaussian_process.kernels.RBF() + gaussian_process.kernels.WhiteKernel(0.1)
    theirs = gaussian_process.GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, y)
    for options in {}, {"return_std": True}, {"return_cov": True}:
        close(ours.predict(X[:5] + 1e6, **options), theirs.predict(X[:5], **options), 1e-8)
    assert not jax.config.jax_enable_x64


def test_a_grid_search_over_a_pipeline_agrees_with_scikit_learn(rng):
    X, Y = rng.normal(size=(40, 2)), rng.normal(size=(40, 3))
    grids = [
        (KernelRidge(), {"kernelridge__kernel__lengthscale": [1, 2]}),
        (kernel_ridge.KernelRidge(kernel="rbf"), {"kernelridge__gamma": [1 / 2, 1 / 8]}),
    ]
    ours, theirs = (GridSearchCV(make_pipeline(StandardScaler(), e), g).fit(X, Y) for e, g in grids)
    close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    close(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            gj.MVN(np.ones((3, 2)), np.eye(2)),
            distributions.MultivariateNormal(np.ones((3, 2)), np.eye(2)),
        ),
        (gj.Binomial(5, [0.2, 0.9]), distributions.Binomial(5, np.array([0.2, 0.9]))),
    ],
)
def test_to_numpyro(ours, theirs):
    @jax.jit
    def use(wrapped):
        draws = wrapped.expand((4, *wrapped.batch_shape)).sample(jax.random.key(0))
        return draws, wrapped.log_prob(draws), theirs.log_prob(draws), wrapped.support(draws)

    draws, log_prob, expected, inside = use(to_numpyro(ours))
    assert draws.shape == theirs.shape((4,))
    assert inside.all()
    close(log_prob, expected)


def test_a_band_is_sorted_and_spans_the_interval():
    ax = plot.band([2, 1], gj.Normal([5, 3], 4), ax=Figure().add_subplot())
    close(ax.lines[0].get_xydata(), [[1, 3], [2, 5]])
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    close([heights.min(), heights.max()], [3 - 3.919928, 5 + 3.919928], 1e-6)


def test_an_ellipse_lies_at_the_chi_squared_distance():
    covariance = np.array([[4, -1], [-1, 0.5]])
    patch = plot.ellipse(gj.MVN([1, 2], covariance), ax=Figure().add_subplot()).patches[0]
    edge = patch.get_patch_transform().transform([[1, 0], [0, 1], [0.6, -0.8]]) - [1, 2]
    close((edge @ np.linalg.inv(covariance) * edge).sum(1), [5.991465] * 3, 1e-6)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "gaussjax.numpyro")
    monkeypatch.setitem(sys.modules, "numpyro.distributions", None)
    with pytest.raises(ModuleNotFoundError, match=r"gaussjax\[numpyro\]"):
        __import__("gaussjax.numpyro")
