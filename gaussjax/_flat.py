"""The flat prior: an observation y ~ N(H β, C) whose coefficients β are wholly unknown.

Then β given y is N((HᵀC⁻¹H)⁻¹HᵀC⁻¹y, (HᵀC⁻¹H)⁻¹), and the evidence is the restricted
likelihood (2π)^(-(n - p)/2) |C|^-½ |HᵀC⁻¹H|^-½ exp(-rᵀC⁻¹r / 2) for the residual r = y - H β̂.
"""

from typing import Self

from jax import Array

from gaussjax._conditioning import (
    DensityTerms,
    Mask,
    Observation,
    count_observed,
    hide,
    masked_covariance,
)
from gaussjax._linalg import Entries, LeastSquares, inner, matmul, restricted_terms, solve, total
from gaussjax._pytree import Pytree


class FlatPrior(Pytree):
    """What an `Observation` tells of β. With RᵀR = HᵀC⁻¹H, `directions` is R⁻ᵀHᵀC⁻¹."""

    design: Array
    upper: Array
    directions: Array

    @classmethod
    def of(cls, observation: Observation, design: Array) -> Self:
        """`design` is Hᵀ, of shape (p, n). The result is NaN unless it has full rank."""
        squares = LeastSquares.of(observation.whiten(design))
        return cls(design, squares.upper, observation.factor.unwhiten(squares.basis))

    def uncertainty(self, design: Array, explained: Array) -> Array:
        """Rows whose inner products are the covariance that not knowing β adds to targets.

        The targets have the rows `design` (m, p), and `explained` is their covariance with the
        observation times `directions`.
        """
        return solve(self.upper, design) - explained


def regress(
    observation: Observation, flat: FlatPrior | None, residual: Array
) -> tuple[Array | None, Array]:
    """β̂, if there is a flat prior, and the weights C⁻¹(residual - H β̂)."""
    if flat is None:
        return None, observation.weights(residual)
    coefficients = solve(flat.upper, inner(residual, flat.directions), transposed=True)
    return coefficients, observation.weights(residual - matmul(coefficients, flat.design))


def left_out_precisions(observation: Observation, flat: FlatPrior | None) -> Array:
    """The precision of each entry given all the others. Its error is its weight over that."""
    precisions = observation.factor.inverse_diagonal()
    return precisions if flat is None else precisions - total(flat.directions.T**2)


def restricted_density_terms(
    entries: Entries, scale: Array, design: Array, residual: Array, observed: Mask
) -> DensityTerms:
    """`density_terms` with β integrated out."""
    covariance = masked_covariance(entries, len(scale), observed)
    terms = restricted_terms(covariance, hide(scale, observed, 1), hide(design, observed), residual)
    return *terms, count_observed(len(scale), observed) - len(design)
