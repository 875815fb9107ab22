"""The log-determinant and quadratic form of a Gaussian density, with their derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._checks import poison
from gaussjax._linalg.cholesky import Cholesky, Triangle, quadratic_form
from gaussjax._linalg.members import for_many_points
from gaussjax._linalg.products import UNROLL, add_up, all_finite, dot, inner

# The columns of one product with L⁻¹. Narrower skips more zeros but copies more.
BLOCK_COLUMNS = 128


@jax.custom_jvp
def log_det_and_quadratic(
    matrix: Triangle, scale: Array, x: Array, mean: Array
) -> tuple[Array, Array]:
    """ln|A| and (x - mean)ᵀA⁻¹(x - mean). `scale` is as for `Cholesky.of`."""
    factor = Cholesky.of(matrix, scale)
    quadratic = for_many_points(_by_substitution, _inverse_factor, _by_inverse, factor, x, mean)
    return factor.log_det(), quadratic


def log_det_of(matrix: Triangle, scale: Array) -> Array:
    zero = jnp.zeros_like(scale)
    return log_det_and_quadratic(matrix, scale, zero, zero)[0]


def _by_substitution(factor: Cholesky, x: Array, mean: Array) -> Array:
    return poison(factor.quadratic(x - mean), all_finite(x - mean))


def _inverse_factor(factor: Cholesky, size: int, dtype: Any) -> Array:
    return factor.whiten(jnp.eye(size, dtype=dtype)).T


def _by_inverse(inverse: Array, x: Array, mean: Array) -> Array:
    """Products with L⁻¹. Their error is no more than what rounding x - mean already causes.

    That would not hold for a predictive variance, where the result is then subtracted.
    """
    size = len(x)
    if size <= UNROLL:
        residual = [x[k] - mean[k] for k in range(size)]
        whitened = [add_up(inverse[i, k] * residual[k] for k in range(i + 1)) for i in range(size)]
        return poison(
            add_up(z * z for z in whitened), jnp.isfinite(add_up(0 * r for r in residual))
        )
    blocks = []
    for start in range(0, size, BLOCK_COLUMNS):
        stop = start + BLOCK_COLUMNS
        blocks.append(inner(x[:stop] - mean[:stop], inverse[start:stop, :stop]))
    # An infinite residual makes the last entry infinite or NaN.
    return poison(add_up(dot(z, z) for z in blocks), jnp.isfinite(blocks[-1][-1]))


@log_det_and_quadratic.defjvp
def _log_det_and_quadratic_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    # d ln|A| = tr(A⁻¹ dA), and d rᵀA⁻¹r = 2 aᵀdr - aᵀ dA a with a = A⁻¹r.
    matrix, scale, x, mean = primals
    d_matrix, _, d_x, d_mean = tangents
    factor = Cholesky.of(matrix, scale)
    residual = poison(x - mean, jnp.isfinite(x - mean))
    weights = factor.solve(residual)
    d_log_det = factor.trace_of_solve(d_matrix)
    d_quadratic = 2 * jnp.sum(weights * (d_x - d_mean)) - quadratic_form(d_matrix, weights)
    return (factor.log_det(), factor.quadratic(residual)), (d_log_det, d_quadratic)
