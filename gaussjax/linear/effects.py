"""Random effects, and the relationship matrix of a pedigree."""

import graphlib
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import (
    FIXED,
    NON_NEGATIVE,
    SEMIDEFINITE,
    ArrayLike,
    as_floats,
    as_numbers,
    check_domain,
    is_traced,
    poison,
)
from gaussjax._linalg import diagonal, lanes, symmetric_entries
from gaussjax._pytree import Pytree, field, static
from gaussjax.covariances import Full


def as_codes(name: str, groups: ArrayLike) -> Any:
    remedy = "For labels, pass np.unique(labels, return_inverse=True)[1]."
    try:
        codes = as_numbers(name, groups)
    except ValueError:
        raise ValueError(f"{name} must hold integer codes. {remedy}") from None
    whole = codes.dtype.kind in "iub" or (
        not is_traced(codes) and np.all(np.asarray(codes) % 1 == 0)
    )
    if codes.ndim != 1 or not whole:
        raise ValueError(
            f"{name} must be integer codes (n,), got {codes.dtype}{codes.shape}. {remedy}"
        )
    if isinstance(codes, Array) and codes.dtype == jnp.int32:
        return codes
    if is_traced(codes):
        return codes.astype(jnp.int32)
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.clip(np.asarray(codes), -1, np.int64(2**31 - 1)).astype(np.int32))


class RandomEffect(Pytree):
    """Row i gets design[i] · u[groups[i]], where each level's u is N(0, covariance).

    Args:
        groups: Integer codes (n,), from 0.
        covariance: A variance, or (k, k) for a `design` with k columns. It may be singular.
        design: (n,) or (n, k). Without it, the effect is a random intercept.
        relationship: A known (levels, levels) matrix A that correlates the levels, so that
            Cov[u[a], u[b]] = A[a, b] · covariance.
        levels: Their number. It defaults to the size of A or to the largest code plus one, and
            is needed if the codes are traced.

    >>> gj.RandomEffect([0, 0, 1], design=[[1, 0], [1, 1], [1, 0]]).covariance.shape
    (2, 2)
    """

    groups: Array
    covariance: Array = field(SEMIDEFINITE, default=1.0)
    design: Array | None = field(FIXED, default=None)
    relationship: Array | None = field(FIXED, rank=2, default=None)
    levels: int = static(default=None)

    def __post_init__(self) -> None:
        if vars(self).get("_batch_rank"):  # `replace` on a batch, whose parts were checked.
            return super().__post_init__()
        groups, covariance = (
            as_codes("groups", self.groups),
            as_floats("covariance", self.covariance),
        )
        shape = groups.shape if self.design is None else as_numbers("design", self.design).shape
        if shape[:1] != groups.shape or len(shape) > 2 or 0 in shape:
            raise ValueError(
                f"design must be (n,) or (n, k) for the n = {len(groups)} > 0 groups, got {shape}."
            )
        width = shape[1] if len(shape) == 2 else 1
        if covariance.shape not in ((), (width, width)):
            raise ValueError(
                f"covariance must be a variance or ({width}, {width}), for the columns of design; "
                f"got shape {covariance.shape}. For a batch, use jax.vmap."
            )
        if covariance.ndim == 0:
            check_domain("covariance", covariance, NON_NEGATIVE)
            covariance = (
                covariance * np.eye(width, dtype=covariance.dtype) if width > 1 else covariance
            )
        else:
            Full(covariance)
        self._set(groups=groups, covariance=covariance, levels=self._counted_levels(groups))
        return super().__post_init__()

    def _counted_levels(self, groups: Array) -> int:
        levels: Any = self.levels
        if self.relationship is not None:
            size = Full(as_floats("relationship", self.relationship)).dim
            if levels not in (None, size):
                raise ValueError(f"relationship must be ({levels}, {levels}), got size {size}.")
            levels = size
        if not is_traced(groups):
            least, most = np.asarray(groups).min(), np.asarray(groups).max()
            levels = most + 1 if levels is None else levels
            if least < 0 or most >= levels:
                raise ValueError(
                    f"groups must be codes from 0 to {levels - 1}, got {least} to {most}."
                )
        if not isinstance(levels, Integral):
            raise ValueError(
                f"levels must be a whole number, and is needed for traced groups; got {levels!r}."
            )
        return int(levels)

    @property
    def _width(self) -> int:
        """k. This serves a batch too, unlike the methods below."""
        is_matrix = self.covariance.ndim > self.groups.ndim - 1
        return self.covariance.shape[-1] if is_matrix else 1

    def _columns(self) -> Array:
        """The design (n, k)."""
        if self.design is None:
            return jnp.ones((len(self.groups), 1), self.covariance.dtype)
        return self.design.reshape(len(self.groups), -1)

    def _root(self, noise_variance: Array) -> Array:
        """Λ with Λ Λᵀ = covariance / noise_variance, or NaN if the effect is not valid.

        The diagonal is raised at rounding level. That changes no digit of a result, and gives Λ the
        derivatives that carry a gradient to a singular covariance.
        """
        ratio = jnp.atleast_2d(self.covariance) / noise_variance
        fixed, limits = lax.stop_gradient(ratio), jnp.finfo(ratio.dtype)
        whole = slice(0, len(ratio))
        ratio = symmetric_entries(ratio, diagonal(fixed))(whole, whole)
        largest = lax.stop_gradient(abs(self._columns()).max(0))
        floor = limits.tiny**0.3 / jnp.where(largest > 0, largest, 1) ** 2
        lift = 32 * (len(ratio) - 1) * limits.eps * diagonal(fixed) + floor
        valid = jnp.all((self.groups >= 0) & (self.groups < self.levels))
        return poison(lanes.cholesky((ratio + jnp.diag(lift))[..., None])[..., 0], valid)

    def _relationship_root(self) -> Array | None:
        """Rows R with RᵀR = A."""
        if self.relationship is None:
            return None
        return Full(self.relationship)._root().rows


def relationship_matrix(sires: ArrayLike, dams: ArrayLike) -> np.ndarray:
    """The additive relationship matrix A (q, q) of a pedigree, inbreeding included.

    `sires` and `dams` (q,) give each animal's parents by position, with -1 or NaN if unknown.
    Animals may come in any order. A[i, j] = (A[sire i, j] + A[dam i, j]) / 2 for an older j, and
    A[i, i] = 1 + A[sire i, dam i] / 2.

    >>> print(gj.relationship_matrix([-1, -1, 0], [-1, -1, 1])[2])
    [0.5 0.5 1. ]
    """
    columns = [
        np.nan_to_num(np.asarray(as_numbers("parents", a), float), nan=-1) for a in (sires, dams)
    ]
    size = columns[0].size
    if any(a.shape != (size,) or not np.isin(a, np.arange(-1, size)).all() for a in columns):
        raise ValueError(
            f"sires and dams must both be ({size},), and hold positions from 0 to {size - 1}, "
            "with -1 or NaN for an unknown parent."
        )
    parents = np.column_stack(columns).astype(int)
    ancestry = {animal: pair[pair >= 0].tolist() for animal, pair in enumerate(parents)}
    try:
        oldest_first = list(graphlib.TopologicalSorter(ancestry).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"An animal is its own ancestor: {error.args[1]}.") from None
    # The extra row, at index -1, is the unknown parent.
    matrix = np.zeros((size + 1, size + 1))
    for animal in oldest_first:
        sire, dam = parents[animal]
        matrix[animal] = matrix[:, animal] = (matrix[sire] + matrix[dam]) / 2
        matrix[animal, animal] = 1 + matrix[sire, dam] / 2
    return matrix[:-1, :-1]
