"""Orthogonal factorisation."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._linalg.dense import solve, upper_half
from gaussjax._linalg.products import diagonal, matmul, take


@jax.custom_jvp
def orthogonalise(matrix: Array) -> tuple[Array, Array]:
    """Q (m, n) and upper-triangular R (n, n) with Q R = `matrix`, of full column rank.

    R has a positive diagonal. Taking the largest rows as pivots keeps the small ones accurate.
    """
    count = matrix.shape[1]
    # A CPU selects fast in float32 only.
    _, pivots = lax.top_k(jnp.log(abs(matrix).max(1, initial=0)).astype(jnp.float32), count)
    is_pivot = jnp.zeros((len(matrix), 1), bool).at[pivots].set(True)
    q, r = jnp.linalg.qr(jnp.concatenate([take(matrix, pivots), jnp.where(is_pivot, 0, matrix)]))
    signs = jnp.where(diagonal(r) < 0, -1, 1).astype(r.dtype)
    return (q[count:] * signs).at[pivots].set(q[:count] * signs), signs[:, None] * r


@orthogonalise.defjvp
def _orthogonalise_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    # JAX's own rule does not ask for full precision. Qᵀ dA R⁻¹ is Qᵀ dQ, which is
    # antisymmetric, plus dR R⁻¹, which is upper-triangular.
    q, r = orthogonalise(*primals)
    whitened = solve(r, tangents[0])
    along = matmul(q.T, whitened)
    growth = upper_half(along + along.T)
    return (q, r), (whitened - matmul(q, growth), matmul(growth, r))
