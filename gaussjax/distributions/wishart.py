"""The Wishart distribution of a positive definite matrix."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import POSITIVE, REAL, ArrayLike, Domain, check_domain
from gaussjax._linalg import Cholesky, diagonal, total
from gaussjax._newton import converge, implicit
from gaussjax._pytree import field, in_domain
from gaussjax._special import (
    deviance,
    digamma,
    digamma_remainder,
    log_gamma,
    log_gamma_remainder,
    remainder_divergence,
)
from gaussjax.covariances import Full
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.gamma import Gamma
from gaussjax.distributions.samples import average, centre


class _Scale(Full):
    _ROLE = "scale"


def check_wishart(degrees: ArrayLike, scale: ArrayLike) -> None:
    size = _Scale(scale).dim
    check_domain("degrees", degrees, Domain(f"above d - 1 = {size - 1}", lambda v: v > size - 1))


def factorise(matrix: Array) -> Cholesky:
    """The factor of a matrix, valid if that is symmetric and positive definite."""
    return Full(matrix)._observe(None).factor


class Wishart(ExpFamily):
    """W(X | W, ν) ∝ |X|^((ν - d - 1) / 2) exp(-tr(W⁻¹X) / 2), with mean νW (PRML 2.155).

    `degrees` ν > d - 1 has shape (...), and the positive definite `scale` W has (..., d, d).
    η = (-W⁻¹ / 2, (ν - d - 1) / 2), u = (X, ln|X|) and h = 1.

    >>> print(gj.Wishart(3, np.eye(2)).variance)
    [[6. 3.]
     [3. 6.]]
    """

    degrees: Array = field(POSITIVE, rank=0)
    scale: Array = field(REAL, rank=2)

    event_rank = 2
    _SUPPORT = "be symmetric and positive definite"
    _NATURAL_RANKS = (2, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_wishart(self.degrees, self.scale)

    def u(self, x: Array) -> tuple[Array, Array]:
        return x, factorise(x).log_det()

    @property
    def _dim(self) -> int:
        return self.scale.shape[-1]

    def _sizes(self) -> tuple[int, ...]:
        return (self._dim,)

    def _is_valid(self) -> Array:
        return in_domain(self) & (self.degrees > self._dim - 1) & factorise(self.scale).valid

    def _offsets(self) -> Array:
        return jnp.arange(self._dim, dtype=self.scale.dtype) / 2

    def _shapes(self) -> Array:
        """The gamma shapes of the squared diagonal of Bartlett's decomposition."""
        return self.degrees[..., None] / 2 - self._offsets()

    def _log_pi_term(self) -> float:
        return self._dim * (self._dim - 1) / 4 * math.log(math.pi)

    def _log_det_of_twice_scale(self) -> Array:
        return factorise(self.scale).log_det() + self._dim * math.log(2)

    def _natural(self) -> tuple[Array, Array]:
        return -factorise(self.scale).inverse() / 2, (self.degrees - (self._dim + 1)) / 2

    @classmethod
    def _from_natural(cls, eta: Any) -> Self:
        return cls(2 * eta[1] + (len(eta[0]) + 1), factorise(-2 * eta[0]).inverse())

    def _log_normalizer(self) -> Array:
        return (
            self.degrees / 2 * self._log_det_of_twice_scale()
            + total(log_gamma(self._shapes()))
            + self._log_pi_term()
        )

    def _mean_parameters(self) -> tuple[Array, Array]:
        return self._mean(), total(digamma(self._shapes())) + self._log_det_of_twice_scale()

    @classmethod
    def _from_mean_parameters(cls, m: Any) -> Self:
        return cls._from_gap(m[0], factorise(m[0]).log_det() - m[1])

    @classmethod
    def _estimate(cls, x: Array, weights: Array) -> Self:
        mean, _ = centre(x, weights)
        factor = factorise(mean)

        def divergence(x: Array) -> Array:
            squares, across = _relative(x, factor)
            return total(deviance(jnp.ones_like(squares), squares)) + across

        return cls._from_gap(mean, average(jax.vmap(divergence)(x), weights))

    @classmethod
    def _from_gap(cls, mean: Array, gap: Array) -> Self:
        """From E[X] and ln|E[X]| - E[ln|X|]."""
        size = len(mean)
        degrees = 2 * _least_shape(gap, size) + (size - 1)
        return cls(degrees, mean / degrees)

    def _in_support(self, x: Array) -> Array:
        return factorise(jax.lax.stop_gradient(x)).valid

    def _inside_point(self, x: Array) -> Array:
        return jnp.eye(len(x), dtype=x.dtype)

    def _log_prob(self, x: Array) -> Array:
        squares, across = _relative(x, factorise(self.scale))
        shapes = self._shapes()
        along = (
            self._offsets() * jnp.log(squares / 2)
            - deviance(shapes, squares / 2)
            - log_gamma_remainder(shapes)
        )
        return (
            total(along)
            - across / 2
            - (self._dim + 1) / 2 * factorise(x).log_det()
            - self._log_pi_term()
        )

    def _mean(self) -> Array:
        return self.degrees * self.scale

    def _variance(self) -> Array:
        return self.degrees * (
            self.scale**2 + jnp.outer(diagonal(self.scale), diagonal(self.scale))
        )

    def _entropy(self) -> Array:
        a = self._shapes()
        shares = (
            self._offsets() * (1 - jnp.log(a))
            + log_gamma_remainder(a)
            - self.degrees / 2 * digamma_remainder(a)
        )
        return (
            total(shares) + (self._dim + 1) / 2 * self._mean_parameters()[1] + self._log_pi_term()
        )

    def _kl_divergence(self, q: Self) -> Array:
        squares, across = _relative(self.scale, factorise(q.scale))
        offsets, a, c = self._offsets(), self.degrees / 2, q.degrees / 2
        # deviance(c - offsets, a - offsets) - deviance(c, a), without its cancellation.
        shifted = q._shapes() * (
            jnp.log1p(-offsets / c) - jnp.log1p(-offsets / a)
        ) - offsets * jnp.log(c / a)
        return (
            total(
                deviance(c, a * squares)
                + shifted
                + remainder_divergence(q._shapes(), self._shapes())
            )
            + a * across
        )

    def _sample_root(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Lower-triangular roots of draws, by Bartlett's decomposition."""
        size, dtype, (first, second) = self._dim, self.scale.dtype, jax.random.split(key)
        squares = Gamma(self._shapes(), jnp.asarray(0.5, dtype))._sample(first, (*shape, size))
        roots = jnp.sqrt(squares)
        bartlett = jnp.tril(jax.random.normal(second, (*shape, size, size), dtype), -1) + roots[
            ..., None
        ] * jnp.eye(size, dtype=dtype)
        lower = lifted(matrix=2)(lambda matrix: factorise(matrix).dense())(self.scale)
        return jnp.matmul(lower, bartlett, precision="highest")

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return squared(self._sample_root(key, shape))


def squared(root: Array) -> Array:
    return jnp.matmul(root, root.mT, precision="highest")


def _relative(matrix: Array, reference: Cholesky) -> tuple[Array, Array]:
    """For the triangular Z = L⁻¹ chol(matrix), its squared diagonal and its other squares' sum."""
    z = reference.whiten(factorise(matrix).dense().T)
    return diagonal(z) ** 2, total(total(jnp.triu(z, 1) ** 2))


def _least_shape(gap: Array, size: int) -> Array:
    """The t = (ν - d + 1) / 2 for which ln|E[X]| - E[ln|X|] = `gap`."""

    def gap_and_slope(t: Array) -> tuple[Array, Array]:
        def gap_at(t: Array) -> Array:
            above = jnp.arange(size, dtype=t.dtype) / 2
            return total(jnp.log1p(above[::-1] / (t + above)) - digamma_remainder(t + above))

        return jax.jvp(gap_at, (t,), (jnp.ones_like(t),))

    def solve(gap: Array) -> Array:
        def step(t: Array) -> tuple[Array, Array]:
            # The gap is nearly a power of t, so take Newton's step in their logarithms.
            value, slope = gap_and_slope(t)
            change = jnp.clip(jnp.log(gap / value) * value / (t * slope), -2, 2)
            return t * jnp.exp(change), change

        return converge(step, size * (size + 1) / (4 * gap))

    return implicit(solve, lambda t, d_gap: d_gap / gap_and_slope(t)[1])(gap)
