"""Matrices (rows, columns, lanes): many small ones side by side, one in each vector lane.

An operand with one lane is shared by all, and what depends only on such operands is computed once.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg import columns, dense
from gaussjax._linalg.cholesky import rounding_level
from gaussjax._linalg.lane_product import small_product
from gaussjax._linalg.products import UNROLL, add_up

WIDEST = 16
"""Up to this size, products in many lanes are written out."""


def transpose(a: Array) -> Array:
    return a.swapaxes(0, 1)


def symmetrised(a: Array) -> Array:
    return (a + transpose(a)) / 2


def identity(size: int, dtype: jnp.dtype) -> Array:
    return jnp.eye(size, dtype=dtype)[..., None]


def diagonal(a: Array) -> Array:
    """(size, 1, lanes)."""
    return lax.slice_in_dim(a.reshape(-1, 1, a.shape[-1]), 0, len(a) ** 2, len(a) + 1)


def product(a: Array, b: Array) -> Array:
    limit = UNROLL if a.shape[-1] == 1 else WIDEST
    if max(len(a), *b.shape[:2]) <= limit:
        return small_product(a, b)
    if a.shape[-1] == 1:
        flat = jnp.matmul(
            a[..., 0], b.reshape(len(b), b.shape[1] * b.shape[2]), precision="highest"
        )
        return flat.reshape(len(a), *b.shape[1:])
    return jnp.einsum("ikl,kjl->ijl", a, b, precision=lax.Precision.HIGHEST)


def inner(a: Array, b: Array) -> Array:
    """aᵀb."""
    return product(transpose(a), b)


def outer(a: Array, b: Array) -> Array:
    """a bᵀ."""
    return product(a, transpose(b))


def _by_column(a: Array) -> columns.Columns:
    return columns.Columns(tuple(a[j:, j] for j in range(len(a))))


def cholesky(a: Array) -> Array:
    """L, which is NaN where a pivot is at rounding level."""
    size = len(a)
    if size > UNROLL:
        lower = jax.vmap(dense.cholesky, -1, -1)(a).swapaxes(0, 1)
    else:
        done = columns.cholesky(_by_column(a)).columns
        lower = jnp.stack([jnp.pad(column, ((j, 0), (0, 0))) for j, column in enumerate(done)], 1)
    return poison(lower, diagonal(lower) ** 2 > rounding_level(size, a.dtype) * diagonal(a))


def whiten(lower: Array, b: Array) -> Array:
    """L⁻¹b."""
    size = len(lower)
    if size == 1:  # One division serves every use of the factor.
        return b * lax.optimization_barrier(1 / lower)
    if size <= UNROLL:
        return jnp.stack(columns.forward(_by_column(lower), list(b)))
    if lower.shape[-1] == 1:
        return dense.solve(lower[..., 0].T, b.T).T
    b = jnp.broadcast_to(b, (*b.shape[:2], lower.shape[-1]))
    return jax.vmap(dense.solve)(lower.T, b.T).T


@jax.custom_jvp
def invert(a: Array) -> tuple[Array, Array]:
    """The inverse, by Gauss-Jordan elimination with row pivots, and ln|det a| (1, 1, lanes)."""
    size = len(a)
    if size > UNROLL:
        inverse, log_det = dense.invert_stack(jnp.moveaxis(a, -1, 0))
        return jnp.moveaxis(inverse, 0, -1), log_det[None, None]
    places = jnp.arange(size)[:, None, None]

    def eliminate(table: Array, j: Array) -> tuple[Array, Array]:
        column = lax.dynamic_slice_in_dim(table, j, 1, 1)
        chosen = places == jnp.argmax(jnp.where(places >= j, abs(column), -1), 0, keepdims=True)
        row = jnp.where(chosen, table, 0).sum(0, keepdims=True)
        table = jnp.where(chosen, lax.dynamic_slice_in_dim(table, j, 1, 0), table)
        pivot = lax.dynamic_slice_in_dim(row, j, 1, 1)
        row = row / pivot
        return jnp.where(
            places == j, row, table - lax.dynamic_slice_in_dim(table, j, 1, 1) * row
        ), pivot

    table = jnp.concatenate([a, jnp.broadcast_to(identity(size, a.dtype), a.shape)], 1)
    table, pivots = lax.scan(eliminate, table, jnp.arange(size))
    return table[:, size:], jnp.log(abs(pivots)).sum(0)


@invert.defjvp
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    inverse, log_det = invert(*primals)
    change = product(inverse, tangents[0])
    return (inverse, log_det), (-product(change, inverse), total(diagonal(change)))


def echelon(table: Array, least: Array) -> tuple[Array, Array]:
    """R with RᵀR = `table`, a semidefinite matrix.

    R is upper triangular. A row whose pivot does not exceed `least` (size, 1, lanes) is zero, and
    the second result says which are kept.
    """
    size = len(table)

    def eliminate(table: Array, j: Array) -> tuple[Array, tuple[Array, Array]]:
        row = lax.dynamic_index_in_dim(table, j, keepdims=False)
        pivot = lax.dynamic_slice_in_dim(row, j, 1)
        kept = ~(pivot <= least[j])
        wanted = kept & (jnp.arange(len(row)) >= j)[:, None]
        row = jnp.where(wanted, row, 0) / jnp.sqrt(jnp.where(kept, pivot, 1))
        return table - row[:, None] * row, (row, kept)

    return lax.scan(eliminate, table, jnp.arange(size))[1]


def total(a: Array) -> Array:
    """The sum of the rows, as one row."""
    return add_up(row[None] for row in a) if 0 < len(a) <= UNROLL else a.sum(0, keepdims=True)
