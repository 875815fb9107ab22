"""Starting values for fitting a mixed model, by the method of moments."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._conditioning import Mask
from gaussjax._linalg import Cholesky, matmul
from gaussjax._model import Starts
from gaussjax.linear.effects import RandomEffect


def _moment_estimates(effect: RandomEffect, residuals: Array, total: Array) -> tuple[Array, Array]:
    """Each design column's variance, were it alone, and its typical sum of squares in a level."""
    design = effect._columns()
    sizes = jax.ops.segment_sum(design**2, effect.groups, effect.levels)
    sums = jax.ops.segment_sum(
        design[..., None] * residuals.T[:, None], effect.groups, effect.levels
    )
    used = jnp.maximum((sizes > 0).sum(0), 1)
    explained = ((sums**2).mean(-1) / jnp.where(sizes > 0, sizes, 1)).sum(0)
    size = jnp.where(sizes.sum(0) > 0, sizes.sum(0) / used, 1)
    excess = jnp.maximum(explained / used - total, 0.2 * total)
    return excess / size / design.shape[1], size


def starts_for(model: Any, residuals: Array, observed: Mask, several: bool) -> Starts:
    """`residuals` (..., n) are those of ordinary least squares."""
    count = residuals.shape[-1]
    seen = 1 if observed is None else jnp.mean(observed, dtype=residuals.dtype)
    residuals = residuals.reshape(-1, count)
    total = jnp.mean(residuals**2) / seen
    total = jnp.where(total > 0, total, 1)
    estimates = [_moment_estimates(effect, residuals, total) for effect in model.effects]
    shares = [
        jnp.sum(variances * jnp.mean(effect._columns() ** 2, 0))
        for effect, (variances, _) in zip(model.effects, estimates, strict=True)
    ]
    noise = jnp.maximum(total - sum(shares), 0.1 * total)

    def start(covariances: list[Array], noise: Array) -> Any:
        pairs = zip(model.effects, covariances, strict=True)
        effects = tuple(e.replace(covariance=c.reshape(e.covariance.shape)) for e, c in pairs)
        return model.replace(effects=effects, noise_variance=noise)

    models = [start([jnp.diag(variances) for variances, _ in estimates], noise)]
    if several:
        # Equal shares, shaped by the design, which suits slopes on inputs far from zero.
        moments = (matmul(e._columns().T, e._columns()) / count for e in model.effects)
        share = total / (1 + len(model.effects))
        models.append(start([share * Cholesky.of_dense(m).inverse() for m in moments], share))

    # Units in which each coordinate has about the curvature n / 2 of the noise's logarithm.
    spreads = {}
    for index, (effect, (variances, size)) in enumerate(zip(model.effects, estimates, strict=True)):
        reliability = jnp.maximum(variances * size / (variances * size + noise), 0.3)
        unit = jnp.sqrt(variances * count / (4 * effect.levels)) / reliability
        spreads[f"effects.{index}.covariance"] = (
            unit[:, None] if effect.covariance.ndim else unit[0]
        )
    return Starts(models, spreads, curvature=residuals.size / 2)
