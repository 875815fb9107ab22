"""The periodic kernel."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import POSITIVE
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
        self._check_per_input("lengthscale", len(x))
        self._check_per_input("period", len(x))
        lengthscale, period = (
            jnp.broadcast_to(a, x.shape) for a in (self.lengthscale, self.period)
        )
        # Input by input, so that a Gram matrix makes no n × m × d array.
        exponent = sum(
            (_phase(x[k], z[k], period[k])[0] / lengthscale[k]) ** 2 for k in range(len(x))
        )
        return self.variance * jnp.exp(-2 * exponent)

    def _length_parameters(self) -> list[Array]:
        # The lengthscale is in radians, not in the inputs' units.
        return [self.period]

    def _features(self, key: Array, count: int, origin: Array) -> Features:
        # It is the RBF kernel of the points' places on a circle.
        centre = self._select(origin[None])

        def on_circle(X: Array) -> Array:
            angles = 2 * jnp.pi * (self._select(X) - centre) / self.period
            return jnp.hstack([f(angles) / self.lengthscale for f in (jnp.cos, jnp.sin)])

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


@jax.custom_jvp
def _phase(x: Array, z: Array, period: Array) -> tuple[Array, Array]:
    """The sine and cosine of π (x - z) / period.

    The angle-difference formulas need n + m slow sines for a Gram matrix instead of n · m,
    and the exact remainder keeps the digits of inputs far from zero.
    """
    a, b = (jnp.pi * lax.rem(point, 2 * period) / period for point in (x, z))
    sin_a, cos_a, sin_b, cos_b = jnp.sin(a), jnp.cos(a), jnp.sin(b), jnp.cos(b)
    return sin_a * cos_b - cos_a * sin_b, cos_a * cos_b + sin_a * sin_b


@_phase.defjvp
def _phase_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    sin, cos = _phase(*primals)
    _, d_angle = jax.jvp(lambda x, z, period: jnp.pi * (x - z) / period, primals, tangents)
    return (sin, cos), (cos * d_angle, -sin * d_angle)
