"""The fixed effects and the evidence of a mixed model, for one batch member."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import POSITIVE, poison
from gaussjax._conditioning import Mask, count_observed, hide, log_density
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
def reduced(model: Any, X: Array, y: Array, observed: Mask) -> tuple[Any, Any, Mask]:
    """What all the steps of a fit share: for one factor, its `Levels`; and the `orthogonalised`."""
    columns, *rest = orthogonalised(X, y, observed)
    if model._layout.dense:
        return None, (columns, *rest), observed
    effects, seen = astype(model, X.dtype).effects, None if observed is None else observed[:, None]
    design = hide(jnp.hstack([effect._columns() for effect in effects]), seen)
    return (
        Levels.of(effects[0].groups, effects[0].levels, design, columns),
        (columns, *rest),
        observed,
    )


def evidence_from(model: Any, levels: Levels | None, data: Any, observed: Mask) -> Array:
    """The evidence from `reduced` data. Only its first derivatives are right."""
    if levels is None:
        return solved(model, data, observed, first_order=True)[0]
    roots = (effect._root(model.noise_variance) for effect in model.effects)
    log_det, gram = levels.terms(jax.scipy.linalg.block_diag(*roots))
    flat = FlatPrior(Cholesky.of_dense(gram[:-1, :-1]))
    quadratic = gram[-1, -1] - flat.information.quadratic(gram[-1, :-1])
    return _criterion(model, flat, data, log_det, quadratic, observed)


def _criterion(
    model: Any, flat: FlatPrior, data: Any, log_det: Array, quadratic: Array, observed: Mask
) -> Array:
    """The evidence, from terms in units of the noise and for the design X P."""
    columns, *_, log_scale = data
    count = count_observed(len(columns), observed)
    if model.reml:
        log_det, quadratic, count = flat.integrated(log_det - log_scale, quadratic, count)
    log_det += count * jnp.log(model.noise_variance)
    return log_density(log_det, quadratic / model.noise_variance, count)


def solved(
    model: Any, data: Any, observed: Mask, first_order: bool = False
) -> tuple[Array, Equations, Estimates]:
    """The evidence and the solution, for `orthogonalised` data.

    The solution minimises the sums of squares, so to `first_order` they can hold it fixed.
    """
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
    columns, preconditioner, rough, _ = data
    solution = equations.solve(matrix, rows, columns)
    solution = lax.stop_gradient(solution) if first_order else solution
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

    evidence = _criterion(model, flat, data, log_det, quadratic, observed)
    estimates = Estimates(
        Solution(*(part.at[..., -1].set(dot(part, contrast)) for part in solution)),
        preconditioner,
        flat,
        rough + inner(step, preconditioner),
        noise,
        tuple(effect.covariance for effect in model.effects),
    )
    return evidence, equations, estimates
