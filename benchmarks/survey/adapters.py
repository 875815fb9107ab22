"""Whole fits through the adapters, against scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn import gaussian_process, kernel_ridge
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import gaussjax.formula
import gaussjax.sklearn
from benchmarks.survey.case import surveyed
from benchmarks.survey.models import regression
from gaussjax.numpyro import to_numpyro

ON_THE_HOST = {"interfaces": ("host",), "compared": False}


def estimator(name, ours, peer, edges=None):
    @surveyed(f"sklearn.{name}", (40, 450), **ON_THE_HOST)
    def _(c):
        X, y, _ = regression(c)[2]
        y = y if edges is None else np.digitize(y, edges)
        return [(lambda X, y, e=e: e.fit(X, y).predict(X), X, y) for e in (ours, peer)]


estimator(
    "GPRegressor",
    gaussjax.sklearn.GPRegressor(),
    gaussian_process.GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel()),
)
for label, cuts in ("GPClassifier", [0]), ("GPClassifier_3", [-0.4, 0.4]):
    rival = gaussian_process.GaussianProcessClassifier(ConstantKernel() * RBF())
    estimator(label, gaussjax.sklearn.GPClassifier(), rival, cuts)
estimator(
    "KernelRidge", gaussjax.sklearn.KernelRidge(), kernel_ridge.KernelRidge(kernel="rbf", gamma=0.5)
)


@surveyed("formula.fit", (90, 9000), **ON_THE_HOST)
def _(c):
    groups = np.arange(c.size) // 15
    x, noise, effects = c.normal(c.size), c.normal(c.size), c.normal(c.size)[groups]
    table = pd.DataFrame({"y": x + effects + noise, "x": x, "g": groups})
    return (lambda: gaussjax.formula.fit("y ~ x + (1 | g)", table).noise_variance,), (
        lambda: smf.mixedlm("y ~ x", table, groups="g").fit().scale,
    )


@surveyed("to_numpyro", (6, 350), interfaces=("jit", "vmap", "grad"))
def _(c):
    from numpyro.distributions import MultivariateNormal

    p, x = (c.normal(c.size), c.definite(c.size)), c.normal(c.size)
    return (lambda p, x: to_numpyro(gaussjax.MVN(*p)).log_prob(x), p, x), (
        lambda p, x: MultivariateNormal(*p).log_prob(x),
        p,
        x,
    )
