"""The von Mises distribution of an angle."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import i0e, i1e

from gaussjax._checks import NON_NEGATIVE, REAL, poison
from gaussjax._conditioning import LOG_TWO_PI
from gaussjax._iteration import by_rejection, implicit
from gaussjax._pytree import field
from gaussjax._special import polynomial
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.samples import average

_SERIES_FROM = 25


class VonMises(ExpFamily):
    """exp(κ cos(x - θ)) / (2π I₀(κ)) for an angle x in radians (PRML 2.179).

    The `location` θ and the `concentration` κ ≥ 0 have shape (...). η = κ (cos θ, sin θ), an array
    (..., 2); u = (cos x, sin x) and h = 1. `mean` is θ, and `variance` the circular 1 - I₁ / I₀.

    >>> gj.VonMises.from_data([3.1, -3.1, 3.0, -3.0]).concentration.round().item()
    92.0
    """

    location: Array = field(REAL, rank=0)
    concentration: Array = field(NON_NEGATIVE, rank=0)

    _SUPPORT = "be finite"
    _NATURAL_RANKS = 1

    def u(self, x: Array) -> Array:
        return jnp.stack([jnp.cos(x), jnp.sin(x)])

    def _natural(self) -> Array:
        return self.concentration * self.u(self.location)

    @classmethod
    def _from_natural(cls, eta: Array) -> Self:
        return cls(*_polar(eta))

    def _log_scaled_normalizer(self) -> Array:
        return LOG_TWO_PI + jnp.log(i0e(self.concentration))

    def _log_normalizer(self) -> Array:
        return self.concentration + self._log_scaled_normalizer()

    def _mean_parameters(self) -> Array:
        return _resultant(self.concentration)[0] * self.u(self.location)

    @classmethod
    def _from_mean_parameters(cls, m: Array) -> Self:
        location, length = _polar(m)
        return cls(location, _concentration(length, 1 - length))

    @classmethod
    def _estimate(cls, x: Array, weights: Array) -> Self:
        location, length = _polar(average(jnp.stack([jnp.cos(x), jnp.sin(x)], -1), weights))
        return cls(location, _concentration(length, average(_versine(x - location), weights)))

    def _fisher(self) -> Array:
        kappa, along = self.concentration, self.u(self.location)
        across = jnp.stack([-along[1], along[0]])
        sideways = jnp.where(
            kappa == 0, 0.5, _resultant(kappa)[0] / jnp.where(kappa == 0, 1, kappa)
        )
        return _slope(kappa) * jnp.outer(along, along) + sideways * jnp.outer(across, across)

    def _in_support(self, x: Array) -> Array:
        return jnp.isfinite(x)

    def _inside_point(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def _log_prob(self, x: Array) -> Array:
        return -self.concentration * _versine(x - self.location) - self._log_scaled_normalizer()

    def _mean(self) -> Array:
        return self.location

    def _variance(self) -> Array:
        return _resultant(self.concentration)[1]

    def _entropy(self) -> Array:
        return self._log_scaled_normalizer() + self.concentration * self._variance()

    def _kl_divergence(self, q: Self) -> Array:
        length, spread = _resultant(self.concentration)
        turned = q.concentration * length * _versine(self.location - q.location)
        return (
            jnp.log(i0e(q.concentration) / i0e(self.concentration))
            + (q.concentration - self.concentration) * spread
            + turned
        )

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        angle = self.location + _deviation(jnp.broadcast_to(self.concentration, shape), key)
        return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))


def _versine(angle: Array) -> Array:
    """1 - cos(angle)."""
    return 2 * jnp.sin(angle / 2) ** 2


def _polar(vector: Array) -> tuple[Array, Array]:
    if vector.shape != (2,):
        raise ValueError(
            f"The parameters of a VonMises must have shape (..., 2), got (..., {len(vector)})."
        )
    # Polar coordinates have no derivative at the origin, but an immeasurable step away they do.
    x, y = vector
    x = x + jnp.where((x == 0) & (y == 0), jnp.finfo(x.dtype).tiny ** 0.25, 0)
    return jnp.arctan2(y, x), jnp.hypot(x, y)


def _asymptotic_spread(terms: int) -> list[float]:
    """The series of V = 1 - I₁/I₀ in 1/κ, from its equation V' = V² - 2V + (1 - V)/κ."""
    series = [0.0, 0.5]
    for n in range(2, terms):
        series.append(
            ((n - 2) * series[-1] + sum(series[k] * series[n - k] for k in range(1, n))) / 2
        )
    return series


def _resultant(kappa: Array) -> tuple[Array, Array]:
    """A = I₁(κ) / I₀(κ) and 1 - A, each to its own precision."""
    large = kappa > _SERIES_FROM
    length = i1e(kappa) / i0e(kappa)
    spread = polynomial(_asymptotic_spread(22), 1 / jnp.where(large, kappa, _SERIES_FROM))
    return jnp.where(large, 1 - spread, length), jnp.where(large, spread, 1 - length)


def _slope(kappa: Array) -> Array:
    return jax.jvp(lambda kappa: _resultant(kappa)[0], (kappa,), (jnp.ones_like(kappa),))[1]


def _solve_for_concentration(length: Array, spread: Array) -> Array:
    """The κ with A(κ) = `length` = 1 - `spread`, by Newton on the nearly linear A / (1 - A)."""
    # Banerjee's approximation, within 7%.
    kappa = length * (2 - length**2) / (spread * (1 + length))
    for _ in range(4):
        a, v = _resultant(kappa)
        kappa -= (a - length * (v / spread)) * v / _slope(kappa)
    return poison(kappa, spread > 0)


_concentration = implicit(
    _solve_for_concentration, lambda kappa, d_length: d_length / _slope(kappa)
)


@jax.custom_jvp
def _deviation(kappa: Array, key: Array) -> Array:
    """Draws about 0 by Best and Fisher's method, in half angles, which stay exact for a large κ."""

    def propose(kappa: Array, u: Array, v: Array) -> tuple[Array, Array]:
        least = 0.5 + 0.25 / (jnp.hypot(kappa, 0.5) + kappa)
        tangent = jnp.sqrt(least / (least + 2 * kappa)) * jnp.tan(jnp.pi * (u - 0.5))
        c = least + 2 * kappa * tangent**2 / (1 + tangent**2)
        return tangent, v > c * jnp.exp(1 - c)

    return 2 * jnp.arctan(by_rejection(propose, key, kappa, 0.35))


@_deviation.defjvp
def _deviation_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Holding the distribution function fixed, dθ/dκ = ∫ (cos t - A) p(t) / p(θ) dt from θ to π.
    angle = _deviation(*primals)
    kappa, start = primals[0][..., None], abs(angle)[..., None]
    negligible = jnp.sin(start / 2) ** 2 + 20 / jnp.maximum(kappa, 1)
    stop = jax.lax.stop_gradient(2 * jnp.arcsin(jnp.sqrt(jnp.minimum(negligible, 1))))
    nodes, weights = (a.astype(angle.dtype) for a in np.polynomial.legendre.leggauss(32))
    versines = _versine(start + (stop - start) * (nodes + 1) / 2)
    integrand = (_resultant(kappa)[1] - versines) * jnp.exp(kappa * (_versine(start) - versines))
    return angle, jnp.sign(angle) * (integrand * weights * (stop - start) / 2).sum(-1) * tangents[0]
