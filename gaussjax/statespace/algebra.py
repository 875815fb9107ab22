"""The algebra of one step, and of joining two spans of steps. All arrays are in `lanes`.

A span is filtered as a function of its unknown start: the state there is taken to be
N(start_mean + δ, start_covariance), and δ stays symbolic. That one device gives parallel
filtering, a flat start, and a vague start that never enters a subtraction.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._conditioning import Mask, hide, hide_pairs, joseph_form
from gaussjax._linalg import lanes
from gaussjax._linalg.lanes import inner, outer, product, symmetrised, transpose


class Affine(NamedTuple):
    """N(matrix x + offset, noise). Vectors are columns."""

    matrix: Array
    offset: Array | float
    noise: Array


class Step(NamedTuple):
    """An observation of the state, then the transition to the next."""

    observation: Affine
    y: Array
    observed: Mask
    transition: Affine


class Span(NamedTuple):
    """Given δ, the state is N(mean + slope δ, covariance), and the observations have

    -2 ln p = log_det + quadratic - 2 scoreᵀδ + δᵀ information δ, but for the constant.
    """

    start_mean: Array
    start_covariance: Array
    mean: Array
    covariance: Array
    slope: Array
    information: Array
    score: Array
    quadratic: Array
    log_det: Array

    @staticmethod
    def empty(mean: Array, covariance: Array) -> "Span":
        zero = jnp.zeros_like(covariance)
        slope = zero + lanes.identity(len(mean), mean.dtype)
        nothing = jnp.zeros_like(mean)
        return Span(
            mean, covariance, mean, covariance, slope, zero, nothing, nothing[:1], zero[:1, :1]
        )

    def at_zero(self) -> "Span":
        """The span at δ = 0, where δ has no coordinates left to carry."""
        return self._replace(
            slope=self.slope[:, :0], information=self.information[:0, :0], score=self.score[:0]
        )


class Innovation(NamedTuple):
    """An observation, whitened: its matrix, gain and surprise, and the surprise's slope in -δ."""

    matrix: Array
    gain: Array
    surprise: Array
    slope: Array


def observe(span: Span, f: Affine, y: Array, observed: Mask = None) -> tuple[Span, Innovation]:
    """The Kalman update (PRML 13.89-13.92)."""
    matrix, noise = hide(f.matrix, observed), f.noise
    if observed is not None:
        noise = hide_pairs(noise, observed[:, 0], observed[:, 0])
    residual = hide(y - f.offset, observed) - product(matrix, span.mean)
    cross = product(matrix, span.covariance)
    lower = lanes.cholesky(outer(cross, matrix) + noise)
    matrix, cross, surprise = (lanes.whiten(lower, b) for b in (matrix, cross, residual))
    noise = lanes.whiten(lower, transpose(lanes.whiten(lower, noise)))

    gain = transpose(cross)
    covariance = joseph_form(outer, span.covariance, matrix, gain, gain, product(gain, noise))
    slope = product(matrix, span.slope)
    updated = span._replace(
        mean=span.mean + product(gain, surprise),
        covariance=covariance,
        slope=span.slope - product(gain, slope),
        information=span.information + inner(slope, slope),
        score=span.score + inner(slope, surprise),
        quadratic=span.quadratic + inner(surprise, surprise),
        log_det=span.log_det + 2 * lanes.total(jnp.log(lanes.diagonal(lower))),
    )
    return updated, Innovation(matrix, gain, surprise, slope)


def predict(span: Span, f: Affine) -> Span:
    """The next state (PRML 13.88)."""
    covariance = symmetrised(lax.optimization_barrier(span.covariance))
    return span._replace(
        mean=product(f.matrix, span.mean) + f.offset,
        covariance=outer(product(f.matrix, covariance), f.matrix) + f.noise,
        slope=product(f.matrix, span.slope),
    )


def advance(span: Span, step: Step) -> Span:
    return predict(observe(span, step.observation, step.y, step.observed)[0], step.transition)


class Message(NamedTuple):
    """What later data say of a state with moments m and P: Durbin and Koopman's r and N.

    They move its mean by P (score - slope δ), and lower its covariance by P precision P.
    """

    score: Array
    slope: Array
    precision: Array

    def before_transition(self, matrix: Array) -> "Message":
        precision = product(inner(matrix, symmetrised(self.precision)), matrix)
        return Message(inner(matrix, self.score), inner(matrix, self.slope), precision)

    def before_observation(self, seen: Innovation) -> "Message":
        def carried(values: Array, own: Array) -> Array:
            return values + inner(seen.matrix, own - inner(seen.gain, values))

        halfway = self.precision - product(product(self.precision, seen.gain), seen.matrix)
        return Message(
            carried(self.score, seen.surprise),
            carried(self.slope, seen.slope),
            carried(halfway, seen.matrix),
        )

    def smoothed(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        """The moments at δ = 0."""
        explained = product(product(covariance, self.precision), covariance)
        return mean + product(covariance, self.score), covariance - explained


class _Junction(NamedTuple):
    """Where one span ends and the next starts: the latter's δ is N(gap + slope δ, spread)."""

    gap: Array
    spread: Array
    inverse: Array
    log_det: Array
    pull: Array

    @staticmethod
    def of(first: Span, second: Span) -> "_Junction":
        gap, spread = first.mean - second.start_mean, first.covariance - second.start_covariance
        # Pivots are chosen in units of the information, so that the state's own do not matter.
        units = jnp.sqrt(lax.stop_gradient(lanes.diagonal(second.information)))
        units = jnp.where(units > 0, units, 1)
        ratios = transpose(units) / units
        coupled = lanes.identity(len(gap), gap.dtype) + product(second.information, spread)
        inverse, log_det = lanes.invert(coupled * ratios)
        pull = second.score - product(second.information, gap)
        return _Junction(gap, spread, inverse / ratios, log_det, pull)

    def message(self, first: Span, second: Span) -> Message:
        precision = product(self.inverse, second.information)
        return Message(product(self.inverse, self.pull), product(precision, first.slope), precision)


def message(first: Span, second: Span) -> Message:
    """What the `second` span says of the state at the end of the `first`."""
    return _Junction.of(first, second).message(first, second)


def join(first: Span, second: Span) -> Span:
    """One span after the other (Särkkä and García-Fernández, 2021). This is associative."""
    junction = _Junction.of(first, second)
    told, carry = junction.message(first, second), outer(second.slope, junction.inverse)
    move = product(junction.spread, told.score)
    saved = inner(junction.gap, second.score + junction.pull) + inner(junction.pull, move)
    return first._replace(
        mean=second.mean + product(second.slope, junction.gap + move),
        covariance=symmetrised(
            second.covariance + outer(product(carry, junction.spread), second.slope)
        ),
        slope=product(carry, first.slope),
        information=symmetrised(first.information + inner(first.slope, told.slope)),
        score=first.score + inner(first.slope, told.score),
        quadratic=first.quadratic + second.quadratic - saved,
        log_det=first.log_det + second.log_det + junction.log_det,
    )


def typical_covariance(f: Affine) -> Array:
    """A start for a span: the transition's noise, and a little wherever that spreads.

    Any would be right in exact arithmetic. This one is near or below the filter's own, yet lets an
    exact sensor see some variance.
    """
    matrix, covariance = lax.stop_gradient((f.matrix / 2, f.noise))
    for _ in range(min((len(matrix) - 1).bit_length(), 4)):
        covariance = covariance + outer(product(matrix, covariance), matrix)
        matrix = product(matrix, matrix)
    return symmetrised(covariance)
