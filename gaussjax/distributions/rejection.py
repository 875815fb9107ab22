"""Rejection sampling of a whole array at once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._linalg import take

Proposal = Callable[[Any, Array, Array], tuple[Array, Array]]
"""From a parameter and two uniform numbers, a candidate and whether it is rejected."""


def by_rejection(propose: Proposal, key: Array, parameters: Any, rejection_rate: float) -> Array:
    """A draw for each entry of `parameters`, an array or a tuple of equally shaped ones.

    `rejection_rate` bounds how often `propose` rejects; it affects only the speed.
    """

    def attempt(parameters: Any, state: Any) -> tuple[Array, Array, Array]:
        key, draws, pending = state
        key, used = jax.random.split(key)
        u, v = jax.random.uniform(used, (2, len(draws)), draws.dtype)
        candidate, rejected = propose(parameters, u, v)
        return key, jnp.where(pending, candidate, draws), pending & rejected

    def until(parameters: Any, key: Array, pending: Array, remaining: int) -> Any:
        start = key, jnp.zeros_like(pending, like.dtype), pending
        return lax.while_loop(
            lambda s: s[2].sum() > remaining, functools.partial(attempt, parameters), start
        )

    like, flat = jax.tree.leaves(parameters)[0], jax.tree.map(jnp.ravel, parameters)
    # Once few draws are pending, gather them, so that the last rounds cost little.
    few = int(min(1.2 * rejection_rate, 1 / 7) * like.size) if like.size > 2000 else 0
    key, draws, pending = until(flat, key, jnp.ones(like.size, bool), few)
    if few:
        (places,) = jnp.nonzero(pending, size=few, fill_value=like.size)
        gathered = jax.tree.map(lambda x: take(x, places), flat)
        draws = draws.at[places].set(until(gathered, key, places < like.size, 0)[1], mode="drop")
    return draws.reshape(like.shape)
