"""Maps between a parameter's domain and the real numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._checks import NEGATIVE, NON_NEGATIVE, NOT_NAN, POSITIVE, REAL, SEMIDEFINITE
from gaussjax._linalg import lanes
from gaussjax._pytree import Leaf
from gaussjax.covariances.full import SymmetricMatrix
from gaussjax.distributions.bernoulli import PROBABILITY
from gaussjax.distributions.categorical import LOGITS, SIMPLEX


class Transform(NamedTuple):
    """Of the free values, a logarithm has the domain's edge at its limits, and a root at zero."""

    to_free: Callable[[Any], Array]
    to_natural: Callable[[Any], Array]
    is_log: Callable[[Array], Array] = lambda free: jnp.ones(free.shape, bool)
    is_root: Callable[[Array], Array] = lambda free: jnp.zeros(free.shape, bool)


def _is_diagonal(matrix: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=bool), matrix.shape)


def _to_log_cholesky(matrix: Array) -> Array:
    """The logs of the pivots, and below them each row of L over its pivot: free of units."""
    lower = jnp.linalg.cholesky(matrix)
    pivots = jnp.diagonal(lower, 0, -2, -1)[..., None]
    return jnp.where(_is_diagonal(lower), 2 * jnp.log(pivots), lower / pivots)


def _from_log_cholesky(free: Array) -> Array:
    pivots = jnp.exp(jnp.diagonal(free, 0, -2, -1) / 2)[..., None]
    lower = pivots * jnp.where(_is_diagonal(free), 1, jnp.tril(free))
    return jnp.matmul(lower, lower.mT, precision="highest")


def _to_factor(covariance: Array) -> Array:
    if np.ndim(covariance) < 2:
        return jnp.sqrt(covariance)
    matrices = jnp.moveaxis(covariance.reshape(-1, *covariance.shape[-2:]), 0, -1)
    upper = lanes.echelon(matrices, 8 * jnp.finfo(matrices.dtype).eps * lanes.diagonal(matrices))[0]
    return upper.T.reshape(covariance.shape)


def _from_factor(free: Array) -> Array:
    if np.ndim(free) < 2:
        return free**2
    return jnp.matmul(jnp.tril(free), jnp.tril(free).mT, precision="highest")


IDENTITY = Transform(jnp.asarray, jnp.asarray, lambda free: jnp.zeros(free.shape, bool))
_LOG = Transform(jnp.log, jnp.exp)
_DEFINITE = Transform(_to_log_cholesky, _from_log_cholesky, _is_diagonal)
_BY_DOMAIN = {
    None: IDENTITY,
    REAL: IDENTITY,
    NOT_NAN: IDENTITY,
    LOGITS: IDENTITY,
    SEMIDEFINITE: Transform(
        _to_factor,
        _from_factor,
        IDENTITY.is_log,
        lambda free: _is_diagonal(free) if free.ndim > 1 else jnp.ones(free.shape, bool),
    ),
    POSITIVE: _LOG,
    NON_NEGATIVE: _LOG,
    NEGATIVE: Transform(lambda x: jnp.log(-x), lambda free: -jnp.exp(free)),
    PROBABILITY: Transform(jax.scipy.special.logit, jax.nn.sigmoid),
    SIMPLEX: Transform(jnp.log, jax.nn.softmax),
}


def transform_of(leaf: Leaf) -> Transform | None:
    """None for what is no parameter: a count, a code, a function or a cached value."""
    is_float = isinstance(leaf.value, float) or (
        hasattr(leaf.value, "dtype") and jnp.issubdtype(leaf.value.dtype, jnp.floating)
    )
    if leaf.is_internal or not is_float:
        return None
    return _DEFINITE if isinstance(leaf.owner, SymmetricMatrix) else _BY_DOMAIN.get(leaf.domain)
