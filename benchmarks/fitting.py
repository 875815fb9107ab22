"""Whole fits, and choosing a ridge penalty."""

import jax
import numpy as np
import scipy.optimize

import gaussjax as gj
from benchmarks.gp import Torch, regression_data, sklearn_fit, tinygp_gp
from benchmarks.harness import OURS, Row

START = np.ones(8), np.array(1.0), np.array(1.0)
PENALTIES = np.geomspace(1e-3, 10, 20)


def fit_data(rng):
    X = rng.normal(size=(2000, 8))
    return X, np.sin(X @ np.linspace(0.2, 0.6, 8)) + (X**2) @ np.linspace(
        0.2, 0.05, 8
    ) + 0.3 * rng.normal(size=2000)


def unpack(logs):
    return np.exp(logs[:8]), np.exp(logs[8:9])[0], np.exp(logs[9:])[0]


def by_scipy(evidence_and_gradient):
    """L-BFGS-B over the logarithms, as scikit-learn does."""

    def loss(logs):
        value, slopes = evidence_and_gradient(unpack(logs))
        return -float(value), -np.hstack(slopes) * np.exp(logs)

    return lambda: -scipy.optimize.minimize(loss, np.zeros(10), jac=True, method="L-BFGS-B").fun


def our_fit(X, y):
    gp = gj.GP(gj.kernels.RBF(*START[:2]), START[2])
    return lambda: gj.fit(gp, X, y, freeze="mean").log_marginal_likelihood


def tinygp_fit(X, y):
    return by_scipy(jax.jit(jax.value_and_grad(lambda t: tinygp_gp(t, X).log_probability(y))))


def gpytorch_fit(X, y):
    Torch(START, X, y)

    def evidence_and_gradient(theta):
        value, slopes = Torch(theta, X, y).evidence_and_gradient()
        return value, [slope.cpu().numpy().ravel() for slope in slopes]

    return by_scipy(evidence_and_gradient)


def sklearn_whole_fit(X, y):
    model = sklearn_fit(START, X[:2], y[:2]).set_params(optimizer="fmin_l_bfgs_b")
    return lambda: model.fit(X, y).log_marginal_likelihood_value_


def our_search(_, X, y, Z):
    return lambda: gj.kernel_ridge(gj.kernels.RBF(2.0), X, y, PENALTIES).weights


def sklearn_search(_, X, y, Z):
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import GridSearchCV

    search = GridSearchCV(KernelRidge(kernel="rbf", gamma=1 / 8), {"alpha": PENALTIES})
    chosen = float(gj.kernel_ridge(gj.kernels.RBF(2.0), X, y, PENALTIES).penalty)

    def call():
        # Five folds may choose another penalty than leaving one out does, so refit at ours.
        search.set_params(refit=False).fit(X, y)
        return KernelRidge(chosen, kernel="rbf", gamma=1 / 8).fit(X, y).dual_coef_

    return call


ROWS = [
    Row(
        "fit-gp",
        "a whole fit from ones, n=2,000, 8 lengthscales; the target is for first calls",
        fit_data,
        {
            OURS: our_fit,
            "tinygp": tinygp_fit,
            "GPyTorch": gpytorch_fit,
            "scikit-learn": sklearn_whole_fit,
        },
        target=2,
        tolerance=1e-6,
        most_rounds=1,
    ),
    Row(
        "fit-ridge",
        "kernel ridge over 20 penalties, n=2,000",
        regression_data((), 2000, 0, 8, per_input=False),
        {OURS: our_search, "scikit-learn": sklearn_search},
        target=2,
        most_rounds=1,
    ),
]
