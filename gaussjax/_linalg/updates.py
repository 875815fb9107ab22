"""Adding rows to a Cholesky factor in O(n²) each."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._linalg import columns, dense, halves
from gaussjax._linalg.cholesky import Cholesky, Triangle, assemble
from gaussjax._linalg.products import UNROLL, inner, take


def from_upper(upper: Array, valid: Array) -> Cholesky:
    """The factor whose Lᵀ is `upper`."""
    return Cholesky(_relaid(upper), valid)


def padded(factor: Cholesky, size: int) -> Cholesky:
    """The factor of the matrix extended by the identity."""
    return Cholesky(_relaid(_padded(_blocks(factor.lower), size - factor.size)), factor.valid)


def with_rows(
    factor: Cholesky, cross: Array, block: Array, start: Array | int, scale: Array
) -> Cholesky:
    """The factor once m rows from `start` on are [`cross`, `block`]; it grows to `len(scale)`.

    The matrix must be the identity from `start` on, and `cross` (m, n) zero there.
    """
    whitened, extra = factor.whiten(cross), len(scale) - factor.size
    corner = dense.cholesky(block - inner(whitened, whitened)).T
    rows = lax.dynamic_update_slice_in_dim(
        jnp.pad(whitened, ((0, 0), (0, extra))), corner, start, 1
    )
    lower = _relaid(_written(_padded(_blocks(factor.lower), extra), rows, start))
    grown = Cholesky.judged(lower, scale)
    return Cholesky(lower, grown.valid & (start + len(block) <= len(scale)))


def _blocks(lower: Triangle) -> halves.Matrix:
    return columns.to_dense(lower, False).T if isinstance(lower, columns.Columns) else lower


def _padded(lower: halves.Matrix, extra: int) -> halves.Matrix:
    """Only the last blocks grow, so that the others need not move."""
    if isinstance(lower, halves.Halves):
        below = jnp.pad(lower.below, ((0, extra), (0, 0)))
        return halves.Halves(lower.first, below, _padded(lower.second, extra))
    added = jnp.arange(len(lower) + extra) >= len(lower)
    return jnp.pad(lower, (0, extra)) + jnp.diag(added.astype(lower.dtype)) if extra else lower


def _written(lower: halves.Matrix, rows: Array, start: Array | int) -> halves.Matrix:
    def write(block: Array, rows: Array, start: Array | int, axis: int) -> Array:
        # Only a window is rewritten, which a loop does in place.
        count = min(len(rows), block.shape[axis])
        first = jnp.clip(start, 0, block.shape[axis] - count)
        places = first + jnp.arange(count) - start
        old = jnp.moveaxis(lax.dynamic_slice_in_dim(block, first, count, axis), axis, 0)
        new = jnp.where(((places >= 0) & (places < len(rows)))[:, None], take(rows, places), old)
        return lax.dynamic_update_slice_in_dim(block, jnp.moveaxis(new, 0, axis), first, axis)

    if not isinstance(lower, halves.Halves):
        return write(lower, rows, start, 1)
    middle = lower.below.shape[1]
    return halves.Halves(
        _written(lower.first, rows[:, :middle], start),
        write(lower.below, rows[:, :middle], start - middle, 0),
        _written(lower.second, rows[:, middle:], start - middle),
    )


def _relaid(lower: halves.Matrix) -> Triangle:
    """In the layout for its size, if it is small or has grown lopsided."""
    spans = halves.spans(lower)
    last, size = spans[-1].stop - spans[-1].start, spans[-1].stop
    if size > UNROLL and last <= (2 * spans[0].stop if len(spans) > 1 else halves.HALVE_ABOVE[0]):
        return lower
    whole = halves.to_dense(lower, symmetric=False)
    relaid = assemble(lambda i, j: whole[i, j], size)
    return relaid if isinstance(relaid, columns.Columns) else halves.as_factor(relaid)
