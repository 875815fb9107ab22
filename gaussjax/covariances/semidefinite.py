"""A covariance that may be singular, with a density on its support."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._conditioning import DensityTerms, Mask, Observation, hide, residual
from gaussjax._linalg import (
    RANK_MARGIN,
    Cholesky,
    Root,
    any_member,
    diagonal,
    dot,
    inner,
    matmul,
    orthogonalise,
    rounding_level,
    solve,
    take,
    total,
)
from gaussjax.covariances.base import Covariance
from gaussjax.covariances.full import Full


class Semidefinite(Full):
    """A symmetric positive semidefinite matrix (..., d, d) of any rank r.

    The density is that on the r-dimensional support, with the pseudo-determinant and the
    Moore-Penrose inverse, and `log_prob` is -inf off the support. A singular block can be
    conditioned on. The rank is decided on the correlations, so units do not affect it.

    >>> p = gj.MVN([0, 0], gj.Semidefinite([[1, 1], [1, 1]]))
    >>> print(p.log_prob([[0, 0], [0, 1]]))
    [-1.2655    -inf]
    """

    def _root(self) -> Root:
        return Root.of(self._symmetric(), self._scale(), judge_by_scale=True)

    def _colour(self, noise: Array) -> Array:
        return matmul(noise, self._root().rows)

    def _seen(self, observed: Mask) -> "Semidefinite":
        if observed is None:
            return self
        return Semidefinite(
            hide(self.matrix, observed[:, None] & observed), hide(self._magnitude, observed)
        )

    def _observe(self, observed: Mask) -> Observation:
        root = self._seen(observed)._root()
        return _SpanningObservation(
            Cholesky(root.upper(), jnp.isfinite(root.rows).all()), root.kept, root.order
        )

    def _precision(self) -> Array:
        root = self._root()
        basis, volume = _support(root)
        # With T = Q R and C the kept coordinates' covariance, Σ = T C Tᵀ and Σ⁺ = Q R⁻ᵀ C⁻¹ R⁻¹ Qᵀ.
        whitened = solve(root.upper(), hide(solve(volume, basis, transposed=True), root.kept))
        return inner(whitened, whitened)

    def _density_terms(self, x: Array, mean: Array, observed: Mask) -> DensityTerms:
        seen = self._seen(observed)
        root = seen._root()
        volumes = lax.cond(
            any_member(~root.kept.all()),
            lambda: diagonal(_support(root)[1]),
            lambda: jnp.ones_like(mean),
        )
        log_det = 2 * total(jnp.log(diagonal(root.upper()) * volumes))
        return log_det, seen._quadratic(root, residual(x, mean, observed)), root.kept.sum()

    def _quadratic(self, root: Root, residual: Array) -> Array:
        """rᵀΣ⁺r for each r in `residual`, or infinity off the support."""
        whitened = root.whiten(residual)
        quadratic = dot(whitened, whitened)
        off = abs(residual - matmul(whitened, root.rows))
        # A few standard deviations of what the rank decision may have left out.
        slack = 6 * jnp.sqrt(RANK_MARGIN * rounding_level(self.dim, off.dtype) * self._scale())
        outside = lax.stop_gradient(
            off > slack * jnp.sqrt(1 + quadratic[..., None] / max(self.dim, 1))
        )
        return poison(jnp.where(outside.any(-1), jnp.inf, quadratic), jnp.isfinite(off).all(-1))

    def _excess_trace(self, other: Covariance) -> Array:
        root = self._root()
        spread = other._colour(jnp.eye(other._noise_size, dtype=self.matrix.dtype))
        return self._quadratic(root, spread).sum() - root.kept.sum()

    def _admits(self, residual: Array, observed: Mask) -> Array:
        return jnp.isfinite(self._density_terms(residual, jnp.zeros_like(residual), observed)[1])


def _support(root: Root) -> tuple[Array, Array]:
    """Q and R of the map T from the kept coordinates to all, with a unit pivot for each dropped."""
    size = len(root.kept)
    spanning = solve(root.upper(), root.rows.T, transposed=True)
    q, r = orthogonalise(jnp.concatenate([spanning, jnp.diag(~root.kept).astype(spanning.dtype)]))
    return q[:size], r


class _SpanningObservation(Observation):
    """An observation of the coordinates `order`, which determine the others."""

    order: Array

    def weights(self, residual: Array) -> Array:
        kept = super().weights(take(residual, self.order, -1))
        return jnp.zeros_like(kept).at[..., self.order].add(kept)

    def remaining_covariance(
        self, prior: Array, cross: Array, prior_scale: Array, scale: Array
    ) -> tuple[Array, Array]:
        return super().remaining_covariance(
            prior, take(cross, self.order, -1), prior_scale, take(scale, self.order)
        )
