"""Matrix products, sums and selections, written out when they are short."""

import functools
import operator
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._linalg.device import tuned_for_cpu

UNROLL = 8
"""Up to this size, loops over a matrix are written out, and vectorise over the batch."""


# A product of so few long rows is several times faster as a sum.
_THIN = 3


def add_up(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _summed(function: Callable[..., Array], *vectors: Array, unroll: bool = True) -> Array:
    size = vectors[0].shape[-1]
    if unroll and 0 < size <= UNROLL:
        return add_up(function(*(v[..., k] for v in vectors)) for k in range(size))
    return function(*vectors).sum(-1)


def total(x: Array) -> Array:
    """The sum over the last axis. Written out when short, it fuses with what computes `x`."""
    return _summed(lambda x: x, x)


def total_of(function: Callable[..., Array], *vectors: Array) -> Array:
    """The sum of a costly elementwise `function`. Only a CPU gains from writing it out."""
    return _summed(function, *vectors, unroll=tuned_for_cpu())


def dot(a: Array, b: Array) -> Array:
    """Σₖ a[..., k] b[..., k] for matching rows."""
    return _summed(jnp.multiply, a, b)


def all_finite(values: Array) -> Array:
    """Whether everything along the last axis is finite."""
    return jnp.isfinite(dot(lax.stop_gradient(values), jnp.zeros(values.shape[-1], values.dtype)))


def inner(a: Array, b: Array) -> Array:
    """Σₖ a[..., k] b[..., k] for all pairs of rows, as `numpy.inner`, in full precision."""
    size = a.shape[-1]
    if 0 < size <= UNROLL and min(a.size, b.size) <= size * UNROLL:
        left = a.reshape(a.shape[:-1] + (1,) * (b.ndim - 1) + (size,))
        return add_up(left[..., k] * b[..., k] for k in range(size))
    if a.ndim == b.ndim == 2 and max(len(a), len(b)) <= _THIN and size > 1000 and tuned_for_cpu():
        return (a[:, None] * b).sum(-1)
    return jnp.inner(a, b, precision=lax.Precision.HIGHEST)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for rows `a` of shape (..., k) and a matrix `b`, in full precision."""
    if a.ndim == 1 and len(a) > UNROLL:  # XLA would copy the transpose of `b`.
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    return inner(a, b.T)


def submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    """`matrix[rows][:, columns]` for index arrays, which must be in range."""
    if 0 < len(rows) * len(columns) <= UNROLL**2 and len(matrix) <= 2 * UNROLL:
        # Slices of a batch fuse with their consumers, where a gather would be written out.
        entries = [lax.dynamic_slice(matrix, (i, j), (1, 1))[0, 0] for i in rows for j in columns]
        return jnp.stack(entries).reshape(len(rows), len(columns))
    return take(take(matrix, rows), columns, axis=1)


def take(values: Array, indices: Array, axis: int = 0) -> Array:
    """Select along `axis` by indices that are known to be in range."""
    return jnp.take(values, indices, axis, mode="clip")


def symmetrised(matrix: Array) -> Array:
    return matrix / 2 + matrix.T / 2


def diagonal(matrix: Array) -> Array:
    """The diagonal, by a strided slice, which fuses where a gather would not."""
    return lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))


@jax.custom_jvp
def gram_of_rows(rows: Array) -> Array:
    """Σᵢ rows[i] rows[i]ᵀ. A wide one skips a quarter of the products, and its derivative half."""
    half = rows.shape[1] // 2
    if half < 64 or not tuned_for_cpu():
        return matmul(rows.T, rows)
    top, corner = matmul(rows[:, :half].T, rows), matmul(rows[:, half:].T, rows[:, half:])
    return jnp.block([[top], [top[:, half:].T, corner]])


@gram_of_rows.defjvp
def _gram_of_rows_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    change = matmul(tangents[0].T, primals[0])
    return gram_of_rows(*primals), change + change.T


def row_at(rows: Array, index: Array) -> Array:
    """`rows[index]` as a sum, for which sharded rows need not be gathered."""
    chosen = jnp.arange(len(rows)).reshape(-1, *[1] * (rows.ndim - 1)) == index
    return jnp.where(chosen, rows, 0).sum(0, dtype=rows.dtype)
