"""Loops that run until they are done: root finding and rejection sampling."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg import Cholesky, dot, take

T = TypeVar("T")

Proposal = Callable[[Any, Array, Array], tuple[Array, Array]]
"""From a parameter and two uniform numbers, a candidate and whether it is rejected."""

MOST_STEPS = 200


def implicit(solve: Callable[..., T], tangent: Callable[[T, Any], T]) -> Callable[..., T]:
    """`solve(target, *hints)`, with all its derivatives from `tangent(solution, d_target)`."""
    function = jax.custom_jvp(solve)

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[T, T]:
        solution = function(*primals)
        return solution, tangent(solution, tangents[0])

    return function


def converge(step: Callable[[T], tuple[T, Array]], start: T) -> T:
    """Repeat a Newton `step` until the square of the relative size that it reports is rounding."""
    dtype = jnp.result_type(*jax.tree.leaves(start))
    tolerance = float(jnp.finfo(dtype).eps) ** 0.6

    def unfinished(state: tuple[Array, T, Array]) -> Array:
        return (state[0] < MOST_STEPS) & (abs(state[2]) > tolerance)

    first = jnp.int32(0), start, jnp.array(jnp.inf, dtype)
    _, solution, size = lax.while_loop(unfinished, lambda s: (s[0] + 1, *step(s[1])), first)
    return poison(solution, abs(size) <= tolerance)


def invert_gradient(gradient: Callable[[Array], Array], target: Array, start: Array) -> Array:
    """The vector at which the `gradient` of a convex function is `target`, or NaN if none is.

    Newton's steps are halved until the mismatch shrinks, which also keeps them where `gradient`
    is not NaN. Derivatives are implicit.
    """

    def search(mismatch: Callable[[Array], Array], start: Array) -> Array:
        def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count, x, _ = state
            factor = Cholesky.of_dense(jax.jacfwd(mismatch)(x))
            direction, size = factor.solve(mismatch(x)), factor.quadratic(mismatch(x))

            def moves(length: Array) -> Array:
                return jnp.any(abs(length * direction) > jnp.finfo(x.dtype).eps * abs(x)) & (
                    size > 0
                )

            def too_long(length: Array) -> Array:
                return moves(length) & ~(factor.quadratic(mismatch(x - length * direction)) < size)

            length = lax.while_loop(too_long, lambda t: t / 2, jnp.ones((), x.dtype))
            return count + 1, x - length * direction, moves(length)

        first = jnp.int32(0), start, jnp.array(True)
        _, x, moving = lax.while_loop(lambda s: s[2] & (s[0] < MOST_STEPS), step, first)
        scale = abs(target) + dot(abs(jax.jacfwd(mismatch)(x)), abs(x))
        return poison(
            x, ~moving & jnp.all(abs(mismatch(x)) <= jnp.finfo(x.dtype).eps ** 0.5 * scale)
        )

    def tangent_solve(linearised: Callable[[Array], Array], rhs: Array) -> Array:
        return Cholesky.of_dense(jax.jacfwd(linearised)(jnp.zeros_like(start))).solve(rhs)

    return lax.custom_root(lambda x: gradient(x) - target, start, search, tangent_solve)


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
