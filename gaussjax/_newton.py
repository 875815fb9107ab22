"""Newton's method for roots and modes, and their implicit derivatives."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from gaussjax._checks import poison
from gaussjax._linalg import Cholesky, Spectrum, any_member, diagonal, dot, symmetrised

T = TypeVar("T")

MOST_STEPS = 200


def converge(step: Callable[[T], tuple[T, Array]], start: T, tolerance: float | None = None) -> T:
    """Repeat a Newton `step` until the relative size that it reports is within `tolerance`.

    By default, that is when its square is rounding. The result is NaN if that never happens.
    """
    dtype = jnp.result_type(*jax.tree.leaves(start))
    tolerance = tolerance or float(jnp.finfo(dtype).eps) ** 0.6

    def unfinished(state: tuple[Array, T, Array]) -> Array:
        return (state[0] < MOST_STEPS) & (abs(state[2]) > tolerance)

    first = jnp.int32(0), start, jnp.array(jnp.inf, dtype)
    _, solution, size = lax.while_loop(unfinished, lambda s: (s[0] + 1, *step(s[1])), first)
    return poison(solution, abs(size) <= tolerance)


def ascend(
    objective: Callable[[T], Array],
    propose: Callable[[T], tuple[T, Array]],
    start: T,
    guess: T | None = None,
) -> T:
    """The maximiser of `objective`, or NaN if Newton's method does not converge.

    `propose` gives a full step and its relative size. A step is halved until it gains, or is so
    small that rounding could hide its gain. The last step squares the error. A `guess` replaces
    the `start` if it is better.
    """
    dtype = jnp.result_type(*jax.tree.leaves(start))
    tolerance = 1e-6 if dtype == jnp.float64 else 1e-4

    def damped(state: tuple[T, Array, Array]) -> tuple[tuple[T, Array, Array], Array]:
        x, value, last_size = state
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
        return (at(length), value, size), poison(size * ~at_rounding, ~jnp.isnan(value))

    if guess is not None:
        better = objective(guess) > objective(start)
        start = jax.tree.map(lambda a, b: jnp.where(better, a, b), guess, start)
    first = start, objective(start), jnp.full((), jnp.inf, dtype)
    x, value, _ = converge(damped, first, tolerance)
    return poison(x, jnp.isfinite(value))


def implicit(solve: Callable[..., T], tangent: Callable[[T, Any], T]) -> Callable[..., T]:
    """`solve(target, *hints)`, with all its derivatives from `tangent(solution, d_target)`."""
    function = jax.custom_jvp(solve)

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[T, T]:
        solution = function(*primals)
        return solution, tangent(solution, tangents[0])

    return function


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


def peak(log_density: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
    """The mode of a function of a vector and minus its Hessian there, or NaN if none is found."""
    converted, closed_over = jax.closure_convert(log_density, start)

    def gradient(parameters: Any, z: Array, _: None = None) -> Array:
        return jax.grad(converted)(z, *parameters[0])

    def precision(parameters: Any, z: Array) -> Array:
        return -symmetrised(jax.jacfwd(gradient, 1)(parameters, z))

    def find(parameters: Any) -> tuple[Array, None]:
        def propose(z: Array) -> tuple[Array, Array]:
            slope = gradient(parameters, z)
            step = _uphill(precision(parameters, z), slope)
            moves = jnp.any(abs(step) > 4 * jnp.finfo(z.dtype).eps * abs(z))
            return step, jnp.sqrt(abs(dot(step, slope))) * moves

        z = ascend(lambda z: converted(z, *parameters[0]), propose, parameters[1])
        # On a slope that only flattens out, steps look small too, but the curvature keeps changing.
        here, beyond = (diagonal(precision(parameters, x)) for x in (z, z + propose(z)[0]))
        return poison(z, jnp.all(abs(beyond - here) < 0.01 * here)), None

    def solver(parameters: Any, z: Array, _: None) -> Callable[[Array], Array]:
        return Cholesky.of_dense(precision(parameters, z)).solve

    parameters = closed_over, start
    mode, _ = implicit_mode(find, gradient, solver, parameters)
    curvature = precision(parameters, mode)
    return poison((mode, curvature), Cholesky.of_dense(curvature).valid)


def _uphill(precision: Array, slope: Array) -> Array:
    """Newton's step, with negative curvatures turned positive."""

    def by_eigenvalues() -> Array:
        scale = jnp.sqrt(abs(diagonal(precision)))
        scale = jnp.where(scale > 0, scale, 1)
        values, vectors = Spectrum.of(precision / scale / scale[:, None])
        floor = len(slope) * jnp.finfo(slope.dtype).eps
        return Spectrum(jnp.maximum(abs(values), floor), vectors).solve(slope / scale) / scale

    factor = Cholesky.of_dense(precision)
    return lax.cond(any_member(~factor.valid), by_eigenvalues, lambda: factor.solve(slope))


def with_value(value: Array, expression: Array) -> Array:
    """`value`, with the derivatives of an `expression` that equals it but for rounding."""
    return value + (expression - lax.stop_gradient(expression))
