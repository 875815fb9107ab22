"""L-BFGS within bounds, as a state machine that asks for one evaluation at a time.

The objective then appears once in the program, so it compiles once, and under `vmap` no member
waits for another's line search. Optax supplies the directions. Steps backtrack until they gain
enough, and Powell's damping keeps the curvature positive.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

MEMORY = 20
MOST_BACKTRACKS = 20
LONGEST_STEP = 3.0
"""In a bounded coordinate. Longer steps in a logarithm land on plateaus."""

JOINS = 0.3
"""A descent this near a known end, in every coordinate and in value, is taken to end there."""


class Bounds(NamedTuple):
    lower: Array
    upper: Array


class Rules(NamedTuple):
    """`known` is the best end of earlier descents, and its value."""

    bounds: Bounds
    tolerance: Array
    limit: Array
    known: tuple[Array, Array]


class Descent(NamedTuple):
    """The best `point` so far, and the `trial` to evaluate next unless `done`."""

    point: Array
    value: Array
    gradient: Array
    direction: Array
    length: Array
    trial: Array
    backtracks: Array
    noise: Array
    evaluations: Array
    done: Array
    converged: Array
    curvature: Any


def _lbfgs() -> Any:
    import optax  # noqa: PLC0415 (it takes longer to import than this package)

    return optax.scale_by_lbfgs(MEMORY)


def begin(point: Array, steepness: Any, earlier: Any = None) -> Descent:
    """The state at `point`.

    It keeps the curvature that an `earlier` descent met, times `steepness`. Without one, that is
    the curvature to assume, or zero if unknown.
    """
    curvature = _lbfgs().init(point)
    length = jnp.where(steepness > 0, 1 / steepness, 0).astype(point.dtype)
    if earlier is not None:
        length, curvature = (
            0 * length,
            earlier._replace(
                diff_updates_memory=earlier.diff_updates_memory * steepness,
                weights_memory=earlier.weights_memory / steepness,
            ),
        )
    zeros, count, no = jnp.zeros_like(point), jnp.int32(0), jnp.array(False)
    infinite = jnp.full((), jnp.inf, point.dtype)
    progress = length, point, count, 0 * length, count, no, no
    return Descent(point, infinite, zeros, zeros, *progress, curvature)


@jax.jit
def advance(state: Descent, value: Array, gradient: Array, rules: Rules) -> Descent:
    """The next state, given the objective and its gradient at `state.trial`.

    It converges once the gain still expected, and the last one made, are below `tolerance`.
    """
    bounds, tolerance, limit, (known, known_value) = rules
    rounding = 4 * jnp.finfo(value.dtype).eps * abs(value)
    value, gradient = value.astype(state.value.dtype), gradient.astype(state.value.dtype)
    step, first = state.trial - state.point, state.evaluations == 0
    slope, gain = _dot(state.gradient, step), state.value - value
    # Where rounding hides a gain, a flatter slope still shows it (Hager and Zhang).
    flatter = (gain >= -rounding) & (abs(_dot(gradient, step)) <= -0.8 * slope)
    finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
    accepted = finite & (first | (slope < 0) & ((gain > -1e-4 * slope) | flatter))

    moved = _moved(state, value, gradient, bounds)
    expected = -_dot(moved.gradient, moved.direction) / 2
    small = jnp.maximum(tolerance, rounding / 4)
    steepest = abs(moved.gradient).max(initial=0)
    converged = (steepest <= 10 * tolerance) | (
        (expected <= small) & (gain <= 30 * small) & (steepest <= 30 * jnp.sqrt(small))
    )
    moved = moved._replace(done=converged, converged=converged)

    # The minimum of the parabola through the two values and the slope.
    shrink = jnp.where(finite, jnp.clip(slope / (2 * (slope + gain)), 0.1, 0.5), 0.25)
    length = state.length * jnp.where(slope < 0, shrink, 0.25)
    promised = -_dot(state.gradient, state.direction)
    # A loss over a tiny step is the objective's own noise. Where that hides the rest, it is done.
    tiny = finite & (abs(step).max() < 1e-4) & (-gain > 10 * state.length * promised)
    noise = jnp.maximum(state.noise, jnp.where(tiny, -gain, 0))
    stalled = (state.backtracks >= MOST_BACKTRACKS) | (finite & (length * promised < rounding / 16))
    at_noise = ~first & finite & (promised / 2 <= jnp.maximum(1e3 * small, 10 * noise))
    stayed = state._replace(
        length=length,
        backtracks=state.backtracks + 1,
        noise=noise,
        done=first | stalled | (tiny & at_noise),
        converged=(stalled | tiny) & at_noise,
    )

    state = jax.tree.map(lambda a, b: jnp.where(accepted, a, b), moved, stayed)
    excess = state.value - known_value
    joins = (abs(state.point - known).max() < JOINS) & (excess >= 0) & (excess < JOINS)
    return state._replace(
        point=jnp.where(joins, known, state.point),
        value=jnp.where(joins, known_value, state.value),
        converged=state.converged | joins,
        trial=jnp.clip(state.point + state.length * state.direction, *bounds),
        evaluations=state.evaluations + 1,
        done=state.done | joins | (state.evaluations + 1 >= limit),
    )


def _moved(state: Descent, value: Array, gradient: Array, bounds: Bounds) -> Descent:
    """The state at the accepted trial, with a new direction."""
    point = state.trial
    held = jnp.where(gradient > 0, point <= bounds.lower, point >= bounds.upper)
    gradient = jnp.where(held, 0, gradient)
    step, change = point - state.point, jnp.where(held, 0, gradient - state.gradient)
    foreseen = -state.length * state.gradient
    bend, foreseen_bend = _dot(step, change), _dot(step, foreseen)
    share = jnp.where(bend < 0.2 * foreseen_bend, 0.8 * foreseen_bend / (foreseen_bend - bend), 1)
    change = share * change + (1 - share) * foreseen

    # Optax learns from the move since its last point. At a first point, repeat its newest pair.
    memory, first = state.curvature, state.evaluations == 0
    newest = (memory.count - 2) % MEMORY
    step = jnp.where(first, memory.diff_params_memory[newest], step)
    change = jnp.where(first, memory.diff_updates_memory[newest], change)
    count = jnp.where(first, jnp.maximum(memory.count - 1, 0), memory.count)
    memory = memory._replace(count=count, params=-step, updates=gradient - change)
    ascent, memory = _lbfgs().update(gradient, memory, jnp.zeros_like(point))

    ascent = jnp.where(first & (state.length > 0), state.length * gradient, ascent)
    direction = jnp.where(held, 0, -ascent)
    reach = jnp.where(jnp.isfinite(bounds.upper), abs(direction), 0).max(initial=LONGEST_STEP)
    return state._replace(
        point=point,
        value=value,
        gradient=gradient,
        direction=direction,
        length=LONGEST_STEP / reach,
        backtracks=jnp.int32(0),
        noise=jnp.zeros_like(value),
        curvature=memory,
    )


def _dot(a: Array, b: Array) -> Array:
    return jnp.sum(a * b)
