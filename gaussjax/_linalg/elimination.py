"""Block elimination of a tiny matrix, entry by entry.

Under `vmap` every entry is one contiguous vector over the batch, which beats arrays with
short axes several times over. It handles only the easy case, and says whether it met that.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._linalg import columns
from gaussjax._linalg.cholesky import doubtful_pivot
from gaussjax._linalg.products import add_up


class Elimination(NamedTuple):
    """For targets a and given b: Σaa - Σab Σbb⁻¹ Σba, Σab Σbb⁻¹ r and the slope Σab Σbb⁻¹.

    They hold only if `clear`: every pivot and remaining variance is far from rounding level.
    """

    remaining: list[list[Array]]
    shift: list[Array]
    slope: list[list[Array]]
    clear: Array


def eliminate(
    entry: Callable[[int, int], Array], scale: list[Array], residual: list[Array]
) -> Elimination:
    """Eliminate the first `len(residual)` coordinates of the matrix with these entries."""
    count, size = len(residual), len(scale)
    least = doubtful_pivot(count, scale[0].dtype)
    lower: list[list[Array]] = []  # The factor's columns, as far as they are known.
    whitened, variances = [], []
    for i in range(size):
        known = columns.Columns(tuple(lower))  # type: ignore[arg-type]
        row = columns.forward(known, [entry(i, j) for j in range(len(lower))])
        variance = lax.optimization_barrier(entry(i, i) - sum(x * x for x in row))
        variances.append(variance)
        if i < count:
            lower = [[*column, x] for column, x in zip(lower, row, strict=True)] + [
                [jnp.sqrt(variance)]
            ]
        else:
            whitened.append(row)

    def dot(a: list[Array], b: list[Array]) -> Array:
        return add_up(map(jnp.multiply, a, b))

    def remaining(i: int, j: int) -> Array:
        return (
            variances[count + i]
            if i == j
            else entry(count + i, count + j) - dot(whitened[i], whitened[j])
        )

    targets = range(size - count)
    below = {(i, j): remaining(i, j) for i in targets for j in range(i + 1)}
    surprise = columns.forward(known, residual)
    return Elimination(
        remaining=[[below[max(i, j), min(i, j)] for j in targets] for i in targets],
        shift=[dot(row, surprise) for row in whitened],
        slope=[columns.backward(known, row) for row in whitened],
        clear=add_up(jnp.where(v > least * s, 0, 1) for v, s in zip(variances, scale, strict=True))
        == 0,
    )
