"""The kernel interface, and sums and products of kernels."""

import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._batching import broadcast_batches, lifted
from gaussjax._checks import (
    REAL,
    ArrayLike,
    Data,
    as_numbers,
    cast,
    check_domain,
    check_narrowing,
    explained,
    flagged,
    float_type,
    is_traced,
    narrows,
    poison,
    spread,
)
from gaussjax._linalg import all_finite, check_fits
from gaussjax._pytree import Pytree, astype, check_parameters, in_domain
from gaussjax.kernels.guess import Guess

Features: TypeAlias = Callable[[Array], Array]
"""From points (n, d) to the values (n, count) of some functions."""


class Kernel(Pytree):
    """A covariance function k(x, z). Subclass it, list the parameters and define `evaluate`.

    A subclass that declares `active_dims = gj.static(default=None)`, as the built-in kernels
    do, sees only those input columns.

    >>> class Brownian(gj.kernels.Kernel):
    ...     variance: jax.Array = gj.field(gj.POSITIVE, default=1.0)
    ...     def evaluate(self, x, z):
    ...         return self.variance * jnp.minimum(x[0], z[0])
    >>> print(Brownian(2.0)([1, 3]))
    [[2. 2.]
     [2. 6.]]
    """

    def __post_init__(self) -> None:
        if self._columns is not None:
            self._set(active_dims=as_columns(self._columns))
        super().__post_init__()

    def evaluate(self, x: Array, z: Array) -> Array:
        """The scalar k(x, z) for two points of shape (d,), cut down to `active_dims`."""
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(self, x, z).")

    def __call__(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        """The Gram matrix k(X[i], Z[j]), of shape (..., n, m). `Z` defaults to `X`.

        `X` is (n,), (n, d) or (..., n, d), and `Z` likewise with m points.

        >>> gj.kernels.RBF()([0.0, 1.0, 2.0], [0.5, 1.5]).shape
        (3, 2)
        """
        dtype = float_type(X, Z)
        left = as_points("X", X)
        right = left if Z is None else as_points("Z", Z, columns=left.shape[-1])
        left, right = (
            narrow_points("X", left, dtype, self),
            narrow_points("Z", right, dtype, self, beside=left),
        )

        def check_inputs() -> None:
            check_parameters(self)
            check_domain("X", left, REAL)
            check_domain("Z", right, REAL)

        return explained(
            _gram_matrix(self, left, right), check_inputs, "The kernel is NaN at finite inputs."
        )

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum(Sum._operands(self, other))

    def __mul__(self, other: "Kernel") -> "Product":
        return Product(Product._operands(self, other))

    def __radd__(self, other: Any) -> "Kernel":
        # The built-in `sum` starts from 0.
        return self if isinstance(other, int) and other == 0 else self + other

    def __rmul__(self, other: Any) -> "Product":
        return self * other

    @property
    def _columns(self) -> Any:
        return getattr(self, "active_dims", None)

    def _select(self, X: Array) -> Array:
        return select_columns(X, self._columns)

    def _evaluate_scalar(self, x: Array, z: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            value = jnp.asarray(self.evaluate(x, z), x.dtype)
        if value.size != 1:
            raise ValueError(
                f"{type(self).__name__}.evaluate must return one number for two points of shape "
                f"{x.shape}, got shape {value.shape}. Sum over the inputs."
            )
        return value.reshape(())

    def _gram(self, X: Array, Z: Array) -> Array:
        """The (n, m) matrix of one unbatched kernel."""
        row = jax.vmap(self._evaluate_scalar, (None, 0))
        return jax.vmap(row, (0, None))(self._select(X), self._select(Z))

    def _variances(self, X: Array) -> Array:
        """The diagonal of `_gram(X, X)`."""
        return jax.vmap(lambda x: self._gram(x[None], x[None])[0, 0])(X)

    def _length_parameters(self) -> list[Array]:
        """The parameters that are lengths in input space."""
        return []

    def _resolution(self, columns: int) -> np.ndarray:
        """For each input column, the shortest concrete length on which the kernel varies."""
        shortest = np.full(columns, np.inf)
        active = [c for c in self._columns or range(columns) if -columns <= c < columns]
        for length in self._length_parameters():
            if not is_traced(length):
                least = np.asarray(length).min(tuple(range(len(self.batch_shape))), initial=np.inf)
                if least.size in (1, len(active)):
                    shortest[active] = np.minimum(shortest[active], least)
        return shortest

    def _features(self, key: Array, count: int, origin: Array) -> Features:
        """`count` independent random functions φ with E[φ] = 0 and E[φ(x) φ(z)] = k(x, z).

        `origin` is a point near the data, from which a stationary kernel measures.
        """
        raise ValueError(
            f"{type(self).__name__} has no random features, which sample_function needs; the "
            "built-in kernels, their sums and their products do. Use joint(X).sample(key)."
        )

    def _guessed(self, free: Self, guess: Guess) -> Self:
        """The kernel with those parameters that are `free` scaled to the data."""
        kernel = self.replace(**self._guessed_shape(free, guess))
        if not kernel._can_rescale(free):
            return kernel
        kernel = kernel.replace(variance=jnp.ones_like(guess.variance))
        return kernel.replace(variance=guess.variance / guess.typical(kernel._variances(guess.X)))

    def _guessed_shape(self, free: Self, guess: Guess) -> dict[str, Array]:
        """Values for the parameters other than `variance`."""
        return {}

    def _can_rescale(self, free: Self) -> bool:
        return getattr(free, "variance", None) is True

    def _has_rival_scales(self) -> bool:
        """Whether the likelihood tends to have many optima, so that a fit needs more starts."""
        return False


class _Combination(Kernel):
    _combine: ClassVar[Callable[[Any, Any], Any]]

    @property
    def _parts(self) -> tuple[Kernel, ...]:
        return getattr(self, self._leaf_names[0])

    @classmethod
    def _operands(cls, *kernels: Kernel) -> tuple[Kernel, ...]:
        for kernel in kernels:
            if not isinstance(kernel, Kernel):
                raise ValueError(
                    f"A kernel combines only with another kernel, got {kernel!r}. "
                    "For a number c, use gj.kernels.Constant(c)."
                )
        return tuple(p for k in kernels for p in (k._parts if isinstance(k, cls) else (k,)))

    def evaluate(self, x: Array, z: Array) -> Array:
        return self._gram(x[None], z[None])[0, 0]

    def _gram(self, X: Array, Z: Array) -> Array:
        return functools.reduce(type(self)._combine, (part._gram(X, Z) for part in self._parts))

    def _resolution(self, columns: int) -> np.ndarray:
        return np.min([part._resolution(columns) for part in self._parts], axis=0)

    def _features(self, key: Array, count: int, origin: Array) -> Features:
        pairs = zip(self._parts, jax.random.split(key, len(self._parts)), strict=True)
        maps = [part._features(key, count, origin) for part, key in pairs]
        return lambda X: functools.reduce(type(self)._combine, (features(X) for features in maps))

    def _can_rescale(self, free: Self) -> bool:
        return any(map(lambda part, own: part._can_rescale(own), self._parts, free._parts))

    def _has_rival_scales(self) -> bool:
        return True


class Sum(_Combination):
    """k(x, z) = Σᵢ `terms[i](x, z)`, flattened in written order. Made by `k1 + k2`.

    >>> len((gj.kernels.RBF() + gj.kernels.Linear() + gj.kernels.Constant()).terms)
    3
    """

    terms: tuple[Kernel, ...]
    _combine = operator.add

    def _guessed(self, free: Self, guess: Guess) -> Self:
        parts = zip(self.terms, free.terms, guess.spread_over(len(self.terms)), strict=True)
        return self.replace(terms=tuple(term._guessed(own, part) for term, own, part in parts))


class Product(_Combination):
    """k(x, z) = Πᵢ `factors[i](x, z)`, flattened in written order. Made by `k1 * k2`.

    >>> (gj.kernels.RBF() * gj.kernels.Periodic(period=7)).factors[1].period.item()
    7.0
    """

    factors: tuple[Kernel, ...]
    _combine = operator.mul

    def _guessed(self, free: Self, guess: Guess) -> Self:
        # The first factor that can takes the whole variance, less what the others supply.
        pairs = list(zip(self.factors, free.factors, strict=True))
        unit = guess._replace(variance=jnp.ones_like(guess.variance))
        factors = [factor._guessed(own, unit) for factor, own in pairs]
        supplied = guess.typical(Product(tuple(factors))._variances(guess.X))
        for index, (factor, own) in enumerate(pairs):
            if factor._can_rescale(own):
                whole = guess._replace(variance=guess.variance / supplied)
                factors[index] = factor._guessed(own, whole)
                break
        return self.replace(factors=tuple(factors))


def as_columns(active_dims: Any) -> tuple[int, ...]:
    columns = np.atleast_1d(active_dims)
    if columns.ndim != 1 or columns.dtype.kind not in "iu" or columns.size == 0:
        raise ValueError(f"active_dims must be a list of column numbers, got {active_dims!r}.")
    return tuple(columns.tolist())


def select_columns(X: Array, columns: tuple[int, ...] | None) -> Array:
    if columns is None:
        return X
    if max(columns) >= X.shape[1] or min(columns) < -X.shape[1]:
        raise ValueError(
            f"active_dims={list(columns)} is out of range for inputs with "
            f"{X.shape[1]} columns. Columns are counted from 0."
        )
    if len({column % X.shape[1] for column in columns}) < len(columns):
        raise ValueError(f"active_dims={list(columns)} repeats a column. List each once.")
    return jnp.stack([X[:, column] for column in columns], -1)


def as_points(name: str, X: ArrayLike, columns: int | None = None) -> Data:
    """Inputs as an array (..., n, d)."""
    given = as_numbers(name, X)
    if given.ndim == 0 or (given.ndim > 1 and given.shape[-1] == 0):
        raise ValueError(
            f"{name} must have shape (n,), (n, d) or (..., n, d) with d > 0, got {given.shape}. "
            "Write a single point x as [x]."
        )
    points = given[:, None] if given.ndim == 1 else given
    if columns is not None and points.shape[-1] != columns:
        raise ValueError(
            f"{name} must have {columns} columns like X, got shape {given.shape}. "
            "Each row is a point; write a single point x as [x]."
        )
    return points


def narrow_points(
    name: str,
    X: Data,
    dtype: np.dtype,
    kernel: Kernel | None,
    observed: Any = None,
    beside: Any = None,
) -> Data:
    """Cast inputs to `dtype`, unless that would blur them beside their range or lengthscale.

    The range includes that of the points `beside`, with which they will be compared.
    """
    if narrows(X, dtype) and not is_traced(observed):
        seen = X if observed is None else np.where(np.asarray(observed)[..., None], X, np.nan)
        extent = spread(seen, -2)
        if is_traced(beside):
            extent = np.full_like(extent, np.inf)
        elif beside is not None and beside.size:
            extent = np.maximum(extent, spread(np.asarray(beside).reshape(-1, X.shape[-1]), -2))
        if kernel is not None:
            extent = np.minimum(extent, kernel._resolution(X.shape[-1]))
        check_narrowing(name, seen, extent)
    return cast(X, dtype)


@flagged
def _gram_matrix(kernel: Kernel, X: Array, Z: Array) -> Array:
    @lifted(X=2, Z=2)
    def gram(kernel: Kernel, X: Array, Z: Array) -> Array:
        valid = in_domain(kernel) & all_finite(X)[:, None] & all_finite(Z)
        return poison(kernel._gram(X, Z), valid)

    batch = broadcast_batches(
        [("kernel", kernel.batch_shape), ("X", X.shape[:-2]), ("Z", Z.shape[:-2])]
    )
    shape = (*batch, X.shape[-2], Z.shape[-2])
    check_fits("The Gram matrix", shape, X.dtype, 1, "Evaluate it in blocks of rows.")
    return gram(astype(kernel, X.dtype), X, Z)
