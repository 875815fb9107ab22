"""The first state's prior, which is applied only after the data have spoken."""

from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._conditioning import hide
from gaussjax._flat import FlatPrior
from gaussjax._linalg import from_upper, lanes, rounding_level, take
from gaussjax._linalg.lanes import inner, outer, product, transpose
from gaussjax._pytree import Pytree, field, static
from gaussjax.distributions.mvn import MVN
from gaussjax.statespace.algebra import Affine, Span, Step, observe, predict, typical_covariance


class Flat(Pytree):
    """An initial state that is wholly unknown in its first `dim` coordinates.

    `rest`, an `MVN`, covers any further ones. This is the exact diffuse start, and the likelihood
    is Durbin and Koopman's: the limit of ln p(y) + dim · ln(κ) / 2 under a prior variance κ → ∞.

    >>> level = gj.LinearGaussian([[1]], noise=2)
    >>> print(gj.StateSpace(gj.Flat(1), level, level).filter([1e6]).mean)
    [[1000000.]]
    """

    dim: int = static()
    rest: MVN | None = field(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.dim, Integral) or self.dim < 1:
            raise ValueError(f"dim must be a positive integer, got {self.dim!r}.")
        if self.rest is not None and not isinstance(self.rest, MVN):
            raise ValueError(f"rest must be an MVN over the other coordinates, got {self.rest!r}.")
        self._set(dim=int(self.dim))
        super().__post_init__()


class Initial(NamedTuple):
    """N(mean, covariance) over the last coordinates, and flat in the others. In lanes.

    The first span starts from the covariance `moderate`, and its δ carries the rest of the prior.
    """

    mean: Array
    covariance: Array
    moderate: Array

    @staticmethod
    def of(mean: Array, covariance: Array, first: Step) -> "Initial":
        typical = lanes.diagonal(typical_covariance(first.transition))
        flat, given = len(typical) - len(mean), lax.stop_gradient(covariance)
        variances = jnp.concatenate([jnp.ones_like(typical[:flat]), lanes.diagonal(given)])
        # An exact sensor of a state without noise has only the prior's variance to see.
        sensor = lax.stop_gradient(first.observation)
        noise = lanes.diagonal(sensor.noise) + product(sensor.matrix**2, typical)
        typical = jnp.where((typical == 0) & jnp.any(noise == 0), variances, typical)
        harmless = typical * (1000 if typical.dtype == jnp.float64 else 16)
        shrink = jnp.sqrt(jnp.where(variances > harmless, typical / variances, 1))[flat:]
        moderate = jnp.pad(shrink * given * transpose(shrink), ((flat, 0), (flat, 0), (0, 0)))
        on_flat = lanes.identity(len(typical), mean.dtype) * typical
        return Initial(mean, covariance, moderate.at[:flat].set(on_flat[:flat]))

    @property
    def flat(self) -> int:
        return len(self.moderate) - len(self.mean)

    def start_mean(self) -> Array:
        return jnp.pad(self.mean, ((self.flat, 0), (0, 0), (0, 0)))


class Start(NamedTuple):
    """δ given the data of a span, and their density's terms with δ integrated out.

    The data say nothing of flat δ along the non-zero columns of `unknown`. If there are any,
    the terms mean nothing.
    """

    mean: Array
    covariance: Array
    unknown: Array
    log_det: Array
    quadratic: Array

    @staticmethod
    def given(initial: Initial, span: Span) -> "Start":
        flat, size, dtype = initial.flat, len(span.mean), span.mean.dtype
        mean = initial.mean - span.start_mean[flat:]
        spread = initial.covariance - initial.moderate[flat:, flat:]
        order, upper, target, kept = _square_root(span, spread)
        rest = order[flat:] - flat
        delta = Span.empty(take(mean, rest), take(take(spread, rest), rest, 1))
        if flat < size:
            unit = lanes.identity(size - flat, dtype)
            delta = observe(delta, Affine(upper[flat:, flat:], 0.0, unit), target[flat:])[0]
        log_det = span.log_det + (delta.log_det if flat < size else 0)
        quadratic = span.quadratic - inner(target, target) + (delta.quadratic if flat < size else 0)

        unknown = jnp.zeros((size, 0, 1), dtype)
        if flat:
            corner = hide(upper[:flat, :flat], kept[:flat], lanes.identity(flat, dtype))
            inverse, flat_log_det = jax.vmap(_flat_part, -1, -1)(corner)
            inverse = jnp.pad(inverse, ((0, size - flat), (0, 0), (0, 0)))
            known, unknown = (hide(inverse, transpose(k)) for k in (kept[:flat], ~kept[:flat]))
            slope = lanes.identity(size, dtype)[:, flat:] - product(known, upper[:flat, flat:])
            delta = predict(
                delta, Affine(slope, product(known, target[:flat]), outer(known, known))
            )
            log_det = log_det + flat_log_det

        back = jnp.argsort(order)
        covariance = lanes.symmetrised(take(take(delta.covariance, back), back, 1))
        return Start(take(delta.mean, back), covariance, unknown, log_det, quadratic)

    def effect(
        self, slope: Array, covariance: Array, view: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The mean and covariance that δ adds to a state, and which coordinates it leaves unknown.

        Given δ, the state has this `covariance`. With a matrix `view`, they are for its image.
        """
        # Rounding errors pass between coordinates, in proportion to their standard deviations.
        stddevs = jnp.sqrt(abs(lax.stop_gradient(lanes.diagonal(covariance))))
        reach = product(abs(slope), abs(self.unknown))
        reach += stddevs * hide(reach / stddevs, stddevs > 0).max(0)
        if view is not None:
            slope, reach = product(view, slope), product(abs(view), reach)
        moved = abs(product(slope, self.unknown)) > jnp.finfo(slope.dtype).eps ** 0.5 * reach
        added = outer(product(slope, self.covariance), slope)
        return product(slope, self.mean), added, jnp.any(moved, 1, keepdims=True)


def _flat_part(upper: Array) -> tuple[Array, Array]:
    """The uncertainty of flat coordinates whose information is RᵀR, and its log-determinant."""
    flat = FlatPrior(from_upper(upper, jnp.array(True)))
    return flat.uncertainty(jnp.eye(len(upper), dtype=upper.dtype)), flat.information.log_det()


def _square_root(span: Span, spread: Array) -> tuple[Array, Array, Array, Array]:
    """The span's data as an observation R δ ~ N(z, I): an order for δ, R, z, and the rows kept.

    Flat coordinates come first and then the vaguest, so that each row meets only one scale.
    """
    size, dtype = len(span.mean), span.mean.dtype
    flat, level = size - len(spread), 4 * rounding_level(size, dtype)
    scale = lax.stop_gradient(lanes.diagonal(span.information))
    vagueness = scale[flat:] * lax.stop_gradient(lanes.diagonal(spread))
    order = jnp.concatenate([jnp.arange(flat), flat + jnp.argsort(-vagueness.max((1, 2)))])
    # A vague prior would mistake a pivot at rounding level for information, so that is dropped.
    # Any other cannot see it, and is better served by a matrix that rounding leaves definite.
    vague = jnp.pad(
        level * vagueness > level ** (1 / 3), ((flat, 0), (0, 0), (0, 0)), constant_values=True
    )
    information = span.information + lanes.identity(size, dtype) * hide(level * scale, ~vague)
    least = hide(jnp.finfo(dtype).eps ** 0.75 * scale, vague)
    matrix, score = take(take(information, order), order, 1), take(span.score, order)
    upper, kept = lanes.echelon(matrix, take(least, order))
    target = lanes.whiten(transpose(hide(upper, kept, lanes.identity(size, dtype))), score)
    return order, upper, hide(target, kept), kept
