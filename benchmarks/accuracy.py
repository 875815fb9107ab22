"""Fit sparse and exact GPs to a CSV file's last column, and test on every tenth row."""

import sys
import time

import jax
import numpy as np
import scipy.optimize
from jax.flatten_util import ravel_pytree

import gaussjax as gj
from benchmarks.harness import is_installed
from benchmarks.sparse import gpjax_bound, gpjax_family

INDUCING = 256
EVALUATIONS = 150


def ours(model):
    def fit_and_predict(X, y, Z):
        kernel = gj.kernels.RBF(np.ones(X.shape[1]))
        fitted = gj.fit(model(kernel), X, y, freeze="mean", max_evaluations=EVALUATIONS).model
        targets = fitted.condition(X, y).predict(Z)
        return targets.mean, targets.variance

    return fit_and_predict


def gpjax_sparse(X, y, Z):
    import gpjax

    start, unravel = ravel_pytree((np.zeros(X.shape[1]), 0.0, 0.0, X[:INDUCING]))

    def natural(point):
        *logs, inducing = unravel(point)
        return *map(jax.numpy.exp, logs), inducing

    loss = jax.jit(jax.value_and_grad(lambda point: -gpjax_bound(natural(point), X, y)))
    options = {"maxfun": EVALUATIONS}
    theta = natural(
        scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    )
    latent = gpjax_family(theta).predict(Z, gpjax.Dataset(X=X, y=y[:, None]))
    return latent.mean, latent.variance + theta[2]


def main(path):
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    is_test = np.arange(len(table)) % 10 == 0
    centre, scale = table[~is_test].mean(0), table[~is_test].std(0)
    train, test = ((table[rows] - centre) / scale for rows in (~is_test, is_test))
    contenders = {"SparseGP": ours(lambda kernel: gj.SparseGP(kernel, INDUCING)), "GP": ours(gj.GP)}
    if is_installed("GPJax"):
        contenders["GPJax sparse"] = gpjax_sparse
    for name in sys.argv[2:] or contenders:
        start = time.perf_counter()
        mean, variance = map(
            np.asarray, contenders[name](train[:, :-1], train[:, -1], test[:, :-1])
        )
        seconds, squares = time.perf_counter() - start, (scale[-1] * (test[:, -1] - mean)) ** 2
        variance = scale[-1] ** 2 * variance
        log_density = -np.mean(np.log(2 * np.pi * variance) + squares / variance) / 2
        scores = f"RMSE {squares.mean() ** 0.5:.4f}  log density {log_density:.3f}"
        print(f"{name:14} {scores}  {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(sys.argv[1])
