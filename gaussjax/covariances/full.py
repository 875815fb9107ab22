"""A dense covariance matrix."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._batching import lifted
from gaussjax._checks import (
    REAL,
    ArrayLike,
    as_floats,
    check_domain,
    first_position,
    is_traced,
    poison,
)
from gaussjax._conditioning import DensityTerms, Mask, Observation, density_terms, hide
from gaussjax._linalg import (
    Entries,
    Root,
    agree,
    all_finite,
    any_member,
    assemble,
    colour,
    diagonal,
    inner,
    inverse_of,
    is_semidefinite,
    matmul,
    negative_tolerance,
    submatrix,
    symmetric_entries,
    symmetric_part,
    take,
    units_of,
)
from gaussjax._pytree import astype, field
from gaussjax.covariances.base import Covariance, Shift

# Above this many entries, a compiled check repays its compilation.
_CHECK_COMPILED_ABOVE = 2**17

HARMLESS_LOSS = 16
"""A matrix computed from variances up to this many times its own needs no repair."""


class SymmetricMatrix(Covariance):
    """A structure held as one symmetric positive semidefinite array.

    `_magnitude` is zero for a matrix given by the user. For a computed one, it holds the
    variances that it was computed from, to which its rounding errors are relative.
    """

    matrix: Array = field(REAL, rank=2)
    _magnitude: Array = field(rank=1, default=None)

    _ROLE = "covariance"

    def __post_init__(self) -> None:
        matrix = as_floats(self._ROLE, self.matrix)
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(
                f"{self._ROLE} must be a square matrix (..., d, d), got shape {matrix.shape}. "
                "For variances alone, use gj.Diagonal(variances) or gj.Isotropic(variance, dim)."
            )
        self._set(matrix=matrix)
        if np.shape(self._magnitude) != matrix.shape[:-1]:
            self._set(_magnitude=np.zeros(matrix.shape[:-1], matrix.dtype))
        self._check()
        super().__post_init__()

    @classmethod
    def _derived(cls, matrix: Array, magnitude: Array) -> Self:
        """The result of a calculation. Rounding alone may not make a variance negative."""
        variances, magnitude = lax.stop_gradient((diagonal(matrix), magnitude))
        valid = all_finite(matrix.ravel()) & jnp.all(
            variances >= -negative_tolerance(matrix.dtype) * len(matrix) ** 0.5 * magnitude
        )
        return cls(poison(matrix - jnp.diag(jnp.minimum(variances, 0)), valid), magnitude)

    @property
    def dim(self) -> int:
        return self.matrix.shape[-1]

    def _scale(self) -> Array:
        return lax.stop_gradient(jnp.maximum(diagonal(self.matrix), self._magnitude))

    def _entries(self) -> Entries:
        return symmetric_entries(self.matrix, self._scale())

    def _cross(self, rows: Array, columns: Array) -> Array:
        units = units_of(self._scale())
        return symmetric_part(
            submatrix(self.matrix, rows, columns),
            submatrix(self.matrix, columns, rows).T,
            take(units, rows)[:, None] * take(units, columns),
        )

    def _selection(self, keep: Array) -> Self:
        return type(self)(submatrix(self.matrix, keep, keep), take(self._magnitude, keep))

    def _symmetric(self) -> Array:
        return self._entries()(slice(0, self.dim), slice(0, self.dim))

    def _root(self) -> Root:
        return Root.of(self._symmetric(), self._scale())

    def _observe(self, observed: Mask) -> Observation:
        return Observation.of(self._entries(), self._scale(), observed)

    def _inverse(self) -> Array:
        return inverse_of(assemble(self._entries(), self.dim), self._scale())

    def _eliminate(self, rest: Array, given: Array) -> tuple[Self, Observation, Array]:
        """The Schur complement of the `given` block, that block factorised, and the one between."""
        targets, known = self._selection(rest), self._selection(given)
        observation, cross = known._observe(None), self._cross(rest, given)
        remaining = observation.remaining_covariance(
            targets._symmetric(), cross, targets._scale(), known._scale()
        )
        return self._derived(*remaining), observation, cross

    def _check(self) -> None:
        if is_traced(self.matrix) or is_traced(self._magnitude):
            return
        if self.matrix.size > _CHECK_COMPILED_ABOVE:
            definite = _are_definite(self.matrix)
            if not is_traced(definite) and definite:
                return
        matrix = np.asarray(self.matrix)
        check_domain(self._ROLE, matrix, REAL)
        scale = np.maximum(np.diagonal(matrix, 0, -2, -1), np.asarray(self._magnitude))
        units = units_of(scale)
        if (
            bad := ~agree(matrix, matrix.mT, units[..., None] * units[..., None, :]).all((-2, -1))
        ).any():
            first = matrix[bad][0]
            i, j = np.unravel_index(abs(first - first.T).argmax(), first.shape)
            raise ValueError(
                f"{self._ROLE}{first_position(bad)} must be symmetric, but entry [{i}, {j}] is "
                f"{first[i, j]} and entry [{j}, {i}] is {first[j, i]}. For a Cholesky factor L, "
                "pass L @ L.T; to remove rounding errors, pass (A + A.T) / 2."
            )
        if (bad := ~is_semidefinite(matrix, scale)).any():
            raise ValueError(
                f"{self._ROLE}{first_position(bad)} must be positive semidefinite, but it is "
                f"indefinite: its least eigenvalue is {np.linalg.eigvalsh(matrix[bad][0])[0]:.3g}. "
                "Check that no variance is negative and the correlations are consistent."
            )


@jax.jit
def _are_definite(matrices: Array) -> Array:
    @lifted(matrix=2)
    def is_definite(matrix: Array) -> Array:
        return Full(matrix)._observe(None).factor.valid

    return is_definite(matrices).all()


class Full(SymmetricMatrix):
    """Any symmetric positive semidefinite matrix (..., d, d). A plain array means this.

    A singular one can be sampled, marginalised, and conditioned on a non-singular block.

    >>> print(gj.MVN([0, 0], gj.Full([[2, 1], [1, 2]])).condition([0], [4]).mean)
    [2.]
    """

    def _variances(self) -> Array:
        variances = diagonal(self.matrix)
        floor = -negative_tolerance(variances.dtype) * variances.max(initial=0)
        return jnp.where((variances < 0) & (variances >= floor), 0, variances)

    def _dense(self) -> Array:
        return self.matrix

    def _precision(self) -> Array:
        return self._inverse()

    def _density_terms(self, x: Array, mean: Array, observed: Mask) -> DensityTerms:
        return density_terms(self._entries(), self._scale(), x, mean, observed)

    def _colour(self, noise: Array) -> Array:
        return colour(self.matrix, self._scale(), noise)

    def _marginal(self, keep: Array, drop: Array) -> Covariance:
        return self._selection(keep)

    def _conditional(self, rest: Array, given: Array) -> tuple[Covariance, Shift]:
        remaining, observation, cross = self._eliminate(rest, given)
        return remaining, lambda residual: inner(observation.weights(residual), cross)

    def _imputed(self, observed: Array) -> tuple[Covariance, Shift]:
        observation, matrix, scale = self._observe(observed), self._symmetric(), self._scale()
        remaining, magnitude = observation.remaining_covariance(matrix, matrix, scale, scale)
        remaining = hide(remaining, ~observed[:, None] & ~observed)
        imputed = self._derived(remaining, hide(magnitude, ~observed))
        return imputed, lambda residual: inner(observation.weights(residual), matrix)

    def _multiply(self, rows: Array) -> Array:
        return inner(rows, self._symmetric())

    def _whiten(self, rows: Array) -> Array:
        return self._observe(None).factor.whiten(rows)

    def _repaired(self) -> Self:
        # Only the value changes, so that derivatives need not pass through the root.
        fixed = lax.stop_gradient(self)
        lost_digits = jnp.any(fixed._magnitude > HARMLESS_LOSS * diagonal(fixed.matrix))

        def correction() -> Array:
            rows = fixed._root().rows
            return jnp.where(lost_digits, matmul(rows.T, rows) - fixed.matrix, 0)

        change = lax.cond(any_member(lost_digits), correction, lambda: jnp.zeros_like(fixed.matrix))
        return type(self)(self.matrix + change)


def as_covariance(value: ArrayLike, dtype: np.dtype) -> Covariance:
    """A structure in `dtype`; an array means `Full`."""
    if isinstance(value, Covariance):
        return astype(value, dtype)
    return Full(as_floats("covariance", value, dtype))


def arrays_of(value: ArrayLike) -> list[ArrayLike]:
    """What has a say in the precision of a covariance argument."""
    return jax.tree.leaves(value) if isinstance(value, Covariance) else [value]
