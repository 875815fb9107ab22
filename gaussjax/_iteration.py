"""Loops that run until they are done: root finding and rejection sampling."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg import Cholesky, dot

T = TypeVar("T")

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


def by_rejection(
    propose: Callable[[Array, Array], tuple[Array, Array]], key: Array, like: Array
) -> Array:
    """Draws shaped `like`, from `propose(u, v)` = (candidate, rejected) for uniform u and v."""

    def again(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, draws, pending = state
        key, used = jax.random.split(key)
        candidate, rejected = propose(*jax.random.uniform(used, (2, *like.shape), like.dtype))
        return key, jnp.where(pending, candidate, draws), pending & rejected

    start = key, jnp.zeros_like(like), jnp.ones_like(like, bool)
    return lax.while_loop(lambda state: state[2].any(), again, start)[1]
