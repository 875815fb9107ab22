"""Symmetric and lower-triangular matrices stored as nested halves.

Only the lower half is ever built or stored, and nearly all the arithmetic is products of
large blocks, which a CPU runs several times faster than its factorisations and solves. The
solves are substitutions: no inverse of a factor is applied to data.

Right-hand sides are lists of parts, one array (..., width) for each diagonal block.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from gaussjax._linalg import dense
from gaussjax._linalg.device import tuned_for_cpu
from gaussjax._linalg.products import diagonal, dot, inner, matmul


class Halves(NamedTuple):
    """[[first, ·], [below, second]], where · is `below.T` or zero.

    A factor holds its smallest diagonal blocks transposed, as `dense` makes them.
    """

    first: "Matrix"
    below: Array
    second: "Matrix"


Matrix: TypeAlias = Array | Halves

HALVE_ABOVE = (48, 512, 2560, 6144)
"""A matrix is halved once for each of these sizes that it exceeds. More compiles slowly."""


def assemble(entries: Callable[[slice, slice], Array], size: int) -> Matrix:
    def halve(start: int, stop: int, depth: int) -> Matrix:
        if depth == 0:
            return entries(slice(start, stop), slice(start, stop))
        middle = (start + stop) // 2
        below = entries(slice(middle, stop), slice(start, middle))
        return Halves(halve(start, middle, depth - 1), below, halve(middle, stop, depth - 1))

    # A GPU's own factorisation is faster, and each further product costs it a second to compile.
    return halve(0, size, sum(size > limit for limit in HALVE_ABOVE) if tuned_for_cpu() else 0)


def as_factor(lower: Matrix) -> Matrix:
    """A triangular matrix from `assemble`, held as a factor is."""
    if not isinstance(lower, Halves):
        return lower.T
    return Halves(as_factor(lower.first), lower.below, as_factor(lower.second))


def _diagonal_blocks(matrix: Matrix) -> list[Array]:
    if isinstance(matrix, Halves):
        return _diagonal_blocks(matrix.first) + _diagonal_blocks(matrix.second)
    return [matrix]


def spans(matrix: Matrix) -> list[slice]:
    stops = itertools.accumulate(map(len, _diagonal_blocks(matrix)), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(stops)))


def _split(matrix: Matrix, rows: Array) -> list[Array]:
    return [rows[..., span] for span in spans(matrix)]


def _join(parts: list[Array]) -> Array:
    return jnp.concatenate(parts, -1)


def _halve(parts: list[Array]) -> tuple[list[Array], list[Array]]:
    return parts[: len(parts) // 2], parts[len(parts) // 2 :]


def _subtract(matrix: Matrix, parts: list[Array], rows: Array) -> list[Array]:
    return [a - b for a, b in zip(parts, _split(matrix, rows), strict=True)]


def diagonals(matrix: Matrix) -> list[Array]:
    return [diagonal(block) for block in _diagonal_blocks(matrix)]


def to_dense(matrix: Matrix, symmetric: bool) -> Array:
    if not isinstance(matrix, Halves):
        return matrix if symmetric else matrix.T
    first, below, second = matrix
    above = below.T if symmetric else jnp.zeros_like(below.T)
    return jnp.block([[to_dense(first, symmetric), above], [below, to_dense(second, symmetric)]])


def cholesky(matrix: Matrix) -> Matrix:
    if not isinstance(matrix, Halves):
        return dense.cholesky(matrix)
    first = cholesky(matrix.first)
    below = _join(forward(first, _split(first, matrix.below)))
    return Halves(first, below, cholesky(_subtract_product(matrix.second, below, below)))


def forward(lower: Matrix, parts: list[Array]) -> list[Array]:
    """L⁻¹b for each right-hand side b."""
    if not isinstance(lower, Halves):
        return [dense.solve(lower, parts[0])]
    head, tail = _halve(parts)
    head = forward(lower.first, head)
    return head + forward(
        lower.second, _subtract(lower.second, tail, inner(_join(head), lower.below))
    )


def backward(lower: Matrix, parts: list[Array]) -> list[Array]:
    """L⁻ᵀb for each right-hand side b."""
    if not isinstance(lower, Halves):
        return [dense.solve(lower, parts[0], transposed=True)]
    head, tail = _halve(parts)
    tail = backward(lower.second, tail)
    return (
        backward(lower.first, _subtract(lower.first, head, matmul(_join(tail), lower.below))) + tail
    )


def inverse(lower: Matrix) -> Matrix:
    """The symmetric (L Lᵀ)⁻¹, by the partitioned inverse (PRML 2.76), in 2n³/3 operations."""
    if not isinstance(lower, Halves):
        columns = dense.solve(lower, jnp.eye(len(lower), dtype=lower.dtype))
        return inner(columns, columns)
    slope = -_join(backward(lower.first, _split(lower.first, lower.below)))
    second = inverse(lower.second)
    below = _multiply(second, slope)
    return Halves(_subtract_product(inverse(lower.first), slope.T, -below.T), below, second)


def multiply_lower(lower: Matrix, parts: list[Array]) -> list[Array]:
    """L b for each right-hand side b."""
    if not isinstance(lower, Halves):
        return [matmul(parts[0], lower)]
    head, tail = _halve(parts)
    tail = _subtract(
        lower.second, multiply_lower(lower.second, tail), -inner(_join(head), lower.below)
    )
    return multiply_lower(lower.first, head) + tail


def mapped(
    matrix: Matrix, change: Callable[[Array, slice, slice], Array], start: int = 0
) -> Matrix:
    """`change(block, rows, columns)` in place of each block."""
    if not isinstance(matrix, Halves):
        return change(matrix, *[slice(start, start + len(matrix))] * 2)
    middle = start + matrix.below.shape[1]
    below = change(matrix.below, slice(middle, middle + len(matrix.below)), slice(start, middle))
    return Halves(mapped(matrix.first, change, start), below, mapped(matrix.second, change, middle))


def multiply_rows(symmetric: Matrix, rows: Array) -> Array:
    if not isinstance(symmetric, Halves):
        return inner(rows, symmetric)
    first, below, second = symmetric
    head, tail = rows[..., : below.shape[1]], rows[..., below.shape[1] :]
    top = multiply_rows(first, head) + matmul(tail, below)
    return _join([top, inner(head, below) + multiply_rows(second, tail)])


def quadratic_form(symmetric: Matrix, vector: Array) -> Array:
    """vᵀ A v."""
    if not isinstance(symmetric, Halves):
        return dot(vector, inner(vector, symmetric))
    first, below, second = symmetric
    head, tail = vector[: below.shape[1]], vector[below.shape[1] :]
    return (
        quadratic_form(first, head)
        + 2 * dot(tail, inner(head, below))
        + quadratic_form(second, tail)
    )


def trace_of_product(a: Matrix, b: Matrix) -> Array:
    """tr(A B) for symmetric A and B."""
    if not (isinstance(a, Halves) and isinstance(b, Halves)):
        return jnp.sum(jnp.multiply(a, b))  # type: ignore[arg-type]
    across = jnp.sum(a.below * b.below)
    return trace_of_product(a.first, b.first) + 2 * across + trace_of_product(a.second, b.second)


def _multiply(symmetric: Matrix, columns: Array) -> Array:
    if not isinstance(symmetric, Halves):
        return matmul(symmetric, columns)
    first, below, second = symmetric
    head, tail = columns[: below.shape[1]], columns[below.shape[1] :]
    top = _multiply(first, head) + matmul(below.T, tail)
    return jnp.concatenate([top, matmul(below, head) + _multiply(second, tail)])


def _subtract_product(symmetric: Matrix, left: Array, right: Array) -> Matrix:
    """A - left rightᵀ, where the product is symmetric."""
    if not isinstance(symmetric, Halves):
        return symmetric - inner(left, right)
    first, below, second = symmetric
    middle = below.shape[1]
    return Halves(
        _subtract_product(first, left[:middle], right[:middle]),
        below - inner(left[middle:], right[:middle]),
        _subtract_product(second, left[middle:], right[middle:]),
    )
