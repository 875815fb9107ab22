"""The multivariate normal distribution."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._batching import broadcast_batches
from gaussjax._checks import (
    REAL,
    ArrayLike,
    Data,
    as_floats,
    as_mask,
    as_numbers,
    as_sample_shape,
    broadcast,
    cast,
    check_domain,
    check_location,
    check_not_missing,
    explained,
    flagged,
    float_type,
    is_traced,
    poison,
)
from gaussjax._conditioning import LOG_TWO_PI
from gaussjax._linalg import all_finite, inner
from gaussjax._pytree import Pytree, check_parameters, field
from gaussjax.covariances import Covariance, Full, Isotropic, Precision
from gaussjax.covariances.full import arrays_of, as_covariance
from gaussjax.distributions import mvn_algebra as algebra
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.indices import Partition, as_partition
from gaussjax.distributions.samples import scatter

if TYPE_CHECKING:
    from gaussjax.distributions.linear_gaussian import LinearGaussian


class MVN(ExpFamily):
    """The multivariate normal N(x | mean, Σ).

    Args:
        mean: (..., d), or a scalar for all coordinates.
        covariance: An array (..., d, d), or a structure such as `Diagonal`.

    η = (Λ mean, -Λ / 2) for the precision Λ, u = (x, x xᵀ) and h = (2π)^(-d/2).
    Leading axes are batch axes and broadcast; a covariance that a batch shares is factorised once.

    >>> p = gj.MVN([1, 2], [[2, 1], [1, 2]])
    >>> q = p.condition([1], [4])
    >>> print(q.mean, q.covariance)
    [2.] [[1.5]]
    """

    mean: Array = field(REAL, rank=1)
    structure: Covariance = field()

    event_rank = 1
    _SUPPORT = "be finite"
    _NATURAL_RANKS = (1, 2)
    _PATH_NAMES: ClassVar[dict[str, str]] = {"structure": "covariance"}

    def __init__(self, mean: ArrayLike, covariance: ArrayLike | Covariance) -> None:
        self._set(mean=mean, structure=covariance)
        self.__post_init__()

    def __post_init__(self) -> None:
        dtype = float_type(self.mean, *arrays_of(self.structure))
        structure = as_covariance(self.structure, dtype)
        mean = as_numbers("mean", self.mean)
        if mean.ndim:
            check_vectors("mean", mean, structure.dim)
        batch = broadcast_batches(
            [("mean", mean.shape[:-1]), ("covariance", structure.batch_shape)]
        )
        check_location("mean", mean, dtype, lambda: algebra.typical_variances(structure, None))
        self._set(mean=broadcast(cast(mean, dtype), (*batch, structure.dim)), structure=structure)
        super().__post_init__()

    @classmethod
    def from_precision(cls, mean: ArrayLike, precision: ArrayLike) -> "MVN":
        """N(mean, Λ⁻¹), held as the precision Λ of shape (..., d, d).

        Conditioning slices Λ (PRML 2.73, 2.75), and marginalising takes the Schur complement
        Λaa - Λab Λbb⁻¹ Λba (2.88). Neither inverts the whole matrix.

        >>> print(gj.MVN.from_precision([0, 0], [[2, 1], [1, 2]]).condition([0], [4]).mean)
        [-2.]
        """
        return cls(mean, Precision(as_floats("precision", precision, float_type(mean, precision))))

    @property
    def dim(self) -> int:
        """The dimension d."""
        return self.structure.dim

    @property
    def variance(self) -> Array:
        """The diagonal of Σ, of shape (..., d)."""
        return self._read(_variance, inverts=isinstance(self.structure, Precision))

    @property
    def covariance(self) -> Array:
        """Σ as a dense array (..., d, d)."""
        return self._read(_covariance, inverts=isinstance(self.structure, Precision))

    @property
    def precision(self) -> Array:
        """Σ⁻¹ as a dense array (..., d, d)."""
        return self._read(_precision, inverts=not isinstance(self.structure, Precision))

    def log_prob(self, x: ArrayLike, observed: ArrayLike = None) -> Array:
        """-((x - mean)ᵀ Σ⁻¹ (x - mean) + ln|2πΣ|) / 2, for `x` of shape (..., d).

        With a mask `observed` (..., d), it is the marginal density of the entries under True.

        >>> p = gj.MVN([0, 0], [[1, 0.5], [0.5, 1]])
        >>> print(p.log_prob([[0, 0], [0, np.nan]], observed=[[True, True], [True, False]]))
        [-1.694  -0.9189]
        """
        return self._at(_log_prob, x, observed)

    def mahalanobis_squared(self, x: ArrayLike) -> Array:
        """(x - mean)ᵀ Σ⁻¹ (x - mean), for `x` of shape (..., d) (PRML 2.44).

        >>> gj.MVN([0, 0], gj.Diagonal([1, 4])).mahalanobis_squared([3, 8]).item()
        25.0
        """
        return self._at(_mahalanobis_squared, x)

    def mahalanobis(self, x: ArrayLike) -> Array:
        """The root of `mahalanobis_squared`. At the mean its derivative is taken as 0.

        >>> gj.MVN([0, 0], gj.Diagonal([1, 4])).mahalanobis([3, 8]).item()
        5.0
        """
        return self._at(_mahalanobis, x)

    def sample(self, key: Array, sample_shape: int | tuple[int, ...] = ()) -> Array:
        """mean + R z, with R Rᵀ = Σ and z standard normal: `sample_shape + batch_shape + (d,)`.

        Draws are independent across the batch and differentiable in the parameters.

        >>> gj.MVN(np.zeros((3, 2)), np.eye(2)).sample(jax.random.key(0), (5,)).shape
        (5, 3, 2)
        """
        return run(_sample, self, key, as_sample_shape(sample_shape))

    def entropy(self) -> Array:
        """ln|2πe Σ| / 2, of the batch shape.

        >>> round(gj.MVN([0], [[1]]).entropy().item(), 4)
        1.4189
        """
        return run(_entropy, self)

    def kl_divergence(self, q: "MVN") -> Array:
        """KL(self ‖ q) = (tr(Σq⁻¹Σ) - d + δᵀΣq⁻¹δ + ln|Σq| - ln|Σ|) / 2, with δ between the means.

        >>> gj.MVN([0, 0], np.eye(2)).kl_divergence(gj.MVN([1, 1], gj.Isotropic(1, 2))).item()
        1.0
        """
        check_mvn("q", q, self.dim)
        return run(_kl_divergence, self, q)

    def marginalize(self, *, keep: Any = None, drop: Any = None) -> "MVN":
        """N(mean[keep], Σ[keep, keep]) in the order of `keep`, or all but `drop` (PRML 2.92, 2.93).

        Either is a list, a slice, a concrete boolean mask, or an index array, which may be traced.

        >>> print(gj.MVN([1, 2, 3], np.eye(3)).marginalize(keep=[2, 0]).mean)
        [3. 1.]
        """
        if (keep is None) == (drop is None):
            raise ValueError("marginalize takes exactly one of keep= and drop=.")
        if drop is None:
            return run(_marginalize, self, as_partition("keep", keep, self.dim), True)
        return run(_marginalize, self, as_partition("drop", drop, self.dim), False)

    def condition(self, indices: Any, values: ArrayLike) -> "MVN":
        """The other coordinates a, in their order, given x[b] = `values` (..., len(b)).

        The mean is μa + Σab Σbb⁻¹ (values - μb) and the covariance is Σaa - Σab Σbb⁻¹ Σba
        (PRML 2.81, 2.82). `indices` b is as for `marginalize`.

        >>> print(gj.MVN([0, 0], [[1, 0.5], [0.5, 1]]).condition([0], [[2], [4]]).mean)
        [[1.]
         [2.]]
        """
        given = as_partition("indices", indices, self.dim)
        known = as_numbers("values", values)
        known = known.reshape(1) if known.ndim == 0 else known
        check_vectors("values", known, len(given.chosen), "each index")
        known = self._narrow(
            "values", known, float_type(values, default=self.mean.dtype), given.chosen
        )
        remedy = "To leave entries out, use impute(x, observed)."
        return run(
            _condition,
            self,
            given,
            known,
            check=lambda: check_domain("values", known, REAL, remedy=remedy),
        )

    def impute(self, x: ArrayLike, observed: ArrayLike) -> "MVN":
        """The distribution of all d coordinates given the entries of `x` (..., d) under True.

        Those are pinned, with variance zero, and the others are as in `condition`. The size
        stays fixed, so the mask may be traced and may differ from row to row.

        >>> q = gj.MVN([0, 0], [[1, 0.5], [0.5, 1]]).impute([2, np.nan], [True, False])
        >>> print(q.mean, q.variance)
        [2. 1.] [0.   0.75]
        """
        return self._at(_impute, x, np.ones(self.dim, bool) if observed is None else observed)

    def regression(self, given: Any) -> "LinearGaussian":
        """The other coordinates as a function of x[given].

        Its `matrix` is the slope V12 V22⁻¹, and its `noise` the residual V11 - V12 V22⁻¹ V21.

        >>> f = gj.MVN([0, 0], [[4, 2], [2, 2]]).regression([1])
        >>> print(f.matrix, f([0]).covariance)
        [[1.]] [[2.]]
        """
        return run(_regression, self, as_partition("given", given, self.dim))

    def explained_covariance(self, given: Any) -> Array:
        """V12 V22⁻¹ V21: the covariance of the other coordinates' mean given x[given].

        Adding the residual of `regression` gives V11, which is the law of total variance.

        >>> print(gj.MVN([0, 0], [[4, 2], [2, 2]]).explained_covariance([1]))
        [[2.]]
        """
        return self._per_member(
            run(_explained_covariance, self, as_partition("given", given, self.dim))
        )

    def partial_correlation(self) -> Array:
        """Each pair's correlation given all others, -Λij / √(Λii Λjj), with a unit diagonal.

        >>> print(gj.MVN.from_precision([0, 0], [[2, -1], [-1, 2]]).partial_correlation())
        [[1.  0.5]
         [0.5 1. ]]
        """
        return self._per_member(run(_partial_correlation, self))

    def affine(self, matrix: ArrayLike, offset: ArrayLike = 0.0) -> "MVN":
        """N(A mean + offset, A Σ Aᵀ), for `matrix` A (..., m, d) and `offset` (..., m) or a scalar.

        >>> print(gj.MVN([1, 2], np.eye(2)).affine([[1, 1]], 10).mean)
        [13.]
        """
        dtype = float_type(self.mean, matrix, offset)
        slope, intercept = as_affine_map(matrix, offset, dtype)
        check_vectors("matrix", slope, self.dim)

        def check() -> None:
            check_domain("matrix", slope, REAL)
            check_domain("offset", intercept, REAL)

        return run(_affine, self, slope, intercept, check=check)

    def product(self, other: "MVN") -> tuple["MVN", Array]:
        """q and ln c such that self(x) · other(x) = c · q(x).

        The precision of q is the sum of the two, and c = N(other.mean | mean, Σ + Σother).

        >>> q, log_scale = gj.MVN([0], [[2]]).product(gj.MVN([4], [[2]]))
        >>> print(q.mean, q.variance)
        [2.] [1.]
        """
        check_mvn("other", other, self.dim)
        return run(_product, self, other)

    def u(self, x: Array) -> tuple[Array, Array]:
        return x, jnp.outer(x, x)

    def log_h(self, x: Array) -> Array:
        return jnp.full((), -self.dim * LOG_TWO_PI / 2, x.dtype)

    def _sizes(self) -> tuple[int, ...]:
        return (self.dim,)

    def _in_support(self, x: Array) -> Array:
        return all_finite(x)

    def _natural(self) -> tuple[Array, Array]:
        precision = self.structure._precision()
        return inner(self.mean, precision), -precision / 2

    @classmethod
    def _from_natural(cls, eta: Any) -> Self:
        structure = Precision(-2 * eta[1])
        check_vectors("eta[0]", eta[0], structure.dim)
        return cls(structure._multiply(eta[0]), Precision(structure._symmetric()))

    def _log_normalizer(self) -> Array:
        log_det, quadratic, rank = self.structure._density_terms(
            jnp.zeros_like(self.mean), self.mean, None
        )
        return poison((log_det + quadratic) / 2, jnp.equal(rank, self.dim))

    def _mean_parameters(self) -> tuple[Array, Array]:
        return self.mean, self.structure._dense() + jnp.outer(self.mean, self.mean)

    @classmethod
    def _from_mean_parameters(cls, m: Any) -> Self:
        second = Full(m[1])
        check_vectors("m[0]", m[0], second.dim)
        structure = Full._derived(second._symmetric() - jnp.outer(m[0], m[0]), second._scale())
        return poison(cls(m[0], structure), jnp.isfinite(structure._root().rows).all())

    @classmethod
    def _estimate(cls, x: Array, weights: Array) -> Self:
        mean, squares = scatter(x, weights)
        return cls(mean, squares / weights.sum())

    @classmethod
    def _any_member(cls, x: Array) -> Self:
        return cls(x, Isotropic(1, len(x)))

    def _at(self, compiled: Callable[..., Any], x: ArrayLike, observed: ArrayLike = None) -> Any:
        points, mask = as_partial_vectors("x", x, observed, self.dim)
        points = self._narrow("x", points, float_type(x, default=self.mean.dtype), observed=mask)
        return run(compiled, self, points, mask, check=lambda: check_not_missing("x", points, mask))

    def _narrow(
        self, name: str, x: Data, dtype: np.dtype, indices: Any = None, observed: Any = None
    ) -> Data:
        variances = functools.partial(algebra.typical_variances, self.structure)
        check_location("mean", self.mean, dtype, lambda: variances(None))
        check_location(name, x, dtype, lambda: variances(indices), observed)
        return cast(x, dtype)

    def _read(self, compiled: Callable[..., Any], inverts: bool) -> Array:
        """An attribute. What a trace turned into NaN can be read, and gives NaN."""
        value, failed = outcome = compiled(self)
        concrete = not any(map(is_traced, outcome))
        if (
            inverts
            and concrete
            and failed
            and not any(np.isnan(x).any() for x in jax.tree.leaves(self))
        ):
            raise ValueError(_SINGULAR)
        return self._per_member(value)

    def _per_member(self, shared: Array) -> Array:
        batch = self.batch_shape if self.mean.ndim > 1 else ()
        return broadcast(shared, batch + shared.shape[len(batch) :])


_SINGULAR = (
    "A covariance could not be factorised: it is singular at rounding level or indefinite, or the "
    "values given lie outside its support. For a singular one, use gj.Semidefinite(matrix), which "
    "has a density on its support, or leave out the redundant coordinates. If it is only badly "
    "conditioned, add noise to its diagonal or compute in float64."
)


def run(compiled: Callable[..., Any], *args: Any, check: Callable[[], None] = lambda: None) -> Any:
    """Call a `flagged` function of distributions, and explain a NaN."""
    outcome = compiled(*args)

    def check_inputs() -> None:
        check()
        for arg in args:
            if isinstance(arg, Pytree):
                check_parameters(arg)
            if isinstance(arg, MVN) and not is_traced(outcome[1]):
                arg.structure._check()

    return explained(outcome, check_inputs, _SINGULAR)


def check_vectors(name: str, value: Data, size: int, entries_for: str = "each coordinate") -> None:
    if value.shape[-1:] != (size,):
        raise ValueError(
            f"{name} must have shape (..., {size}), with an entry for {entries_for} on the last "
            f"axis, got {value.shape}. Batch axes come first."
        )


def check_mvn(name: str, value: Any, dim: int) -> None:
    if not isinstance(value, MVN) or value.dim != dim:
        raise ValueError(f"{name} must be an MVN of dimension {dim}, got {value!r}.")


def as_partial_vectors(
    name: str, x: ArrayLike, observed: ArrayLike, size: int
) -> tuple[Data, Data | None]:
    points, mask = as_numbers(name, x), None if observed is None else as_mask(observed)
    check_vectors(name, points, size)
    if mask is not None:
        check_vectors("observed", mask, size)
        broadcast_batches([(name, points.shape[:-1]), ("observed", mask.shape[:-1])])
    return points, mask


def as_affine_map(matrix: ArrayLike, offset: ArrayLike, dtype: np.dtype) -> tuple[Data, Data]:
    slope, intercept = as_floats("matrix", matrix, dtype), as_floats("offset", offset, dtype)
    if slope.ndim < 2:
        raise ValueError(
            f"matrix must have shape (..., m, d), got {slope.shape}. Write a single row a as [a]."
        )
    if intercept.ndim == 0:
        intercept = broadcast(intercept, slope.shape[-2:-1])
    check_vectors("offset", intercept, slope.shape[-2], "each row of the matrix")
    return slope, intercept


def _as_mvn(operation: Callable[..., algebra.Gaussian], **options: Any) -> Callable[..., Any]:
    @functools.wraps(operation)
    def build(*args: Any) -> MVN:
        structure, mean = operation(*args)
        return MVN(mean, structure)

    return flagged(build, **options)


_variance = flagged(algebra.variance)
_covariance = flagged(algebra.covariance)
_precision = flagged(algebra.precision)
_log_prob = flagged(algebra.log_prob)
_mahalanobis_squared = flagged(algebra.mahalanobis_squared)
_mahalanobis = flagged(algebra.mahalanobis)
_sample = flagged(algebra.sample, witness=lambda draws: draws[..., :1], static_argnums=2)
_entropy = flagged(algebra.entropy)
_kl_divergence = flagged(algebra.kl_divergence)
_explained_covariance = flagged(algebra.explained_covariance)
_partial_correlation = flagged(algebra.partial_correlation)
_marginalize = _as_mvn(algebra.marginalize, static_argnums=2)
_condition = _as_mvn(algebra.condition)
_impute = _as_mvn(algebra.impute)
_affine = _as_mvn(algebra.affine)


@flagged
def _product(p: MVN, other: MVN) -> tuple[MVN, Array]:
    structure, (mean, log_scale) = algebra.product(p, other)
    return MVN(mean, structure), log_scale


@flagged
def _regression(p: MVN, given: Partition) -> "LinearGaussian":
    from gaussjax.distributions.linear_gaussian import LinearGaussian  # noqa: PLC0415 (it builds on MVN)

    (slope, residual), offset = algebra.regression(p, given)
    return LinearGaussian(slope, residual, offset)
