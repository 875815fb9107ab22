"""Kernel ridge regression (PRML 6.1)."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._batching import lifted
from gaussjax._checks import (
    NON_NEGATIVE,
    ArrayLike,
    as_floats,
    check_domain,
    explained,
    flagged,
    poison,
)
from gaussjax._conditioning import Mask, Observation, count_observed, hide, hide_points, residual
from gaussjax._flat import Trend, left_out_precisions, regress
from gaussjax._linalg import Spectrum, all_finite, diagonal, dot, inner, map_rows, with_diagonal
from gaussjax._pytree import Pytree, astype, check_parameters, field, in_domain
from gaussjax.gp.base import at_points, check_dense_fits, check_kernel, new_points
from gaussjax.gp.data import as_training_data, check_values
from gaussjax.kernels.base import Kernel


class RidgeFit(Pytree):
    """The function intercept + kernel(x, X) @ weights, made by `kernel_ridge`.

    After a search, `penalty` is the one chosen for each target, and `leave_one_out_errors`
    (..., P) holds the mean squared error of each candidate; infinity if it was too small to use.
    """

    kernel: Kernel
    X: Array = field(rank=2)
    weights: Array = field(rank=1)
    intercept: Array = field(rank=0)
    penalty: Array = field(rank=0)
    leave_one_out_errors: Array | None = field(rank=1, default=None)

    def predict(self, X_new: ArrayLike) -> Array:
        """The values (..., m) at `X_new`, which is (m,), (m, d) or (..., m, d).

        >>> print(gj.kernel_ridge(gj.kernels.RBF(), [0], [2], penalty=1).predict([0]))
        [1.]
        """
        return at_points(_predict, self, "X_new", new_points(self.kernel, self.X, X_new))


def kernel_ridge(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    penalty: ArrayLike,
    intercept: bool = False,
    observed: ArrayLike = None,
) -> RidgeFit:
    """Minimise Σ (y - f(x))² + penalty · |f|², which gives f(x) = k(x)ᵀ(K + penalty · I)⁻¹y.

    Args:
        kernel: The kernel.
        X: (n,), (n, d) or (..., n, d).
        y: (..., n). Many targets share one factorisation.
        penalty: A scalar, or candidates (P,). Each target then gets the one with the least
            leave-one-out error, and one eigendecomposition serves them all.
        intercept: Whether to add a constant that is not penalised.
        observed: A mask (..., n), True where seen.

    >>> X = np.linspace(0, 6, 20)
    >>> ridge = gj.kernel_ridge(gj.kernels.RBF(), X, 10 + np.sin(X), [1e-4, 1], intercept=True)
    >>> print(ridge.penalty, ridge.predict([1.5]).round(1))
    0.0001 [11.]
    """
    check_kernel(kernel)
    data = as_training_data(kernel, X, y, observed, None)
    penalties = as_floats("penalty", penalty, data[0].dtype)
    if penalties.ndim > 1 or penalties.size == 0:
        raise ValueError(
            f"penalty must be a scalar or a list of candidates, got shape {penalties.shape}."
        )
    check_domain("penalty", penalties, NON_NEGATIVE)

    def check_inputs() -> None:
        check_parameters(kernel)
        check_values(*data)

    reason = (
        "kernel(X) + penalty · I is singular at rounding level, or too few points are observed. "
        "Raise the penalty, or compute in float64 (jax.config.update('jax_enable_x64', True))."
    )
    return explained(_fit(kernel, *data[:3], penalties, bool(intercept)), check_inputs, reason)


def _solve(observation: Observation, y: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """The weights, the intercept and the leave-one-out error."""
    flat = Trend.of(observation, jnp.ones((1, len(y)), y.dtype)) if intercept else None
    coefficients, weights = regress(observation, flat, y)
    errors = weights / left_out_precisions(observation, flat)
    level = jnp.zeros((), y.dtype) if coefficients is None else coefficients[0]
    return weights, level, dot(errors, errors) / count_observed(len(y), observation.observed)


def _by_cholesky(
    gram: Callable[[slice, slice], Array], variances: Array, observed: Mask, penalty: Array
) -> Observation:
    scale = poison(variances + penalty, penalty >= 0)
    return Observation.of(lambda i, j: with_diagonal(gram(i, j), i, j, scale), scale, observed)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _search(intercept: bool, gram: Array, y: Array, observed: Mask, penalties: Array) -> Any:
    spectrum = Spectrum.of(gram)

    def solve(penalty: Array) -> Any:
        shifted = spectrum.shifted(poison(penalty, penalty >= 0))
        return _solve(Observation(shifted, observed), y, intercept)

    return jax.vmap(solve)(penalties)


@_search.defjvp
def _search_jvp(intercept: bool, primals: Any, tangents: Any) -> Any:
    # An eigendecomposition has no derivative at repeated eigenvalues.
    results = _search(intercept, *primals)
    usable, observed = jnp.isfinite(results[2]), primals[2]

    def one_by_one(gram: Array, y: Array, penalties: Array) -> Any:
        def solve(penalty: Array) -> Any:
            observation = _by_cholesky(lambda i, j: gram[i, j], diagonal(gram), observed, penalty)
            return _solve(observation, y, intercept)

        return lax.map(jax.checkpoint(solve), jnp.where(usable, penalties, penalties.max()))

    def differentiable(values: Any) -> Any:
        return values[0], values[1], values[3]

    return results, jax.jvp(one_by_one, differentiable(primals), differentiable(tangents))[1]


@functools.partial(flagged, witness=lambda fit: fit.weights, static_argnums=5)
def _fit(
    kernel: Kernel, X: Array, y: Array, observed: Mask, penalties: Array, intercept: bool
) -> RidgeFit:
    @lifted(X=2, y=1, observed=1)
    def fit(kernel: Kernel, X: Array, y: Array, observed: Mask) -> Any:
        y = residual(y, jnp.zeros_like(y), observed)
        variances = poison(kernel._variances(X), in_domain(kernel) & all_finite(X))
        if penalties.ndim == 0:
            observation = _by_cholesky(
                lambda i, j: kernel._gram(X[i], X[j]), variances, observed, penalties
            )
            return *_solve(observation, y, intercept)[:2], penalties, None
        gram = hide(kernel._gram(X, X), None if observed is None else observed[:, None] & observed)
        gram = with_diagonal(gram, slice(0, len(X)), slice(0, len(X)), variances)
        weights, levels, errors = _search(intercept, gram, y, observed, penalties)
        errors = jnp.where(jnp.isnan(errors), jnp.inf, errors)
        best = jnp.argmin(errors)
        return *poison(
            (weights[best], levels[best], penalties[best]), errors[best] < jnp.inf
        ), errors

    mask_shape = None if observed is None else observed.shape[:-1]
    copies = 1.5 if penalties.ndim == 0 else 4
    check_dense_fits("Kernel ridge", X, copies, kernel=kernel.batch_shape, observed=mask_shape)
    kernel, X = astype(kernel, X.dtype), lifted(X=2, observed=1)(hide_points)(X, observed)
    return RidgeFit(kernel, X, *fit(kernel, X, y, observed))


@flagged
def _predict(fit: RidgeFit, X_new: Array) -> Array:
    @lifted(X_new=2)
    def values(fit: RidgeFit, X_new: Array) -> Array:
        def at(X_new: Array) -> Array:
            shift = inner(fit.weights, fit.kernel._gram(X_new, fit.X))
            return poison(fit.intercept + shift, all_finite(X_new))

        return map_rows(at, X_new, len(fit.X))

    return values(fit, X_new)
