"""Filtering one observation at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._conditioning import Mask, count_observed, log_density
from gaussjax._linalg import any_member
from gaussjax._linalg.lanes import diagonal, inner, product
from gaussjax._pytree import Pytree, field
from gaussjax.covariances import Full
from gaussjax.distributions.mvn import MVN
from gaussjax.statespace.algebra import Span, observe, predict
from gaussjax.statespace.estimates import Estimate, with_prior
from gaussjax.statespace.initial import Initial, Start
from gaussjax.statespace.parts import as_initial, as_series


class _Memory(NamedTuple):
    """The next state's `span`, and the `surplus` that the start adds to its -2 ln p.

    Once the state has `absorbed` the start, a step is a plain Kalman update. That flag is a
    float, so that a belief differentiates.
    """

    initial: Initial
    span: Span
    seen: Array
    surplus: Array
    absorbed: Array


class Belief(Pytree):
    """A filter's memory, made by `StateSpace.step`. Its shapes never change, so it can be a carry.

    `state` is the `MVN` of the latest state given the data so far, and `log_marginal_likelihood`
    their density; that is infinite until they identify a flat start.
    """

    state: MVN
    log_marginal_likelihood: Array = field(rank=0)
    _memory: _Memory = field()


def stepped(model: Any, belief: Belief | None, y: Array, observed: Mask) -> Belief:
    """One batch member's belief after the observation `y` (p,)."""
    series = as_series(
        model.transition, model.observation, y[None], None if observed is None else observed[None]
    )
    f, column, seen, g = series.at(slice(0, 1))
    if belief is None:
        initial, zero = as_initial(model.initial, series), jnp.zeros((), y.dtype)
        span = Span.empty(initial.start_mean(), initial.moderate)
        memory = _Memory(initial, span, zero, zero, zero)
    else:
        memory = belief._memory
    initial, span = memory[:2]

    def plain() -> tuple[Any, ...]:
        after = observe(span.at_zero(), f, column, seen)[0]
        state = after.mean, after.covariance, jnp.zeros(after.mean.shape, bool)
        following = predict(after, g)._replace(
            slope=span.slope, information=span.information, score=span.score
        )
        return state, following, memory.surplus, memory.absorbed

    # A first look finds δ, and the second measures from there, so that a far start costs no digits.
    def look(span: Span, _: None) -> tuple[Span, tuple[Span, Start]]:
        after = observe(span, f, column, seen)[0]
        start = Start.given(initial, after)
        return _recentred(span, lax.stop_gradient(start.mean)), (after, start)

    def with_start() -> tuple[Any, ...]:
        after, start = jax.tree.map(lambda x: x[1], lax.scan(look, span, length=2)[1])
        shift, added, unknown = start.effect(after.slope, after.covariance)
        surplus = (start.log_det - after.log_det + start.quadratic - after.quadratic).sum()
        unidentified = jnp.any(start.unknown != 0)
        folded, safe = with_prior(after, shift, added, unknown | unidentified)
        state = after.mean + shift, after.covariance + added, unknown
        return (
            state,
            predict(folded, g),
            jnp.where(unidentified, -jnp.inf, surplus),
            safe.all().astype(y.dtype),
        )

    waits = belief is None or any_member(lax.stop_gradient(memory.absorbed) == 0)
    state, following, *rest = with_start() if waits is True else lax.cond(waits, with_start, plain)
    estimate = Estimate.of(state[0], state[1], diagonal(span.covariance), state[2])
    mean, covariance, magnitude = (x[..., 0] for x in estimate)
    memory = _Memory(initial, following, memory.seen + count_observed(len(y), observed), *rest)
    evidence = log_density(
        following.log_det.sum() + memory.surplus, following.quadratic.sum(), memory.seen
    )
    return Belief(MVN(mean, Full(covariance, magnitude)), evidence, memory)


def _recentred(span: Span, shift: Array) -> Span:
    """The same span, with δ measured from `shift`."""
    score = span.score - product(span.information, shift)
    return span._replace(
        start_mean=span.start_mean + shift,
        mean=span.mean + product(span.slope, shift),
        score=score,
        quadratic=span.quadratic - inner(shift, span.score + score),
    )
