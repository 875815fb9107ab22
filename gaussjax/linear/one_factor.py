"""With one grouping factor, a fit reduces each level's rows to k, once for all its steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._conditioning import hide
from gaussjax._linalg import dot, gram_of_rows, lanes, rounding_level, take


class Levels(NamedTuple):
    """In `lanes`, each level's Z = Q `upper` and `along` = QᵀA, for the columns A.

    `within` is the Gram matrix of what the levels' Q leave of A.
    """

    upper: Array
    along: Array
    within: Array

    @staticmethod
    def of(groups: Array, levels: int, design: Array, columns: Array) -> "Levels":
        def summed(values: Array) -> Array:
            return jnp.moveaxis(
                jax.ops.segment_sum(design[..., None] * values[:, None], groups, levels), 0, -1
            )

        squares, width = summed(design), design.shape[1]
        least = 4 * rounding_level(width, design.dtype) * lanes.diagonal(squares)
        upper, kept = lanes.echelon(squares, least)
        lower = lanes.transpose(hide(upper, kept, lanes.identity(width, design.dtype)))
        along = hide(lanes.whiten(lower, summed(columns)), kept)
        slopes = lanes.inner(lanes.whiten(lower, lanes.identity(width, design.dtype)), along)
        return Levels(
            upper, along, gram_of_rows(columns - dot(take(slopes.T, groups), design[:, None]))
        )

    def terms(self, root: Array) -> tuple[Array, Array]:
        """ln|V| and AᵀV⁻¹A, for V = I + Z root rootᵀ Zᵀ."""
        spread = lanes.product(self.upper, root[..., None])
        lower = lanes.cholesky(lanes.identity(len(root), root.dtype) + lanes.outer(spread, spread))
        whitened = lanes.whiten(lower, self.along)
        return 2 * jnp.log(lanes.diagonal(lower)).sum(), self.within + lanes.inner(
            whitened, whitened
        ).sum(-1)
