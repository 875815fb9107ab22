"""The univariate normal distribution."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._batching import broadcast_batches
from gaussjax._checks import (
    NON_NEGATIVE,
    REAL,
    ArrayLike,
    Domain,
    as_numbers,
    broadcast,
    cast,
    check_domain,
    check_location,
    flagged,
    float_type,
    poison,
)
from gaussjax._conditioning import LOG_TWO_PI, log_density
from gaussjax._linalg import negative_tolerance
from gaussjax._pytree import field
from gaussjax._special import non_negative, safe_log, safe_sqrt
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.samples import average, centre

_LEVEL = Domain("between 0 and 1", lambda p: (p >= 0) & (p < 1))


class Normal(ExpFamily):
    """N(x | mean, variance), independent over the broadcast shape of its parameters.

    η = (mean / variance, -1 / (2 variance)), u = (x, x²) and h = (2π)^-½ (PRML 2.220-2.223).
    A variance of zero is a point mass.

    >>> print(gj.Normal(mean=[0, 1], variance=4).stddev)
    [2. 2.]
    """

    mean: Array = field(REAL, rank=0)
    variance: Array = field(NON_NEGATIVE, rank=0)

    _SUPPORT = "be finite"
    _NATURAL_RANKS = (0, 0)

    def __post_init__(self) -> None:
        dtype = float_type(self.mean, self.variance)
        mean, variance = as_numbers("mean", self.mean), as_numbers("variance", self.variance)
        shape = broadcast_batches([("mean", mean.shape), ("variance", variance.shape)])
        check_location("mean", mean, dtype, lambda: variance)
        self._set(
            mean=broadcast(cast(mean, dtype), shape),
            variance=broadcast(cast(variance, dtype), shape),
        )
        super().__post_init__()

    @property
    def stddev(self) -> Array:
        """√variance. At zero its derivative is taken as 0."""
        return _stddev(self.variance)

    def interval(self, level: ArrayLike = 0.95) -> tuple[Array, Array]:
        """The central interval of probability `level`: mean ∓ Φ⁻¹((1 + level) / 2) · stddev.

        >>> print(*gj.Normal([0], [1]).interval(0.95))
        [-1.96] [1.96]
        """
        levels = as_numbers("level", level)
        check_domain("level", levels, _LEVEL, remedy="Write 95% as 0.95.")
        # The tail keeps digits that a level near 1 would lose in float32.
        return self._explained(
            _interval(self, cast(as_numbers("level", 1.0 - levels), self.mean.dtype))
        )

    def u(self, x: Array) -> tuple[Array, Array]:
        return x, x**2

    def log_h(self, x: Array) -> Array:
        return jnp.full_like(x, -LOG_TWO_PI / 2)

    def _natural(self) -> tuple[Array, Array]:
        return poison((self.mean / self.variance, -0.5 / self.variance), self.variance > 0)

    @classmethod
    def _from_natural(cls, eta: Any) -> Self:
        variance = poison(-0.5 / eta[1], jnp.isfinite(eta[1]))
        return cls(eta[0] * variance, variance)

    def _log_normalizer(self) -> Array:
        return (self.mean * (self.mean / self.variance) + jnp.log(self.variance)) / 2

    def _mean_parameters(self) -> tuple[Array, Array]:
        return self.mean, self.variance + self.mean**2

    @classmethod
    def _from_mean_parameters(cls, m: Any) -> Self:
        variance = m[1] - m[0] ** 2
        return cls(
            m[0],
            poison(non_negative(variance), variance >= -negative_tolerance(variance.dtype) * m[1]),
        )

    @classmethod
    def _estimate(cls, x: Array, weights: Array) -> Self:
        mean, deviations = centre(x, weights)
        return cls(mean, average(deviations**2, weights))

    def _fisher(self) -> Array:
        mean, variance = self.mean, self.variance
        return variance * jnp.array([[1, 2 * mean], [2 * mean, 2 * variance + 4 * mean**2]])

    def _in_support(self, x: Array) -> Array:
        return jnp.isfinite(x)

    def _inside_point(self, x: Array) -> Array:
        return jax.lax.stop_gradient(self.mean)

    def _log_prob(self, x: Array) -> Array:
        residual, point_mass = x - self.mean, self.variance == 0
        variance = jnp.where(point_mass, 1, self.variance)
        density = log_density(jnp.log(variance), residual * (residual / variance), 1)
        return jnp.where(point_mass, jnp.where(residual == 0, jnp.inf, -jnp.inf), density)

    def _entropy(self) -> Array:
        return (safe_log(self.variance) + 1 + LOG_TWO_PI) / 2

    def _kl_divergence(self, q: Self) -> Array:
        gap, point_mass = self.mean - q.mean, q.variance == 0
        variance = jnp.where(point_mass, 1, q.variance)
        ratio = self.variance / variance
        divergence = (ratio - 1 - safe_log(ratio) + gap * (gap / variance)) / 2
        return jnp.where(
            point_mass & (self.variance == 0) & (gap == 0),
            0,
            jnp.where(point_mass, jnp.inf, divergence),
        )

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self.mean + safe_sqrt(self.variance) * jax.random.normal(key, shape, self.mean.dtype)

    def _check_points(self, x: Any, dtype: np.dtype) -> None:
        broadcast_batches([("the distribution", self.mean.shape), ("x", x.shape)])
        check_location("mean", self.mean, dtype, lambda: self.variance)
        check_location("x", x, dtype, lambda: self.variance)


_stddev = jax.jit(safe_sqrt)


@flagged
def _interval(normal: Normal, tail: Array) -> tuple[Array, Array]:
    valid = (
        REAL.contains(normal.mean)
        & NON_NEGATIVE.contains(normal.variance)
        & (tail > 0)
        & (tail <= 1)
    )
    mean, variance = poison((normal.mean, normal.variance), valid)
    radius = -jax.scipy.special.ndtri(tail / 2) * safe_sqrt(variance)
    return mean - radius, mean + radius
