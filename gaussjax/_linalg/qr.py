"""Orthogonal factorisation."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._linalg.dense import solve, upper_half
from gaussjax._linalg.products import matmul


@jax.custom_jvp
def orthogonalise(matrix: Array) -> tuple[Array, Array]:
    """Q (m, n) and upper-triangular R (n, n) with Q R = `matrix`, of full column rank.

    Taking the largest rows first keeps the small ones accurate.
    """
    order = jnp.argsort(-abs(matrix).max(1, initial=0))
    q, r = jnp.linalg.qr(matrix[order])
    return q[jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))], r


@orthogonalise.defjvp
def _orthogonalise_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    # JAX's own rule does not ask for full precision. Qᵀ dA R⁻¹ is Qᵀ dQ, which is
    # antisymmetric, plus dR R⁻¹, which is upper-triangular.
    q, r = orthogonalise(*primals)
    whitened = solve(r, tangents[0])
    along = matmul(q.T, whitened)
    growth = upper_half(along + along.T)
    return (q, r), (whitened - matmul(q, growth), matmul(growth, r))
