"""Choosing coordinates of a vector."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._checks import ArrayLike, Data, as_numbers, is_traced


def _as_indices(name: str, indices: Any, dim: int) -> Data:
    """A list, slice, concrete mask or index array as a vector of indices, checked if concrete."""
    if isinstance(indices, slice):
        if any(end is not None and not -dim <= end <= dim for end in (indices.start, indices.stop)):
            raise ValueError(f"{name}={indices} is out of range for dimension {dim}.")
        return np.arange(*indices.indices(dim), dtype=np.int32)
    chosen = as_numbers(name, indices)
    if chosen.ndim > 1 or (chosen.dtype.kind not in "iub" and chosen.size):
        raise ValueError(
            f"{name} must be a list of integers, a slice or a boolean mask, got {chosen.dtype} of "
            f"shape {chosen.shape}. For indices that differ across a batch, use jax.vmap."
        )
    if is_traced(chosen):
        if chosen.dtype == bool:
            raise ValueError(
                f"{name} is a traced boolean mask, so the result would have no fixed size. Pass "
                "an index array, or use impute(x, observed) or log_prob(x, observed)."
            )
        return chosen.reshape(-1)
    chosen = np.asarray(chosen).reshape(-1)
    if chosen.dtype == bool:
        if len(chosen) != dim:
            raise ValueError(
                f"The mask {name} must have {dim} entries, one a coordinate, got {len(chosen)}."
            )
        return chosen.nonzero()[0].astype(np.int32)
    if len(chosen) and (int(chosen.max()) >= dim or int(chosen.min()) < -dim):
        bad = next(i for i in chosen.tolist() if not -dim <= i < dim)
        raise ValueError(
            f"{name} holds the index {bad}, out of range for dimension {dim}. Indices count from 0."
        )
    chosen = chosen.astype(np.int32) % max(dim, 1)
    if (counts := np.bincount(chosen)).max(initial=0) > 1:
        raise ValueError(
            f"{name} holds the repeated index {counts.argmax()}. List each coordinate once."
        )
    return chosen


class Partition(NamedTuple):
    """Chosen coordinates in their given order, and the others in ascending order.

    `valid` tells of traced indices whether they are in range and distinct.
    """

    chosen: ArrayLike
    others: ArrayLike
    valid: Array | None


def as_partition(name: str, indices: Any, dim: int) -> Partition:
    if dim <= 256 and isinstance(indices, list | tuple) and all(type(i) is int for i in indices):
        return _remembered(name, tuple(indices), dim)
    return _partition(name, indices, dim)


@functools.lru_cache(256)
def _remembered(name: str, indices: tuple[int, ...], dim: int) -> Partition:
    # Checking a list takes as long as conditioning a small Gaussian.
    return _partition(name, indices, dim)


def _partition(name: str, indices: Any, dim: int) -> Partition:
    chosen = _as_indices(name, indices, dim)
    if isinstance(chosen, np.ndarray):
        free = np.ones(dim, bool)
        free[chosen] = False
        return Partition(chosen, free.nonzero()[0].astype(np.int32), None)
    if len(chosen) > dim:
        raise ValueError(
            f"{name} has {len(chosen)} indices for dimension {dim}, so some are repeated."
        )
    wide = chosen.astype(int)
    in_range = (wide < dim) & (wide >= (0 if chosen.dtype.kind == "u" else -dim))
    wrapped = (wide % max(dim, 1)).astype(jnp.int32)
    unchosen = jnp.ones(dim, bool).at[wrapped].set(False)
    others = jnp.nonzero(unchosen, size=dim - len(chosen))[0].astype(jnp.int32)
    return Partition(wrapped, others, in_range.all() & (unchosen.sum() == len(others)))
