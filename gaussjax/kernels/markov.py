"""Kernels of one input as linear stochastic differential equations. All arrays are in `lanes`."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._special import polynomial
from gaussjax.kernels.base import Kernel, Product, Sum
from gaussjax.kernels.dot_product import Constant
from gaussjax.kernels.stationary import Matern12, Matern32, Matern52

_ORDERS: dict[type, int] = {Matern12: 1, Matern32: 2, Matern52: 3}


class Dynamics(NamedTuple):
    """f = readout · x, where x is N(0, stationary) and moves to N(matrix x, noise) over a gap."""

    readout: Array
    stationary: Array
    matrix: Array
    noise: Array


def dynamics(kernel: Kernel, gaps: Array) -> Dynamics:
    """The state-space form of one unbatched kernel, with a lane for each of the `gaps`."""
    if isinstance(kernel, Sum | Product):
        result, *others = (dynamics(part, gaps) for part in kernel._parts)
        for other in others:
            result = (_sum if isinstance(kernel, Sum) else _product)(result, other)
        return result
    kernel._select(gaps[:, None])
    if type(kernel) is Constant:
        one = jnp.ones((1, 1, 1), gaps.dtype)
        return Dynamics(one, kernel.variance * one, one, 0 * one)
    kernel._check_per_input("lengthscale", 1)  # type: ignore[attr-defined]
    return _matern(_ORDERS[type(kernel)], kernel.lengthscale, kernel.variance, gaps)  # type: ignore[attr-defined]


def check_markov(kernel: Kernel) -> None:
    if isinstance(kernel, Sum | Product):
        for part in kernel._parts:
            check_markov(part)
    elif type(kernel) not in (*_ORDERS, Constant):
        raise ValueError(
            f"{type(kernel).__name__} has no state-space form. MarkovGP takes Matern12, Matern32, "
            "Matern52 and Constant, and their sums and products; for other kernels use GP."
        )


def _matern(order: int, lengthscale: Array, variance: Array, gaps: Array) -> Dynamics:
    """White noise through `order` equal first-order filters; f is the last filter's output.

    The noise is an incomplete gamma function, where stationary - A stationary Aᵀ would cancel.
    """
    u = jnp.minimum(gaps * ((2 * order - 1) ** 0.5 / lengthscale), 1e3)
    decay, depths = jnp.exp(-u), range(order - 1, -1, -1)
    rows = [
        [decay * u ** (a - b) / math.factorial(a - b) if a >= b else 0 * u for b in depths]
        for a in depths
    ]
    shape = np.array([[math.comb(a + b, a) / 2 ** (a + b) for b in depths] for a in depths])
    stationary = variance * jnp.asarray(shape / shape[0, 0], gaps.dtype)[..., None]
    shares = _incomplete_gammas(2 * order - 1, 2 * u, decay**2)
    noise = stationary * jnp.array([[shares[a + b] for b in depths] for a in depths])
    return Dynamics(
        jnp.eye(1, order, dtype=gaps.dtype)[..., None], stationary, jnp.array(rows), noise
    )


def _incomplete_gammas(count: int, x: Array, decay: Array) -> list[Array]:
    """P(1, x) … P(count, x), the chances of at least so many Poisson events; `decay` is exp(-x)."""
    terms = [decay * x**k / math.factorial(k) for k in range(count + 1)]
    series = [math.factorial(count) / math.factorial(count + k) for k in range(17)]
    small = x < 1
    tails = [
        jnp.where(
            small, terms[-1] * polynomial(series, jnp.where(small, x, 0)), 1 - sum(terms[:-1])
        )
    ]
    tails = lax.optimization_barrier(tails)  # Or each entry of the noise would sum the series.
    for term in terms[-2:0:-1]:
        tails.insert(0, tails[0] + term)
    return tails


def _sum(a: Dynamics, b: Dynamics) -> Dynamics:
    def beside(x: Array, y: Array) -> Array:
        return jnp.pad(x, ((0, len(y)), (0, len(y)), (0, 0))) + jnp.pad(
            y, ((len(x), 0), (len(x), 0), (0, 0))
        )

    return Dynamics(jnp.concatenate([a.readout, b.readout], 1), *map(beside, a[1:], b[1:]))


def _product(a: Dynamics, b: Dynamics) -> Dynamics:
    def kron(x: Array, y: Array) -> Array:
        blocks = x[:, None, :, None] * y[None, :, None]
        return blocks.reshape(len(x) * len(y), x.shape[1] * y.shape[1], blocks.shape[-1])

    noise = kron(a.noise, b.stationary) + kron(a.stationary - a.noise, b.noise)
    return Dynamics(*map(kron, a[:3], b[:3]), noise)  # type: ignore[call-arg]
