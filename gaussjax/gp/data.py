"""The training data of a Gaussian process: conversion, checks, masking and extension."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._batching import lifted
from gaussjax._checks import (
    NON_NEGATIVE,
    REAL,
    ArrayLike,
    Data,
    as_mask,
    as_numbers,
    cast,
    check_domain,
    check_not_missing,
    float_type,
    is_traced,
    narrow_targets,
    per_point,
)
from gaussjax.kernels.base import Kernel, as_points, narrow_points

TrainingData = tuple[Data, Data, Data | None, Data | None]
"""X (..., n, d), and y, observed and y_variance, each (..., n)."""


def as_training_data(
    kernel: Kernel | None,
    X: ArrayLike,
    y: ArrayLike,
    observed: ArrayLike,
    y_variance: ArrayLike,
    beside: Array | None = None,
) -> TrainingData:
    """`beside` holds earlier points, whose columns and precision these must share."""
    dtype = float_type(X, y) if beside is None else beside.dtype
    points = as_points("X", X, None if beside is None else beside.shape[-1])
    targets = per_point("y", as_numbers("y", y), points)
    mask = None if observed is None else per_point("observed", as_mask(observed), points)
    variances = None
    if y_variance is not None:
        variances = cast(as_numbers("y_variance", y_variance), dtype)
        variances = per_point("y_variance", variances, points, allow_scalar=True)
    targets = narrow_targets("y", targets, dtype, mask, -1)
    return narrow_points("X", points, dtype, kernel, mask, beside), targets, mask, variances


def check_values(X: Data, y: Data, observed: Data | None, y_variance: Data | None = None) -> None:
    if not is_traced(observed):
        remedy = "To leave such rows out, pass observed=np.isfinite(X).all(-1), with X as (n, d)."
        check_domain(
            "X", X, REAL, None if observed is None else np.asarray(observed)[..., None], remedy
        )
    check_not_missing("y", y, observed)
    if y_variance is not None:
        check_domain("y_variance", y_variance, NON_NEGATIVE, observed)


def written(old: Array, new: Array, start: Any, size: int, rank: int = 1) -> Array:
    """`old`, padded to `size` rows, with the rows `new` from `start` on."""

    @lifted(old=rank, new=rank, start=0)
    def write(old: Array, new: Array, start: Array) -> Array:
        padded = jnp.pad(old, [(0, size - len(old))] + [(0, 0)] * (rank - 1))
        return lax.dynamic_update_slice_in_dim(padded, new, start, 0)

    return write(old, new, start)


def joined(old: Any, new: Any, default: Any, counts: tuple[int, int], start: Any, size: int) -> Any:
    """`written` for values that either side may lack."""
    if old is None and new is None:
        return None
    old, new = (
        jnp.full(n, default) if a is None else a for a, n in zip((old, new), counts, strict=True)
    )
    return written(old, new, start, size)
