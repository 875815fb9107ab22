"""The posterior of an exact Gaussian process."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._batching import lifted
from gaussjax._checks import ArrayLike, explained, flagged, is_traced, poison
from gaussjax._conditioning import Mask, Observation, hide, hide_points
from gaussjax._flat import Trend, left_out_precisions, regress
from gaussjax._pytree import field
from gaussjax.distributions.normal import Normal
from gaussjax.gp.data import as_training_data, check_values, joined, written
from gaussjax.gp.dense import DensePosterior
from gaussjax.gp.regression import Regression
from gaussjax.gp.trend import LinearTrend


class GPPosterior(DensePosterior):
    """A Gaussian process given data, made by `GP.condition`. `weights` is C⁻¹(y - mean(X)).

    >>> posterior = gj.GP(gj.kernels.RBF()).condition([0, 1], [1, 2])
    >>> print(posterior.weights)
    [0.2167 0.9343]
    """

    _y: Array = field(rank=1)
    _y_variance: Array | None = field(rank=1, default=None)
    _flat: Trend | None = field(default=None)
    _coefficients: Array | None = field(rank=1, default=None)
    _filled: Array | None = field(rank=0, default=None)

    def update(
        self,
        X_more: ArrayLike,
        y_more: ArrayLike,
        observed: ArrayLike = None,
        y_variance: ArrayLike = None,
    ) -> "GPPosterior":
        """The posterior given m more points too, in O(n²) a point. It equals a refit.

        Each new size compiles anew; for a loop or `lax.scan`, call `with_capacity` first.

        >>> posterior = gj.GP(gj.kernels.RBF()).condition([0], [1]).update([1], [2])
        >>> print(posterior.weights)
        [0.2167 0.9343]
        """
        data = as_training_data(
            self.prior.kernel, X_more, y_more, observed, y_variance, beside=self.X
        )
        size, count = self.X.shape[-2], data[0].shape[-2]
        if self._filled is not None and count > size:
            raise ValueError(_FULL.format(size))

        def check_inputs() -> None:
            check_values(*data)
            filled = self._filled
            if filled is not None and not is_traced(filled) and np.max(filled) + count > size:
                raise ValueError(_FULL.format(size))

        return explained(_update(self, *data), check_inputs, Regression._FAILURE) if count else self

    def with_capacity(self, capacity: int) -> Self:
        """The same posterior with room for `capacity` points, so that `update` keeps its shapes.

        >>> start = gj.GP(gj.kernels.RBF()).condition([0], [1]).with_capacity(3)
        >>> def add(posterior, point):
        ...     return posterior.update(*point), None
        >>> points = jnp.array([[1.0], [2.0]]), jnp.array([[2.0], [0.0]])
        >>> print(jax.lax.scan(add, start, points)[0].weights)
        [ 0.2079  1.0366 -0.3284]
        """
        if not isinstance(capacity, int | np.integer) or capacity < self.X.shape[-2]:
            raise ValueError(
                f"capacity must be a whole number no less than the {self.X.shape[-2]} rows that "
                f"the posterior has, got {capacity!r}."
            )
        return _with_capacity(self, int(capacity))

    def leave_one_out(self) -> Normal:
        """Each target (..., n) given all the others, noise included, from the one factorisation.

        The variance is 1 / (C⁻¹)ᵢᵢ and the mean yᵢ - weights[i] / (C⁻¹)ᵢᵢ. A masked point gets the
        placeholder N(0, 1), so apply the mask to any score.

        >>> print(gj.GP(gj.kernels.RBF()).condition([0, 0], [1, 3]).leave_one_out().mean)
        [1.5 0.5]
        """
        reason = "Without one of the points the trend is undetermined, or `condition` failed."
        return explained(_leave_one_out(self), lambda: None, reason)

    def _less(self, values: Array, noise: Array) -> Self:
        y = self.prior._less_draw(
            self.X, self._y, self._observation.observed, self._y_variance, values, noise
        )
        return self._of(self.prior, self.X, y, self._y_variance, self._observation, None)

    def _trend(self) -> tuple[Trend, Array] | None:
        return None if self._flat is None else (self._flat, self._coefficients)  # type: ignore[return-value]

    @classmethod
    def _of(
        cls,
        gp: Regression,
        X: Array,
        y: Array,
        y_variance: Array | None,
        observation: Observation,
        filled: Array | None,
    ) -> Self:
        """The posterior from a factorised covariance, for the whole batch."""

        @lifted(X=2)
        def flat_prior(trend: LinearTrend, X: Array, observation: Observation) -> Trend:
            return Trend.of(observation.laid_out(False), trend._design(X, X))

        @lifted(X=2, y=1)
        def weigh(gp: Regression, X: Array, y: Array, observation: Observation, flat: Any) -> Any:
            residual = gp._residual(X, y, observation.observed)
            return regress(observation.laid_out(False), flat, residual)

        flat = flat_prior(gp.mean, X, observation) if isinstance(gp.mean, LinearTrend) else None
        coefficients, weights = weigh(gp, X, y, observation, flat)
        return cls(gp, X, weights, observation, y, y_variance, flat, coefficients, filled)


_FULL = "The posterior has room for only {} points. Call with_capacity with a larger number."


@functools.partial(flagged, witness=lambda posterior: posterior.weights)
def _update(
    old: GPPosterior, X_more: Array, y_more: Array, observed: Mask, y_variance: Array | None
) -> GPPosterior:
    @lifted(X=2, mask=1, known=1, start=0)
    def extend(
        gp: Regression, observation: Observation, X: Array, mask: Mask, known: Any, start: Any
    ) -> Observation:
        scale = gp._covariance_of(X, mask, known)[1]
        new = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, count), (X, mask, known))
        block = gp._covariance_of(*new)[0](slice(0, count), slice(0, count))
        cross = gp.kernel._gram(new[0], X[:rows])
        return observation.laid_out(False).extended(cross, block, start, mask, scale).laid_out(True)

    counts = rows, count = old.X.shape[-2], X_more.shape[-2]
    place = start, size = (rows, rows + count) if old._filled is None else (old._filled, rows)
    mask = joined(old._observation.observed, observed, True, counts, *place)
    known = joined(old._y_variance, y_variance, jnp.zeros((), old.X.dtype), counts, *place)
    X = lifted(X=2, observed=1)(hide_points)(written(old.X, X_more, start, size, 2), mask)
    observation = extend(old.prior._without_mean(), old._observation, X, mask, known, start)
    y = written(old._y, y_more, start, size)
    filled = None if old._filled is None else old._filled + count
    return GPPosterior._of(old.prior, X, y, known, observation, filled)


@functools.partial(jax.jit, static_argnums=1)
def _with_capacity(old: GPPosterior, capacity: int) -> GPPosterior:
    @lifted()
    def pad(observation: Observation) -> Observation:
        return observation.laid_out(False).padded(capacity).laid_out(True)

    def lengthened(values: Array, axis: int = -1) -> Array:
        widths = [(0, 0)] * values.ndim
        widths[axis] = 0, capacity - rows
        return jnp.pad(values, widths)

    rows, observation = old.X.shape[-2], pad(old._observation)
    # Shaped as `update` will leave them, so that the result can be a loop's carry.
    X = lifted(X=2, observed=1)(hide_points)(lengthened(old.X, -2), observation.observed)
    known = jnp.zeros(rows, X.dtype) if old._y_variance is None else old._y_variance
    filled = jnp.int32(rows) if old._filled is None else old._filled
    return GPPosterior._of(old.prior, X, lengthened(old._y), lengthened(known), observation, filled)


@flagged
def _leave_one_out(posterior: GPPosterior) -> Normal:
    @lifted()
    def moments(posterior: GPPosterior) -> tuple[Array, Array]:
        observation = posterior._observation.laid_out(False)
        precisions = left_out_precisions(observation, posterior._flat)
        least = jnp.finfo(precisions.dtype).eps ** 0.75 * observation.factor.inverse_diagonal()
        precisions = poison(precisions, precisions > least)
        seen = hide(posterior._y, observation.observed)
        return seen - posterior.weights / precisions, 1 / precisions

    return Normal(*moments(posterior))
