"""The von Mises distribution of an angle."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import i0e, i1e

from gaussjax._checks import NON_NEGATIVE, REAL, ArrayLike, poison
from gaussjax._conditioning import LOG_TWO_PI, hide
from gaussjax._linalg import dot
from gaussjax._newton import implicit
from gaussjax._pytree import field
from gaussjax._special import polynomial
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.rejection import by_rejection
from gaussjax.distributions.samples import average

_SERIES_FROM = 25


class VonMises(ExpFamily):
    """exp(κ cos(x - θ)) / (2π I₀(κ)) for an angle x in radians (PRML 2.179).

    The `location` θ and the `concentration` κ ≥ 0 have shape (...). η = κ (cos θ, sin θ), an array
    (..., 2); u = (cos x, sin x) and h = 1. `mean` is θ, and `variance` the circular 1 - I₁ / I₀.

    >>> gj.VonMises.from_data([3.1, -3.1, 3.0, -3.0]).concentration.round().item()
    92.0
    """

    _location: Array = field(REAL, rank=0, default=None)
    _concentration: Array = field(NON_NEGATIVE, rank=0, default=None)
    # The maps hold η itself, since polar coordinates have no derivatives at the origin.
    _eta: Array = field(REAL, rank=1, default=None)

    _SUPPORT = "be finite"
    _NATURAL_RANKS = 1

    def __init__(self, location: ArrayLike, concentration: ArrayLike) -> None:
        self._set(_location=location, _concentration=concentration, _eta=None)
        self.__post_init__()

    @property
    def location(self) -> Array:
        """θ."""
        return self._location if self._eta is None else self._compute("_polar")[0]

    @property
    def concentration(self) -> Array:
        """κ."""
        return self._concentration if self._eta is None else self._compute("_polar")[1]

    def replace(self, **changes: Any) -> Self:
        polar = {"location": self.location, "concentration": self.concentration}
        return type(self)(**polar | changes)

    def u(self, x: Array) -> Array:
        return jnp.stack([jnp.cos(x), jnp.sin(x)])

    def _polar(self) -> tuple[Array, Array]:
        return (self._location, self._concentration) if self._eta is None else _polar(self._eta)

    def _natural(self) -> Array:
        return self._concentration * self.u(self._location) if self._eta is None else self._eta

    def _smoothly(self, polar: Array, series: Callable[["_Series"], Array]) -> Array:
        """`polar`, or near η = 0 the same value from the power series."""
        if self._eta is None:
            return polar
        return jnp.where(self._is_weak(), series(_Series(hide(self._eta, self._is_weak()))), polar)

    def _is_weak(self) -> Array:
        return dot(self._natural(), self._natural()) < 1

    @classmethod
    def _from_natural(cls, eta: Array) -> Self:
        self = object.__new__(cls)
        self._set(_location=None, _concentration=None, _eta=_checked_pair(eta))
        self.__post_init__()
        return self

    @classmethod
    def _any_member(cls, x: Array) -> Self:
        return cls(x, 1)

    def _log_normalizer(self) -> Array:
        kappa = self._polar()[1]
        return self._smoothly(kappa + _log_scaled_normalizer(kappa), _Series.log_normalizer)

    def _mean_parameters(self) -> Array:
        location, kappa = self._polar()
        return self._smoothly(_resultant(kappa)[0] * self.u(location), _Series.mean_parameters)

    @classmethod
    def _from_mean_parameters(cls, m: Array) -> Self:
        return cls._from_natural(_natural_for(m, 1 - _polar(_checked_pair(m))[1]))

    @classmethod
    def _estimate(cls, x: Array, weights: Array) -> Self:
        m = average(jnp.stack([jnp.cos(x), jnp.sin(x)], -1), weights)
        return cls._from_natural(_natural_for(m, average(_versine(x - _polar(m)[0]), weights)))

    def _fisher(self) -> Array:
        location, kappa = self._polar()
        along = self.u(location)
        across = jnp.stack([-along[1], along[0]])
        sideways = jnp.where(
            kappa == 0, 0.5, _resultant(kappa)[0] / jnp.where(kappa == 0, 1, kappa)
        )
        return self._smoothly(
            _slope(kappa) * jnp.outer(along, along) + sideways * jnp.outer(across, across),
            lambda series: jax.jacfwd(_Series.mean_parameters)(series).eta,
        )

    def _in_support(self, x: Array) -> Array:
        return jnp.isfinite(x)

    def _inside_point(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def _log_prob(self, x: Array) -> Array:
        location, kappa = self._polar()
        return self._smoothly(
            -kappa * _versine(x - location) - _log_scaled_normalizer(kappa),
            lambda series: dot(series.eta, self.u(x)) - series.log_normalizer(),
        )

    def _mean(self) -> Array:
        return self._polar()[0]

    def _variance(self) -> Array:
        return _resultant(self._polar()[1])[1]

    def _entropy(self) -> Array:
        kappa = self._polar()[1]
        return self._smoothly(
            _log_scaled_normalizer(kappa) + kappa * self._variance(),
            lambda series: series.log_normalizer() - dot(series.eta, series.mean_parameters()),
        )

    def _kl_divergence(self, q: Self) -> Array:
        (location, kappa), (q_location, q_kappa) = self._polar(), q._polar()
        length, spread = _resultant(kappa)
        turned = q_kappa * length * _versine(location - q_location)
        polar = jnp.log(i0e(q_kappa) / i0e(kappa)) + (q_kappa - kappa) * spread + turned
        if self._eta is None and q._eta is None:
            return polar
        cross_entropy = q._log_normalizer() - dot(q._natural(), self._mean_parameters())
        return jnp.where(self._is_weak() | q._is_weak(), cross_entropy - self._entropy(), polar)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        location, kappa = self._polar()
        angle = location + _deviation(jnp.broadcast_to(kappa, shape), key)
        return angle - 2 * jnp.pi * jnp.round(angle / (2 * jnp.pi))


class _Series(NamedTuple):
    """The power series in κ² = η·η, for κ below 1."""

    eta: Array

    def bessel(self, order: int) -> Array:
        """I(κ) / (κ / 2)^order."""
        terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(11)]
        return polynomial(terms, dot(self.eta, self.eta) / 4)

    def log_normalizer(self) -> Array:
        return LOG_TWO_PI + jnp.log(self.bessel(0))

    def mean_parameters(self) -> Array:
        return self.eta * (self.bessel(1) / self.bessel(0) / 2)


def _natural_for(m: Array, spread: Array) -> Array:
    """The η with mean parameters `m`, whose length is 1 - `spread`."""
    length = _polar(m)[1]
    weak = length < 0.02
    length = jnp.where(weak, 0.5, length)
    ratio = _concentration(length, jnp.where(weak, 0.5, spread)) / length
    return m * jnp.where(weak, polynomial([2, 1, 5 / 6, 19 / 24, 143 / 180], dot(m, m)), ratio)


def _log_scaled_normalizer(kappa: Array) -> Array:
    return LOG_TWO_PI + jnp.log(i0e(kappa))


def _versine(angle: Array) -> Array:
    """1 - cos(angle)."""
    return 2 * jnp.sin(angle / 2) ** 2


def _checked_pair(vector: Array) -> Array:
    if vector.shape != (2,):
        raise ValueError(
            f"The parameters of a VonMises must have shape (..., 2), got (..., {len(vector)})."
        )
    return vector


def _polar(vectors: Array) -> tuple[Array, Array]:
    """The angle and the length. At the origin both are 0, with derivative 0."""
    x, y = vectors[..., 0], vectors[..., 1]
    away = abs(x) + abs(y) > jnp.finfo(x.dtype).tiny ** 0.25
    x = hide(x, away, 1)
    return hide(jnp.arctan2(y, x), away), hide(jnp.hypot(x, y), away)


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
