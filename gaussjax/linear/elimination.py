"""Henderson's equations for the random effects, for one batch member.

With u = Λ v for a standard normal v, their matrix is B = I + ΛᵀZᵀZ Λ, in units of the noise, and
no covariance is inverted. One factor's part of B is block diagonal. It is eliminated level by
level, and only the other effects make a dense matrix.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._linalg import (
    Cholesky,
    Triangle,
    assemble,
    diagonal,
    dot,
    lanes,
    log_det_of,
    matmul,
    take,
)
from gaussjax._pytree import Pytree, static
from gaussjax.linear.crossing import Coupling


class Rows(NamedTuple):
    """Rows of Z: for each effect, the codes (m,) and the design (m, k)."""

    groups: Sequence[Array]
    designs: Sequence[Array]


class Layout(NamedTuple):
    """`blocked` effects share the factor that is eliminated; the others are `dense`."""

    levels: tuple[int, ...]
    widths: tuple[int, ...]
    blocked: tuple[int, ...]

    @property
    def dense(self) -> list[int]:
        return [i for i in range(len(self.levels)) if i not in self.blocked]

    @property
    def offsets(self) -> list[int]:
        sizes = (self.levels[i] * self.widths[i] for i in self.dense)
        return list(itertools.accumulate(sizes, initial=0))

    @property
    def size(self) -> int:
        return self.offsets[-1]

    def columns(self, groups: Sequence[Any]) -> Any:
        """Each row's places (m, c) among the dense effects' columns."""
        xp = groups[0].__array_namespace__()
        return xp.concatenate(
            [
                offset
                + groups[i][:, None] * self.widths[i]
                + xp.arange(self.widths[i], dtype=groups[i].dtype)
                for i, offset in zip(self.dense, self.offsets, strict=False)
            ],
            1,
        )


class Solution(NamedTuple):
    """For c right-hand sides: v as (levels, k, c) and (size, c); and the latter, correlated."""

    blocked: Array
    dense: Array
    related: Array


class Equations(Pytree):
    """B, factorised. `whiteners` (levels, k, k) are the inverse factors of its blocks."""

    roots: tuple[Array, ...]
    relationships: tuple[Array | None, ...]
    whiteners: Array
    coupling: Coupling | None
    factor: Cholesky | None
    layout: Layout = static()

    @staticmethod
    def parts(layout: Layout, roots: Sequence[Array], rows: Rows) -> tuple[Array, Array, Array]:
        """The blocked factor's codes, and Z Λ as designs of the blocked and the dense effects."""
        empty = rows.designs[0][:, :0]
        blocked, dense = (
            jnp.concatenate([empty, *(matmul(rows.designs[i], roots[i]) for i in which)], 1)
            for which in (layout.blocked, layout.dense)
        )
        if not layout.blocked:  # One level of weight zero stands in.
            return jnp.zeros_like(rows.groups[0]), jnp.zeros_like(dense[:, :1]), dense
        return rows.groups[layout.blocked[0]], blocked, dense

    @classmethod
    def of(
        cls, layout: Layout, roots: Any, relationships: Any, rows: Rows, meetings: Any
    ) -> tuple["Equations", Array, Triangle | None]:
        """The factorisation, ln|B|, and the dense effects' matrix."""
        groups, design, others = cls.parts(layout, roots, rows)
        levels = layout.levels[layout.blocked[0]] if layout.blocked else 1
        identity = lanes.identity(design.shape[1], design.dtype)
        blocks = jax.ops.segment_sum(design[:, :, None] * design[:, None], groups, levels)
        lower = lanes.cholesky(identity + blocks.T)
        log_det = 2 * jnp.log(lanes.diagonal(lower)).sum()
        whiteners = jnp.moveaxis(lanes.whiten(lower, identity), -1, 0)
        self = cls(tuple(roots), tuple(relationships), whiteners, None, None, layout)
        if not layout.dense:
            return self, log_det, None

        columns, size = layout.columns(rows.groups), layout.size
        coupling = Coupling.of(meetings, whiteners, groups, design, columns, others, size)
        products = others[:, :, None] * others[:, None]
        remaining = (-coupling.gram()).at[columns[:, :, None], columns[:, None]].add(products)
        matrix = self.relate(self.relate(remaining).T) + jnp.eye(size, dtype=design.dtype)
        triangle, scale = assemble(lambda i, j: matrix[i, j], size), diagonal(matrix)
        log_det += log_det_of(triangle, scale)
        factor = Cholesky(Cholesky.unchecked(triangle).lower, ~jnp.isnan(log_det))
        return self.replace(coupling=coupling, factor=factor), log_det, triangle

    def relate(self, values: Array, transposed: bool = False) -> Array:
        """Apply the relationship roots R, or Rᵀ, along the first axis of (size, c)."""
        if all(root is None for root in self.relationships):
            return values
        parts = []
        for i, part in zip(
            self.layout.dense, jnp.split(values, self.layout.offsets[1:-1]), strict=True
        ):
            if (root := self.relationships[i]) is not None:
                part = matmul(root.T if transposed else root, part.reshape(len(root), -1)).reshape(
                    part.shape
                )
            parts.append(part)
        return jnp.concatenate(parts)

    def solve(self, matrix: Triangle | None, rows: Rows, targets: Array) -> Solution:
        """The v that minimises |t - Z Λ v|² + |v|², for each column t of `targets` (n, c)."""
        groups, design, others = self.parts(self.layout, self.roots, rows)

        def blocked(targets: Array) -> Array:
            sums = jax.ops.segment_sum(
                design[:, :, None] * targets[:, None], groups, len(self.whiteners)
            )
            whitened = dot(self.whiteners[:, :, None], sums.mT[:, None])
            return dot(self.whiteners.mT[:, :, None], whitened.mT[:, None])

        nothing = targets[:0]
        if self.factor is None or matrix is None:
            return Solution(blocked(targets), nothing, nothing)
        columns = self.layout.columns(rows.groups)
        left = targets - _spread(design, take(blocked(targets), groups))
        sums = jnp.zeros((self.layout.size, targets.shape[1]), targets.dtype)
        sums = sums.at[columns].add(others[:, :, None] * left[:, None])
        dense = self.factor.solve_as(matrix, self.relate(sums).T).T
        related = self.relate(dense, transposed=True)
        return Solution(blocked(targets - _spread(others, take(related, columns))), dense, related)

    def fitted(self, rows: Rows, solution: Solution) -> Array:
        """Z Λ v, of shape (m, c)."""
        groups, design, others = self.parts(self.layout, self.roots, rows)
        values = _spread(design, take(solution.blocked, groups))
        if self.factor is None:
            return values
        return values + _spread(others, take(solution.related, self.layout.columns(rows.groups)))

    def variances(self, rows: Rows) -> Array:
        """The variance of each row's Z Λ v given the data and β, over that of the noise."""
        groups, design, others = self.parts(self.layout, self.roots, rows)
        whitened = dot(take(self.whiteners, groups), design[:, None])
        if self.factor is None or self.coupling is None:
            return dot(whitened, whitened)
        places = jnp.arange(len(groups))[:, None], self.layout.columns(rows.groups)
        gaps = (-self.coupling.rows(groups, whitened)).at[places].add(others)
        return dot(whitened, whitened) + self.factor.quadratic(self.relate(gaps.T).T)


def _spread(design: Array, values: Array) -> Array:
    """Σₖ design[i, k] values[i, k, :]."""
    return dot(values.mT, design[:, None])
