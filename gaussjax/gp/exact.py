"""Exact Gaussian process regression (PRML 6.4.2)."""

import functools
from typing import Any

from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import NON_NEGATIVE, REAL, ArrayLike, flagged
from gaussjax._conditioning import Mask, Observation, density_terms, hide_points, log_density
from gaussjax._flat import restricted_density_terms
from gaussjax._linalg import in_cache, tuned_for_batches
from gaussjax._pytree import astype, field
from gaussjax.gp.base import Mean, check_dense_fits
from gaussjax.gp.posterior import GPPosterior
from gaussjax.gp.regression import Regression
from gaussjax.gp.trend import LinearTrend


class GP(Regression):
    """A Gaussian process with Gaussian noise: y ~ N(mean(X), kernel(X) + noise_variance · I).

    Args:
        kernel: The covariance function.
        noise_variance: A scalar, or an array of them for a batch of models.
        mean: A constant, a function or callable pytree from one point (d,) to a number, or a
            `LinearTrend`.

    `X` is (n,), (n, d) or (..., n, d). `y`, the mask `observed` (True = seen) and the known
    variances `y_variance` are (..., n). Leading axes of all arguments broadcast.

    >>> gp = gj.GP(gj.kernels.RBF(), noise_variance=0.1)
    >>> forecast = gp.condition([0, 1, 2.5], [0.5, -0.2, 1]).predict([0.5, 2])
    >>> print(forecast.mean, forecast.variance)
    [0.0894 0.5264] [0.1842 0.2581]
    """

    noise_variance: Array = field(NON_NEGATIVE, rank=0, default=1.0)
    mean: Mean = field(REAL, rank=0, default=0.0)

    def log_marginal_likelihood(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> Array:
        """ln N(y | mean(X), C) with C = kernel(X) + diag(noise_variance + y_variance) (PRML 6.69).

        The result has the batch shape.

        >>> gp = gj.GP(gj.kernels.RBF(), noise_variance=0.1)
        >>> round(gp.log_marginal_likelihood([0, 1, 2.5], [0.5, -0.2, 1]).item(), 4)
        -3.6166
        """
        return self._run(_log_marginal_likelihood, X, y, observed, y_variance)

    def condition(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> GPPosterior:
        """The posterior given the data. C is factorised here, once for all targets that share it.

        >>> targets = np.array([[0.5, -0.2, 1.0], [1.0, np.nan, 2.0]])
        >>> gp = gj.GP(gj.kernels.RBF())
        >>> gp.condition([0, 1, 2.5], targets, observed=~np.isnan(targets)).batch_shape
        (2,)
        """
        return self._run(_condition, X, y, observed, y_variance)

    def _completed(self, *data: Any) -> "GP":
        check_dense_fits("Fitting an exact GP", data[0], 6)
        return self

    def _without_mean(self) -> "GP":
        """What the covariance depends on, so that a batch of means shares one factor."""
        return GP(self.kernel, self.noise_variance)


def _check_fits(gp: GP, X: Array, observed: Mask, y_variance: Array | None) -> None:
    check_dense_fits(
        "An exact GP",
        X,
        1.5,
        kernel=gp.kernel.batch_shape,
        noise_variance=gp.noise_variance.shape,
        observed=None if observed is None else observed.shape[:-1],
        y_variance=None if y_variance is None else y_variance.shape[:-1],
    )


@flagged
def _log_marginal_likelihood(
    gp: GP, X: Array, y: Array, observed: Mask, y_variance: Array | None
) -> Array:
    def one(shared: Any, own: tuple[GP, Array]) -> Array:
        (centred, X, observed, y_variance), (gp, y) = shared, own
        X = hide_points(X, observed)
        entries, scale = centred._covariance_of(X, observed, y_variance)
        if isinstance(gp.mean, LinearTrend):
            design, residual = gp.mean._design(X, X), gp._residual(X, y, observed)
            return log_density(
                *restricted_density_terms(entries, scale, design, residual, observed)
            )
        return log_density(*density_terms(entries, scale, y, gp._mean_at(X), observed))

    @lifted(X=2, y=1, observed=1, y_variance=1)
    def evidence(gp: GP, X: Array, y: Array, observed: Mask, y_variance: Array | None) -> Array:
        return in_cache(one, (gp._without_mean(), X, observed, y_variance), (gp, y), len(X))

    _check_fits(gp, X, observed, y_variance)
    return evidence(astype(gp, X.dtype), X, y, observed, y_variance)


@lifted(X=2, observed=1, y_variance=1, residual=1, shared=("gp", "X", "observed", "y_variance"))
def _observe(
    gp: GP, X: Array, observed: Mask, y_variance: Array | None, residual: Array
) -> tuple[Observation, Array]:
    def observe(shared: Any, residual: Array, unroll: bool) -> tuple[Observation, Array]:
        gp, X, observed, y_variance = shared
        entries, diagonal = gp._covariance_of(X, observed, y_variance)
        observation = Observation.of(entries, diagonal, observed, unroll)
        return observation.laid_out(True), observation.weights(residual)

    return tuned_for_batches(observe, (gp, X, observed, y_variance), residual, len(X))


@functools.partial(flagged, witness=lambda posterior: posterior.weights)
def _condition(gp: GP, X: Array, y: Array, observed: Mask, y_variance: Array | None) -> GPPosterior:
    _check_fits(gp, X, observed, y_variance)
    gp = astype(gp, X.dtype)
    X = lifted(X=2, observed=1)(hide_points)(X, observed)
    residuals = lifted(X=2, y=1, observed=1)(GP._residual)(gp, X, y, observed)
    observation, weights = _observe(gp._without_mean(), X, observed, y_variance, residuals)
    if isinstance(gp.mean, LinearTrend):
        return GPPosterior._of(gp, X, y, y_variance, observation, None)
    return GPPosterior(gp, X, weights, observation, y, y_variance)
