"""Linear recursions in time."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._linalg.products import dot, inner


def affine_recursion(first: Array, matrices: Array, offsets: Array) -> Array:
    """x₀ = `first` and xₜ₊₁ = matrices[t] xₜ + offsets[t], in log depth on an accelerator."""

    def in_turn(first: Array, matrices: Array, offsets: Array) -> Array:
        def step(x: Array, f: tuple[Array, Array]) -> tuple[Array, Array]:
            x = inner(x, f[0]) + f[1]
            return x, x

        return lax.scan(step, first, (matrices, offsets))[1]

    def by_doubling(first: Array, matrices: Array, offsets: Array) -> Array:
        def compose(f: Any, g: Any) -> tuple[Array, Array]:
            return jnp.matmul(g[0], f[0], precision="highest"), dot(g[0], f[1][:, None]) + g[1]

        slopes, shifts = lax.associative_scan(compose, (matrices, offsets))
        return dot(slopes, first) + shifts

    rest = lax.platform_dependent(first, matrices, offsets, cpu=in_turn, default=by_doubling)
    return jnp.concatenate([first[None], rest])
