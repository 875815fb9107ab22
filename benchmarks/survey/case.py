"""The registry of calls, and the inputs that they draw on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import gaussjax as gj


class Call(NamedTuple):
    """`make(case)` gives our (function, *arguments), and a baseline's or None.

    Gradients are taken in the first argument. Draws and optima are not `compared`.
    """

    make: Any
    sizes: tuple[int, int]
    masks: bool
    interfaces: tuple[str, ...] | None
    compared: bool


CALLS: dict[str, Call] = {}


def surveyed(name, sizes, masks=False, interfaces=None, compared=True):
    return lambda make: CALLS.setdefault(name, Call(make, sizes, masks, interfaces, compared)).make


def numbers(result):
    """The floating-point arrays of a result."""

    def is_mvn(node):
        return isinstance(node, gj.MVN)

    nodes = jax.tree.leaves(result, is_mvn)
    parts = jax.tree.leaves([(n.mean, n.structure.matrix) if is_mvn(n) else n for n in nodes])
    return [x for x in parts if jnp.issubdtype(x.dtype, jnp.floating)]


class Case:
    def __init__(self, size, dtype, masked):
        self.size, self.dtype, self.masked = size, dtype, masked
        self.rng, self.key = np.random.default_rng(0), jax.random.key(0)

    def array(self, values):
        return np.asarray(values, self.dtype)

    def normal(self, *shape):
        return self.array(self.rng.normal(size=shape))

    def positive(self, *shape):
        return self.array(self.rng.uniform(0.5, 3, shape))

    def definite(self, size):
        factor = self.normal(size, size)
        return self.array(factor @ factor.T / size + np.eye(size))

    def mask(self, *shape):
        return self.rng.uniform(size=shape) < 0.8 if self.masked else None
