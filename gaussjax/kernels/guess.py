"""The scales of data, from which a kernel takes starting values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._linalg import inner
from gaussjax.distributions.samples import average, centre

_PERIODOGRAM_POINTS = 2000


class Guess(NamedTuple):
    """One plan for a kernel that is to explain `residuals` (n,) at `X` (n, d).

    A kernel takes the `variance`, and `first` times the inputs' extent as its lengthscale. The
    terms of a sum go from there to `last`, and down to `least_share` of the variance, so that no
    two start alike.
    """

    X: Array
    weights: Array
    residuals: Array
    variance: Array
    first: float
    last: float
    least_share: Array
    keeps_period: int

    def spread_over(self, count: int) -> list["Guess"]:
        places = [index / max(count - 1, 1) for index in range(count)]
        return [
            self._replace(
                variance=self.variance * self.least_share**place,
                first=self.first * (self.last / self.first) ** place,
            )
            for place in places
        ]

    def typical(self, values: Array) -> Array:
        """The mean of positive values, or 1 if they are all zero."""
        mean = average(values, self.weights)
        return jnp.where(mean > 0, mean, 1)

    def extent(self, X: Array, per_input: int) -> Array:
        """The typical distance of points from their centre, as a scalar or for each input."""
        squares = centre(X, self.weights)[1] ** 2
        return jnp.sqrt(
            X.shape[1] * self.typical(squares) if per_input else self.typical(squares.sum(1))
        )

    def periods(self, X: Array) -> Array:
        """For each input, the period of the highest peak in the periodogram, trend aside."""
        X, y, weights = (a[:_PERIODOGRAM_POINTS] for a in (X, self.residuals, self.weights))
        y = centre(y, weights)[1]

        def peak(x: Array) -> Array:
            x = centre(x, weights)[1]
            slope = average(x * y, weights) / jnp.maximum(average(x * x, weights), 1e-30)
            span = jnp.where(jnp.ptp(x) > 0, jnp.ptp(x), 1)
            # From two cycles in all, to just short of one for every two points.
            cycles = 2 + jnp.arange(max(2 * len(x) - 10, 1), dtype=x.dtype) / 4
            angles, signal = 2 * jnp.pi * cycles[:, None] * (x / span), weights * (y - slope * x)
            power = inner(signal, jnp.cos(angles)) ** 2 + inner(signal, jnp.sin(angles)) ** 2
            return span / cycles[jnp.argmax(power)]

        return jax.lax.map(peak, X.T)
