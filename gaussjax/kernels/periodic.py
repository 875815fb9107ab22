"""The periodic kernel."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import POSITIVE
from gaussjax._linalg import squared_distances
from gaussjax._newton import with_value
from gaussjax._pytree import field
from gaussjax.kernels.base import Features
from gaussjax.kernels.guess import Guess
from gaussjax.kernels.stationary import Stationary


class Periodic(Stationary):
    """variance · exp(-2 Σ_d sin²(π (x_d - z_d) / period) / lengthscale²).

    `lengthscale` and `period` are scalars or (d,), one for each active input.

    >>> print(gj.kernels.Periodic(period=7)([0], [3.5, 7]))
    [[0.1353 1.    ]]
    """

    period: Array = field(POSITIVE, max_rank=1, default=1.0)

    def evaluate(self, x: Array, z: Array) -> Array:
        return self._between(x[None], z[None])[0, 0]

    def _gram(self, X: Array, Z: Array) -> Array:
        return self._between(self._select(X), self._select(Z))

    def _between(self, X: Array, Z: Array) -> Array:
        """The RBF kernel of the points' places on circles, which takes only n + m slow sines."""
        origin = jnp.nan_to_num(lax.stop_gradient(Z[:1]).sum(0), posinf=0, neginf=0)
        xs, zs = lax.optimization_barrier([self._on_circles(points, origin) for points in (X, Z)])
        return self.variance * jnp.exp(-squared_distances(xs, zs, self._place_lengthscale(X)) / 2)

    def _variances(self, X: Array) -> Array:
        return jnp.broadcast_to(self.variance, len(X))

    def _place_lengthscale(self, X: Array) -> Array:
        self._check_per_input("lengthscale", X.shape[1])
        return jnp.tile(self.lengthscale, 2) if self.lengthscale.ndim else self.lengthscale

    def _on_circles(self, X: Array, origin: Array) -> Array:
        # Far from zero, the exact remainder keeps the value's digits and the origin the slope's.
        self._check_per_input("period", X.shape[1])
        turns = lax.stop_gradient(jnp.fmod(X, self.period) / self.period)
        angles = 2 * jnp.pi * with_value(turns, (X - origin) / self.period)
        return jnp.hstack([jnp.cos(angles), jnp.sin(angles)])

    def _length_parameters(self) -> list[Array]:
        # The lengthscale is in radians, not in the inputs' units.
        return [self.period]

    def _features(self, key: Array, count: int, origin: Array) -> Features:
        centre = self._select(origin[None])

        def on_circle(X: Array) -> Array:
            return self._on_circles(self._select(X), centre) / self._place_lengthscale(centre)

        keys = jax.random.split(key)
        frequencies = jax.random.normal(keys[0], (count, 2 * centre.size), origin.dtype)
        return self._waves(keys[1], frequencies, on_circle)

    def _guessed_shape(self, free: Self, guess: Guess) -> dict[str, Array]:
        shape = {"lengthscale": jnp.ones_like(self.lengthscale)} if free.lengthscale else {}
        if free.period and not guess.keeps_period:
            periods = guess.periods(self._select(guess.X))
            shape["period"] = periods if self.period.ndim else periods[0]
        return shape

    def _has_rival_scales(self) -> bool:
        return True
