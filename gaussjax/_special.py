"""Elementwise functions with derivatives that stay finite at the edge of their domain."""

import jax.numpy as jnp
from jax import Array, lax


def safe_sqrt(x: Array) -> Array:
    """√x, whose derivative at 0 is taken as 0."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


def non_negative(x: Array) -> Array:
    """Round up to 0 what only rounding made negative, and keep its derivatives."""
    return x - lax.stop_gradient(jnp.minimum(x, 0))
