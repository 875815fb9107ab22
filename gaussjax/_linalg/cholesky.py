"""A Cholesky factor that knows whether it can be trusted."""

import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg import columns, halves
from gaussjax._linalg.device import tuned_for_cpu
from gaussjax._linalg.members import any_member, few_at_a_time
from gaussjax._linalg.products import UNROLL, add_up, diagonal, dot, matmul, total
from gaussjax._pytree import Pytree

Triangle: TypeAlias = halves.Matrix | columns.Columns
"""The lower half of a symmetric or triangular matrix."""

Entries: TypeAlias = Callable[[slice, slice], Array]
"""Gives the block of a symmetric matrix at some rows and columns."""

Rows: TypeAlias = Array | Callable[[slice], Array] | list[Array]
"""Right-hand sides (..., n), a function that gives some of their columns, or `Cholesky.parts`."""


S = TypeVar("S")
T = TypeVar("T")

UNROLL_BATCH_UP_TO = 16
"""Large batches are unrolled up to this size, and all matrices up to `UNROLL`."""


# Solves with one block compile much faster, and up to this size the copy costs little.
_PROBE_WHOLE_UP_TO = 1500


def _unrolls_in_batches(size: int) -> bool:
    return UNROLL < size <= UNROLL_BATCH_UP_TO and tuned_for_cpu()


def tuned_for_batches(
    function: Callable[[Any, Any, bool], tuple[S, T]],
    shared: Any,
    own: Any,
    size: int,
    width: int = 0,
) -> tuple[S, T]:
    """Call `function(shared, own, unroll)` on a factor of `size` and `width` right-hand sides.

    `shared` determines the factor and the first result. See `few_at_a_time`.
    """
    if size <= UNROLL:
        return function(shared, own, False)
    unrolled = (lambda a, b: function(a, b, True)) if _unrolls_in_batches(size) else None
    return few_at_a_time(
        lambda a, b: function(a, b, False), shared, own, size * max(size, width), unrolled
    )


def assemble(entries: Entries, size: int, unroll: bool = False) -> Triangle:
    """Evaluate the lower half of a symmetric matrix, in the layout that suits its size."""
    return (columns if unroll or 0 < size <= UNROLL else halves).assemble(entries, size)


def with_diagonal(block: Array, rows: slice, columns: slice, diagonal: Array) -> Array:
    """A block of `Entries`, with `diagonal` in place of the matrix's own diagonal."""
    if rows.start != columns.start:
        return block
    return jnp.where(jnp.eye(len(block), block.shape[1], dtype=bool), diagonal[columns], block)


def layout_of(matrix: Triangle) -> ModuleType:
    return columns if isinstance(matrix, columns.Columns) else halves


def multiply(symmetric: Triangle, rows: Array) -> Array:
    """A b for each b in `rows` (..., n)."""
    return layout_of(symmetric).multiply_rows(symmetric, rows)


def quadratic_form(symmetric: Triangle, vector: Array) -> Array:
    """vᵀA v."""
    return layout_of(symmetric).quadratic_form(symmetric, vector)


def weighted_plus_identity(symmetric: Triangle, weights: Array) -> Triangle:
    """I + diag(weights) A diag(weights)."""

    def change(block: Array, rows: slice, columns: slice) -> Array:
        weighted = weights[rows, None] * block * weights[columns]
        if rows.start != columns.start:
            return weighted
        return weighted + jnp.eye(len(block), block.shape[1], dtype=block.dtype)

    return layout_of(symmetric).mapped(symmetric, change)


def _parts(matrix: Triangle, rows: Rows) -> list[Array]:
    if isinstance(rows, list):
        return rows
    return [
        rows(span) if callable(rows) else rows[..., span]
        for span in layout_of(matrix).spans(matrix)
    ]


def _sum_of_squares(parts: list[Array]) -> Array:
    return add_up(dot(part, part) for part in parts)


def rounding_level(size: int, dtype: Any) -> float:
    """The relative error that rounding leaves in an eigenvalue of a correlation matrix."""
    return (4 + size**0.5) * float(jnp.finfo(dtype).eps)


def doubtful_pivot(size: int, dtype: Any) -> float:
    """The relative pivot above which no eigenvalue is taken to be at rounding level.

    Smooth kernels are the worst case met: their least eigenvalue is near the least pivot cubed.
    """
    return 4 * rounding_level(size, dtype) ** (1 / 3)


class Cholesky(Pytree):
    """A = L Lᵀ. Unless `valid`, everything read from it is NaN in value and gradient."""

    lower: Triangle
    valid: Array

    @classmethod
    def of(cls, matrix: Triangle, scale: Array) -> Self:
        """Factorise `matrix`, whose rounding errors are relative to the variances `scale`.

        That is its diagonal, or, for a difference, the diagonal that was subtracted from.
        """
        return cls.judged(layout_of(matrix).cholesky(matrix), scale)

    @classmethod
    def unchecked(cls, matrix: Triangle) -> Self:
        """For a step whose end is checked. A matrix that is not definite still gives NaN."""
        return cls(layout_of(matrix).cholesky(matrix), jnp.array(True))

    @classmethod
    def judged(cls, lower: Triangle, scale: Array) -> Self:
        """A finished factor, valid unless its matrix is singular at rounding level."""
        return cls(lower, _is_definite(*lax.stop_gradient((lower, scale))))

    @classmethod
    def of_dense(cls, matrix: Array) -> Self:
        """Factorise an array that is symmetric by construction."""
        return cls.of(assemble(lambda i, j: matrix[i, j], len(matrix)), diagonal(matrix))

    @property
    def size(self) -> int:
        return layout_of(self.lower).spans(self.lower)[-1].stop

    def laid_out(self, unroll: bool) -> Self:
        """A small factor as `Columns` for a large batch, or else as one block. Others stay."""
        size = self.size
        wanted = unroll and _unrolls_in_batches(size)
        if size <= UNROLL or wanted == isinstance(self.lower, columns.Columns):
            return self
        lower = layout_of(self.lower).to_dense(self.lower, symmetric=False)
        return type(self)(
            columns.assemble(lambda i, j: lower[i, j], size) if wanted else lower.T, self.valid
        )

    def evaluate(self, rows: Callable[[slice], Array]) -> list[Array]:
        """The `parts` of right-hand sides that are costly to compute and have several uses."""
        parts = self.parts(rows)
        return parts if isinstance(self.lower, columns.Columns) else lax.optimization_barrier(parts)

    def parts(self, rows: Rows) -> list[Array]:
        """`rows` cut into the columns that the factor's blocks work on."""
        return _parts(self.lower, rows)

    def whiten(self, rows: Rows) -> Array:
        """L⁻¹b for each b in `rows`."""
        return self._join(self._forward(rows))

    def unwhiten(self, rows: Rows) -> Array:
        """L⁻ᵀb for each b in `rows`."""
        return self._join(self._backward(self.parts(rows)))

    def solve(self, rows: Rows) -> Array:
        """A⁻¹b for each b in `rows`."""
        return self._join(self._backward(self._forward(rows)))

    def solve_as(self, matrix: Triangle, rows: Array) -> Array:
        """`solve`, with derivatives through A, the `matrix`, which cost far less than through L."""
        fixed = lax.stop_gradient(self)
        return lax.custom_linear_solve(
            functools.partial(multiply, matrix), rows, lambda _, b: fixed.solve(b), symmetric=True
        )

    def quadratic(self, rows: Rows) -> Array:
        """bᵀA⁻¹b for each b in `rows`."""
        return poison(_sum_of_squares(self._forward(rows)), self.valid)

    def log_det(self) -> Array:
        pivots = layout_of(self.lower).diagonals(self.lower)
        return poison(2 * add_up(total(jnp.log(part)) for part in pivots), self.valid)

    def colour(self, rows: Array) -> Array:
        """L z for each z in `rows`, for a factor in `halves`."""
        assert not isinstance(self.lower, columns.Columns)
        return self._join(halves.multiply_lower(self.lower, self.parts(rows)))

    def dense(self) -> Array:
        """L as an array."""
        return poison(layout_of(self.lower).to_dense(self.lower, symmetric=False), self.valid)

    def inverse(self) -> Array:
        """A⁻¹ as an array."""
        layout = layout_of(self.lower)
        return poison(layout.to_dense(layout.inverse(self.lower), symmetric=True), self.valid)

    def trace_of_solve(self, symmetric: Triangle) -> Array:
        """tr(A⁻¹B), for B in the factor's layout."""
        layout = layout_of(self.lower)
        return poison(layout.trace_of_product(layout.inverse(self.lower), symmetric), self.valid)

    def inverse_diagonal(self) -> Array:
        layout = layout_of(self.lower)
        return self._join(layout.diagonals(layout.inverse(self.lower)))

    def _forward(self, rows: Rows) -> list[Array]:
        return layout_of(self.lower).forward(self.lower, self.parts(rows))

    def _backward(self, parts: list[Array]) -> list[Array]:
        return layout_of(self.lower).backward(self.lower, parts)

    def _join(self, parts: list[Array]) -> Array:
        return jnp.concatenate(poison(parts, self.valid), -1)


@jax.custom_jvp
def inverse_of(matrix: Triangle, scale: Array | None) -> Array:
    """A⁻¹ as an array, with derivatives that skip the factor. A `scale` has it checked."""
    return (Cholesky.unchecked(matrix) if scale is None else Cholesky.of(matrix, scale)).inverse()


@inverse_of.defjvp
def _inverse_of_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    inverse = inverse_of(*primals)
    return inverse, -matmul(multiply(tangents[0], inverse), inverse)


def _is_definite(lower: Triangle, scale: Array) -> Array:
    """Whether the matrix, scaled to a unit diagonal, has no eigenvalue at rounding level.

    A small pivot proves that it has. But earlier rows can amplify the rounding error in the
    pivot of a singular matrix, so doubtful cases get one step of inverse iteration.
    """
    level = rounding_level(len(scale), scale.dtype)

    def probe(shared: tuple[Triangle, Array], _: None) -> tuple[Array, None]:
        lower: Any = shared[0]
        if len(scale := shared[1]) <= _PROBE_WHOLE_UP_TO:
            lower = layout_of(lower).to_dense(lower, symmetric=False).T
        stddevs = _parts(lower, jnp.sqrt(scale))
        start = np.sin(np.arange(1.0, len(scale) + 1) ** 2).astype(scale.dtype)
        whitened = halves.forward(lower, _parts(lower, jnp.sqrt(scale) * start))
        amplified = list(map(jnp.multiply, stddevs, halves.backward(lower, whitened)))
        clear = _sum_of_squares(whitened) > level * _sum_of_squares(amplified)
        return clear & _pivots_exceed(lower, level * scale), None

    clear = _pivots_exceed(lower, doubtful_pivot(len(scale), scale.dtype) * scale)
    return lax.cond(
        any_member(~clear),
        lambda: few_at_a_time(probe, (lower, scale), None, len(scale) ** 2)[0],
        lambda: clear,
    )


def _pivots_exceed(lower: Triangle, least: Array) -> Array:
    pairs = zip(layout_of(lower).diagonals(lower), _parts(lower, least), strict=True)
    return functools.reduce(operator.and_, (jnp.all(root**2 > bound) for root, bound in pairs))
