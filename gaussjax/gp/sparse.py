"""Sparse Gaussian process regression by inducing points (Titsias, 2009)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import NON_NEGATIVE, REAL, ArrayLike, explained, flagged, float_type, poison
from gaussjax._conditioning import Mask, hide, log_density
from gaussjax._linalg import (
    Cholesky,
    Triangle,
    all_finite,
    assemble,
    check_fits,
    diagonal,
    dot,
    gram_of_rows,
    inner,
    log_det_and_quadratic,
    map_rows,
    matmul,
    rounding_level,
    sum_rows,
    symmetrised,
)
from gaussjax._model import Starts
from gaussjax._pytree import astype, field, static
from gaussjax._sharding import mesh_of, summarising
from gaussjax._special import non_negative
from gaussjax.covariances import Covariance, Full
from gaussjax.gp.base import check_joint_fits
from gaussjax.gp.data import as_training_data, check_values
from gaussjax.gp.inducing import Basis, as_count, greedy_points
from gaussjax.gp.paths import FunctionPosterior
from gaussjax.gp.regression import Regression
from gaussjax.gp.starts import pooled, subsample
from gaussjax.kernels.base import as_points, narrow_points


class SparseGP(Regression):
    """A `GP` summarised by its values at m inducing points, in O(n m²) time.

    Args:
        kernel: The covariance function.
        inducing_points: (m,) or (..., m, d). Or their number: each call then takes them from its
            data as `choose_inducing_points` does, and `fit` starts from those and moves them.
        noise_variance: A positive scalar, or an array of them for a batch of models.
        mean: As for `GP`, but no trend.

    Working memory does not grow with n, for gradients either. With the data as inducing points,
    the results are those of `GP`.

    >>> X = np.linspace(0, 6, 1000)
    >>> gp = gj.SparseGP(gj.kernels.RBF(), inducing_points=12, noise_variance=0.01)
    >>> print(gp.condition(X, np.sin(X)).predict([1.5]).mean.round(2))
    [1.]
    """

    inducing_points: Array | None = field(REAL, rank=2, default=None)
    noise_variance: Array = field(NON_NEGATIVE, rank=0, default=1.0)
    mean: Array | Callable[[Array], Array] = field(REAL, rank=0, default=0.0)
    _count: int | None = static(default=None)

    _FAILURE = (
        "The sparse approximation could not be factorised. noise_variance must be positive, and "
        "not at rounding level beside n times the kernel's variance. Raise it, or compute in "
        "float64 (jax.config.update('jax_enable_x64', True))."
    )

    def __post_init__(self) -> None:
        self._refuse_trend("A SparseGP")
        given: Any = self.inducing_points
        if given is None or np.isscalar(given):
            self._set(
                inducing_points=None, _count=as_count(self._count if given is None else given)
            )
        elif (points := as_points("inducing_points", given)).shape[-2] == 0:
            as_count(0)
        else:
            points = narrow_points("inducing_points", points, float_type(given), None)
            self._set(inducing_points=points, _count=None)
        super().__post_init__()

    def log_marginal_likelihood(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> Array:
        """Titsias's lower bound on it, ln N(y | mean, Q + S) - tr(S⁻¹(K - Q)) / 2.

        K is kernel(X), Q the part of it that the inducing points explain, and S the noise.

        >>> round(gj.SparseGP(gj.kernels.RBF(), [0.0]).log_marginal_likelihood([0], [0]).item(), 4)
        -1.2655
        """
        return self._run(_log_marginal_likelihood, X, y, observed, y_variance)

    def condition(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> "SparsePosterior":
        """The posterior that attains the bound. It keeps O(m²) numbers, and none of the data.

        >>> print(gj.SparseGP(gj.kernels.RBF(), [0.0]).condition([0], [2]).predict_mean([0]))
        [1.]
        """
        return self._run(_condition, X, y, observed, y_variance)

    def _basis(self, X: Array, observed: Mask) -> Basis:
        points = self.inducing_points
        if points is None:
            points = greedy_points(self.kernel, X, observed, self._count or 0)
        if points.shape[-1] != X.shape[-1]:
            raise ValueError(
                f"inducing_points must have {X.shape[-1]} columns like X, got shape {points.shape}."
            )
        check_fits("A SparseGP", (len(points),) * 2, X.dtype, 6, "Use fewer inducing points.")
        return Basis.of(self.kernel, points)

    def _completed(self, *data: Any) -> Self:
        return self if self.inducing_points is not None else _with_points(self, *data)

    def _starts(self, free: Self, *data: Any) -> Starts:
        starts = super()._starts(free, *data)
        spread = jnp.std(self.inducing_points, 0)  # type: ignore[arg-type]
        return starts._replace(
            spreads=starts.spreads | {"inducing_points": jnp.where(spread > 0, spread, 1)}
        )

    def _typical_points(self, *data: Any) -> Array:
        return self.inducing_points  # type: ignore[return-value]

    def _subsample(self, *data: Any) -> tuple[tuple[Any, ...], float] | None:
        if mesh_of(data) is not None:
            return (), 1.0
        return subsample(*data, size=max(1000, 4 * len(self._typical_points())))

    def _tolerance(self, free: Self) -> float:
        # Moving many inducing points gains a little for a very long time.
        many = free.inducing_points and self._typical_points().size > 20
        return 1e-2 if many else super()._tolerance(free)


@jax.jit
def _with_points(gp: SparseGP, X: Array, y: Array, observed: Mask, _: Any) -> SparseGP:
    """With points chosen under a kernel that is scaled to the data."""

    def choose(gp: SparseGP, X: Array, y: Array, observed: Mask) -> Array:
        free = jax.tree.map(lambda _: True, gp)
        kernel = Regression._starts(gp, free, X, y, observed).models[1].kernel
        return greedy_points(kernel, pooled(X, y, observed)[0], None, gp._count or 0)

    gp = astype(gp, X.dtype)
    return gp.replace(inducing_points=summarising(choose, gp, X, y, observed))


class Sums(NamedTuple):
    """All that the rows contribute. a is a row's features, r its residual and s its noise."""

    outer: Array  # Σ a aᵀ / s
    pull: Array  # Σ a r / s
    squares: Array  # Σ (r² + kernel(x, x)) / s
    log_det: Array  # Σ ln s
    rows: Array

    @staticmethod
    def of(
        gp: SparseGP, basis: Basis, X: Array, y: Array, observed: Mask, y_variance: Array | None
    ) -> "Sums":
        def add(rows: Any, seen: Array, shared: tuple[SparseGP, Basis]) -> Sums:
            (X, y, known), (gp, basis) = rows, shared
            X = hide(X, seen[:, None], jax.lax.stop_gradient(basis.points[0]))
            noise = hide(gp._noise_at(X, seen, known), seen, 1)
            roots = hide(jax.lax.rsqrt(noise), seen)
            features, residual = (
                roots[:, None] * basis.features(gp.kernel, X),
                roots * gp._residual(X, y, seen),
            )
            squares = jnp.sum(residual**2 + roots**2 * gp.kernel._variances(X))
            count = jnp.sum(seen, dtype=X.dtype)
            return Sums(
                gram_of_rows(features),
                matmul(residual, features),
                squares,
                jnp.log(noise).sum(),
                count,
            )

        return sum_rows(add, (X, y, y_variance), observed, len(basis.points), (gp, basis))

    def precision(self, basis: Basis) -> tuple[Triangle, Array]:
        """That of the weights given these rows, and its diagonal."""
        # What a masked inducing point would explain is lost, and must lie below the noise.
        lost = rounding_level(len(self.outer), self.outer.dtype) * jnp.trace(self.outer)
        valid = jnp.all(basis.observation.observed) | (lost <= self.rows)  # type: ignore[arg-type]
        matrix = poison(basis.covariance + self.outer, valid)
        return assemble(lambda i, j: matrix[i, j], len(matrix)), diagonal(matrix)

    def bound(self, basis: Basis) -> Array:
        prior, zero = basis.prior(), jnp.zeros_like(self.pull)
        log_det, explained = log_det_and_quadratic(*self.precision(basis), self.pull, zero)
        explained += jnp.sum(prior.inverse() * self.outer)
        log_det += self.log_det - prior.log_det()
        return log_density(log_det, self.squares - explained, self.rows)


class SparsePosterior(FunctionPosterior):
    """A `SparseGP` given data. `X` holds the inducing points."""

    prior: SparseGP
    _basis: Basis
    _sums: Sums
    _weights: Array
    _spread: Array

    @property
    def X(self) -> Array:  # type: ignore[override]
        return self._basis.points

    @property
    def log_marginal_likelihood(self) -> Array:
        """The bound, over all the rows so far."""
        return _bound(self)

    def update(
        self,
        X_more: ArrayLike,
        y_more: ArrayLike,
        observed: ArrayLike = None,
        y_variance: ArrayLike = None,
    ) -> "SparsePosterior":
        """The posterior given more rows too. Its shapes stay the same, so any amount can stream by.

        >>> posterior = gj.SparseGP(gj.kernels.RBF(), [0.0]).condition([0], [2]).update([0], [4])
        >>> print(posterior.predict_mean([0]))
        [2.]
        """
        data = as_training_data(self.prior.kernel, X_more, y_more, observed, y_variance, self.X)
        return explained(_update(self, *data), lambda: check_values(*data), SparseGP._FAILURE)

    @classmethod
    def _of(cls, gp: SparseGP, basis: Basis, sums: Sums) -> Self:
        prior, posterior = basis.prior(), Cholesky.of(*sums.precision(basis))
        spread = posterior.inverse() - (
            prior.inverse() - jnp.eye(prior.size, dtype=sums.rows.dtype)
        )
        return cls(gp, basis, sums, posterior.solve(sums.pull), spread)

    def _less(self, values: Array, noise: Array) -> Self:
        @lifted(values=1, noise=1)
        def change(self: SparsePosterior, values: Array, noise: Array) -> Array:
            prior, posterior = self._basis.prior(), Cholesky.of(*self._sums.precision(self._basis))
            return posterior.unwhiten(noise) - prior.solve(self._basis.observation.whiten(values))

        return self.replace(_weights=self._weights + change(self, values, noise))

    def _unexplained(self, X: Array, features: Array) -> Array:
        """The prior variance that the inducing points leave, which is zero at rounding level."""
        variances = self.prior.kernel._variances(X)
        left = variances - dot(features, features)
        negligible = left < rounding_level(len(self.X), X.dtype) * variances
        return left - jax.lax.stop_gradient(hide(left, negligible))

    def _moments(self, X_new: Array) -> tuple[Array, Array]:
        def at(X_new: Array, self: SparsePosterior) -> tuple[Array, Array]:
            features = self._basis.features(self.prior.kernel, X_new)
            mean = self.prior._mean_at(X_new) + inner(self._weights, features)
            unexplained = self._unexplained(X_new, features)
            variance = unexplained + non_negative(dot(inner(features, self._spread), features))
            return poison((mean, variance), all_finite(X_new))

        return map_rows(at, X_new, len(self.X), self)

    def _covariances(self, X_new: Array) -> Covariance:
        @lifted(X_new=2)
        def covariance(self: SparsePosterior, X_new: Array) -> Full:
            kernel = self.prior.kernel
            features = self._basis.features(kernel, X_new)
            left = kernel._gram(X_new, X_new) - inner(features, features)
            matrix = symmetrised(left + inner(inner(features, self._spread), features))
            return Full._derived(matrix, 16 * kernel._variances(X_new))

        check_joint_fits(self.batch_shape, X_new)
        return covariance(self, X_new)


_over_data = lifted(X=2, y=1, observed=1, y_variance=1)
_flagged_posterior = functools.partial(flagged, witness=lambda posterior: posterior._weights)


@flagged
def _log_marginal_likelihood(gp: SparseGP, X: Array, *others: Any) -> Array:
    @_over_data
    def bound(gp: SparseGP, X: Array, y: Array, observed: Mask, y_variance: Any) -> Array:
        basis = gp._basis(X, observed)
        return Sums.of(gp, basis, X, y, observed, y_variance).bound(basis)

    return bound(astype(gp, X.dtype), X, *others)


@_flagged_posterior
def _condition(gp: SparseGP, X: Array, *others: Any) -> SparsePosterior:
    @_over_data
    def posterior(gp: SparseGP, X: Array, y: Array, observed: Mask, y_variance: Any) -> Any:
        basis = gp._basis(X, observed)
        return SparsePosterior._of(gp, basis, Sums.of(gp, basis, X, y, observed, y_variance))

    return posterior(astype(gp, X.dtype), X, *others)


@_flagged_posterior
@_over_data
def _update(old: SparsePosterior, X: Array, y: Array, observed: Mask, y_variance: Any) -> Any:
    more = Sums.of(old.prior, old._basis, X, y, observed, y_variance)
    return SparsePosterior._of(old.prior, old._basis, jax.tree.map(jnp.add, old._sums, more))


@jax.jit
@lifted()
def _bound(posterior: SparsePosterior) -> Array:
    return posterior._sums.bound(posterior._basis)
