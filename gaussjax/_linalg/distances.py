"""Pairwise squared distances, exact for close points and without an n × m × d array."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._linalg.products import UNROLL, add_up

INPUTS_PER_PASS = 16


def squared_distances(X: Array, Z: Array, lengthscale: Array) -> Array:
    """Σₖ ((X[i, k] - Z[j, k]) / lengthscale[k])², of shape (n, m).

    Subtracting first keeps the digits that |x|² + |z|² - 2x·z loses far from the origin.
    """
    size = X.shape[1]
    if size <= 2 or (len(X) * len(Z) <= UNROLL**2 and size <= INPUTS_PER_PASS):
        return _sum_of_squares(X.T, Z.T, jnp.broadcast_to(1 / lengthscale, size))
    if lengthscale.ndim:
        return _distances(X.T, Z.T, 1 / lengthscale)
    # A common lengthscale differentiates as one factor, not input by input.
    fixed = lax.stop_gradient(lengthscale)
    return _distances(X.T, Z.T, jnp.full(size, 1 / fixed)) * (fixed / lengthscale) ** 2


def _sum_of_squares(xs: Array, zs: Array, scales: Array) -> Array:
    return add_up(((xs[k, :, None] - zs[k]) * scales[k]) ** 2 for k in range(len(xs)))


def _in_passes(xs: Array, zs: Array, scales: Array, step: int) -> Array:
    """`_sum_of_squares` in a loop over `step` inputs at a time, which stores nothing."""
    grouped = len(xs) // step * step

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add(distances: Array, group: tuple[Array, ...]) -> tuple[Array, None]:
        return distances + _sum_of_squares(*group), None

    groups = tuple(
        a[:grouped].reshape(len(xs) // step, step, *a.shape[1:]) for a in (xs, zs, scales)
    )
    distances = lax.scan(add, jnp.zeros((xs.shape[1], zs.shape[1]), xs.dtype), groups)[0]
    if grouped == len(xs):
        return distances
    return distances + _sum_of_squares(xs[grouped:], zs[grouped:], scales[grouped:])


@jax.custom_jvp
def _distances(xs: Array, zs: Array, scales: Array) -> Array:
    # Forces each input's values to lie side by side, for vector loads.
    zs = lax.optimization_barrier(zs.ravel()).reshape(zs.shape)
    if len(xs) <= INPUTS_PER_PASS:
        return _sum_of_squares(xs, zs, scales)
    return _in_passes(xs, zs, scales, INPUTS_PER_PASS)


@_distances.defjvp
def _distances_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Unrolled, the reverse pass would hold every input's differences at once.
    in_passes = functools.partial(_in_passes, step=1)
    return _distances(*primals), jax.jvp(in_passes, primals, tangents)[1]
