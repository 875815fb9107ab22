"""Kernels that depend on the Euclidean distance r = |(x - z) / lengthscale|."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._checks import NON_NEGATIVE, POSITIVE
from gaussjax._linalg import inner, squared_distances
from gaussjax._pytree import field, static
from gaussjax._special import safe_sqrt
from gaussjax.kernels.base import Features, Kernel
from gaussjax.kernels.guess import Guess


class Stationary(Kernel):
    """The parameters that kernels of x - z have in common."""

    lengthscale: Array = field(POSITIVE, max_rank=1, default=1.0)
    variance: Array = field(NON_NEGATIVE, max_rank=0, default=1.0)
    active_dims: tuple[int, ...] | None = static(default=None)

    def _check_per_input(self, name: str, columns: int) -> None:
        shape = getattr(self, name).shape
        if shape not in ((), (columns,)):
            raise ValueError(
                f"{name} must be a scalar or have one entry for each of the {columns} active "
                f"input columns, got shape {shape}. For a batch of kernels, use jax.vmap."
            )

    def _length_parameters(self) -> list[Array]:
        return [self.lengthscale]

    def _waves(self, key: Array, frequencies: Array, embed: Features) -> Features:
        """Cosines of `embed(X)` with these frequencies and random phases (Bochner's theorem)."""
        phases = jax.random.uniform(key, frequencies.shape[:1], frequencies.dtype, 0, 2 * jnp.pi)
        return lambda X: (
            safe_sqrt(2 * self.variance) * jnp.cos(inner(embed(X), frequencies) + phases)
        )


class Radial(Stationary):
    """k(x, z) = variance · profile(r²). Subclass it to get the tuned distance code.

    >>> class Cauchy(gj.kernels.Radial):
    ...     def profile(self, r2):
    ...         return 1 / (1 + r2)
    >>> print(Cauchy(lengthscale=2.0)([0.0], [2.0]))
    [[0.5]]
    """

    def profile(self, r2: Array) -> Array:
        """The correlation at squared scaled distances `r2`, elementwise."""
        raise NotImplementedError(f"{type(self).__name__} must define profile(self, r2).")

    def evaluate(self, x: Array, z: Array) -> Array:
        return self._between(x[None], z[None])[0, 0]

    def _gram(self, X: Array, Z: Array) -> Array:
        return self._between(self._select(X), self._select(Z))

    def _between(self, X: Array, Z: Array) -> Array:
        self._check_per_input("lengthscale", X.shape[1])
        return self.variance * self.profile(squared_distances(X, Z, self.lengthscale))

    def _variances(self, X: Array) -> Array:
        return self.variance * self.profile(jnp.zeros(len(X), X.dtype))

    def _precisions(self, key: Array, count: int) -> Array | None:
        """Draws of τ such that the profile is E[exp(-τ r² / 2)], where that is known."""
        return None

    def _features(self, key: Array, count: int, origin: Array) -> Features:
        keys, centre = jax.random.split(key, 3), self._select(origin[None])
        if (precisions := self._precisions(keys[0], count)) is None:
            return super()._features(key, count, origin)
        directions = jax.random.normal(keys[1], (count, centre.size), origin.dtype)
        frequencies = safe_sqrt(precisions)[:, None] * directions / self.lengthscale
        return self._waves(keys[2], frequencies, lambda X: self._select(X) - centre)

    def _guessed_shape(self, free: Self, guess: Guess) -> dict[str, Array]:
        if not free.lengthscale:
            return {}
        X = self._select(guess.X)
        self._check_per_input("lengthscale", X.shape[1])
        return {"lengthscale": guess.first * guess.extent(X, self.lengthscale.ndim)}

    def _matern_precisions(self, key: Array, count: int, degrees: int) -> Array:
        return 1 / jnp.mean(jax.random.normal(key, (degrees, count), self.variance.dtype) ** 2, 0)


class RBF(Radial):
    """variance · exp(-r²/2), with r = |(x - z) / lengthscale|.

    `lengthscale` is a scalar or (d,), one for each active input.

    >>> print(gj.kernels.RBF(lengthscale=[1, 2])([[0, 0]], [[1, 2]]))
    [[0.3679]]
    """

    def profile(self, r2: Array) -> Array:
        return jnp.exp(-r2 / 2)

    def _precisions(self, key: Array, count: int) -> Array:
        return jnp.ones(count, self.variance.dtype)


class Matern12(Radial):
    """variance · exp(-r), with r = |(x - z) / lengthscale|; `lengthscale` is a scalar or (d,).

    It has a corner at r = 0, where its derivatives in x are taken as 0.

    >>> print(gj.kernels.Matern12()([0], [1]))
    [[0.3679]]
    """

    def profile(self, r2: Array) -> Array:
        return _matern12(r2)

    def _precisions(self, key: Array, count: int) -> Array:
        return self._matern_precisions(key, count, 1)


class Matern32(Radial):
    """variance · (1 + √3 r) exp(-√3 r), with r and the shapes as for `RBF`.

    >>> print(gj.kernels.Matern32()([0], [1]))
    [[0.4834]]
    """

    def profile(self, r2: Array) -> Array:
        return _matern32(3 * r2)

    def _precisions(self, key: Array, count: int) -> Array:
        return self._matern_precisions(key, count, 3)


class Matern52(Radial):
    """variance · (1 + √5 r + 5r²/3) exp(-√5 r), with r and the shapes as for `RBF`.

    >>> print(gj.kernels.Matern52()([0], [1]))
    [[0.524]]
    """

    def profile(self, r2: Array) -> Array:
        return _matern52(5 * r2)

    def _precisions(self, key: Array, count: int) -> Array:
        return self._matern_precisions(key, count, 5)


class RationalQuadratic(Radial):
    """variance · (1 + r² / (2 alpha))^-alpha, with r and the shapes as for `RBF`.

    >>> print(gj.kernels.RationalQuadratic(alpha=2)([0], [2]))
    [[0.25]]
    """

    alpha: Array = field(POSITIVE, max_rank=0, default=1.0)

    def profile(self, r2: Array) -> Array:
        return jnp.exp(-self.alpha * jnp.log1p(r2 / (2 * self.alpha)))

    def _precisions(self, key: Array, count: int) -> Array:
        return jax.random.gamma(key, self.alpha, (count,), self.alpha.dtype) / self.alpha


# As a function of t = 2νr², each Matérn profile has the next rougher one as its derivative.
# The chain rule through √t would instead give 0 or NaN at zero distance.


def _matern12(t: Array) -> Array:
    return jnp.exp(-safe_sqrt(t))


@jax.custom_jvp
def _matern32(t: Array) -> Array:
    return (1 + safe_sqrt(t)) * _matern12(t)


@_matern32.defjvp
def _matern32_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _matern32(*primals), -_matern12(*primals) / 2 * tangents[0]


@jax.custom_jvp
def _matern52(t: Array) -> Array:
    return (1 + safe_sqrt(t) + t / 3) * _matern12(t)


@_matern52.defjvp
def _matern52_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _matern52(*primals), -_matern32(*primals) / 6 * tangents[0]
