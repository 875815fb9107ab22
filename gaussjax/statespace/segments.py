"""Cutting time into a head and equal segments, which are filtered side by side.

Depth is then O(√T), and a CPU works on whole vectors. Where the matrices are the same at every
step, all the segments share one covariance recursion.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg import UNROLL, dot, few_at_a_time, inner, lanes, tuned_for_cpu
from gaussjax.statespace.algebra import (
    Span,
    Step,
    advance,
    join,
    observe,
    predict,
    typical_covariance,
)
from gaussjax.statespace.initial import Initial, Start

SEGMENT_FROM = 400
"""Shorter series are filtered in one piece."""

_RESPONSES_UP_TO = 128


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["constants", "inputs"], meta_fields=["make"]
)
@dataclasses.dataclass(frozen=True)
class Series:
    """`make(constants, inputs at some times)` gives their `Step`, with a lane for each time.

    Time is the first axis of the `inputs`.
    """

    make: Callable[[Any, Any], Step]
    constants: Any
    inputs: Any

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.inputs)[0])

    def step(self, inputs: Any) -> Step:
        return self.make(self.constants, inputs)

    def at(self, times: slice) -> Step:
        return self.step(jax.tree.map(lambda x: jnp.moveaxis(x[times], 0, -1), self.inputs))

    def shares_covariances(self) -> bool:
        f, _, observed, g = jax.eval_shape(lambda series: series.at(slice(0, 2)), self)
        return observed is None and all(
            a.shape[-1] == 1 for a in (f.matrix, f.noise, g.matrix, g.noise)
        )

    def is_stationary(self) -> bool:
        """Whether y, the first input, is all that changes."""
        return len(jax.tree.leaves(self.inputs)) == 1


class Plan(NamedTuple):
    """A `head` of at least one step, then `segments` of `length` steps."""

    head: int
    segments: int
    length: int

    @staticmethod
    def of(series: Series, shared: bool, widest: int = UNROLL) -> "Plan":
        """`shared` says whether the work on covariances will be.

        Otherwise a CPU takes over `widest` states in one piece, for segments compile slowly.
        """
        steps, first = len(series), jax.eval_shape(lambda s: s.at(slice(0, 1)), series)
        sensors, states, _ = first.observation.matrix.shape
        size = max(sensors, states)
        narrow = sensors <= UNROLL and states <= (UNROLL if shared else widest)
        if steps < SEGMENT_FROM or (not narrow and not shared and tuned_for_cpu()):
            return Plan(steps, 0, 0)
        count = int(steps**0.5) // (1 if narrow else 4)
        if size <= 2 and not shared:  # A step is so small that it needs more lanes to repay it.
            count *= 2
        length = (steps - 1) // count
        count = (steps - 1) // length
        return Plan(steps - count * length, count, length)

    def split(self, inputs: Any) -> tuple[Any, Any]:
        """The inputs of the head and of the segments, as (time within, ..., lanes)."""

        def segments(x: Array) -> Array:
            return jnp.moveaxis(
                x[self.head :].reshape(self.segments, self.length, *x.shape[1:]), 0, -1
            )

        return jax.tree.map(lambda x: x[: self.head, ..., None], inputs), jax.tree.map(
            segments, inputs
        )

    def merge(self, head: Any, segments: Any) -> Any:
        """The inverse of `split`."""

        def in_time(head: Array, segments: Array) -> Array:
            rest = jnp.moveaxis(segments, -1, 0).reshape(-1, *head.shape[1:-1])
            return jnp.concatenate([head[..., 0], rest])

        return (
            jax.tree.map(in_time, head, segments)
            if self.segments
            else jax.tree.map(lambda x: x[..., 0], head)
        )


def widened(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], count)), tree)


def pick(tree: Any, which: slice) -> Any:
    return jax.tree.map(lambda x: x[..., which], tree)


def _run(series: Series, start: Span, inputs: Any) -> Span:
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(span: Span, inputs: Any) -> tuple[Span, None]:
        return advance(span, series.step(inputs)), None

    return lax.scan(step, start, inputs)[0]


def _run_by_responses(series: Series, start: Span, plan: Plan) -> Span:
    """`_run` for short segments of a stationary series, as matrix products.

    Surprises, scores and means are linear in the data, the start and the offsets, so the filter
    need run only on a unit impulse of each. A batch of series shares that run.
    """
    f, column, _, g = series.at(slice(0, 1))
    size, count = len(start.mean), plan.length * len(column)
    impulses = jnp.eye(count + size + 1, dtype=column.dtype)
    f, g = (h._replace(offset=h.offset * impulses[-1]) for h in (f, g))

    def step(span: Span, y: Array) -> tuple[Span, Array]:
        span, seen = observe(span, f, y)
        return predict(span, g), seen.surprise

    unit = Span.empty(impulses[count:-1, None], start.covariance)
    end, surprises = lax.scan(step, unit, impulses[:count].reshape(plan.length, len(column), 1, -1))
    responses = surprises.reshape(count, -1), jnp.concatenate([end.mean, end.score])[:, 0]

    def respond(own: Any, responses: Any) -> tuple[Any, None]:
        y = own[0][plan.head :].reshape(plan.segments, count)
        surprises, rest = (
            inner(y, r[:, :count]) + inner(own[1], r[:, count:-1]) + r[:, -1] for r in responses
        )
        return (dot(surprises, surprises)[None, None], *jnp.split(rest.T[:, None], 2)), None

    own = series.inputs[0], start.mean[:, 0].T
    quadratic, mean, score = few_at_a_time(respond, own, responses, own[0].size // 2)[0]
    return end._replace(start_mean=start.mean, mean=mean, score=score, quadratic=quadratic)


def spans_of(series: Series, initial: Initial, plan: Plan) -> Callable[[Array], Span]:
    """From start means to the head and each segment on their own, in 1 + `segments` lanes."""
    head, segments = plan.split(series.inputs)
    before = series.at(slice(plan.head - 1, len(series) - 1, plan.length or 1))
    width = 1 if series.shares_covariances() else plan.segments

    def from_means(means: Array) -> Span:
        first = _run(series, Span.empty(means[..., :1], initial.moderate), head)
        if not plan.segments:
            return first
        start = Span.empty(means[..., 1:], widened(typical_covariance(before.transition), width))
        if series.is_stationary() and plan.length * len(before.y) <= _RESPONSES_UP_TO:
            others = _run_by_responses(series, start, plan)
        else:
            others = _run(series, start, segments)
        others = widened(others, plan.segments)
        return jax.tree.map(lambda a, b: jnp.concatenate([a, b], -1), first, others)

    return from_means


def accumulated(spans: Span, reverse: bool = False) -> Span:
    """Each span joined to all before it, or to all after it, in log₂(lanes) rounds."""
    count = spans.mean.shape[-1]

    def double(spans: Span, shift: Array) -> tuple[Span, None]:
        places = jnp.arange(count) + (shift if reverse else -shift)
        edge = spans[2:4] if reverse else spans[:2]

        def neighbour(x: Array, neutral: Array) -> Array:
            moved = lax.dynamic_slice_in_dim(jnp.tile(x, 2), places[0] % count, count, 2)
            return jnp.where((places >= 0) & (places < count), moved, neutral)

        other = jax.tree.map(neighbour, spans, Span.empty(*edge))
        return join(spans, other) if reverse else join(other, spans), None

    rounds = (count - 1).bit_length()
    return lax.scan(double, spans, 2 ** jnp.arange(rounds))[0] if rounds else spans


def start_means(initial: Initial, plan: Plan) -> Array:
    return widened(initial.start_mean(), 1 + plan.segments)


class _Attempt(NamedTuple):
    terms: tuple[Array, Array]
    cancels: Array
    better_means: Array


def _attempt(spans: Span, initial: Initial, steps: int) -> _Attempt:
    prefixes = accumulated(spans)
    start = Start.given(initial, pick(prefixes, slice(-1, None)))
    quadratic, allowed = start.quadratic.sum(), 1000 if spans.mean.dtype == jnp.float64 else 4
    ends = prefixes.mean + lanes.product(prefixes.slope, start.mean)
    return _Attempt(
        (poison(start.log_det.sum(), jnp.all(start.unknown == 0)), quadratic),
        spans.quadratic.sum() > allowed * (quadratic + steps),
        jnp.concatenate([spans.start_mean[..., :1] + start.mean, ends[..., :-1]], -1),
    )


def _centred(series: Series, initial: Initial) -> tuple[Plan, Array, tuple[Array, Array]]:
    """Start means that leave the spans small surprises, so that joining them cancels no digits."""
    plan = Plan.of(series, series.shares_covariances(), lanes.WIDEST)
    spans_from = spans_of(series, initial, plan)

    def retry(state: Any) -> Any:
        means = state[2].better_means
        return state[0] + 1, means, _attempt(spans_from(means), initial, len(series))

    means = start_means(initial, plan)
    zero = jnp.zeros((), means.dtype)
    first = jnp.int32(0), means, _Attempt((zero, zero), jnp.array(True), means)
    _, means, last = lax.while_loop(lambda s: s[2].cancels & (s[0] < 4), retry, first)
    return plan, means, last.terms


@jax.custom_jvp
def density_terms(series: Series, initial: Initial) -> tuple[Array, Array]:
    """ln|C| and the quadratic form of all the observations together."""
    return _centred(series, initial)[2]


@density_terms.defjvp
def _density_terms_jvp(primals: Any, tangents: Any) -> Any:
    # The result does not depend on the start means.
    plan, means, _ = _centred(*lax.stop_gradient(primals))

    def terms(series: Series, initial: Initial) -> tuple[Array, Array]:
        return _attempt(spans_of(series, initial, plan)(means), initial, len(series)).terms

    return jax.jvp(terms, primals, tangents)
