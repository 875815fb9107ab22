"""Elementwise functions that keep their digits at extreme arguments.

Derivatives stay finite at the edge of a domain, where 0 · ∞ counts as 0.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# B₂, B₄, ...: enough for float64 in the asymptotic series from `_SERIES_FROM` up.
_BERNOULLI = (
    1 / 6,
    -1 / 30,
    1 / 42,
    -1 / 30,
    5 / 66,
    -691 / 2730,
    7 / 6,
    -3617 / 510,
    43867 / 798,
    -174611 / 330,
)
_SERIES_FROM = 8


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Σₖ coefficients[k] xᵏ."""
    value = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def safe_sqrt(x: Array) -> Array:
    """√x, whose derivative at 0 is taken as 0."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


def safe_log(x: Array) -> Array:
    """ln x, whose derivative at 0 is taken as 0."""
    zero = x == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, x)))


def safe_log_complement(x: Array) -> Array:
    """ln(1 - x), whose derivative at 1 is taken as 0."""
    one = x == 1
    return jnp.where(one, -jnp.inf, jnp.log1p(-jnp.where(one, 0, x)))


def times_log(weight: Array, logarithm: Array) -> Array:
    """The product, in which an infinite `logarithm` is a constant and 0 · ∞ is 0."""
    infinite = jnp.isinf(logarithm)
    limit = lax.stop_gradient(jnp.where(weight == 0, 0, weight * logarithm))
    return jnp.where(infinite, limit, weight * jnp.where(infinite, 0, logarithm))


def non_negative(x: Array) -> Array:
    """Round up to 0 what only rounding made negative, and keep its derivatives."""
    return x - lax.stop_gradient(jnp.minimum(x, 0))


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    return 1 / (1 + jnp.exp(-x))


# JAX's own rule, σ(1 - σ), is 0 from x = 37 on.
sigmoid.defjvps(lambda dx, value, x: dx * (value * sigmoid(-x)))


@jax.custom_jvp
def log_sigmoid(x: Array) -> Array:
    return jnp.minimum(x, 0) - jnp.log1p(jnp.exp(-abs(x)))


log_sigmoid.defjvps(lambda dx, _, x: dx * sigmoid(-x))


def deviance_near(x: Array, mean: Array) -> tuple[Array, Array]:
    """Where x is near `mean`, and there `deviance` by its series in (x - mean) / (x + mean)."""
    # Not abs(x - mean) < ...: on a GPU, JAX 0.11.2 saved that mask wrongly for the reverse pass.
    near = (x < 1.5 * mean) & (mean < 1.5 * x)
    gap = jnp.where(near, x - mean, 0)
    v = gap / jnp.where(near, x + mean, 1)
    terms = 11 if v.dtype == jnp.float64 else 5
    return near, v * (
        gap + 2 * x * v * v * polynomial([1 / (2 * k + 3) for k in range(terms)], v * v)
    )


def deviance(x: Array, mean: Array, log_ratio: Array | None = None) -> Array:
    """x ln(x / mean) - x + mean, which is never negative (Loader's saddle-point form).

    `log_ratio` is ln(x / mean), for callers that know it where `mean` underflows.
    """
    if log_ratio is None:
        log_ratio = -safe_log(mean / jnp.where(x == 0, 1, x))
    near, series = deviance_near(x, mean)
    return jnp.where(near, series, times_log(x, jnp.where(x == 0, 0, log_ratio)) - x + mean)


def _shifted(x: Array) -> tuple[Array, Array, Array]:
    """Where x is too small for the series, a stand-in for x there, and the series' argument."""
    small = x < _SERIES_FROM
    return small, jnp.where(small, x, 1), jnp.where(small, x + _SERIES_FROM, x)


@jax.custom_jvp
def log_gamma_remainder(x: Array) -> Array:
    """R(x) = ln Γ(x) - (x ln x - x), which grows only as a logarithm."""
    small, low, z = _shifted(x)
    series = (
        polynomial([b / ((2 * k + 1) * (2 * k + 2)) for k, b in enumerate(_BERNOULLI)], z**-2) / z
    )
    # Γ(x) = Γ(z) / (x (x + 1) ... (z - 1)). Its powers of z join those of Stirling's formula.
    falling = math.prod((low + k) / z for k in range(_SERIES_FROM))
    shift = jnp.where(small, low * jnp.log(z / low) - _SERIES_FROM, 0)
    return series + shift - jnp.log(jnp.sqrt(z / (2 * math.pi)) * jnp.where(small, falling, 1))


@jax.custom_jvp
def digamma_remainder(x: Array) -> Array:
    """R'(x) = ψ(x) - ln x."""
    small, low, z = _shifted(x)
    series = -(0.5 + polynomial([b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)], z**-2) / z) / z
    shift = jnp.log(z / low) - _sum_of_reciprocals([low + k for k in range(_SERIES_FROM)])
    return series + jnp.where(small, shift, 0)


log_gamma_remainder.defjvps(lambda dx, _, x: dx * digamma_remainder(x))
digamma_remainder.defjvps(lambda dx, _, x: dx * trigamma_remainder(x))


def trigamma_remainder(x: Array) -> Array:
    """R''(x) = ψ'(x) - 1 / x, as a sum of positive terms."""
    small, low, z = _shifted(x)
    series = (0.5 + polynomial(_BERNOULLI, z**-2) / z) / z / z
    terms = [(low + k) ** 2 * (low + k + 1) for k in range(_SERIES_FROM)]
    return series + jnp.where(
        small, _sum_of_reciprocals(terms[:4]) + _sum_of_reciprocals(terms[4:]), 0
    )


def _sum_of_reciprocals(terms: list[Any]) -> Array:
    # Over a common denominator, since divisions are slow.
    numerator, denominator = 1, terms[0]
    for term in terms[1:]:
        numerator, denominator = numerator * term + denominator, denominator * term
    return numerator / denominator


def log_gamma(x: Array) -> Array:
    return x * (jnp.log(x) - 1) + log_gamma_remainder(x)


def digamma(x: Array) -> Array:
    return jnp.log(x) + digamma_remainder(x)


def remainder_divergence(c: Array, a: Array) -> Array:
    """R(c) - R(a) - (c - a) R'(a): with `deviance(c, a)`, the Bregman divergence of ln Γ."""
    return log_gamma_remainder(c) - log_gamma_remainder(a) - (c - a) * digamma_remainder(a)


def log_factorial_remainder(count: Array) -> Array:
    """ln k! - (k ln k - k)."""
    positive = jnp.where(count == 0, 1, count)
    return jnp.where(count == 0, 0, log_gamma_remainder(positive) + jnp.log(positive))


def log_factorial(count: Array) -> Array:
    return log_gamma(count + 1)
