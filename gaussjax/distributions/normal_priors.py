"""Joint distributions of a Gaussian's mean and precision, the conjugate priors of PRML 2.3.6."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import POSITIVE, REAL
from gaussjax._conditioning import LOG_TWO_PI, log_density
from gaussjax._linalg import all_finite, diagonal, dot, inner, solve
from gaussjax._pytree import field, in_domain
from gaussjax._special import deviance
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.gamma import Gamma
from gaussjax.distributions.samples import average, centre
from gaussjax.distributions.wishart import Wishart, check_wishart, factorise, squared


def _count_divergence(count: Array, other: Array) -> Array:
    return deviance(jnp.ones_like(count), other / count) / 2


def _reciprocal_if_positive(x: Array) -> Array:
    return jnp.where(x > 0, 1 / jnp.where(x > 0, x, 1), jnp.inf)


class NormalGamma(ExpFamily):
    """N(μ | m, 1 / (βλ)) · Gamma(λ | a, b), for a point x = (μ, λ) (PRML 2.154).

    The `location` m, the `count` β of observations that it is worth, the `shape` a and the `rate` b
    have shape (...). η = (βm, -β/2, a - 1/2, -b - βm²/2), u = (λμ, λμ², ln λ, λ) and h = (2π)^-½.

    >>> print(*gj.NormalGamma(location=1, count=2, shape=3, rate=6).mean)
    1.0 0.5
    """

    location: Array = field(REAL, rank=0)
    count: Array = field(POSITIVE, rank=0)
    shape: Array = field(POSITIVE, rank=0)
    rate: Array = field(POSITIVE, rank=0)

    event_rank = (0, 0)
    _SUPPORT = "be a finite mean and a positive precision"
    _NATURAL_RANKS = (0, 0, 0, 0)

    def u(self, x: Any) -> tuple[Array, ...]:
        mean, precision = x
        return precision * mean, precision * mean**2, jnp.log(precision), precision

    def log_h(self, x: Any) -> Array:
        return jnp.full_like(x[0], -LOG_TWO_PI / 2)

    def _gamma(self) -> Gamma:
        return Gamma(self.shape, self.rate)

    def _natural(self) -> tuple[Array, ...]:
        pull = self.count * self.location
        return pull, -self.count / 2, self.shape - 0.5, -self.rate - pull * self.location / 2

    @classmethod
    def _from_natural(cls, eta: Any) -> Self:
        location = eta[0] / (-2 * eta[1])
        return cls(location, -2 * eta[1], eta[2] + 0.5, -eta[3] - eta[0] * location / 2)

    def _log_normalizer(self) -> Array:
        return self._gamma()._log_normalizer() - jnp.log(self.count) / 2

    def _mean_parameters(self) -> tuple[Array, ...]:
        log_precision, precision = self._gamma()._mean_parameters()
        return (
            precision * self.location,
            1 / self.count + precision * self.location**2,
            log_precision,
            precision,
        )

    @classmethod
    def _from_mean_parameters(cls, m: Any) -> Self:
        gamma, location = Gamma._from_mean_parameters(m[2:]), m[0] / m[3]
        return cls(location, 1 / (m[1] - m[0] * location), gamma.shape, gamma.rate)

    @classmethod
    def _estimate(cls, x: Any, weights: Array) -> Self:
        means, precisions = x
        gamma = Gamma._estimate(precisions, weights)
        location, deviations = centre(means, weights * precisions)
        return cls(
            location, 1 / average(precisions * deviations**2, weights), gamma.shape, gamma.rate
        )

    def _in_support(self, x: Any) -> Array:
        return jnp.isfinite(x[0]) & POSITIVE.contains(x[1])

    def _inside_point(self, x: Any) -> Any:
        return jax.tree.map(jnp.ones_like, x)

    def _log_prob(self, x: Any) -> Array:
        mean, precision = x
        normal = log_density(
            -jnp.log(self.count * precision),
            self.count * precision * (mean - self.location) ** 2,
            1,
        )
        return normal + self._gamma()._log_prob(precision)

    def _mean(self) -> tuple[Array, Array]:
        return self.location, self._gamma()._mean()

    def _variance(self) -> tuple[Array, Array]:
        return self.rate / self.count * _reciprocal_if_positive(
            self.shape - 1
        ), self._gamma()._variance()

    def _entropy(self) -> Array:
        log_precision = jnp.log(self.count) + self._gamma()._mean_parameters()[0]
        return self._gamma()._entropy() + (1 + LOG_TWO_PI - log_precision) / 2

    def _kl_divergence(self, q: Self) -> Array:
        moved = q.count * self._gamma()._mean() * (self.location - q.location) ** 2 / 2
        return (
            self._gamma()._kl_divergence(q._gamma())
            + _count_divergence(self.count, q.count)
            + moved
        )

    def _sample(self, key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        precision = self._gamma()._sample(first, shape)
        noise = jax.random.normal(second, shape, precision.dtype)
        return self.location + noise / jnp.sqrt(self.count) / jnp.sqrt(precision), precision


class NormalWishart(ExpFamily):
    """N(μ | m, (βΛ)⁻¹) · Wishart(Λ | W, ν), for a point x = (μ, Λ) (PRML 2.157).

    The `location` m has shape (..., d), the `count` β and the `degrees` ν have (...), and the
    `scale` W has (..., d, d). η = (βm, -β/2, -(W⁻¹ + βmmᵀ)/2, (ν - d)/2),
    u = (Λμ, μᵀΛμ, Λ, ln|Λ|) and h = (2π)^(-d/2).

    >>> mean, precision = gj.NormalWishart([0, 0], 1, 3, np.eye(2)).sample(jax.random.key(0), (5,))
    >>> mean.shape, precision.shape
    ((5, 2), (5, 2, 2))
    """

    location: Array = field(REAL, rank=1)
    count: Array = field(POSITIVE, rank=0)
    degrees: Array = field(POSITIVE, rank=0)
    scale: Array = field(REAL, rank=2)

    event_rank = (1, 2)
    _SUPPORT = "be a finite mean and a positive definite precision"
    _NATURAL_RANKS = (1, 0, 2, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_wishart(self.degrees, self.scale)
        if self.scale.shape[-1] != self._dim:
            raise ValueError(
                f"location must have shape (..., {self.scale.shape[-1]}) like scale, "
                f"got {self.location.shape}."
            )

    def u(self, x: Any) -> tuple[Array, ...]:
        mean, precision = x
        pull = inner(mean, precision)
        return pull, dot(mean, pull), precision, factorise(precision).log_det()

    def log_h(self, x: Any) -> Array:
        return jnp.full_like(x[0][0], -self._dim * LOG_TWO_PI / 2)

    @property
    def _dim(self) -> int:
        return self.location.shape[-1]

    def _sizes(self) -> tuple[int, ...]:
        return (self._dim,)

    def _wishart(self) -> Wishart:
        return Wishart(self.degrees, self.scale)

    def _is_valid(self) -> Array:
        return in_domain(self) & self._wishart()._is_valid()

    def _natural(self) -> tuple[Array, ...]:
        pull, (matrix, power) = self.count * self.location, self._wishart()._natural()
        return pull, -self.count / 2, matrix - jnp.outer(pull, self.location) / 2, power + 0.5

    @classmethod
    def _from_natural(cls, eta: Any) -> Self:
        location = eta[0] / (-2 * eta[1])
        wishart = Wishart._from_natural(
            (eta[2] - eta[1] * jnp.outer(location, location), eta[3] - 0.5)
        )
        return cls(location, -2 * eta[1], wishart.degrees, wishart.scale)

    def _log_normalizer(self) -> Array:
        return self._wishart()._log_normalizer() - self._dim * jnp.log(self.count) / 2

    def _mean_parameters(self) -> tuple[Array, ...]:
        precision, log_det = self._wishart()._mean_parameters()
        pull = inner(self.location, precision)
        return pull, self._dim / self.count + dot(self.location, pull), precision, log_det

    @classmethod
    def _from_mean_parameters(cls, m: Any) -> Self:
        wishart, location = Wishart._from_mean_parameters(m[2:]), factorise(m[2]).solve(m[0])
        return cls(
            location, len(location) / (m[1] - dot(m[0], location)), wishart.degrees, wishart.scale
        )

    @classmethod
    def _estimate(cls, x: Any, weights: Array) -> Self:
        means, precisions = x
        wishart = Wishart._estimate(precisions, weights)
        origin, deviations = centre(means, weights)
        shift = factorise(wishart._mean()).solve(
            average(dot(precisions, deviations[:, None]), weights)
        )
        spread = average(jax.vmap(_quadratic)(precisions, deviations - shift), weights)
        return cls(origin + shift, len(origin) / spread, wishart.degrees, wishart.scale)

    def _in_support(self, x: Any) -> Array:
        return all_finite(x[0]) & factorise(jax.lax.stop_gradient(x[1])).valid

    def _inside_point(self, x: Any) -> Any:
        return jnp.zeros_like(x[0]), jnp.eye(self._dim, dtype=x[0].dtype)

    def _log_prob(self, x: Any) -> Array:
        mean, precision = x
        log_det = -factorise(precision).log_det() - self._dim * jnp.log(self.count)
        normal = log_density(
            log_det, self.count * _quadratic(precision, mean - self.location), self._dim
        )
        return normal + self._wishart()._log_prob(precision)

    def _mean(self) -> tuple[Array, Array]:
        return self.location, self._wishart()._mean()

    def _variance(self) -> tuple[Array, Array]:
        inflation = _reciprocal_if_positive(self.degrees - self._dim - 1) / self.count
        return inflation * diagonal(factorise(self.scale).inverse()), self._wishart()._variance()

    def _entropy(self) -> Array:
        log_det = self._dim * jnp.log(self.count) + self._wishart()._mean_parameters()[1]
        return self._wishart()._entropy() + (self._dim * (1 + LOG_TWO_PI) - log_det) / 2

    def _kl_divergence(self, q: Self) -> Array:
        moved = q.count * _quadratic(self._wishart()._mean(), self.location - q.location) / 2
        return (
            self._wishart()._kl_divergence(q._wishart())
            + self._dim * _count_divergence(self.count, q.count)
            + moved
        )

    def _sample(self, key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        root = self._wishart()._sample_root(first, shape)
        noise = jax.random.normal(second, root.shape[:-1], root.dtype)
        deviation = lifted(root=2, noise=1)(
            lambda root, noise: solve(root.T, noise, transposed=True)
        )(root, noise)
        return self.location + deviation / jnp.sqrt(self.count)[..., None], squared(root)


def _quadratic(matrix: Array, vector: Array) -> Array:
    return dot(vector, inner(vector, matrix))
