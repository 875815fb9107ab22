"""The fixed effects and the evidence of a mixed model, for one batch member."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import POSITIVE, poison
from gaussjax._conditioning import Mask, count_observed, hide
from gaussjax._flat import FlatPrior
from gaussjax._linalg import (
    Cholesky,
    add_up,
    all_finite,
    dot,
    inner,
    matmul,
    symmetrised,
)
from gaussjax._pytree import astype
from gaussjax.linear.elimination import Equations, Rows, Solution
from gaussjax.linear.mixed_posterior import Estimates
from gaussjax.linear.one_factor import Levels


def orthogonalised(X: Array, y: Array, observed: Mask) -> tuple[Array, Array, Array, Array]:
    """[X P, y - X b] with X P nearly orthonormal; and P, b and ln|PᵀP|.

    Results do not depend on P and b. They keep the digits that the normal equations would lose.
    """
    X, y = hide(X, None if observed is None else observed[:, None]), hide(y, observed)
    fixed = lax.stop_gradient(X)
    factor = Cholesky.of_dense(matmul(fixed.T, fixed))
    preconditioner = factor.whiten(jnp.eye(X.shape[1], dtype=X.dtype))
    basis = matmul(X, preconditioner)
    rough = lax.stop_gradient(inner(matmul(y, basis), preconditioner))
    columns = jnp.column_stack([basis, poison(y - inner(rough, X), all_finite(y))])
    return columns, preconditioner, rough, -factor.log_det()


@jax.jit
def reduced(model: Any, X: Array, y: Array, observed: Mask) -> tuple[Levels, Array, Any]:
    effects, seen = astype(model, X.dtype).effects, None if observed is None else observed[:, None]
    design = hide(jnp.hstack([effect._columns() for effect in effects]), seen)
    columns, *_, log_scale = orthogonalised(X, y, observed)
    levels = Levels.of(effects[0].groups, effects[0].levels, design, columns)
    return levels, log_scale, count_observed(len(y), observed)


def solved(model: Any, X: Array, y: Array, observed: Mask) -> tuple[Array, Equations, Estimates]:
    noise = poison(model.noise_variance, POSITIVE.contains(model.noise_variance))
    seen = None if observed is None else observed[:, None]
    rows = Rows(
        [e.groups for e in model.effects], [hide(e._columns(), seen) for e in model.effects]
    )
    roots = [effect._root(noise) for effect in model.effects]
    relationships = [effect._relationship_root() for effect in model.effects]
    equations, log_det, matrix = Equations.of(
        model._layout, roots, relationships, rows, model._meetings
    )

    # A column t whitens to [t - Z Λ v, v], so that no sum of squares is a difference.
    columns, preconditioner, rough, log_scale = orthogonalised(X, y, observed)
    solution = equations.solve(matrix, rows, columns)
    pieces = (
        columns - equations.fitted(rows, solution),
        solution.blocked.reshape(-1, columns.shape[1]),
        solution.dense,
    )
    gram = add_up(matmul(piece.T, piece) for piece in pieces)
    flat = FlatPrior(Cholesky.of_dense(symmetrised(gram[:-1, :-1])))
    step = flat.information.solve(gram[-1, :-1])
    contrast = jnp.append(-step, 1)
    quadratic = add_up(jnp.sum(inner(contrast, piece) ** 2) for piece in pieces)

    evidence = model._criterion(
        log_det, flat, log_scale, quadratic, count_observed(len(y), observed)
    )
    estimates = Estimates(
        Solution(*(part.at[..., -1].set(dot(part, contrast)) for part in solution)),
        preconditioner,
        flat,
        rough + inner(step, preconditioner),
        noise,
        tuple(effect.covariance for effect in model.effects),
    )
    return evidence, equations, estimates
