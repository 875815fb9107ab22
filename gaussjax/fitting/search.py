"""The search: descend from each start, keep the best, and see what ended on a boundary.

With concrete data the loops run in Python, so that a fit can be watched and interrupted.
"""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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

TOLERANCE = 1e-6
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
        with ThreadPoolExecutor(1) as pool:
            if not self.traced:  # Compiling for the whole data takes about as long as this stage.
                pool.submit(objective.lower(problem, self.frame, self.frame.origin).compile)
            ends = self._each(lambda start: self._descend(part, begin(start), rough=True), starts)
        resumed, twins = _resumed(ends, smaller[1])
        first_steps = self._each(lambda state: self._descend(problem, state, pause=1), resumed)
        best = self._descend(problem, _best(first_steps, first_steps.value))
        return best, first_steps.value[twins]

    def boundary(self, best: Descent) -> Array:
        """Which logarithms could go on to their limit without loss."""

        def probe(state: tuple[Array, Array]) -> tuple[Array, Array]:
            chosen, point = _next_probe(state[0], best.point, self.frame.bounds)
            loss = objective(self.problem, self.frame, point)[0]
            return _after_probe(*state, chosen, loss, best.value)

        far = _far_logarithms(best.point, self.frame)
        return self._repeat(lambda state: state[0].any(), probe, (far, far))[1]

    def _descend(
        self, problem: Problem, state: Descent, rough: bool = False, pause: int | None = None
    ) -> Descent:
        bounds = _bounds(self.frame.bounds, state.point, _TRIAL_REACH if rough else np.inf)
        tolerance = TOLERANCE * (100 if rough else 1)

        def step(state: Descent) -> Descent:
            if not self.traced:
                self.progress.show(state.evaluations, state.value)
            answer = objective(problem, self.frame, state.trial)
            return advance(state, *answer, bounds, tolerance, self.limit)

        def unfinished(state: Descent) -> Any:
            xp = jnp if self.traced else np
            return ~xp.asarray(state.done) & (xp.asarray(state.evaluations) != (pause or -1))

        end = self._repeat(unfinished, step, state)
        self.progress.stage += pause is None
        return end

    def _repeat(self, condition: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
        if self.traced:
            return lax.while_loop(condition, step, state)
        while condition(state):
            state = step(state)
        return state

    def _each(self, function: Callable[[Any], T], rows: Any) -> T:
        if self.traced:
            return lax.map(function, rows)
        leaves, structure = jax.tree.flatten(jax.device_get(rows))
        results = [
            function(jax.tree.unflatten(structure, row)) for row in zip(*leaves, strict=True)
        ]
        return jax.tree.map(lambda *parts: np.stack(parts), *results)


@jax.jit
def _resumed(ends: Descent, steeper: float) -> tuple[Descent, Array]:
    """Descents from these ends, and for each the first that ended alike. Only those go on."""
    alike = abs(ends.point[:, None] - ends.point).max(-1) < 0.05
    twins = jnp.argmax(alike, 1)
    states = jax.vmap(begin, (0, 0, None))(ends.point, ends.curvature, steeper)
    return states._replace(done=twins != jnp.arange(len(twins))), twins


@jax.jit
def _bounds(bounds: Bounds, start: Array, reach: float) -> Bounds:
    upper = jnp.where(jnp.isfinite(bounds.upper), jnp.minimum(bounds.upper, reach), jnp.inf)
    return Bounds(jnp.minimum(-upper, start - 1), jnp.maximum(upper, start + 1))


@jax.jit
def _best(ends: Descent, losses: Array) -> Descent:
    # Among equals the first, whose start is scaled to the data, so that units cannot matter.
    losses = jnp.where(jnp.isnan(losses), jnp.inf, losses)
    index = jnp.argmax(losses <= losses.min() + 10 * TOLERANCE)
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
