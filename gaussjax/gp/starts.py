"""Starting values for fitting a process, scaled to its data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._conditioning import Mask, hide, hide_points
from gaussjax.distributions.samples import average, centre
from gaussjax.gp.base import Process
from gaussjax.gp.trend import LinearTrend
from gaussjax.kernels.guess import Guess

# The lengthscales of a sum's first and last term, over the inputs' spread, and the noise's share.
_PLANS = ((1.0, 0.1, 0.1), (0.2, 0.02, 0.02), (0.04, 0.004, 0.003))
_MORE_PLANS = ((3.0, 0.01, 1e-4), (0.01, 3.0, 0.01), (10.0, 0.03, 1e-3))


def pooled(X: Array, y: Array, observed: Mask) -> tuple[Array, Array, Array]:
    """The rows of a whole batch: X (N, d), y (N,) and a weight of 1 where observed."""
    seen = jnp.ones(y.shape, bool) if observed is None else observed
    shape = jnp.broadcast_shapes(X.shape[:-1], y.shape, seen.shape)
    points = jnp.broadcast_to(X, (*shape, X.shape[-1])).reshape(-1, X.shape[-1])
    y, seen = (jnp.broadcast_to(a, shape).ravel() for a in (y, seen))
    return hide_points(points, seen), hide(y, seen), seen.astype(X.dtype)


class Summary(NamedTuple):
    """The pooled data, with the `level` and `variance` of what the process must explain."""

    X: Array
    weights: Array
    residuals: Array
    level: Array
    variance: Array

    @staticmethod
    def of(process: Process, free: Any, X: Array, y: Array, observed: Mask) -> "Summary":
        X, y, weights = pooled(X, y, observed)
        level, residuals = centre(y, weights)
        if free.mean is not True and not isinstance(process.mean, LinearTrend):
            residuals = y - process._mean_at(X)
        variance = average(residuals**2, weights)
        # Constant targets have only their own size to go by.
        fallback = jnp.where(level == 0, 1, level**2)
        return Summary(X, weights, residuals, level, jnp.where(variance > 0, variance, fallback))

    def models(self, process: Process, free: Any) -> Iterator[tuple[Any, Array]]:
        """The process at several scales, each with a noise variance to match."""
        if free.mean is True:
            process = process.replace(mean=self.level)
        plans = _PLANS + _MORE_PLANS * process.kernel._has_rival_scales()
        # Around a frozen mean, an offset may make up most of the variance.
        varying = average(centre(self.residuals, self.weights)[1] ** 2, self.weights)
        for index, (first, last, plan_share) in enumerate(plans):
            share = plan_share * jnp.where(varying > 0, varying / self.variance, 1)
            guess = Guess(
                self.X, self.weights, self.residuals, self.variance, first, last, share, index % 2
            )
            kernel = process.kernel._guessed(free.kernel, guess)
            yield process.replace(kernel=kernel), share * self.variance

    def spreads(self, process: Process) -> dict[str, Array]:
        return {} if callable(process.mean) else {"mean": jnp.sqrt(self.variance)}


def subsample(
    X: Array, *per_point: Array | None, size: int = 400
) -> tuple[tuple[Any, ...], float] | None:
    """`size` rows, spread without pattern through the data, if there are about twice as many."""
    count = X.shape[-2]
    if count <= 1.875 * size:
        return None
    rows = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
    parts = (None if values is None else values[..., rows] for values in per_point)
    return (X[..., rows, :], *parts), count / size
