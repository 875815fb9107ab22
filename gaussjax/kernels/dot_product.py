"""Kernels that are polynomials in x · z."""

from numbers import Real

from jax import Array

from gaussjax._checks import NON_NEGATIVE
from gaussjax._linalg import inner
from gaussjax._pytree import field, static
from gaussjax.kernels.base import Kernel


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


class Linear(Kernel):
    """variance · x·z: a plane through the origin with unknown slopes.

    >>> print(gj.kernels.Linear()([[1, 2]], [[3, 4]]))
    [[11.]]
    """

    variance: Array = field(NON_NEGATIVE, max_rank=0, default=1.0)
    active_dims: tuple[int, ...] | None = static(default=None)

    def evaluate(self, x: Array, z: Array) -> Array:
        return self.variance * inner(x, z)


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
