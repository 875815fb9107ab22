"""Filtering one observation at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._conditioning import Mask, count_observed, log_density
from gaussjax._linalg.lanes import diagonal, inner, product
from gaussjax._pytree import Pytree, field
from gaussjax.covariances import Full
from gaussjax.distributions.mvn import MVN
from gaussjax.statespace.algebra import Span, observe, predict
from gaussjax.statespace.estimates import Estimate
from gaussjax.statespace.initial import Initial, Start
from gaussjax.statespace.parts import as_initial, as_series


class Belief(Pytree):
    """A filter's memory, made by `StateSpace.step`. Its shapes never change, so it can be a carry.

    `state` is the `MVN` of the latest state given the data so far, and `log_marginal_likelihood`
    their density; that is infinite until they identify a flat start.
    """

    state: MVN
    log_marginal_likelihood: Array = field(rank=0)
    _memory: tuple[Initial, Span, Array] = field()


def stepped(model: Any, belief: Belief | None, y: Array, observed: Mask) -> Belief:
    """One batch member's belief after the observation `y` (p,)."""
    series = as_series(
        model.transition, model.observation, y[None], None if observed is None else observed[None]
    )
    f, column, seen, g = series.at(slice(0, 1))
    if belief is None:
        initial = as_initial(model.initial, series)
        span, count = Span.empty(initial.start_mean(), initial.moderate), jnp.zeros((), y.dtype)
    else:
        initial, span, count = belief._memory

    # A first look finds δ, and the second measures from there, so that a far start costs no digits.
    def look(span: Span, _: None) -> tuple[Span, tuple[Span, Start]]:
        after = observe(span, f, column, seen)[0]
        start = Start.given(initial, after)
        return _recentred(span, lax.stop_gradient(start.mean)), (after, start)

    looks = lax.scan(look, span, length=2)[1]
    after, start = jax.tree.map(lambda x: x[1], looks)
    shift, added, unknown = start.effect(after.slope, after.covariance)
    estimate = Estimate.of(
        after.mean + shift, after.covariance + added, diagonal(span.covariance), unknown
    )
    mean, covariance, magnitude = (x[..., 0] for x in estimate)
    count += count_observed(len(y), observed)
    evidence = log_density(start.log_det.sum(), start.quadratic.sum(), count)
    evidence = jnp.where(jnp.any(start.unknown != 0), jnp.inf, evidence)
    return Belief(
        MVN(mean, Full(covariance, magnitude)), evidence, (initial, predict(after, g), count)
    )


def _recentred(span: Span, shift: Array) -> Span:
    """The same span, with δ measured from `shift`."""
    score = span.score - product(span.information, shift)
    return span._replace(
        start_mean=span.start_mean + shift,
        mean=span.mean + product(span.slope, shift),
        score=score,
        quadratic=span.quadratic - inner(shift, span.score + score),
    )
