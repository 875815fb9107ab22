"""Averages of link functions over a Gaussian."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from gaussjax._linalg import Cholesky, inner, take, total
from gaussjax._special import safe_log, safe_sqrt, sigmoid

SOBOL_POINTS = 2048


def gauss_hermite(mean: Array, variance: Array, count: int = 32) -> tuple[Array, np.ndarray]:
    """Nodes and weights for a function that is smooth on the scale of the standard deviation."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    weights = (weights / weights.sum()).astype(mean.dtype)
    return mean + safe_sqrt(variance) * nodes.astype(mean.dtype), weights


def logit_of_expected_sigmoid(mean: Array, variance: Array) -> Array:
    """The logit of E[σ(f)] for f ~ N(mean, variance), to about 1e-6 of the rarer outcome.

    It is the chance that a logistic variable lies below f, so the sum can run over whichever of
    the two is narrower. Deep in a tail, E[σ(f)] = exp(mean + variance / 2) E[σ(-f - variance)].
    """
    low = jnp.where(mean > 0, -mean, mean)
    deep = low < -variance / 2
    centre = jnp.where(deep, -low - variance, low)

    narrow = variance < 1
    nodes, weights = gauss_hermite(centre, jnp.where(narrow, variance, 1), 20)
    grid = np.arange(-30, 20, 0.8, dtype=mean.dtype)
    density = 0.2 / np.cosh(grid / 2) ** 2
    over_logistic = jnp.sum(density * ndtr((centre - grid) / jnp.sqrt(jnp.maximum(variance, 0.5))))
    chance = jnp.where(narrow, jnp.sum(weights * sigmoid(nodes)), over_logistic)

    log_rare = safe_log(chance) + jnp.where(deep, low + variance / 2, 0)
    logit = log_rare - jnp.log1p(-jnp.exp(log_rare))
    return jnp.where(mean > 0, -logit, logit)


@functools.cache
def _normal_points(size: int) -> np.ndarray:
    from scipy import stats  # noqa: PLC0415 (it is slow to import)

    cells = stats.qmc.Sobol(size, scramble=False).random(SOBOL_POINTS)
    return stats.norm.ppf(cells + 0.5 / SOBOL_POINTS)


def expected_softmax(mean: Array, covariance: Array) -> Array:
    """Unnormalised logits of E[softmax(f)] for f ~ N(mean, covariance), to about 1e-3.

    Each class sums over fixed Sobol points, with its rivals in the order of their means, so that
    the order of the labels cannot matter.
    """
    count = len(mean)

    def gaps(own: Array) -> tuple[Array, Array]:
        rivals = jnp.argsort(jnp.where(jnp.arange(count) == own, jnp.inf, -mean))[:-1]
        contrast = jax.nn.one_hot(rivals, count, dtype=mean.dtype) - (jnp.arange(count) == own)
        return take(mean, rivals) - mean[own], inner(inner(contrast, covariance), contrast)

    def log_chance(own: Array) -> Array:
        centre, spread = gaps(own)
        draws = centre + inner(jnp.asarray(_normal_points(count - 1), mean.dtype), _root(spread))
        top = jax.lax.stop_gradient(draws.max(-1, initial=0))
        losses = top + jnp.log(jnp.exp(-top) + total(jnp.exp(draws - top[:, None])))
        return jax.nn.logsumexp(-losses)

    if count == 2:
        centre, spread = gaps(jnp.int32(0))
        return jnp.stack([0, logit_of_expected_sigmoid(centre[0], spread[0, 0])])
    return jax.vmap(log_chance)(jnp.arange(count))


def _root(covariance: Array) -> Array:
    """L, or zero where the data or the kernel leave no variance at all."""
    certain = jnp.all(covariance == 0)
    lower = Cholesky.of_dense(
        jnp.where(certain, jnp.eye(len(covariance), dtype=covariance.dtype), covariance)
    ).dense()
    return jnp.where(certain, 0, lower)
