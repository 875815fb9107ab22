"""The operations of `halves` for small matrices, written out column by column.

Under `vmap`, each step is one loop over the batch that fuses with the kernel evaluation
feeding it, where LAPACK would spend its time on calls and copies. Each part of a right-hand
side is one column wide.

Every step ends in a division, which XLA computes once and stores. A product with a reciprocal
it would recompute in each later step, rounded differently, and lose backward stability.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._linalg.products import add_up, dot, inner


class Columns(NamedTuple):
    """A lower triangle: each column from the diagonal down."""

    columns: tuple[Array, ...]


def _minus_products(start: Array, pairs: Iterable[tuple[Array, Array]]) -> Array:
    for a, b in pairs:
        start = start - a * b
    return start


def scaled_by_pivot(entries: Array, position: int) -> Array:
    """`entries` over the root of their pivot, at `position` on the last axis."""
    root = jnp.sqrt(entries[..., position, None])
    if entries.shape[-1] == 1:
        # XLA would merge the quotient below with later ones, into powers that overflow.
        return root
    return jnp.where(jnp.arange(entries.shape[-1]) == position, root * root, entries) / root


def assemble(entries: Callable[[slice, slice], Array], size: int) -> Columns:
    return Columns(tuple(entries(slice(j, size), slice(j, j + 1))[:, 0] for j in range(size)))


def spans(matrix: Columns) -> list[slice]:
    return [slice(j, j + 1) for j in range(len(matrix.columns))]


def diagonals(matrix: Columns) -> list[Array]:
    return [column[:1] for column in matrix.columns]


def to_dense(matrix: Columns, symmetric: bool) -> Array:
    lower = jnp.stack([jnp.pad(column, (j, 0)) for j, column in enumerate(matrix.columns)]).T
    return jnp.where(jnp.tri(len(lower), dtype=bool), lower, lower.T) if symmetric else lower


def cholesky(matrix: Columns) -> Columns:
    """The columns may have a second axis, of lanes."""
    lower: list[Array] = []
    for j, column in enumerate(matrix.columns):
        tails = (earlier[j - k :] for k, earlier in enumerate(lower))
        remaining = _minus_products(column, ((tail, tail[0]) for tail in tails))
        lower.append(scaled_by_pivot(remaining.T, 0).T)
    return Columns(tuple(lower))


def forward(lower: Columns, parts: list[Array]) -> list[Array]:
    solved: list[Array] = []
    for i, part in enumerate(parts):
        *row, pivot = (column[i - k] for k, column in enumerate(lower.columns[: i + 1]))
        solved.append(_minus_products(part, zip(row, solved, strict=True)) / pivot)
    return solved


def backward(lower: Columns, parts: list[Array]) -> list[Array]:
    solved: list[Array] = []
    for column, part in zip(reversed(lower.columns), reversed(parts), strict=True):
        pivot, *below = (column[k] for k in range(len(column)))
        solved.insert(0, _minus_products(part, zip(below, solved, strict=True)) / pivot)
    return solved


def inverse(lower: Columns) -> Columns:
    identity = jnp.eye(len(lower.columns), dtype=lower.columns[0].dtype)
    rows = forward(lower, list(identity))
    return Columns(tuple(add_up(row[j:] * row[j] for row in rows[j:]) for j in range(len(rows))))


def mapped(matrix: Columns, change: Callable[[Array, slice, slice], Array]) -> Columns:
    return assemble(
        lambda i, j: change(matrix.columns[j.start][:, None], i, j), len(matrix.columns)
    )


def multiply_rows(symmetric: Columns, rows: Array) -> Array:
    return inner(rows, to_dense(symmetric, symmetric=True))


def quadratic_form(symmetric: Columns, vector: Array) -> Array:
    # Not unrolled: over many vectors, its transpose is then one matrix product.
    return jnp.sum(
        vector * jnp.inner(vector, to_dense(symmetric, symmetric=True), precision="highest")
    )


def trace_of_product(a: Columns, b: Columns) -> Array:
    pairs = zip(a.columns, b.columns, strict=True)
    return add_up(dot(x * np.where(np.arange(len(x)), 2, 1).astype(x.dtype), y) for x, y in pairs)
