"""Points and data sets for an exponential family: conversion, checks and masking.

A point is an array, or a tuple of them where it has parts, and `ranks` has the same form.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._checks import (
    NON_NEGATIVE,
    REAL,
    ArrayLike,
    as_floats,
    as_mask,
    as_numbers,
    cast,
    check_domain,
    check_narrowing,
    float_type,
    is_traced,
    narrows,
    spread,
)
from gaussjax._linalg import matmul, row_at, symmetrised


def parts_of(name: str, value: Any, ranks: Any) -> list[Any]:
    if not isinstance(ranks, tuple):
        return [value]
    if not isinstance(value, tuple | list) or len(value) != len(ranks):
        raise ValueError(
            f"{name} must be a tuple of {len(ranks)} arrays for this family, got {value!r}."
        )
    return list(value)


def as_parts(name: str, value: Any, ranks: Any, extra_rank: int = 0) -> Any:
    """`value` as arrays in the form of `ranks`, in the precision in which they came."""
    arrays = [as_numbers(name, part) for part in parts_of(name, value, ranks)]
    for array, rank in zip(arrays, jax.tree.leaves(ranks), strict=True):
        if array.ndim < rank + extra_rank:
            first = ", of which the first is the sample" * extra_rank
            raise ValueError(
                f"{name} must have at least {rank + extra_rank} axes{first}, got {array.shape}."
            )
    return tuple(arrays) if isinstance(ranks, tuple) else arrays[0]


def average(values: Array, weights: Array) -> Array:
    """The weighted mean over axis 0."""
    weights = weights.reshape(-1, *[1] * (values.ndim - 1))
    return (weights * values).sum(0) / weights.sum()


def first_sample(x: Any) -> Any:
    return jax.tree.map(lambda part: row_at(part, jnp.int32(0)), x)


def centre(values: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and the deviations from it, with a second pass for data far from zero."""
    rough = jax.lax.stop_gradient(average(values, weights))
    correction = average(values - rough, weights)
    return rough + correction, values - rough - correction


def scatter(vectors: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean of the rows, and Σₙ weights[n] dₙ dₙᵀ over their deviations from it."""
    mean, deviations = centre(vectors, weights)
    return mean, symmetrised(matmul(deviations.T, weights[:, None] * deviations))


class Samples(NamedTuple):
    """Data x (n, ..., point), with weights and a mask (n, ...)."""

    x: Any
    weights: Any
    observed: Any

    @staticmethod
    def of(
        x: Any, ranks: Any, weights: ArrayLike, observed: ArrayLike, default: Any = float
    ) -> "Samples":
        dtype = float_type(*parts_of("x", x, ranks), default=default)
        points = as_parts("x", x, ranks, extra_rank=1)
        first, rank = jax.tree.leaves(points)[0], jax.tree.leaves(ranks)[0]
        mask = None if observed is None else as_mask(observed)
        if rank and mask is not None and mask.shape == first.shape:
            raise ValueError(
                f"observed marks whole samples, so it must lack the last {rank} axes of x "
                f"{first.shape}. Pass observed=~np.isnan(x).any(-1)."
            )
        weights = None if weights is None else as_floats("weights", weights, dtype)
        for name, array in [
            ("weights", weights),
            ("observed", mask),
            *(("x", p) for p in jax.tree.leaves(points)),
        ]:
            if array is not None and array.shape[:1] != first.shape[:1]:
                raise ValueError(
                    f"{name} must have {len(first)} entries on axis 0, got {array.shape}."
                )
        samples = Samples(points, weights, mask)
        for part, seen in samples.seen_parts(ranks):
            if narrows(part, dtype):
                values = np.where(seen, part, np.nan)
                check_narrowing("x", values, spread(values, 0))
        return samples._replace(x=jax.tree.map(lambda part: cast(part, dtype), points))

    def seen_parts(self, ranks: Any) -> list[tuple[Any, Any]]:
        """Each concrete part of x, with a mask that broadcasts against it."""
        if is_traced(self.observed):
            return []
        pairs: list[Any] = []
        for part, rank in zip(jax.tree.leaves(self.x), jax.tree.leaves(ranks), strict=True):
            if self.observed is None:
                pairs.append((part, True))
            elif not is_traced(part):
                seen = np.asarray(self.observed)[(..., *[None] * rank)]
                size = max(part.ndim, seen.ndim)
                pairs.append(
                    tuple(
                        np.expand_dims(a, tuple(range(1, 1 + size - a.ndim))) for a in (part, seen)
                    )
                )
        return pairs

    def check(self, ranks: Any) -> None:
        for part, seen in self.seen_parts(ranks):
            mask = "~np.isnan(x)" + ".any(-1)" * jax.tree.leaves(ranks)[0]
            check_domain("x", part, REAL, seen, f"If NaN marks missing data, pass observed={mask}.")
        if self.weights is not None and self.observed is None:
            check_domain("weights", self.weights, NON_NEGATIVE)

    def batch_first(self, ranks: Any) -> "Samples":
        """The sample axis moved behind the batch axes, for `lifted`."""
        x = jax.tree.map(lambda part, rank: jnp.moveaxis(part, 0, -1 - rank), self.x, ranks)
        return Samples(x, *jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), self[1:]))

    @staticmethod
    def ranks(ranks: Any) -> "Samples":
        """The ranks of the result of `batch_first`."""
        return Samples(jax.tree.map(lambda rank: rank + 1, ranks), 1, 1)

    def masked(self, stand_in: Any) -> tuple[Any, Array]:
        """One data set, in which an unobserved sample is `stand_in` with weight zero."""
        first = jax.tree.leaves(self.x)[0]
        weights = jnp.ones(len(first), first.dtype) if self.weights is None else self.weights
        if self.observed is None:
            return self.x, weights

        def hidden(part: Array, other: Array) -> Array:
            return jnp.where(self.observed.reshape(-1, *[1] * (part.ndim - 1)), part, other)

        return jax.tree.map(hidden, self.x, stand_in), jnp.where(self.observed, weights, 0)

    def an_observed_sample(self) -> Any:
        if self.observed is None:
            return None
        return jax.tree.map(
            lambda part: row_at(jax.lax.stop_gradient(part), jnp.argmax(self.observed)), self.x
        )
