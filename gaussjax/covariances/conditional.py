"""A Gaussian given some of its coordinates, with a shortcut for large batches of tiny ones."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._conditioning import residual
from gaussjax._linalg import (
    UNROLL,
    add_up,
    agree,
    all_finite,
    any_member,
    eliminate,
    few_at_a_time,
    take,
)
from gaussjax.covariances.base import Covariance
from gaussjax.covariances.full import Full

_Known = tuple[Array, Array, Array, Array]
"""The mean, the values, their coordinates and the other coordinates."""


def conditional_moments(covariance: Covariance, *known: Array) -> tuple[Covariance, Array]:
    """The covariance and mean of the other coordinates. `known` is as in `_Known`."""
    if type(covariance) is Full and 0 < len(known[1]) < covariance.dim <= UNROLL:
        return few_at_a_time(
            _general, covariance, known, covariance.dim**2, unrolled=_entry_by_entry
        )
    return _general(covariance, known)  # type: ignore[arg-type]


def _general(covariance: Covariance, known: _Known) -> tuple[Covariance, Array]:
    mean, values, given, rest = known
    remaining, shift = covariance._conditional(rest, given)
    surprise = residual(values, take(mean, given))
    possible = all_finite(surprise) & covariance._marginal(given, rest)._admits(surprise, None)
    return remaining, poison(take(mean, rest) + shift(surprise), possible)


def _entry_by_entry(covariance: Full, known: _Known) -> tuple[Covariance, Array]:
    """`_general`, to which the whole batch falls back unless every member is clear."""
    mean, values, given, rest = known
    order, count = [*given, *rest], len(given)

    def at(array: Array, *positions: int) -> Array:
        starts = [order[i] for i in positions]
        return lax.dynamic_slice(
            array, starts, [1] * len(starts), allow_negative_indices=False
        ).reshape(())

    variances = [lax.optimization_barrier(at(covariance.matrix, i, i)) for i in range(len(order))]
    scale = [jnp.maximum(v, at(covariance._magnitude, i)) for i, v in enumerate(variances)]

    def entry(i: int, j: int) -> Array:
        if i == j:
            return variances[i]
        below, above = at(covariance.matrix, i, j), at(covariance.matrix, j, i)
        # The smaller variance stands in for the geometric mean, which would cost a root.
        return poison((below + above) / 2, agree(below, above, jnp.minimum(scale[i], scale[j])))

    result = eliminate(entry, scale, [values[i] - at(mean, i) for i in range(count)])
    means = lax.optimization_barrier(
        [at(mean, count + i) + shift for i, shift in enumerate(result.shift)]
    )
    remaining = lax.optimization_barrier([x for row in result.remaining for x in row])

    def assembled() -> tuple[Covariance, Array]:
        magnitude = [
            own + add_up(w * w * s for w, s in zip(slope, scale[:count], strict=True))
            for own, slope in zip(scale[count:], result.slope, strict=True)
        ]
        return Full(jnp.stack(remaining).reshape(len(rest), -1), jnp.stack(magnitude)), jnp.stack(
            means
        )

    clear = result.clear & jnp.isfinite(add_up([*means, *remaining]))
    return lax.cond(
        any_member(~clear),
        lambda: few_at_a_time(_general, covariance, known, 4 * len(order) ** 2),
        assembled,
    )
