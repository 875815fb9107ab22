"""Poisson and binomial draws.

JAX's samplers accept or reject by terms that cancel, which distorts them in float32 at a
million. These use the centred densities, and invert the distribution function at small means.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._linalg import any_member
from gaussjax.distributions.counts import Chance, log_poisson
from gaussjax.distributions.rejection import by_rejection

_REJECTION_FROM = 10


def poisson_draws(key: Array, rate: Array) -> Array:
    def large(key: Array) -> Array:
        return by_rejection(_propose_poisson, key, jnp.maximum(rate, _REJECTION_FROM), 0.25)

    return _draws(key, rate, jnp.exp(-rate), lambda k: rate / k, large)


def binomial_draws(key: Array, trials: Array, success: Array, failure: Array) -> Array:
    """Draws shaped like `trials`, at the odds `success` to `failure`."""
    trials, success, failure = lax.stop_gradient((trials, success, failure))
    rarer = jnp.minimum(success, failure)
    chance = jnp.where(rarer == 0, 0, rarer / (success + failure))
    mean = trials * chance

    def large(key: Array) -> Array:
        usable = mean >= _REJECTION_FROM
        parameters = jnp.where(usable, trials, 100), jnp.where(usable, chance, 0.5)
        return by_rejection(_propose_binomial, key, parameters, 0.3)

    def ratio(k: Array) -> Array:
        return (trials - k + 1) / k * (chance / (1 - chance))

    counts = _draws(key, mean, jnp.exp(trials * jnp.log1p(-chance)), ratio, large)
    return jnp.where(success > failure, trials - counts, counts)


def _draws(
    key: Array,
    mean: Array,
    at_zero: Array,
    ratio: Callable[[Any], Array],
    large: Callable[[Array], Array],
) -> Array:
    """`ratio(k)` is p(k) / p(k - 1), and `large(key)` draws where the mean is not small."""
    first, second = jax.random.split(key)
    level, count, mass = (
        jax.random.uniform(first, mean.shape, mean.dtype),
        jnp.zeros_like(mean),
        at_zero,
    )
    for k in range(1, 50):  # Beyond this lies less than 1e-18.
        level, mass = level - mass, mass * ratio(k)
        count += (level >= 0) & (mass > jnp.finfo(mean.dtype).eps ** 1.5)
    is_large = mean >= _REJECTION_FROM
    return jnp.where(
        is_large, lax.cond(any_member(is_large.any()), large, lambda _: count, second), count
    )


def _transformed(u: Array, a: Array, b: Array, mean: Array, offset: float) -> tuple[Array, Array]:
    """Hörmann's (1993) candidate for a uniform u, and the slope of that transformation."""
    edge, whole = 0.5 - abs(u - 0.5), jnp.floor(mean)
    return whole + jnp.floor(
        (2 * a / edge + b) * (u - 0.5) + (mean - whole) + offset
    ), a / edge**2 + b


def _propose_poisson(rate: Array, u: Array, v: Array) -> tuple[Array, Array]:
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    count, slope = _transformed(u, 0.02483 * b - 0.059, b, rate, 0.43)
    hat = 1.1239 + 1.1328 / (b - 3.4)
    return count, (count < 0) | (jnp.log(v * hat / slope) > log_poisson(count, rate))


def _propose_binomial(parameters: tuple[Array, Array], u: Array, v: Array) -> tuple[Array, Array]:
    trials, p = parameters
    spread = jnp.sqrt(trials * p * (1 - p))
    b = 1.15 + 2.53 * spread
    count, slope = _transformed(u, 0.0248 * b + 0.01 * p - 0.0873, b, trials * p, 0.5)
    success, failure = Chance(p, jnp.log(p)), Chance(1 - p, jnp.log1p(-p))
    own, at_mode = (
        success.log_binomial(failure, k, trials) for k in (count, jnp.floor((trials + 1) * p))
    )
    too_high = jnp.log(v * (2.83 + 5.1 / b) * spread / slope) > own - at_mode
    return count, (count < 0) | (count > trials) | too_high
