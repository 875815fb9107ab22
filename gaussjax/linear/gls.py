"""Generalised least squares and the best linear unbiased predictor."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._batching import lifted
from gaussjax._checks import (
    NON_NEGATIVE,
    REAL,
    ArrayLike,
    as_floats,
    as_numbers,
    check_domain,
    explained,
    flagged,
    poison,
)
from gaussjax._flat import WhitenedDesign
from gaussjax._linalg import (
    all_finite,
    dot,
    inner,
    negative_tolerance,
    null_space,
    symmetrised,
)
from gaussjax._pytree import Pytree, check_parameters, field
from gaussjax._special import non_negative
from gaussjax.covariances import Covariance, Full, Isotropic, Semidefinite
from gaussjax.covariances.full import as_covariance
from gaussjax.distributions.mvn import MVN, check_vectors
from gaussjax.distributions.normal import Normal
from gaussjax.gp.data import as_training_data


class _Design(Pytree):
    """The whitened X, in `units`. Rows along its `null` space give it full rank."""

    covariance: Covariance
    units: Array
    null: Array
    flat: WhitenedDesign

    def can_estimate(self, k: Array) -> Array:
        k = k / self.units
        outside = inner(k, self.null)
        return dot(outside, outside) <= jnp.finfo(k.dtype).eps * dot(k, k)


class GLSFit(Pytree):
    """What `gls` found.

    Attributes:
        coefficients: An `MVN`: the estimate of β and its sampling covariance. If X is rank
            deficient, this is one solution of many, and only `estimate` is unique.
        scale: The factor on the covariance; 1 unless estimated.
        rank: The rank of X.
    """

    coefficients: MVN
    scale: Array = field(rank=0)
    rank: Array = field(rank=0)
    _design: _Design = field()
    _residual: Array = field(rank=1)

    def estimate(self, k: ArrayLike) -> Normal:
        """N(k·β̂, scale · kᵀ(XᵀV⁻¹X)⁻k) for `k` (..., p), which must lie in the row space of X.

        >>> print(gj.gls([[1, 1], [1, 1]], [3, 5], 1).estimate([1, 1]))
        Normal(mean=4, variance=0.5)
        """
        return self._at(_estimate, k=k)

    def predict(self, k: ArrayLike, cross_covariance: ArrayLike, variance: ArrayLike) -> Normal:
        """The BLUP k·β̂ + cᵀV⁻¹(y - X β̂) of a quantity with mean k·β, and its error's variance.

        `k` is (..., p), the quantity's `cross_covariance` c with y is (..., n), and its own
        `variance` is (...). The last two are on the scale of the covariance given to `gls`.

        >>> print(gj.gls([1, 1], [3, 5], 1).predict([1], [0, 0.5], 1))
        Normal(mean=4.5, variance=0.875)
        """
        return self._at(_predict, k=k, cross_covariance=cross_covariance, variance=variance)

    def _at(self, compiled: Callable[..., Any], **given: ArrayLike) -> Normal:
        arrays = {name: as_floats(name, value, self.scale.dtype) for name, value in given.items()}
        check_vectors("k", arrays["k"], self.coefficients.dim, "each column of X")
        if "variance" in arrays:
            size = self._design.covariance.dim
            check_vectors("cross_covariance", arrays["cross_covariance"], size, "each row of X")

        def check_inputs() -> None:
            for name, value in arrays.items():
                check_domain(name, value, NON_NEGATIVE if name == "variance" else REAL)

        reason = (
            "k·β is not estimable: X is rank deficient, and k must be a combination of its rows, "
            "such as a contrast between levels."
        ) + " Or `variance` is less than the cross-covariance implies." * ("variance" in arrays)
        return explained(compiled(self, *arrays.values()), check_inputs, reason)


def gls(X: ArrayLike, y: ArrayLike, covariance: Any, estimate_scale: bool = False) -> GLSFit:
    """β̂ = (XᵀV⁻¹X)⁻XᵀV⁻¹y for y ~ N(X β, V), by orthogonal factorisation.

    Args:
        X: (n,) or (..., n, p), of any rank.
        y: (..., n).
        covariance: V, which must be definite: an array (..., n, n), a structure, or one variance.
        estimate_scale: Whether V is known only up to a factor. That is then estimated as
            rᵀV⁻¹r / (n - rank) from the residual r.

    >>> fit = gj.gls([[1, 0], [1, 1], [1, 2]], [1, 3, 5], gj.Diagonal([1, 4, 1]))
    >>> print(fit.coefficients.mean)
    [1. 2.]
    """
    points, targets, *_ = as_training_data(None, X, y, None, None)
    dtype, size = points.dtype, points.shape[-2]
    if not isinstance(covariance, Covariance) and as_numbers("covariance", covariance).ndim == 0:
        covariance = Isotropic(covariance, size)
    structure = as_covariance(covariance, dtype)
    if structure.dim != size:
        raise ValueError(f"covariance must have dimension {size} like y, got {structure.dim}.")
    if isinstance(structure, Semidefinite):
        structure = Full(structure.matrix)

    def check_inputs() -> None:
        check_parameters(structure)
        check_domain("X", points, REAL, remedy="Leave such rows out.")
        check_domain("y", targets, REAL, remedy="Leave such rows out.")

    reason = (
        "The covariance is singular at rounding level (add noise to its diagonal), or no degree of "
        "freedom is left to estimate its scale (n must exceed the rank of X)."
    )
    return explained(_gls(structure, points, targets, bool(estimate_scale)), check_inputs, reason)


@lifted(X=2)
def _factorise(covariance: Covariance, X: Array) -> tuple[_Design, Array, Array]:
    whitened = covariance._whiten_overcomplete(poison(X.T, all_finite(X.ravel())))
    largest = lax.stop_gradient(abs(whitened).max(1, initial=0))
    units = jnp.exp2(jnp.round(jnp.log2(jnp.where(largest > 0, largest, 1))))
    null, rank = null_space(whitened / units[:, None])
    flat = WhitenedDesign.of(jnp.hstack([whitened / units[:, None], null.T]))
    basis, added = jnp.split(flat.basis, [whitened.shape[1]], 1)
    design = _Design(covariance, units, null, WhitenedDesign(flat.information, basis))
    estimable = jnp.eye(len(units), dtype=units.dtype) - inner(added, added)
    rows = flat.coefficients(estimable).T / units[:, None]
    return design, rank, symmetrised(inner(rows, rows))


@functools.partial(flagged, static_argnums=3)
def _gls(covariance: Covariance, X: Array, y: Array, estimate_scale: bool) -> GLSFit:
    @lifted(y=1)
    def regress(design: _Design, y: Array) -> tuple[Array, Array]:
        whitened = design.covariance._whiten_overcomplete(poison(y, all_finite(y)))
        coefficients, residual = design.flat.regress(whitened)
        return coefficients / design.units, residual

    design, rank, unscaled = _factorise(covariance, X)
    mean, residual = regress(design, y)
    scale = jnp.ones((), y.dtype)
    if estimate_scale:
        freedom = (y.shape[-1] - rank).astype(y.dtype)
        scale = poison(dot(residual, residual) / freedom, freedom > 0)
    return GLSFit(MVN(mean, Full(scale[..., None, None] * unscaled)), scale, rank, design, residual)


@flagged
def _estimate(fit: GLSFit, k: Array) -> Normal:
    @lifted(k=1)
    def moments(fit: GLSFit, k: Array) -> tuple[Array, Array]:
        row = fit._design.flat.uncertainty(k / fit._design.units)
        return poison(
            (dot(k, fit.coefficients.mean), fit.scale * dot(row, row)), fit._design.can_estimate(k)
        )

    return Normal(*moments(fit, k))


@flagged
def _predict(fit: GLSFit, k: Array, cross: Array, variance: Array) -> Normal:
    @lifted(k=1, cross=1, variance=0)
    def moments(fit: GLSFit, k: Array, cross: Array, variance: Array) -> tuple[Array, Array]:
        design = fit._design
        whitened = design.covariance._whiten_overcomplete(cross)
        unknown = design.flat.uncertainty(k / design.units, design.flat.pull(whitened))
        left = variance - dot(whitened, whitened)
        valid = design.can_estimate(k) & (left >= -(negative_tolerance(k.dtype) ** 0.5) * variance)
        mean = dot(k, fit.coefficients.mean) + dot(whitened, fit._residual)
        return poison((mean, fit.scale * (non_negative(left) + dot(unknown, unknown))), valid)

    return Normal(*moments(fit, k, cross, variance))
