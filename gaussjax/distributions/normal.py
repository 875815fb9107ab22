"""The univariate normal distribution."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import broadcast_batches
from gaussjax._checks import (
    NON_NEGATIVE,
    NOT_NAN,
    REAL,
    ArrayLike,
    Domain,
    as_numbers,
    as_sample_shape,
    broadcast,
    cast,
    check_domain,
    check_location,
    explained,
    flagged,
    float_type,
    poison,
)
from gaussjax._conditioning import log_density
from gaussjax._pytree import Pytree, astype, check_parameters, field
from gaussjax._special import safe_sqrt

_LEVEL = Domain("between 0 and 1", lambda p: (p >= 0) & (p < 1))


class Normal(Pytree):
    """N(x | mean, variance), independent over the broadcast shape of its parameters.

    A variance of zero is a point mass.

    >>> print(gj.Normal(mean=[0, 1], variance=4).stddev)
    [2. 2.]
    """

    mean: Array = field(REAL, rank=0)
    variance: Array = field(NON_NEGATIVE, rank=0)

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
        tail = cast(as_numbers("level", 1.0 - levels), self.mean.dtype)
        return self._run(_interval, tail)

    def log_prob(self, x: ArrayLike) -> Array:
        """-((x - mean)² / variance + ln(2π variance)) / 2, with `x` broadcast against the batch.

        >>> print(gj.Normal(0, 1).log_prob([0, 1]))
        [-0.9189 -1.4189]
        """
        dtype = float_type(x, default=self.mean.dtype)
        points = as_numbers("x", x)
        broadcast_batches([("the distribution", self.mean.shape), ("x", points.shape)])
        check_location("mean", self.mean, dtype, lambda: self.variance)
        check_location("x", points, dtype, lambda: self.variance)
        return self._run(
            _log_prob, cast(points, dtype), check=lambda: check_domain("x", points, NOT_NAN)
        )

    def sample(self, key: Array, sample_shape: int | tuple[int, ...] = ()) -> Array:
        """mean + stddev · z for standard normal z, of shape `sample_shape + batch_shape`.

        >>> gj.Normal([0, 1], 1).sample(jax.random.key(0), (5,)).shape
        (5, 2)
        """
        return self._run(_sample, key, as_sample_shape(sample_shape))

    def _run(
        self, compiled: Callable[..., Any], *args: Any, check: Callable[[], None] = lambda: None
    ) -> Any:
        def check_inputs() -> None:
            check_parameters(self)
            check()

        return explained(
            compiled(self, *args), check_inputs, "The result overflowed to NaN. Rescale the data."
        )

    def _checked(self) -> tuple[Array, Array]:
        valid = REAL.contains(self.mean) & NON_NEGATIVE.contains(self.variance)
        return poison((self.mean, self.variance), valid)


_stddev = jax.jit(safe_sqrt)


@flagged
def _interval(normal: Normal, tail: Array) -> tuple[Array, Array]:
    mean, variance = normal._checked()
    radius = poison(-jax.scipy.special.ndtri(tail / 2), (tail > 0) & (tail <= 1)) * safe_sqrt(
        variance
    )
    return mean - radius, mean + radius


@flagged
def _log_prob(normal: Normal, x: Array) -> Array:
    mean, variance = astype(normal, x.dtype)._checked()
    residual = x - mean
    extreme = ((variance == 0) & ~jnp.isnan(x)) | jnp.isinf(residual)
    safe_residual, safe_variance = (
        jnp.where(extreme, 0, residual),
        jnp.where(variance == 0, 1, variance),
    )
    density = log_density(
        jnp.log(safe_variance), safe_residual * (safe_residual / safe_variance), 1
    )
    return jnp.where(extreme, jnp.where(residual == 0, jnp.inf, -jnp.inf), density)


@functools.partial(flagged, static_argnums=2)
def _sample(normal: Normal, key: Array, sample_shape: tuple[int, ...]) -> Array:
    mean, variance = normal._checked()
    return mean + safe_sqrt(variance) * jax.random.normal(
        key, sample_shape + mean.shape, mean.dtype
    )
