"""The search: descend from each start, keep the best, and see what ended on a boundary.

With concrete data the loops run in Python, so that a fit can be watched and interrupted.
"""

import dataclasses
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import is_traced
from gaussjax._model import Model
from gaussjax.fitting.descent import Bounds, Descent, Rules, advance, begin
from gaussjax.fitting.problem import Frame, Problem, objective
from gaussjax.fitting.progress import Progress

T = TypeVar("T")

INDIFFERENCE = 1e-3
"""A parameter is on a boundary if going all the way there costs fewer nats than this."""

# Losses this close count as equal.
_TIE = 1e-5

# On a subsample, a logarithm stays this near its scale, for the whole data may need it back.
_TRIAL_REACH = 7.0


class Search:
    def __init__(self, problem: Problem, frame: Frame, limit: int, progress: Progress) -> None:
        self.problem, self.frame, self.limit, self.progress = problem, frame, limit, progress
        self.traced = is_traced(frame.origin)
        self.xp: Any = jnp if self.traced else np
        self.guide = problem.model if isinstance(problem.model, Model) else Model()
        self.tolerance = self.guide._tolerance(problem.selection.flags(problem.model))

    def run(self, starts: Array) -> tuple[Descent, Array]:
        """The best descent, and the loss that each start reached."""
        problem, smaller = self.problem, self.guide._subsample(*self.problem.data)
        self.progress.stages = len(starts) + (smaller is not None)
        states = _begun(starts, self.frame)
        if smaller is None:
            ends = self._each(problem, states)
            return _best(ends, ends.value), ends.value
        twins: Any = np.arange(len(starts))
        if smaller[0]:
            part = dataclasses.replace(problem, data=smaller[0])
            with ThreadPoolExecutor(1) as pool:
                if not self.traced:  # Compiling for the whole data takes as long as this stage.
                    whole = objective.lower(
                        problem, self.frame, self.frame.origin, problem.first_hint()
                    )
                    pool.submit(whole.compile)
                ends = self._each(part, states, rough=True)
            states, twins = _resumed(ends, smaller[1], states)
        first_steps = self._each(problem, states, pause=1)
        best = self._descend(problem, _best(first_steps, first_steps.value))
        return best, _reached(first_steps.value, twins)

    def settle(self, best: Descent) -> tuple[Descent, Array]:
        """Which coordinates could go on to their edge without loss. A root is then put there."""

        def probe(state: tuple[Array, Descent, Array]) -> tuple[Array, Descent, Array]:
            chosen, point = _next_probe(state[0], state[1].point, self.frame)
            loss = objective(self.problem, self.frame, point, self.problem.first_hint())[0]
            return _after_probe(*state, chosen, point, loss, self.frame)

        doubtful = _near_an_edge(best.point, self.frame)
        return self._repeat(lambda state: state[0].any(), probe, (doubtful, best, doubtful))[1:]

    def _descend(
        self,
        problem: Problem,
        state: Descent,
        known: Any = None,
        rough: bool = False,
        pause: int | None = None,
    ) -> Descent:
        reach, slack = (_TRIAL_REACH, 100) if rough else (np.inf, 1)
        known = known or (state.point, np.full((), np.inf, state.value.dtype))
        rules = _rules(self.frame, state.point, reach, slack * self.tolerance, self.limit, known)

        def step(pair: tuple[Descent, Any]) -> tuple[Descent, Any]:
            state, hint = pair
            if not self.traced:
                self.progress.show(state.evaluations, state.value)
            *answer, hint = objective(problem, self.frame, state.trial, hint)
            return advance(state, *answer, rules), hint

        def unfinished(pair: tuple[Descent, Any]) -> Any:
            going = ~self.xp.asarray(pair[0].done)
            return going & (self.xp.asarray(pair[0].evaluations) < pause) if pause else going

        end, _ = self._repeat(unfinished, step, (state, problem.first_hint()))
        self.progress.stage += pause is None
        return end

    def _repeat(self, condition: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
        if self.traced:
            return lax.while_loop(condition, step, state)
        while condition(state):
            state = step(state)
        return state

    def _each(self, problem: Problem, states: Descent, **options: Any) -> Descent:
        """Descend from each in turn, knowing the best end so far."""

        def descend(known: Any, state: Descent) -> tuple[Any, Descent]:
            end = self._descend(problem, state, known, **options)
            end = end if self.traced else jax.device_get(end)
            better = end.converged & (end.value < known[1])
            pairs = zip((end.point, end.value), known, strict=True)
            return tuple(self.xp.where(better, new, old) for new, old in pairs), end

        states = states if self.traced else jax.device_get(states)
        known, ends = (states.point[0], states.value[0]), []
        if self.traced:
            return lax.scan(descend, known, states)[1]
        for index in range(len(states.value)):
            known, end = descend(known, jax.tree.map(operator.itemgetter(index), states))
            ends.append(end)
        return jax.tree.map(lambda *parts: np.stack(parts), *ends)


@jax.jit
def _begun(starts: Array, frame: Frame) -> Descent:
    return jax.vmap(begin, (0, None))(starts, frame.curvature)


@jax.jit
def _resumed(ends: Descent, steeper: float, starts: Descent) -> tuple[Descent, Array]:
    """Descents from these ends, and for each the first that ended alike. Only those go on.

    The user's start joins them as it stands, since part of the data may lead away from an optimum.
    """
    alike = abs(ends.point[:, None] - ends.point).max(-1) < 0.05
    twins = jnp.argmax(alike, 1)
    states = jax.vmap(begin, (0, None, 0))(ends.point, steeper, ends.curvature)
    states = states._replace(done=twins != jnp.arange(len(twins)))
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b[-1:]]), states, starts), twins


@jax.jit
def _reached(losses: Array, twins: Array) -> Array:
    return losses[twins].at[-1].min(losses[-1])


@jax.jit
def _rules(frame: Frame, start: Array, reach: float, *others: Any) -> Rules:
    upper = frame.bounds.upper
    upper = jnp.where(jnp.isfinite(upper), jnp.minimum(upper, reach), jnp.inf)
    return Rules(Bounds(jnp.minimum(-upper, start - 1), jnp.maximum(upper, start + 1)), *others)


@jax.jit
def _best(ends: Descent, losses: Array) -> Descent:
    # Among equals the first, whose start is scaled to the data, so that units cannot matter.
    losses = jnp.where(jnp.isnan(losses), jnp.inf, losses)
    index = jnp.argmax(losses <= losses.min() + _TIE)
    return jax.tree.map(lambda x: x[index], ends)


@jax.jit
def _near_an_edge(point: Array, frame: Frame) -> Array:
    return (frame.is_log & (abs(point) > 3)) | (abs(point) < frame.small)


@jax.jit
def _next_probe(pending: Array, point: Array, frame: Frame) -> tuple[Array, Array]:
    chosen = jnp.arange(len(point)) == jnp.argmax(pending)
    limit = jnp.sign(point) * jnp.maximum(abs(point), frame.bounds.upper)
    return chosen, jnp.where(chosen, jnp.where(frame.is_log, limit, 0), point)


@jax.jit
def _after_probe(
    pending: Array,
    best: Descent,
    found: Array,
    chosen: Array,
    point: Array,
    loss: Array,
    frame: Frame,
) -> tuple[Array, Descent, Array]:
    is_root = jnp.any(chosen & ~frame.is_log)
    rounding = 16 * jnp.finfo(loss.dtype).eps * abs(best.value)
    harmless = loss <= best.value + rounding + jnp.where(is_root, _TIE / 100, INDIFFERENCE)
    moves = is_root & harmless
    best = best._replace(
        point=jnp.where(moves, point, best.point), value=jnp.where(moves, loss, best.value)
    )
    return pending & ~chosen, best, found & (~chosen | harmless)
