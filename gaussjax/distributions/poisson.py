"""The Poisson distribution."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import NON_NEGATIVE
from gaussjax._iteration import by_rejection
from gaussjax._pytree import field
from gaussjax._special import deviance, log_factorial, log_factorial_remainder, safe_log
from gaussjax.distributions.counts import COUNT, expectation, grid_of_counts
from gaussjax.distributions.family import ExpFamily

_REJECTION_FROM = 10


class Poisson(ExpFamily):
    """λˣ exp(-λ) / x! for counts x, with a `rate` λ ≥ 0 of shape (...).

    η = ln λ, u = x and h = 1 / x!.

    >>> print(gj.Poisson([0, 1]).log_prob(0) + 0)
    [ 0. -1.]
    """

    rate: Array = field(NON_NEGATIVE, rank=0)

    _SUPPORT = "be a non-negative whole number"
    _NATURAL_RANKS = 0

    def u(self, x: Array) -> Array:
        return x

    def log_h(self, x: Array) -> Array:
        return -log_factorial(x)

    def _natural(self) -> Array:
        return safe_log(self.rate)

    @classmethod
    def _from_natural(cls, eta: Array) -> Self:
        return cls(jnp.exp(eta))

    def _mean(self) -> Array:
        return self.rate

    _variance = _mean_parameters = _log_normalizer = _mean

    @classmethod
    def _from_mean_parameters(cls, m: Array) -> Self:
        return cls(m)

    def _in_support(self, x: Array) -> Array:
        return COUNT.contains(x)

    def _inside_point(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def _log_prob(self, x: Array) -> Array:
        return _log_mass(x, self.rate)

    def _entropy(self) -> Array:
        log_prob = self._log_prob(grid_of_counts(self.rate, self.rate))
        return expectation(-log_prob, log_prob)

    def _kl_divergence(self, q: Self) -> Array:
        return deviance(self.rate, q.rate)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        # JAX's sampler works in float32 with terms that cancel, and is wrong from rates of 1e6.
        rate = lax.stop_gradient(self.rate)
        small = rate < _REJECTION_FROM
        like = jnp.zeros(shape, rate.dtype)
        first, second = jax.random.split(key)
        low = _by_inversion(jax.random.uniform(first, shape, rate.dtype), jnp.where(small, rate, 0))
        high = lax.cond(
            small.all(),
            lambda: like,
            lambda: by_rejection(_propose, second, jnp.maximum(rate, like + _REJECTION_FROM), 0.25),
        )
        return jnp.where(small, low, high)


def _log_mass(count: Array, rate: Array) -> Array:
    return -deviance(count, rate) - log_factorial_remainder(count)


def _by_inversion(level: Array, rate: Array) -> Array:
    count, mass = jnp.zeros_like(level), jnp.exp(-rate)
    for k in range(1, 50):  # Beyond this lies less than 1e-18.
        level, mass = level - mass, mass * rate / k
        count += (level >= 0) & (mass > jnp.finfo(rate.dtype).eps ** 1.5)
    return count


def _propose(rate: Array, u: Array, v: Array) -> tuple[Array, Array]:
    """Hörmann's (1993) transformed rejection."""
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a, hat, edge = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), 0.5 - abs(u - 0.5)
    whole = jnp.floor(rate)
    count = whole + jnp.floor((2 * a / edge + b) * (u - 0.5) + (rate - whole) + 0.43)
    too_high = jnp.log(v * hat / (a / edge**2 + b)) > _log_mass(count, rate)
    return count, (count < 0) | (edge == 0) | too_high
