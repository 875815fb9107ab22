"""Cholesky factorisation and triangular solves of one dense block.

Each has a batching rule that gathers all enclosing `vmap`s into one stack of matrices,
and then picks a method from the size of the stack and the platform. Factors are held as
Lᵀ and right-hand sides as rows, which is how LAPACK's column-major order wants them.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from gaussjax._linalg.chunks import map_chunks
from gaussjax._linalg.columns import scaled_by_pivot
from gaussjax._linalg.products import inner, matmul

# On many small matrices, LAPACK spends more time in calls than in arithmetic.
PANELS_UP_TO = 20
PANELS_FROM_COUNT = 256
PANEL_ROWS = 4

# jaxlib spreads a stack over its thread pool from this many operations.
_PARALLEL_WORK = 200_000

# Before 0.11.2 it then blocks a pool thread, so that independent stacks can deadlock.
_STACKS_CAN_DEADLOCK = jax.__version_info__ < (0, 11, 2)


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """U = Lᵀ for a symmetric (n, n) matrix L Lᵀ, with NaN if it is not definite."""
    return _cholesky_stack(matrix[None])[0]


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    upper = cholesky(primals[0])
    # L⁻¹ dA L⁻ᵀ = M + Mᵀ for the upper-triangular M = dU U⁻¹.
    return upper, matmul(upper_half(solve(upper, solve(upper, tangents[0]).T)), upper)


def upper_half(symmetric: Array) -> Array:
    """The upper-triangular M for which M + Mᵀ is `symmetric`."""
    ones = jnp.ones_like(symmetric)
    return symmetric * (jnp.triu(ones) + jnp.triu(ones, 1)) / 2


@functools.partial(jax.jit, static_argnames="transposed")
def solve(upper: Array, rows: Array, transposed: bool = False) -> Array:
    """Solve L x = b, or Lᵀ x = b, for each b in `rows` (..., n), given `upper` = Lᵀ."""
    if rows.size == 0:
        return rows

    def substitute(transposed: bool, _: Any, b: Array) -> Array:
        stack = b.reshape(1, -1, len(upper))
        return _solve_stack(transposed)(upper[None], stack).reshape(b.shape)

    return lax.custom_linear_solve(
        lambda x: inner(x, upper) if transposed else matmul(x, upper),
        rows,
        functools.partial(substitute, transposed),
        functools.partial(substitute, not transposed),
    )


@custom_vmap
def _cholesky_stack(matrices: Array) -> Array:
    count, size, _ = matrices.shape

    def factorise(matrices: Array) -> Array:
        return lax.linalg.cholesky(matrices.mT, symmetrize_input=False).mT

    library = functools.partial(_library_call, factorise, size**3)
    if 0 < size <= PANELS_UP_TO and count >= PANELS_FROM_COUNT:
        return lax.platform_dependent(matrices, cpu=_cholesky_by_panels, default=library)
    return library(matrices)


def _cholesky_by_panels(matrices: Array) -> Array:
    """Eliminate a few rows at a time, across the whole stack at once."""
    size = matrices.shape[-1]
    panels = []
    for start in range(0, size, PANEL_ROWS):
        rows: list[Array] = []
        for j in range(min(PANEL_ROWS, size - start)):
            row = matrices[:, j]
            for earlier in rows:
                row = row - earlier * earlier[:, j, None]
            rows.append(scaled_by_pivot(row, j))
        panel = jnp.stack(rows, 1)
        panels.append(jnp.pad(panel, ((0, 0), (0, 0), (start, 0))))
        right = panel[..., len(rows) :]
        update = jnp.matmul(right.mT, right, precision=lax.Precision.HIGHEST)
        matrices = matrices[:, len(rows) :, len(rows) :] - update
    return jnp.triu(jnp.concatenate(panels, 1))


@_cholesky_stack.def_vmap
def _cholesky_vmap(_: int, __: Any, matrices: Array) -> tuple[Array, bool]:
    outer, count, size, _ = matrices.shape
    return _cholesky_stack(matrices.reshape(outer * count, size, size)).reshape(
        matrices.shape
    ), True


@functools.cache
def _solve_stack(transposed: bool) -> Callable[[Array, Array], Array]:
    """The solver for factors (count, n, n) and right-hand sides (count, m, n)."""

    def library_solve(upper: Array, rows: Array) -> Array:
        columns = lax.linalg.triangular_solve(
            upper.mT, rows.mT, left_side=True, lower=True, transpose_a=transposed
        )
        return columns.mT

    def in_two_halves(upper: Array, rows: Array) -> Array:
        # One solve runs on one thread; a stack of two runs on two.
        _, m, size = rows.shape
        halves = jnp.pad(rows, ((0, 0), (0, m % 2), (0, 0))).reshape(2, -1, size)
        solved = library_solve(jnp.broadcast_to(upper, (2, size, size)), halves)
        return solved.reshape(1, -1, size)[:, :m]

    @custom_vmap
    def solve_stack(upper: Array, rows: Array) -> Array:
        count, m, size = rows.shape
        if count == 1 and m >= 128 and not _STACKS_CAN_DEADLOCK:
            return lax.platform_dependent(upper, rows, cpu=in_two_halves, default=library_solve)
        return _library_call(library_solve, m * size**2, upper, rows)

    @solve_stack.def_vmap
    def rule(outer: int, batched: list[bool], upper: Array, rows: Array) -> tuple[Array, bool]:
        count, m, size = rows.shape[-3:]
        if not batched[0]:
            merged = rows.swapaxes(0, 1).reshape(count, outer * m, size)
            return solve_stack(upper, merged).reshape(count, outer, m, size).swapaxes(0, 1), True
        rows = jnp.broadcast_to(rows, (outer, count, m, size))
        solved = solve_stack(upper.reshape(-1, size, size), rows.reshape(-1, m, size))
        return solved.reshape(rows.shape), True

    return solve_stack


def invert_stack(matrices: Array) -> tuple[Array, Array]:
    """The inverses and ln|det| of matrices (count, n, n) that need not be symmetric."""

    def invert(matrix: Array) -> tuple[Array, Array]:
        with jax.default_matmul_precision("highest"):
            factors = jax.scipy.linalg.lu_factor(matrix)
            inverse = jax.scipy.linalg.lu_solve(factors, jnp.eye(len(matrix), dtype=matrix.dtype))
        return inverse, jnp.log(abs(jnp.diagonal(factors[0]))).sum()

    return _library_call(jax.vmap(invert), matrices.shape[-1] ** 3, matrices)


def _library_call(function: Callable[..., Any], work: int, *stacks: Array) -> Any:
    """Call LAPACK, or the accelerator's library, on stacks that cost `work` a matrix."""
    serial_count = max(1, (_PARALLEL_WORK - 1) // max(work, 1))
    if not _STACKS_CAN_DEADLOCK or len(stacks[0]) <= serial_count:
        return function(*stacks)
    in_turn = functools.partial(map_chunks, function, serial_count)
    return lax.platform_dependent(*stacks, cpu=in_turn, default=function)
