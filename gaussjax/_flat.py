"""The flat prior: an observation y ~ N(H β, C) whose coefficients β are wholly unknown.

Then β given y is N((HᵀC⁻¹H)⁻¹HᵀC⁻¹y, (HᵀC⁻¹H)⁻¹), and the evidence is the restricted
likelihood (2π)^(-(n - p)/2) |C|^-½ |HᵀC⁻¹H|^-½ exp(-rᵀC⁻¹r / 2) for the residual r = y - H β̂.
Models differ only in how they reach the factor of HᵀC⁻¹H.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._conditioning import (
    DensityTerms,
    Mask,
    Observation,
    count_observed,
    hide,
    masked_covariance,
)
from gaussjax._linalg import (
    Cholesky,
    Entries,
    Triangle,
    dot,
    inner,
    matmul,
    orthonormalise,
    quadratic_form,
    total,
)
from gaussjax._pytree import Pytree


class FlatPrior(Pytree):
    """What data tell of β: its `information` HᵀC⁻¹H = L Lᵀ. NaN unless that has full rank."""

    information: Cholesky

    def coefficients(self, pull: Array) -> Array:
        """β̂, from the `pull` L⁻¹HᵀC⁻¹y."""
        return self.information.unwhiten(pull)

    def uncertainty(self, design: Array, explained: Array | float = 0) -> Array:
        """Rows whose inner products are the covariance that not knowing β adds to targets.

        The targets have the rows `design` (m, p), and `explained` is the pull of their covariance
        with the observation.
        """
        return self.information.whiten(design) - explained

    def integrated(self, log_det: Array, quadratic: Array, count: Any) -> DensityTerms:
        """The terms of the evidence, from those of the density at β̂."""
        return log_det + self.information.log_det(), quadratic, count - self.information.size


class WhitenedDesign(FlatPrior):
    """A flat prior whose design is Q Lᵀ once whitened. `basis` holds the columns of Q."""

    basis: Array

    @classmethod
    def of(cls, columns: Array) -> Self:
        """`columns` is (p, n)."""
        return cls(*orthonormalise(columns))

    def pull(self, whitened: Array) -> Array:
        return inner(whitened, self.basis)

    def regress(self, whitened: Array) -> tuple[Array, Array]:
        """β̂ and the whitened residual."""
        pull = self.pull(whitened)
        return self.coefficients(pull), whitened - matmul(pull, self.basis)


class Trend(FlatPrior):
    """A flat prior beside an `Observation`. `design` is Hᵀ, and `directions` is L⁻¹HᵀC⁻¹."""

    design: Array
    directions: Array

    @classmethod
    def of(cls, observation: Observation, design: Array) -> Self:
        flat = WhitenedDesign.of(observation.whiten(design))
        return cls(flat.information, design, observation.factor.unwhiten(flat.basis))


def regress(
    observation: Observation, flat: Trend | None, residual: Array
) -> tuple[Array | None, Array]:
    """β̂, if there is a flat prior, and the weights C⁻¹(residual - H β̂)."""
    if flat is None:
        return None, observation.weights(residual)
    coefficients = flat.coefficients(inner(residual, flat.directions))
    return coefficients, observation.weights(residual - matmul(coefficients, flat.design))


def left_out_precisions(observation: Observation, flat: Trend | None) -> Array:
    """The precision of each entry given all the others. Its error is its weight over that."""
    precisions = observation.factor.inverse_diagonal()
    return precisions if flat is None else precisions - total(flat.directions.T**2)


def restricted_density_terms(
    entries: Entries, scale: Array, design: Array, residual: Array, observed: Mask
) -> DensityTerms:
    """`density_terms` with β integrated out."""
    covariance = masked_covariance(entries, len(scale), observed)
    terms = _restricted(covariance, hide(scale, observed, 1), hide(design, observed), residual)
    return *terms, count_observed(len(scale), observed) - len(design)


def _solved(matrix: Triangle, scale: Array, design: Array, residual: Array) -> tuple[Any, ...]:
    factor = Cholesky.of(matrix, scale)
    flat = WhitenedDesign.of(factor.whiten(design))
    coefficients, remainder = flat.regress(factor.whiten(residual))
    terms = flat.integrated(factor.log_det(), dot(remainder, remainder), 0)[:2]
    return terms, factor, flat, coefficients, remainder


@jax.custom_jvp
def _restricted(*arguments: Any) -> tuple[Array, Array]:
    return _solved(*arguments)[0]


@_restricted.defjvp
def _restricted_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    # As for a plain density, with C⁻¹ - UᵀU in place of C⁻¹, where U holds the directions.
    terms, factor, flat, coefficients, remainder = _solved(*primals)
    d_matrix, _, d_design, d_residual = tangents
    directions, weights = factor.unwhiten(flat.basis), factor.unwhiten(remainder)
    d_log_det = (
        factor.trace_of_solve(d_matrix)
        - jax.vmap(quadratic_form, (None, 0))(d_matrix, directions).sum()
        + 2 * jnp.sum(flat.coefficients(directions.T) * d_design.T)
    )
    d_quadratic = 2 * jnp.sum(weights * (d_residual - matmul(coefficients, d_design)))
    return terms, (d_log_det, d_quadratic - quadratic_form(d_matrix, weights))
