"""The training data of a Gaussian process: conversion, checks and masking."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import (
    NON_NEGATIVE,
    REAL,
    ArrayLike,
    Data,
    as_mask,
    as_numbers,
    cast,
    check_domain,
    check_narrowing,
    check_not_missing,
    float_type,
    is_traced,
    narrows,
    spread,
)
from gaussjax._conditioning import Mask
from gaussjax.kernels.base import Kernel, as_points, narrow_points

TrainingData = tuple[Data, Data, Data | None, Data | None]
"""X (..., n, d), and y, observed and y_variance, each (..., n)."""


def as_training_data(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    observed: ArrayLike,
    y_variance: ArrayLike,
    beside: Array | None = None,
) -> TrainingData:
    """`beside` holds earlier points, whose columns and precision these must share."""
    dtype = float_type(X, y) if beside is None else beside.dtype
    points = as_points("X", X, None if beside is None else beside.shape[-1])
    targets = _per_point("y", as_numbers("y", y), points)
    mask = None if observed is None else _per_point("observed", as_mask(observed), points)
    variances = None
    if y_variance is not None:
        variances = cast(as_numbers("y_variance", y_variance), dtype)
        if variances.ndim == 0:
            variances = variances.reshape(1).repeat(points.shape[-2])
        variances = _per_point("y_variance", variances, points)
    if narrows(targets, dtype) and not is_traced(mask):
        seen = targets if mask is None else np.where(mask, targets, np.nan)
        check_narrowing("y", seen, spread(seen, -1))
    points = narrow_points("X", points, dtype, kernel, mask, beside)
    return points, cast(targets, dtype), mask, variances


def _per_point(name: str, values: Data, X: Data) -> Data:
    count = X.shape[-2]
    if values.shape[-1:] == (count,) and values.shape != (1, 1):
        return values
    if values.shape[-2:] == (count, 1):
        return values[..., 0]
    raise ValueError(
        f"{name} must have shape (..., {count}), one entry for each row of X (read as {X.shape}), "
        f"got {values.shape}. Batch axes come first; a batch of one-input X is (..., n, 1)."
    )


def check_values(X: Data, y: Data, observed: Data | None, y_variance: Data | None) -> None:
    if not is_traced(observed):
        remedy = "To leave such rows out, pass observed=np.isfinite(X).all(-1), with X as (n, d)."
        check_domain(
            "X", X, REAL, None if observed is None else np.asarray(observed)[..., None], remedy
        )
    check_not_missing("y", y, observed)
    if y_variance is not None:
        check_domain("y_variance", y_variance, NON_NEGATIVE, observed)


def hide_points(X: Array, observed: Mask) -> Array:
    """Replace unobserved rows by an observed one, where any kernel or mean is defined."""
    if observed is None or len(X) == 0:
        return X
    stand_in = jnp.where(observed.any(), lax.stop_gradient(X)[jnp.argmax(observed)], 1)
    return jnp.where(observed[:, None], X, stand_in)
