"""Filtered and smoothed states: a second pass, from each segment's true start."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._conditioning import hide
from gaussjax._linalg import UNROLL, any_member, lanes
from gaussjax.statespace.algebra import Affine, Innovation, Message, Span, message, observe, predict
from gaussjax.statespace.initial import Initial, Start
from gaussjax.statespace.segments import Plan, Series, accumulated, pick, spans_of, start_means

# The prior is folded into a filtered state once it adds no more than this many times its variance.
_MODERATE = 16


class Estimate(NamedTuple):
    """A state. Rounding errors in `covariance` are relative to the variances `magnitude`."""

    mean: Array
    covariance: Array
    magnitude: Array

    @staticmethod
    def of(mean: Array, covariance: Array, magnitude: Array, unknown: Array) -> "Estimate":
        """Without negative variances, and with infinite ones where `unknown`."""
        on_diagonal = lanes.identity(len(mean), mean.dtype) > 0
        covariance = lanes.symmetrised(covariance)
        covariance -= hide(lax.stop_gradient(jnp.minimum(covariance, 0)), on_diagonal)
        known = ~unknown & ~lanes.transpose(unknown)
        covariance = hide(covariance, known, jnp.where(on_diagonal, jnp.inf, 0).astype(mean.dtype))
        return Estimate(mean[:, 0], covariance, lax.stop_gradient(abs(magnitude))[:, 0])


def _true_starts(series: Series, initial: Initial, plan: Plan) -> tuple[Span, Span | None, Any]:
    """The head's start, the segments' starts, and the spans that they were joined from."""
    head = Span.empty(initial.start_mean(), initial.moderate)
    if not plan.segments:
        return head, None, None
    spans = spans_of(series, initial, plan)(start_means(initial, plan))
    return head, pick(accumulated(spans), slice(-1)), spans


def with_prior(span: Span, shift: Array, added: Array, unknown: Array) -> tuple[Span, Array]:
    """The span with δ's effect in its state wherever that is safe, and which lanes those are."""
    small = lanes.diagonal(added) <= _MODERATE * lanes.diagonal(span.covariance)
    safe = jnp.all(small & ~unknown, 0, keepdims=True)
    folded = span._replace(
        mean=span.mean + hide(shift, safe),
        covariance=span.covariance + hide(added, safe),
        slope=hide(span.slope, ~safe),
    )
    return folded, safe


def filtered(series: Series, initial: Initial, of_data: bool = False) -> Estimate:
    """Each state given the data up to it, with time first; `of_data`, an observation of it."""

    def fold_in_prior(span: Span, f: Affine) -> tuple[Any, Any]:
        start = Start.given(initial, span)
        shift, added, unknown = start.effect(span.slope, span.covariance)
        folded, safe = with_prior(span, shift, added, unknown)
        if of_data:
            shift, added, unknown = start.effect(span.slope, span.covariance, f.matrix)
            span = predict(span, f)
        return (folded, safe.all()), (span.mean + shift, span.covariance + added, unknown)

    def as_it_is(span: Span, f: Affine) -> tuple[Any, Any]:
        shown = predict(span, f) if of_data else span
        return (span, jnp.array(True)), (
            shown.mean,
            shown.covariance,
            jnp.zeros(shown.mean.shape, bool),
        )

    def step(carry: tuple[Span, Array], inputs: Any) -> tuple[Any, Estimate]:
        (before, absorbed), (f, y, observed, g) = carry, series.step(inputs)
        span = observe(before, f, y, observed)[0]
        (span, absorbed), (mean, covariance, unknown) = lax.cond(
            any_member(~absorbed), fold_in_prior, as_it_is, span, f
        )
        magnitude = lanes.diagonal((predict(before, f) if of_data else before).covariance)
        return (predict(span, g), absorbed), Estimate.of(mean, covariance, magnitude, unknown)

    def run(start: Span | None, inputs: Any) -> Estimate | None:
        return start and lax.scan(step, (start, jnp.array(False)), inputs)[1]

    plan = Plan.of(series, shared=False)
    return plan.merge(*map(run, _true_starts(series, initial, plan)[:2], plan.split(series.inputs)))


Reader = Callable[[Any, Span, Message, Innovation], Any]
"""From δ, a filtered state, what later data say of it, and its own observation."""


def smoothed_state(start: Start | None, span: Span, later: Message, _: Innovation) -> Estimate:
    mean, covariance = later.smoothed(span.mean, span.covariance)
    unknown = jnp.zeros((1, 1, 1), bool)
    if start is not None:
        slope = span.slope - lanes.product(span.covariance, later.slope)
        shift, added, unknown = start.effect(slope, span.covariance)
        mean, covariance = mean + shift, covariance + added
    return Estimate.of(mean, covariance, lanes.diagonal(span.covariance), unknown)


def smoothed(series: Series, initial: Initial) -> Estimate:
    """Each state given all the data, with time first."""
    if initial.flat or len(initial.mean) <= UNROLL:
        return _two_passes(series, initial, smoothed_state, with_start=True)
    # With many states, half the work is on δ, which is worth a second program to avoid.
    return lax.cond(
        any_member(jnp.any(initial.moderate != initial.covariance)),
        lambda: _two_passes(series, initial, smoothed_state, with_start=True),
        lambda: smoothed_from_moderate(series, initial, smoothed_state),
    )


def smoothed_from_moderate(series: Series, initial: Initial, read: Reader) -> Any:
    """What `read` gives at each step, for a prior that is not vague. It is given no δ."""
    return _two_passes(
        series, initial._replace(moderate=initial.covariance), read, with_start=False
    )


def _two_passes(series: Series, initial: Initial, read: Reader, with_start: bool) -> Any:
    def forward(span: Span, inputs: Any) -> tuple[Span, Any]:
        f, y, observed, g = series.step(inputs)
        span, seen = observe(span, f, y, observed)
        return predict(span, g), (span.mean, span.covariance, span.slope, seen)

    def backward(later: Message, stored: Any) -> tuple[Message, Any]:
        (mean, covariance, slope, seen), inputs = stored
        later = later.before_transition(series.step(inputs).transition.matrix)
        earlier = later.before_observation(seen)
        span = Span.empty(mean, lanes.symmetrised(covariance))._replace(slope=slope)
        return earlier, read(start, span, later, seen)

    plan = Plan.of(series, shared=False)
    *starts, spans = _true_starts(series, initial, plan)
    if not with_start:
        starts = [span and span.at_zero() for span in starts]
    inputs = plan.split(series.inputs)
    passes = [lax.scan(forward, s, x) for s, x in zip(starts, inputs, strict=True) if s]
    end = pick(passes[-1][0], slice(-1, None))
    start = Start.given(initial, end) if with_start else None

    messages = Message(*map(jnp.zeros_like, (end.mean, end.slope, end.covariance)))
    if plan.segments:
        told = message(starts[1], pick(accumulated(spans, reverse=True), slice(1, None)))  # type: ignore[arg-type]
        messages = jax.tree.map(lambda a, b: jnp.concatenate([a, b], -1), told, messages)
    results = [
        lax.scan(backward, pick(messages, which), (stored, x), reverse=True)[1]
        for (_, stored), x, which in zip(passes, inputs, (slice(1), slice(1, None)), strict=False)
    ]
    return plan.merge(results[0], results[-1])
