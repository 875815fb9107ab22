"""The search: descend from each start, keep the best, and see what ended on a boundary.

With concrete data the loops run in Python, so that a fit can be watched and interrupted.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import is_traced
from gaussjax._model import Model
from gaussjax.fitting.descent import Bounds, Descent, advance, begin
from gaussjax.fitting.problem import Frame, Problem, objective
from gaussjax.fitting.progress import Progress

T = TypeVar("T")

TOLERANCE = 1e-7
"""The gain in nats below which a descent stops."""

INDIFFERENCE = 1e-3
"""A parameter is on a boundary if going all the way there costs fewer nats than this."""

# On a subsample, a logarithm stays this near its scale, for the whole data may need it back.
_TRIAL_REACH = 7.0


class Search:
    def __init__(self, problem: Problem, frame: Frame, limit: int, progress: Progress) -> None:
        self.problem, self.frame, self.limit, self.progress = problem, frame, limit, progress
        self.traced = is_traced(frame.origin)

    def run(self, starts: Array) -> tuple[Descent, Array]:
        """The best descent, and the loss that each start reached."""
        problem, model = self.problem, self.problem.model
        smaller = model._subsample(*problem.data) if isinstance(model, Model) else None
        self.progress.stages = len(starts) + (smaller is not None)
        if smaller is None:
            ends = self._each(lambda start: self._descend(problem, begin(start)), starts)
            return _best(ends, ends.value), ends.value
        part = dataclasses.replace(problem, data=smaller[0])
        ends = self._each(lambda start: self._descend(part, begin(start), rough=True), starts)
        losses = self._each(lambda point: objective(problem, self.frame, point)[0], ends.point)
        best = _best(ends, losses)
        return self._descend(problem, begin(best.point, best.curvature, smaller[1])), losses

    def boundary(self, best: Descent) -> Array:
        """Which logarithms could go on to their limit without loss."""

        def probe(state: tuple[Array, Array]) -> tuple[Array, Array]:
            chosen, point = _next_probe(state[0], best.point, self.frame.bounds)
            loss = objective(self.problem, self.frame, point)[0]
            return _after_probe(*state, chosen, loss, best.value)

        far = _far_logarithms(best.point, self.frame)
        return self._repeat(lambda state: state[0].any(), probe, (far, far))[1]

    def _descend(self, problem: Problem, state: Descent, rough: bool = False) -> Descent:
        bounds = _bounds(self.frame.bounds, state.point, _TRIAL_REACH if rough else np.inf)
        tolerance = TOLERANCE * (1e3 if rough else 1)

        def step(state: Descent) -> Descent:
            if not self.traced:
                self.progress.show(state.evaluations, state.value)
            answer = objective(problem, self.frame, state.trial)
            return advance(state, *answer, bounds, tolerance, self.limit)

        end = self._repeat(
            lambda state: ~state.done if self.traced else not state.done, step, state
        )
        self.progress.stage += 1
        return end

    def _repeat(self, condition: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
        if self.traced:
            return lax.while_loop(condition, step, state)
        while condition(state):
            state = step(state)
        return state

    def _each(self, function: Callable[[Any], T], rows: Array) -> T:
        if self.traced:
            return lax.map(function, rows)
        return jax.tree.map(lambda *parts: np.stack(parts), *map(function, np.asarray(rows)))


@jax.jit
def _bounds(bounds: Bounds, start: Array, reach: float) -> Bounds:
    upper = jnp.where(jnp.isfinite(bounds.upper), jnp.minimum(bounds.upper, reach), jnp.inf)
    return Bounds(jnp.minimum(-upper, start - 1), jnp.maximum(upper, start + 1))


@jax.jit
def _best(ends: Descent, losses: Array) -> Descent:
    # Among equals the first, whose start is scaled to the data, so that units cannot matter.
    losses = jnp.where(jnp.isnan(losses), jnp.inf, losses)
    index = jnp.argmax(losses <= losses.min() + 100 * TOLERANCE)
    return jax.tree.map(lambda x: x[index], ends)


@jax.jit
def _far_logarithms(point: Array, frame: Frame) -> Array:
    return frame.is_log & (abs(point) > 3)


@jax.jit
def _next_probe(pending: Array, point: Array, bounds: Bounds) -> tuple[Array, Array]:
    chosen = jnp.arange(len(point)) == jnp.argmax(pending)
    limit = jnp.sign(point) * jnp.maximum(abs(point), bounds.upper)
    return chosen, jnp.where(chosen, limit, point)


@jax.jit
def _after_probe(
    pending: Array, found: Array, chosen: Array, loss: Array, least: Array
) -> tuple[Array, Array]:
    slack = INDIFFERENCE + 16 * jnp.finfo(loss.dtype).eps * abs(least)
    return pending & ~chosen, found & (~chosen | (loss <= least + slack))
