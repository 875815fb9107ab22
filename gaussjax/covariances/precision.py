"""A covariance held as its inverse."""

import jax.numpy as jnp
from jax import Array

from gaussjax._conditioning import DensityTerms, Mask, count_observed, density_terms, residual
from gaussjax._linalg import diagonal, dot, inner, matmul, total
from gaussjax.covariances.base import Covariance, Shift
from gaussjax.covariances.full import Full, SymmetricMatrix


class Precision(SymmetricMatrix):
    """Σ = `matrix`⁻¹, as made by `MVN.from_precision`.

    Marginalising and conditioning trade places: the first eliminates, the second selects.
    """

    _ROLE = "precision"

    def _variances(self) -> Array:
        return diagonal(self._dense())

    def _dense(self) -> Array:
        return self._inverse()

    def _precision(self) -> Array:
        return self.matrix

    def _density_terms(self, x: Array, mean: Array, observed: Mask) -> DensityTerms:
        log_det, difference = -self._log_det(None), residual(x, mean, observed)
        if observed is not None:
            # The marginal's quadratic is the joint's, with the rest at their conditional mean.
            difference = difference + self._imputed(observed)[1](difference)
            log_det = log_det + self._log_det(~observed)
        whitened = self._whiten(difference)
        return log_det, dot(whitened, whitened), count_observed(self.dim, observed)

    def _log_det(self, among: Mask) -> Array:
        zero = jnp.zeros_like(self._magnitude)
        return density_terms(self._entries(), self._scale(), zero, zero, among)[0]

    def _colour(self, noise: Array) -> Array:
        return self._observe(None).factor.unwhiten(noise)

    def _marginal(self, keep: Array, drop: Array) -> Covariance:
        return self._eliminate(keep, drop)[0]

    def _conditional(self, rest: Array, given: Array) -> tuple[Covariance, Shift]:
        remaining = self._selection(rest)
        observation, cross = remaining._observe(None), self._cross(rest, given)
        return remaining, lambda residual: -observation.weights(inner(residual, cross))

    def _imputed(self, observed: Array) -> tuple[Covariance, Shift]:
        observation = self._observe(~observed)
        remaining = observation.factor.inverse() * (~observed[:, None] & ~observed)
        return Full(
            remaining
        ), lambda residual: -observation.weights(inner(residual, self._symmetric()))

    def _multiply(self, rows: Array) -> Array:
        return self._observe(None).weights(rows)

    def _whiten(self, rows: Array) -> Array:
        return matmul(rows, self._observe(None).factor.dense())

    def _excess_trace(self, other: Covariance) -> Array:
        if isinstance(other, Precision):
            return total(dot(self.matrix - other.matrix, other._dense()))
        return total(dot(self._symmetric(), other._dense())) - self.dim

    def _typical_variances(self) -> Array:
        return 1 / diagonal(self.matrix)
