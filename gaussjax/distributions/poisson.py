"""The Poisson distribution."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import NON_NEGATIVE
from gaussjax._pytree import field
from gaussjax._special import deviance, log_factorial, safe_log
from gaussjax.distributions.count_samplers import poisson_draws
from gaussjax.distributions.counts import COUNT, expectation, grid_of_counts, log_poisson
from gaussjax.distributions.family import ExpFamily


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
        return log_poisson(x, self.rate)

    def _entropy(self) -> Array:
        log_prob = self._log_prob(grid_of_counts(self.rate, self.rate))
        return expectation(-log_prob, log_prob)

    def _kl_divergence(self, q: Self) -> Array:
        return deviance(self.rate, q.rate)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return poisson_draws(key, jnp.broadcast_to(lax.stop_gradient(self.rate), shape))
