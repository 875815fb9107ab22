"""Which levels of the largest factor meet which columns of the other random effects.

Eliminating that factor subtracts Σ_g U_gᵀU_g from the others' matrix, where U_g has a column for
each column that level g meets. With few meetings, the sum runs over a list of their pairs.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._linalg import dot, matmul, take
from gaussjax._pytree import Pytree, static

# A listed pair costs about as much as this many multiplications in a matrix product.
_PAIR_COST = 300


class Meetings(Pytree):
    """The distinct (level, column) that occur, sorted; and the pairs a ≥ b that share a level."""

    of_rows: Array
    level: Array
    column: Array
    first: Array
    pairs: tuple[Array, Array]
    most: int = static()

    @staticmethod
    def listed(
        groups: np.ndarray, levels: int, columns: np.ndarray, size: int
    ) -> "Meetings | None":
        """None if a dense table is cheaper. `columns` (n, c) are below `size`."""
        keys, of_rows = np.unique(
            groups[:, None].astype(np.int64) * size + columns, return_inverse=True
        )
        level, column = (part.astype(np.int32) for part in np.divmod(keys, size))
        first = np.searchsorted(level, np.arange(levels + 1)).astype(np.int32)
        meetings = np.arange(len(keys), dtype=np.int32)
        partners = meetings - first[level] + 1
        if _PAIR_COST * int(partners.sum(dtype=np.int64)) > levels * size**2:
            return None
        a = np.repeat(meetings, partners)
        b = np.arange(len(a), dtype=np.int32) - np.repeat(
            partners.cumsum(dtype=np.int32) - meetings - 1, partners
        )
        arrays = of_rows.reshape(columns.shape).astype(np.int32), level, column, first, (a, b)
        with jax.ensure_compile_time_eval():
            return Meetings(*jax.device_put(arrays), int(np.diff(first).max()))


class Coupling(Pytree):
    """U: for each meeting a row of k numbers, or without `meetings` the table (levels, k, size)."""

    values: Array
    meetings: Meetings | None
    size: int = static()

    @staticmethod
    def of(
        meetings: Meetings | None,
        whiteners: Array,
        groups: Array,
        design: Array,
        columns: Array,
        others: Array,
        size: int,
    ) -> "Coupling":
        """U_g = whiteners[g] · Σ over the rows of level g of design ⊗ `others`, at `columns`."""
        products = others[..., None] * design[:, None]
        if meetings is None:
            table = jnp.zeros((len(whiteners), size, design.shape[1]), design.dtype)
            table = table.at[groups[:, None], columns].add(products)
            return Coupling(dot(whiteners[:, :, None], table[:, None]), None, size)
        sums = jnp.zeros((len(meetings.level), design.shape[1]), design.dtype)
        sums = sums.at[meetings.of_rows].add(products)
        return Coupling(dot(take(whiteners, meetings.level), sums[:, None]), meetings, size)

    def gram(self) -> Array:
        """Σ_g U_gᵀU_g."""
        if self.meetings is None:
            rows = self.values.reshape(-1, self.size)
            return matmul(rows.T, rows)
        (a, b), column = self.meetings.pairs, self.meetings.column
        places = take(column, a) * self.size + take(column, b)
        products = dot(take(self.values, a), take(self.values, b))
        lower = (
            jnp.zeros(self.size**2, products.dtype)
            .at[places]
            .add(products, mode="promise_in_bounds")
        )
        lower = lower.reshape(self.size, self.size)
        return lower + jnp.tril(lower, -1).T

    def rows(self, groups: Array, weights: Array) -> Any:
        """weights[i] @ U of level groups[i], of shape (m, size)."""
        if self.meetings is None:
            return dot(take(self.values, groups).mT, weights[:, None])
        first = self.meetings.first
        places = take(first, groups)[:, None] + jnp.arange(self.meetings.most)
        values = dot(take(self.values, places), weights[:, None])
        values = jnp.where(places < take(first, groups + 1)[:, None], values, 0)
        result = jnp.zeros((len(groups), self.size), values.dtype)
        return result.at[jnp.arange(len(groups))[:, None], take(self.meetings.column, places)].add(
            values
        )
