"""The compiled calls behind `ExpFamily`, which lift one member's calculations over a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import NON_NEGATIVE, flagged, float_type, poison
from gaussjax._linalg import check_fits
from gaussjax._pytree import astype
from gaussjax._sharding import summarising
from gaussjax._special import non_negative
from gaussjax.distributions.samples import Samples, first_sample

if TYPE_CHECKING:
    from gaussjax.distributions.family import ExpFamily


@jax.custom_jvp
def _poison_derivatives(tree: Any, valid: Array) -> Any:
    """`tree` itself. It reaches the parameters that a result happens not to depend on."""
    # Under `vmap`, a value must vary with whatever its derivative does.
    return jax.tree.map(lambda x: jnp.where(valid, x, x), tree)


@_poison_derivatives.defjvp
def _poison_derivatives_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return _poison_derivatives(*primals), poison(tangents[0], primals[1])


def _checked(function: Callable[..., Any], *members: ExpFamily) -> Any:
    """`function(*members)` in full precision: NaN in value and gradient unless they are valid."""
    with jax.default_matmul_precision("highest"):
        valid = functools.reduce(jnp.logical_and, (member._is_valid() for member in members))
        return poison(function(*_poison_derivatives(members, valid)), valid)


@functools.partial(flagged, static_argnums=0)
def compute(method: str, d: ExpFamily) -> Any:
    return lifted()(lambda d: _checked(getattr(type(d), method), d))(d)


@functools.partial(flagged, static_argnums=0)
def compute_at(method: str, d: ExpFamily, x: Any) -> Any:
    @lifted(x=d.event_rank)
    def at(d: ExpFamily, x: Any) -> Any:
        is_number = ~jnp.any(jnp.array([jnp.isnan(part).any() for part in jax.tree.leaves(x)]))
        return poison(_checked(lambda d: getattr(d, method)(x), d), is_number)

    return at(astype(d, jax.tree.leaves(x)[0].dtype), x)


@flagged
def kl_divergence(p: ExpFamily, q: ExpFamily) -> Array:
    @lifted()
    def divergence(p: ExpFamily, q: ExpFamily) -> Array:
        return non_negative(_checked(type(p)._kl_divergence, p, q))

    return divergence(*astype((p, q), float_type(*jax.tree.leaves((p, q)))))


@functools.partial(flagged, static_argnums=2)
def sample(d: ExpFamily, key: Array, sample_shape: tuple[int, ...]) -> Any:
    shape, dtype = sample_shape + d.batch_shape, float_type(*jax.tree.leaves(d))
    point = d._sizes()[:1] * max(jax.tree.leaves(d.event_rank))
    check_fits("Sampling", shape + point, dtype, 2, "Draw fewer samples at a time.")
    valid, d = lifted()(lambda d: (d._is_valid(), poison(d, d._is_valid())))(d)

    def spoil(draws: Array, rank: int) -> Array:
        flags = valid[(..., *[None] * rank)]
        # A class index cannot be NaN.
        return jnp.where(flags, draws, -1) if draws.dtype.kind == "i" else poison(draws, flags)

    return jax.tree.map(spoil, d._sample(key, shape), d.event_rank)


def _valid_or_nan(member: ExpFamily, dtype: np.dtype, valid: Any = True) -> ExpFamily:
    member = astype(member, dtype)
    return poison(member, valid & member._is_valid())


@functools.partial(flagged, static_argnums=(0, 1, 2))
def convert(family: type[ExpFamily], method: str, options: Any, value: Any, fixed: Any) -> Any:
    @lifted(value=family._natural_ranks(), fixed=0)
    def one(value: Any, fixed: Any) -> ExpFamily:
        with jax.default_matmul_precision("highest"):
            member = getattr(family, method)(value, **fixed, **dict(options))
        return _valid_or_nan(member, jax.tree.leaves(value)[0].dtype)

    return one(value, fixed)


@functools.partial(flagged, static_argnums=(0, 1))
def from_data(family: type[ExpFamily], options: Any, samples: Samples, fixed: Any) -> Any:
    @lifted(samples=Samples.ranks(family.event_rank), fixed=0)
    def estimate(samples: Samples, fixed: Any) -> ExpFamily:
        fixed = fixed | dict(options)
        x, weights = samples.masked(samples.an_observed_sample())
        with jax.default_matmul_precision("highest"):
            some = family._any_member(first_sample(x), **fixed)
            valid = jax.vmap(some._in_support)(x).all() & NON_NEGATIVE.contains(weights).all()
            return _valid_or_nan(family._estimate(x, weights, **fixed), weights.dtype, valid)

    if len(jax.tree.leaves(samples.x)[0]) == 0:
        raise ValueError("x must hold at least one sample on axis 0, got none.")
    return summarising(
        lambda s, fixed: estimate(s.batch_first(family.event_rank), fixed), samples, fixed
    )
