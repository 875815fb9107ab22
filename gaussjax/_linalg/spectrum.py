"""One eigendecomposition that serves A + λI for many λ."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg.cholesky import Rows, rounding_level
from gaussjax._linalg.products import inner, matmul


class Spectrum(NamedTuple):
    """A = Vᵀ diag(values) V, with the solves of a `Cholesky`. Do not differentiate it."""

    values: Array
    vectors: Array

    @staticmethod
    def of(matrix: Array) -> "Spectrum":
        vectors, values = lax.linalg.eigh(matrix, symmetrize_input=False)
        return Spectrum(values, vectors.T)

    def shifted(self, amount: Array) -> "Spectrum":
        """A + amount · I, or NaN if that is singular at rounding level."""
        values = self.values + amount
        level = rounding_level(len(values), values.dtype) * values.mean()
        return Spectrum(poison(values, values.min() > level), self.vectors)

    def whiten(self, rows: Rows) -> Array:
        return inner(self._whole(rows), self.vectors) / jnp.sqrt(self.values)

    def unwhiten(self, rows: Rows) -> Array:
        return matmul(self._whole(rows) / jnp.sqrt(self.values), self.vectors)

    def solve(self, rows: Rows) -> Array:
        return self.unwhiten(self.whiten(rows))

    def inverse_diagonal(self) -> Array:
        return matmul(1 / self.values, self.vectors**2)

    def _whole(self, rows: Rows) -> Array:
        return rows(slice(0, len(self.values))) if callable(rows) else jnp.asarray(rows)
