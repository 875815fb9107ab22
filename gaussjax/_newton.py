"""Finding the mode of a density by Newton's method, and differentiating it implicitly."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from gaussjax._checks import poison

T = TypeVar("T")

MOST_STEPS = 200


def ascend(objective: Callable[[T], Array], propose: Callable[[T], tuple[T, Array]], start: T) -> T:
    """The maximiser of `objective`, or NaN if Newton's method does not converge.

    `propose` gives a full step and its relative size. A step is halved until it gains, or is so
    small that rounding could hide its gain. The last step squares the error.
    """
    dtype = jnp.result_type(*jax.tree.leaves(start))
    tolerance = 1e-6 if dtype == jnp.float64 else 1e-4

    def iterate(state: Any) -> Any:
        count, x, value, last_size, _ = state
        step, size = propose(x)

        def at(length: Array) -> T:
            return jax.tree.map(lambda a, b: a + length * b, x, step)

        def overshoots(trial: tuple[Array, Array]) -> Array:
            length, reached = trial
            gains = (reached > value) | (jnp.isfinite(reached) & (length * size < 1e-2))
            return (length > 1) | (~gains & (length * size > tolerance**2) & jnp.isfinite(size))

        def halve(trial: tuple[Array, Array]) -> tuple[Array, Array]:
            return trial[0] / 2, objective(at(trial[0] / 2))

        length, value = lax.while_loop(overshoots, halve, (jnp.full((), 2, dtype), value))
        at_rounding = (size < 100 * tolerance) & (size >= last_size)
        return count + 1, at(length), value, size, (size <= tolerance) | at_rounding

    def unfinished(state: Any) -> Array:
        return (state[0] < MOST_STEPS) & ~state[4] & ~jnp.isnan(state[2] + state[3])

    first = jnp.int32(0), start, objective(start), jnp.full((), jnp.inf, dtype), jnp.array(False)
    _, x, value, _, converged = lax.while_loop(unfinished, iterate, first)
    return poison(x, converged & jnp.isfinite(value))


def implicit_mode(
    find: Callable[[Any], tuple[Array, Any]],
    gradient: Callable[[Any, Array, Any], Array],
    solver: Callable[[Any, Array, Any], Callable[[Array], Array]],
    parameters: Any,
) -> tuple[Array, Any]:
    """`find(parameters)`: the x at which `gradient(parameters, x, extra)` is zero, and `extra`.

    `solver(parameters, x, extra)` applies the inverse of minus that function's Jacobian in x.
    Derivatives of any order come from these two, and `extra` has none.
    """
    leaves, structure = jax.tree.flatten(parameters)

    @jax.custom_jvp
    def mode(*leaves: Array) -> tuple[Array, Any]:
        return find(jax.tree.unflatten(structure, leaves))

    def rule(primals: Any, tangents: Any) -> Any:
        x, extra = mode(*primals)
        moving = {str(i): d for i, d in enumerate(tangents) if not isinstance(d, SymbolicZero)}

        def gradient_at(moved: dict[str, Array]) -> Array:
            leaves = [moved.get(str(i), leaf) for i, leaf in enumerate(primals)]
            return gradient(jax.tree.unflatten(structure, leaves), x, extra)

        change = jax.jvp(gradient_at, ({i: primals[int(i)] for i in moving},), (moving,))[1]
        d_x = solver(jax.tree.unflatten(structure, primals), x, extra)(change)
        return (x, extra), (d_x, jax.tree.map(jnp.zeros_like, extra))

    mode.defjvp(rule, symbolic_zeros=True)
    x, extra = mode(*leaves)
    return x, lax.stop_gradient(extra)


def with_value(value: Array, expression: Array) -> Array:
    """`value`, with the derivatives of an `expression` that equals it but for rounding."""
    return value + (expression - lax.stop_gradient(expression))
