"""The gamma and exponential distributions."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import NON_NEGATIVE, POSITIVE, poison
from gaussjax._newton import implicit
from gaussjax._pytree import field
from gaussjax._special import (
    deviance,
    deviance_near,
    digamma_remainder,
    log_gamma,
    log_gamma_remainder,
    polynomial,
    remainder_divergence,
    safe_log,
    times_log,
    trigamma_remainder,
)
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.rejection import by_rejection
from gaussjax.distributions.samples import average, centre


class Gamma(ExpFamily):
    """bᵃ xᵃ⁻¹ exp(-b x) / Γ(a) for x ≥ 0, with a `shape` a and a `rate` b, of shape (...).

    η = (a - 1, -b), u = (ln x, x) and h = 1.

    >>> print(gj.Gamma(shape=[2, 4], rate=2).mean)
    [1. 2.]
    """

    shape: Array = field(POSITIVE, rank=0)
    rate: Array = field(POSITIVE, rank=0)

    _SUPPORT = "be non-negative"
    _NATURAL_RANKS = (0, 0)

    def u(self, x: Array) -> tuple[Array, Array]:
        return safe_log(x), x

    def _natural(self) -> tuple[Array, Array]:
        return self.shape - 1, -self.rate

    @classmethod
    def _from_natural(cls, eta: Any) -> Self:
        return cls(eta[0] + 1, -eta[1])

    def _log_normalizer(self) -> Array:
        return log_gamma(self.shape) - self.shape * jnp.log(self.rate)

    def _mean_parameters(self) -> tuple[Array, Array]:
        return jnp.log(self._mean()) + digamma_remainder(self.shape), self._mean()

    @classmethod
    def _from_mean_parameters(cls, m: Any) -> Self:
        shape = _shape_from_gap(jnp.log(m[1]) - m[0])
        return cls(shape, shape / m[1])

    @classmethod
    def _estimate(cls, x: Array, weights: Array) -> Self:
        mean, _ = centre(x, weights)
        shape = _shape_from_gap(log_gap(x, mean, weights))
        return cls(shape, shape / mean)

    def _fisher(self) -> Array:
        across = 1 / self.rate
        return jnp.array(
            [[1 / self.shape + trigamma_remainder(self.shape), across], [across, self._variance()]]
        )

    def _in_support(self, x: Array) -> Array:
        return NON_NEGATIVE.contains(x)

    def _inside_point(self, x: Array) -> Array:
        return jnp.ones_like(x)

    def _log_prob(self, x: Array) -> Array:
        return gamma_kernel(self.shape, self.rate, x, safe_log(x)) - log_gamma_remainder(self.shape)

    def _mean(self) -> Array:
        return self.shape / self.rate

    def _variance(self) -> Array:
        return self._mean() / self.rate

    def _entropy(self) -> Array:
        a = self.shape
        return jnp.log(self._mean()) + log_gamma_remainder(a) + (1 - a) * digamma_remainder(a)

    def _kl_divergence(self, q: Self) -> Array:
        return deviance(q.shape, self.shape * (q.rate / self.rate)) + remainder_divergence(
            q.shape, self.shape
        )

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        core, log_boost = standard_gamma(key, self.shape, shape)
        draws = core * jnp.exp(log_boost) / self.rate
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)


def standard_gamma(key: Array, a: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """g and b ≤ 0 such that g · exp(b), which may underflow, is Gamma(a, 1) of this `shape`."""
    first, second = jax.random.split(key)
    a = jnp.broadcast_to(a, shape)
    log_boost = jnp.log1p(-jax.random.uniform(second, shape, a.dtype)) / a
    return _marsaglia_tsang(jnp.where(a < 1, a + 1, a), first), jnp.where(a < 1, log_boost, 0)


@jax.custom_jvp
def _marsaglia_tsang(a: Array, key: Array) -> Array:
    """Gamma(a, 1) for a ≥ 1, all draws at once, where JAX's sampler takes them in turn."""

    def propose(d: Array, u: Array, v: Array) -> tuple[Array, Array]:
        z = 2**0.5 * lax.erf_inv(2 * u - 1)
        t = z / jnp.sqrt(9 * d)
        draw, excess = d * (1 + t) ** 3, t * (3 + t * (3 + t))
        return draw, (t <= -1) | (jnp.log(v) > z * z / 2 + d * (3 * jnp.log1p(t) - excess))

    return by_rejection(propose, key, a - 1 / 3, 0.05)


@_marsaglia_tsang.defjvp
def _marsaglia_tsang_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    a, draws = primals[0], _marsaglia_tsang(*primals)
    # JAX's series for the implicit derivative takes about √a terms and loses digits, so for a
    # large shape its asymptotic form stands in.
    large = a > 1e4
    offset = draws / a - 1
    asymptotic = (
        1 + polynomial([0, 1 / 2, -1 / 6, 1 / 12, -1 / 20], offset) + (1 / 6 + offset / 12) / a
    )
    series = lax.random_gamma_grad(jnp.where(large, 1, a), jnp.where(large, 1, draws))
    return draws, jnp.where(large, asymptotic, series) * tangents[0]


def gamma_kernel(shape: Array, rate: Array, x: Array, log_x: Array) -> Array:
    """The gamma log density plus R(shape): -deviance(shape, rate · x) - ln x, also at x = 0."""
    near, series = deviance_near(shape, rate * x)
    far = times_log(shape - 1, log_x) + shape * (jnp.log(rate / shape) + 1) - rate * x
    return jnp.where(near, -series - log_x, far)


def log_gap(x: Array, mean: Array, weights: Array) -> Array:
    """ln(mean) - the mean of ln x, as an average of terms that are not negative."""
    terms = deviance(jnp.broadcast_to(mean, x.shape), x) / mean
    return average(
        jnp.where(jnp.isinf(terms) & (weights == 0).reshape(-1, *[1] * mean.ndim), 0, terms),
        weights,
    )


def _solve_for_shape(gap: Array) -> Array:
    """The a for which ln a - ψ(a) = `gap`.

    Minka's approximation is within 1.5%, and Newton's method in 1 / a needs three steps from it.
    """
    root = jnp.sqrt((gap - 3) ** 2 + 24 * gap)
    shape = jnp.where(gap < 3, (3 - gap + root) / (12 * gap), 2 / (root + gap - 3))

    def step(_: int, a: Array) -> Array:
        return a / (1 + (gap + digamma_remainder(a)) / (a * trigamma_remainder(a)))

    shape = lax.fori_loop(0, 3, step, shape)
    return poison(shape, gap > 0)


_shape_from_gap = implicit(
    _solve_for_shape, lambda shape, d_gap: -d_gap / trigamma_remainder(shape)
)


class Exponential(ExpFamily):
    """b exp(-b x) for x ≥ 0, with a `rate` b of shape (...).

    η = -b, u = x and h = 1.

    >>> gj.Exponential.from_data([1, 3])
    Exponential(rate=0.5)
    """

    rate: Array = field(POSITIVE, rank=0)

    _SUPPORT = "be non-negative"
    _NATURAL_RANKS = 0

    def u(self, x: Array) -> Array:
        return x

    def _natural(self) -> Array:
        return -self.rate

    @classmethod
    def _from_natural(cls, eta: Array) -> Self:
        return cls(-eta)

    def _log_normalizer(self) -> Array:
        return -jnp.log(self.rate)

    def _mean(self) -> Array:
        return 1 / self.rate

    _mean_parameters = _mean

    @classmethod
    def _from_mean_parameters(cls, m: Array) -> Self:
        return cls(1 / m)

    def _in_support(self, x: Array) -> Array:
        return NON_NEGATIVE.contains(x)

    def _inside_point(self, x: Array) -> Array:
        return jnp.ones_like(x)

    def _log_prob(self, x: Array) -> Array:
        return jnp.log(self.rate) - self.rate * x

    def _variance(self) -> Array:
        return self.rate**-2

    def _entropy(self) -> Array:
        return 1 - jnp.log(self.rate)

    def _kl_divergence(self, q: Self) -> Array:
        return deviance(jnp.ones_like(self.rate), q.rate / self.rate)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.exponential(key, shape, self.rate.dtype) / self.rate
