"""Conditioning a Gaussian on an observation: the algebra under every model.

With C the covariance of the observation, r its residual and k the covariance of a target
with it, the target's mean moves by kᵀC⁻¹r and its variance falls by kᵀC⁻¹k (PRML 2.81, 2.82).

The mask rule lives here too. An unobserved entry becomes an independent standard normal with
residual zero, which changes no result and keeps every shape fixed. Everything in this module
works on one batch member.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg import (
    Cholesky,
    Entries,
    Triangle,
    add_up,
    all_finite,
    assemble,
    inner,
    log_det_and_quadratic,
    padded,
    row_at,
    total,
    with_rows,
)
from gaussjax._pytree import Pytree

Mask: TypeAlias = Array | None
DensityTerms: TypeAlias = tuple[Array, Array, Array | int]
"""ln|C|, rᵀC⁻¹r and the dimension."""

LOG_TWO_PI = math.log(2 * math.pi)


def hide(values: Array, observed: Mask, fill: Array | float = 0) -> Array:
    """Replace the unobserved entries along the last axis, so that they touch nothing."""
    return values if observed is None else jnp.where(observed, values, fill)


def hide_points(X: Array, observed: Mask) -> Array:
    """Replace unobserved rows by an observed one, where any kernel or likelihood is defined."""
    if observed is None or len(X) == 0:
        return X
    stand_in = jnp.where(observed.any(), row_at(lax.stop_gradient(X), jnp.argmax(observed)), 1)
    return hide(X, observed.reshape(-1, *[1] * (X.ndim - 1)), stand_in)


def hide_pairs(block: Array, rows: Array, columns: Array, on_diagonal: bool = True) -> Array:
    """A block of a covariance, with the identity's entries unless both are observed.

    The block and the masks of its `rows` and `columns` may have further axes, as in `lanes`.
    """
    identity = on_diagonal * jnp.eye(len(block), block.shape[1], dtype=block.dtype)
    return hide(block, rows[:, None] & columns, jnp.expand_dims(identity, range(2, block.ndim)))


def residual(x: Array, mean: Array, observed: Mask = None) -> Array:
    """x - mean: zero where unobserved, and all NaN unless finite."""
    difference = hide(x, observed) - hide(mean, observed)
    return poison(difference, all_finite(difference))


def count_observed(size: int, observed: Mask) -> Array | int:
    return size if observed is None else total(observed.astype(jnp.int32))


def masked_covariance(
    entries: Entries, size: int, observed: Mask, unroll: bool = False
) -> Triangle:
    if observed is None:
        return assemble(entries, size, unroll)

    def masked(rows: slice, columns: slice) -> Array:
        on_diagonal = rows.start == columns.start
        return hide_pairs(entries(rows, columns), observed[rows], observed[columns], on_diagonal)

    return assemble(masked, size, unroll)


def log_density(log_det: Array, quadratic: Array, count: Array | int) -> Array:
    """ln N(r | 0, C) from its `DensityTerms`."""
    return -(log_det + quadratic + LOG_TWO_PI * jnp.asarray(count, log_det.dtype)) / 2


def density_terms(
    entries: Entries, scale: Array, x: Array, mean: Array, observed: Mask
) -> DensityTerms:
    """The terms of ln N(x | mean, C) over the observed entries. `scale` is as for `Cholesky.of`."""
    covariance = masked_covariance(entries, len(scale), observed)
    terms = log_det_and_quadratic(
        covariance, hide(scale, observed, 1), hide(x, observed), hide(mean, observed)
    )
    return *terms, count_observed(len(scale), observed)


def joseph_form(
    outer: Callable[[Array, Array], Array],
    prior: Array,
    matrix: Array | None,
    cross: Array,
    gain: Array,
    noisy_gain: Array,
) -> Array:
    """The covariance M Σ Mᵀ + G R Gᵀ of x given y = A x + e, where M = I - G A.

    `matrix` is A, or None for the identity. `cross` is Σ Aᵀ, `noisy_gain` is G R, and `outer(a, b)`
    is a bᵀ. The second M damps the cancellation in the first, which a precise sensor makes total.
    """
    reduced = prior - outer(gain, cross)
    seen = reduced if matrix is None else outer(reduced, matrix)
    return reduced - outer(seen - noisy_gain, gain)


class Observation(Pytree):
    """The factorised covariance C of what was observed. It serves any residual and target."""

    factor: Cholesky
    observed: Mask

    @classmethod
    def of(
        cls, entries: Entries, scale: Array, observed: Mask = None, unroll: bool = False
    ) -> Self:
        """Factorise C over the observed entries. `scale` is as for `Cholesky.of`."""
        covariance = masked_covariance(entries, len(scale), observed, unroll)
        return cls(Cholesky.of(covariance, hide(scale, observed, 1)), observed)

    def laid_out(self, unroll: bool) -> Self:
        """See `Cholesky.laid_out`."""
        return dataclasses.replace(self, factor=self.factor.laid_out(unroll))  # type: ignore[type-var]

    def padded(self, size: int) -> Self:
        """With unobserved entries added, up to `size`."""
        old = self.factor.size
        seen = jnp.ones(old, bool) if self.observed is None else self.observed
        return type(self)(padded(self.factor, size), jnp.pad(seen, (0, size - old)))

    def extended(
        self, cross: Array, block: Array, start: Array | int, observed: Mask, scale: Array
    ) -> Self:
        """With m more entries from `start` on, past all those observed so far.

        `cross` (m, n) is their covariance with the old entries and `block` their own. `observed`
        and `scale` describe the result, and may be longer than n.
        """
        cross = self._seen(cross)(slice(0, self.factor.size))
        if observed is not None:
            seen = lax.dynamic_slice_in_dim(observed, start, len(block))
            cross = hide(cross, seen[:, None])
            block = hide_pairs(block, seen, seen)
        factor = with_rows(self.factor, cross, block, start, hide(scale, observed, 1))
        return type(self)(factor, observed)

    def whiten(self, rows: Array | Callable[[slice], Array]) -> Array:
        """L⁻¹r for each r in `rows`, zero where unobserved."""
        return self.factor.whiten(self._seen(rows))

    def weights(self, residual: Array) -> Array:
        """C⁻¹r for each r in `residual`, zero where unobserved."""
        return self.factor.solve(self._seen(residual))

    def moments(self, cross: Callable[[slice], Array], weights: Array) -> tuple[Array, Array]:
        """kᵀC⁻¹r and kᵀC⁻¹k for each row k of `cross`. The first alone costs O(n) apiece."""
        parts = self.factor.evaluate(self._seen(cross))
        return add_up(map(inner, self.factor.parts(weights), parts)), self.factor.quadratic(parts)

    def remaining_covariance(
        self, prior: Array, cross: Array, prior_scale: Array, scale: Array
    ) -> tuple[Array, Array]:
        """`prior` - K C⁻¹ Kᵀ for `cross` K, and the scale of its rounding errors.

        Those of the targets (`prior_scale`) and of C (`scale`) add, the latter through the slope.
        """
        whitened = self.whiten(cross)
        slope = self.factor.unwhiten(whitened)
        return prior - inner(whitened, whitened), prior_scale + inner(
            slope**2, hide(scale, self.observed)
        )

    def _seen(self, rows: Array | Callable[[slice], Array]) -> Callable[[slice], Array]:
        def columns(span: slice) -> Array:
            block = rows(span) if callable(rows) else rows[..., span]
            return block if self.observed is None else hide(block, self.observed[span])

        return columns


class WeightedObservation(Observation):
    """An observation of precision W, which may be zero: C = K + W⁻¹.

    It holds `roots` = W^½ and the factor of B = I + W^½ K W^½, since C⁻¹ = W^½ B⁻¹ W^½.
    """

    roots: Array

    @classmethod
    def factorising(cls, matrix: Triangle, scale: Array, roots: Array) -> Self:
        return cls(Cholesky.of(matrix, scale), None, roots)

    def whiten(self, rows: Any) -> Array:
        return super().whiten(self.roots * rows)

    def weights(self, residual: Array) -> Array:
        return self.roots * super().weights(self.roots * residual)

    def moments(self, cross: Callable[[slice], Array], weights: Array) -> tuple[Array, Array]:
        parts = self.factor.evaluate(cross)
        weighted = list(map(jnp.multiply, parts, self.factor.parts(self.roots)))
        return add_up(map(inner, self.factor.parts(weights), parts)), self.factor.quadratic(
            weighted
        )

    def remaining_covariance(
        self, prior: Array, cross: Array, prior_scale: Array, scale: Array
    ) -> tuple[Array, Array]:
        return super().remaining_covariance(prior, cross, prior_scale, 1 + self.roots**2 * scale)
