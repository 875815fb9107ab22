"""Kernels that are polynomials in x · z."""

from numbers import Real
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._checks import NON_NEGATIVE
from gaussjax._linalg import dot, inner
from gaussjax._pytree import field, static
from gaussjax._special import safe_sqrt
from gaussjax.kernels.base import Features, Kernel, Product
from gaussjax.kernels.guess import Guess


class Constant(Kernel):
    """k(x, z) = variance: an unknown offset of the whole function.

    >>> print(gj.kernels.Constant(4)([0, 1]))
    [[4. 4.]
     [4. 4.]]
    """

    variance: Array = field(NON_NEGATIVE, max_rank=0, default=1.0)
    active_dims: tuple[int, ...] | None = static(default=None)

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance

    def _features(self, key: Array, count: int, origin: Array) -> Features:
        values = safe_sqrt(self.variance) * jax.random.rademacher(key, (count,), origin.dtype)
        return lambda X: jnp.broadcast_to(values, (len(X), count))


class Linear(Kernel):
    """variance · x·z: a plane through the origin with unknown slopes.

    >>> print(gj.kernels.Linear()([[1, 2]], [[3, 4]]))
    [[11.]]
    """

    variance: Array = field(NON_NEGATIVE, max_rank=0, default=1.0)
    active_dims: tuple[int, ...] | None = static(default=None)

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * inner(x, z)

    def _features(self, key: Array, count: int, origin: Array) -> Features:
        slopes = jax.random.rademacher(key, (count, self._select(origin[None]).size), origin.dtype)
        return lambda X: safe_sqrt(self.variance) * inner(self._select(X), slopes)


class Polynomial(Kernel):
    """variance · (offset + x·z)^degree, for a positive whole `degree` and scalar parameters.

    >>> print(gj.kernels.Polynomial(degree=2, offset=1)([2], [3]))
    [[49.]]
    """

    degree: int = static(default=2)
    offset: Array = field(NON_NEGATIVE, max_rank=0, default=1.0)
    variance: Array = field(NON_NEGATIVE, max_rank=0, default=1.0)
    active_dims: tuple[int, ...] | None = static(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.degree, Real) or self.degree < 1 or self.degree % 1:
            raise ValueError(f"degree must be a positive whole number, got {self.degree!r}.")
        self._set(degree=int(self.degree))
        super().__post_init__()

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * (self.offset + inner(x, z)) ** self.degree

    def _features(self, key: Array, count: int, origin: Array) -> Features:
        plane = Constant(self.offset) + Linear(jnp.ones_like(self.offset), self.active_dims)
        power = Product((Constant(self.variance), *[plane] * self.degree))
        return power._features(key, count, origin)

    def _guessed_shape(self, free: Self, guess: Guess) -> dict[str, Array]:
        X = self._select(guess.X)
        return {"offset": guess.typical(dot(X, X))} if free.offset else {}
