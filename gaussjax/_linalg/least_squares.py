"""Least squares by orthogonal factorisation."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg.cholesky import Cholesky, rounding_level
from gaussjax._linalg.chunks import any_member
from gaussjax._linalg.dense import solve
from gaussjax._linalg.products import diagonal, inner, matmul, total
from gaussjax._linalg.qr import orthogonalise


class LeastSquares(NamedTuple):
    """A design H = Q R of full column rank; NaN otherwise. `basis` holds the columns of Q."""

    basis: Array
    upper: Array

    @staticmethod
    def of(columns: Array) -> "LeastSquares":
        """Factorise the design whose p columns are the rows of `columns` (p, n)."""
        count, size = columns.shape
        q, r = orthogonalise(jnp.pad(columns.T, ((0, max(count - size, 0)), (0, 0))))
        lengths = lax.stop_gradient(jnp.sqrt(total(r.T**2)))
        independent = abs(diagonal(r)) > 8 * rounding_level(size, r.dtype) * lengths
        return poison(LeastSquares(q[:size].T, r), independent.all())

    def coefficients(self, target: Array) -> Array:
        """The β that minimises |target - H β|."""
        return solve(self.upper, inner(target, self.basis), transposed=True)

    def remainder(self, target: Array) -> Array:
        """target - H β."""
        return target - matmul(inner(target, self.basis), self.basis)

    def log_det(self) -> Array:
        """ln|HᵀH|."""
        return 2 * total(jnp.log(abs(diagonal(self.upper))))


def null_space(columns: Array) -> tuple[Array, Array]:
    """Orthonormal rows that span the null space, among rows of zeros (p, p), and the rank.

    The design's columns, the rows of `columns`, should be of like size. There are no derivatives.
    """
    count, size = columns.shape
    design = jnp.pad(lax.stop_gradient(columns).T, ((0, max(count - size, 0)), (0, 0)))

    def by_singular_values() -> tuple[Array, Array]:
        _, values, vectors = jnp.linalg.svd(jnp.linalg.qr(design, mode="r"))
        kept = values > 16 * rounding_level(size, values.dtype) * values[0]
        return jnp.where(kept[:, None], 0, vectors), kept.sum(dtype=jnp.int32)

    # The normal equations prove full rank in a tenth of the time, where it is not in doubt.
    gram = matmul(design.T, design)
    inflation = diagonal(gram) * Cholesky.of_dense(gram).inverse_diagonal()
    clear = jnp.all(inflation * rounding_level(size, gram.dtype) < 1e-3)
    return lax.cond(
        any_member(~clear), by_singular_values, lambda: (jnp.zeros_like(gram), jnp.int32(count))
    )
