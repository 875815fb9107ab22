"""The interface between `MVN` and the ways to hold a covariance."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._checks import float_type
from gaussjax._conditioning import DensityTerms, Mask
from gaussjax._linalg import check_fits, diagonal, dot, total
from gaussjax._pytree import Pytree

Shift: TypeAlias = Callable[[Array], Array]
"""The linear map from residuals of what is given to the change in the mean, row by row."""


class Covariance(Pytree):
    """A covariance matrix Σ of shape (d, d), held in a form that suits its structure.

    Pass one to `MVN`. The methods below are what a new structure defines, with `dim`. They see
    a single batch member, take valid index arrays, and return NaN where Σ is invalid.
    """

    if TYPE_CHECKING:  # A property in most structures, and a field in `Isotropic`.

        @property
        def dim(self) -> int: ...

    @property
    def _dtype(self) -> np.dtype:
        return float_type(*jax.tree.leaves(self))

    def _variances(self) -> Array:
        raise NotImplementedError

    def _dense(self) -> Array:
        raise NotImplementedError

    def _precision(self) -> Array:
        raise NotImplementedError

    def _density_terms(self, x: Array, mean: Array, observed: Mask) -> DensityTerms:
        """The terms of the marginal density of the observed entries."""
        raise NotImplementedError

    @property
    def _noise_size(self) -> int:
        """How many standard normal numbers a sample takes."""
        return self.dim

    def _colour(self, noise: Array) -> Array:
        """Map rows of standard normal noise linearly to rows with covariance Σ."""
        raise NotImplementedError

    def _marginal(self, keep: Array, drop: Array) -> "Covariance":
        raise NotImplementedError

    def _conditional(self, rest: Array, given: Array) -> tuple["Covariance", Shift]:
        raise NotImplementedError

    def _imputed(self, observed: Array) -> tuple["Covariance", Shift]:
        """Like `_conditional`, but in all d coordinates, the observed ones with variance zero."""
        raise NotImplementedError

    def _multiply(self, rows: Array) -> Array:
        """Σ b for each b in `rows`."""
        raise NotImplementedError

    def _whiten(self, rows: Array) -> Array:
        """W b for each b in `rows`, for some square W with WᵀW = Σ⁻¹."""
        raise NotImplementedError

    # The defaults below suit most structures.

    def _whiten_overcomplete(self, rows: Array) -> Array:
        """`_whiten`, for a W that may have more rows than columns."""
        return self._whiten(rows)

    def _terms_at_mean(self) -> DensityTerms:
        zero = jnp.zeros(self.dim, self._dtype)
        return self._density_terms(zero, zero, None)

    def _excess_trace(self, other: "Covariance") -> Array:
        """tr(Σ⁻¹ other) - d, the part of a KL divergence that involves both matrices."""
        return total(dot(self._precision(), other._dense() - self._dense()))

    def _precision_diagonal(self) -> Array:
        return diagonal(self._precision())

    def _typical_variances(self) -> Array:
        """Variances to judge rounding by, where the true ones are costly."""
        return self._variances()

    def _admits(self, residual: Array, observed: Mask) -> Array | bool:
        """Whether the observed entries of `residual` lie in the support."""
        return True

    def _repaired(self) -> Self:
        """Σ without the negative eigenvalues that cancellation left, which a map could amplify."""
        return self

    def _check(self) -> None:
        """Raise if concrete values are invalid in a way that no single field shows."""

    def _check_dense_fits(self, size: int) -> None:
        remedy = (
            f"Keep to the operations that preserve a {type(self).__name__}, or marginalize first."
        )
        check_fits("A dense covariance", (size, size), self._dtype, 2, remedy)
