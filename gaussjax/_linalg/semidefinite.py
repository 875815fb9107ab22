"""Tests for and square roots of matrices that may be singular.

Every decision is made on the matrix scaled to a unit diagonal, so units do not matter.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg import dense, halves
from gaussjax._linalg.cholesky import Cholesky, Entries, assemble, rounding_level, with_diagonal
from gaussjax._linalg.members import any_member
from gaussjax._linalg.products import diagonal, matmul, take

# A coordinate counts as determined once its remaining variance is this many rounding levels.
RANK_MARGIN = 8


def negative_tolerance(dtype: Any) -> float:
    """A negative eigenvalue counts as zero down to this fraction of the matrix's norm."""
    return 32 * float(np.finfo(dtype).eps)


def units_of(scale: Any) -> Any:
    """Standard deviations (..., d). A coordinate with none borrows the largest."""
    xp = scale.__array_namespace__()
    largest = scale.max(-1, keepdims=True, initial=np.finfo(scale.dtype).tiny ** 0.5)
    return xp.sqrt(xp.where(scale > 0, scale, largest))


def agree(entries: Any, mirrored: Any, units: Any) -> Any:
    """Whether entries and their mirror images are finite and equal to half their digits."""
    return abs(entries - mirrored) <= float(np.finfo(entries.dtype).eps) ** 0.5 * units


def _lifted_correlation(matrix: Any, scale: Any) -> Any:
    """The scaled matrix, raised so far that it is definite unless truly indefinite."""
    units = units_of(scale)
    correlation = matrix / units[..., None] / units[..., None, :]
    norm = abs(correlation).sum(-1).max(-1, initial=1)
    identity = matrix.__array_namespace__().eye(matrix.shape[-1], dtype=matrix.dtype)
    return correlation + negative_tolerance(matrix.dtype) * norm[..., None, None] * identity


def is_semidefinite(matrix: Any, scale: Any) -> Any:
    """Whether symmetric NumPy matrices (..., d, d), or one JAX matrix, are so up to rounding."""
    lifted = _lifted_correlation(matrix, scale)
    if not isinstance(matrix, np.ndarray):
        return jnp.isfinite(diagonal(dense.cholesky(lifted))).all()
    try:
        return np.isfinite(np.linalg.cholesky(lifted)).all((-2, -1))
    except np.linalg.LinAlgError:
        return np.linalg.eigvalsh(lifted)[..., 0] > 0


class Root(NamedTuple):
    """A = rowsᵀ rows. Row j brings in coordinate `order[j]` if `kept[j]`, and is zero otherwise.

    The kept coordinates determine the others. Derivatives are those that preserve the rank.
    """

    rows: Array
    order: Array
    kept: Array

    @staticmethod
    def of(matrix: Array, scale: Array, judge_by_scale: bool = False) -> "Root":
        """The root of a symmetric matrix whose rounding errors are relative to `scale`.

        It is NaN for an indefinite matrix. One that is definite as it stands keeps its
        Cholesky factor, unless `judge_by_scale` lets the errors in `scale` lower its rank.
        """
        return _root(matrix, scale, scale if judge_by_scale else diagonal(matrix))

    def upper(self) -> Array:
        """The factor Lᵀ of the kept coordinates' covariance, padded with the identity."""
        identity = jnp.eye(len(self.kept), dtype=self.rows.dtype)
        return jnp.where(
            self.kept[:, None] & self.kept, jnp.triu(take(self.rows, self.order, 1)), identity
        )

    def whiten(self, vectors: Array) -> Array:
        """For each x in `vectors`, the z for which z @ rows agrees with x where it is kept."""
        return dense.solve(self.upper(), jnp.where(self.kept, take(vectors, self.order, -1), 0))


def _plain_factor(entries: Entries, variances: Array, scale: Array) -> tuple[Cholesky, Array]:
    """The Cholesky factor without the coordinates that are pinned exactly, as by `impute`.

    It is valid unless the matrix needs pivoting.
    """
    kept = variances != 0

    def padded(rows: slice, columns: slice) -> Array:
        block = entries(rows, columns)
        block = jnp.where((kept[rows, None] & kept[columns]) | (block == 0), block, jnp.nan)
        return with_diagonal(block, rows, columns, jnp.where(kept, variances, 1))

    return Cholesky.of(assemble(padded, len(kept)), jnp.where(kept, scale, 1)), kept


@jax.custom_jvp
def _root(matrix: Array, scale: Array, definite_scale: Array) -> Root:
    factor, kept = _plain_factor(lambda i, j: matrix[i, j], diagonal(matrix), definite_scale)
    plain = Root(
        jnp.where(kept[:, None], factor.dense().T, 0), jnp.arange(len(kept), dtype=jnp.int32), kept
    )
    if len(matrix) == 0:
        return plain

    def pivot_where_needed() -> Root:
        return jax.tree.map(
            lambda a, b: jnp.where(factor.valid, a, b), plain, _pivoted_root(matrix, scale)
        )

    return lax.cond(any_member(~factor.valid), pivot_where_needed, lambda: plain)


@_root.defjvp
def _root_jvp(primals: Any, tangents: Any) -> tuple[Root, Root]:
    # rows = L⁻¹ A[order], so d rows = L⁻¹ dA[order] - L⁻¹ dL rows.
    root = _root(*primals)
    half = root.whiten(tangents[0]).T
    d_rows = half - matmul(dense.upper_half(root.whiten(half)).T, root.rows)
    no_tangent = np.zeros(root.order.shape, jax.dtypes.float0)
    return root, Root(d_rows, no_tangent, no_tangent)  # type: ignore[arg-type]


def symmetric_entries(matrix: Array, scale: Array) -> Entries:
    """The symmetric part of `matrix`, with NaN where the two halves disagree."""
    units = units_of(scale)

    def entries(rows: slice, columns: slice) -> Array:
        return symmetric_part(
            matrix[rows, columns], matrix[columns, rows].T, units[rows, None] * units[columns]
        )

    return entries


def symmetric_part(entries: Array, mirrored: Array, units: Array) -> Array:
    return poison(entries / 2 + mirrored / 2, agree(entries, mirrored, units))


def _colour_by_root(matrix: Array, scale: Array, noise: Array) -> Array:
    whole = slice(0, len(matrix))
    root = Root.of(symmetric_entries(matrix, scale)(whole, whole), scale)
    # Unrolled, the product would generate the noise again for each of its terms.
    return jnp.matmul(noise, root.rows, precision="highest")


@jax.custom_jvp
def colour(matrix: Array, scale: Array, noise: Array) -> Array:
    """`noise` times the `Root` of the symmetric part. A large root is built only if singular."""
    if len(matrix) <= halves.HALVE_ABOVE[1]:
        return _colour_by_root(matrix, scale, noise)
    variances = diagonal(matrix)
    factor, kept = _plain_factor(symmetric_entries(matrix, scale), variances, variances)
    return lax.cond(
        any_member(~factor.valid | ~kept.all()),
        lambda: _colour_by_root(matrix, scale, noise),
        lambda: factor.colour(noise),
    )


colour.defjvp(functools.partial(jax.jvp, _colour_by_root))


def _pivoted_root(matrix: Array, scale: Array) -> Root:
    """Cholesky's method, taking the least determined coordinate next, until none is left."""
    size = len(matrix)
    units = units_of(scale)
    correlation = matrix / units[:, None] / units
    level = RANK_MARGIN * rounding_level(size, matrix.dtype)
    # Ties, as at the start, must not fall to rounding, or samples would jump with the parameters.
    preference = jnp.linspace(1, 0.99, size, dtype=matrix.dtype)

    def eliminate(state: Any) -> Any:
        rank, rows, order, remaining = state
        pivot = jnp.argmax(remaining * preference).astype(jnp.int32)
        row = (correlation[pivot] - matmul(rows[:, pivot], rows)) / jnp.sqrt(remaining[pivot])
        # No coordinate gives up more variance than it has, whatever rounding says.
        bound = jnp.where(remaining == -jnp.inf, 0, jnp.sqrt(jnp.maximum(remaining, 0) + level))
        row = jnp.clip(row, -bound, bound).at[pivot].set(jnp.sqrt(remaining[pivot]))
        remaining = (remaining - row**2).at[pivot].set(-jnp.inf)
        return rank + 1, rows.at[rank].set(row), order.at[rank].set(pivot), remaining

    start = (
        jnp.int32(0),
        jnp.zeros_like(matrix),
        jnp.zeros_like(scale, jnp.int32),
        diagonal(correlation),
    )
    rank, rows, order, _ = lax.while_loop(lambda state: state[3].max() > level, eliminate, start)
    return Root(
        poison(rows * units, is_semidefinite(matrix, scale)), order, jnp.arange(size) < rank
    )
