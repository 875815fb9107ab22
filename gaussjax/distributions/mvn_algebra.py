"""The calculations behind `MVN`'s methods, on checked arguments and inside `jit`.

Each is written for one distribution and lifted over the batch. Those that give a Gaussian
return its covariance first, which stays unbatched where only means and data vary.
"""

from typing import TYPE_CHECKING, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import poison
from gaussjax._conditioning import DensityTerms, Mask, log_density, residual
from gaussjax._linalg import all_finite, check_fits, diagonal, in_cache, inner, symmetrised, take
from gaussjax._pytree import astype
from gaussjax._special import non_negative, safe_sqrt
from gaussjax.covariances import Covariance, operations
from gaussjax.covariances.conditional import conditional_moments
from gaussjax.covariances.full import SymmetricMatrix
from gaussjax.distributions.indices import Partition

if TYPE_CHECKING:
    from gaussjax.distributions.mvn import MVN

Gaussian: TypeAlias = tuple[Covariance, Array]


def _parts(p: "MVN", *data: Array) -> Gaussian:
    """The covariance and the mean, in the precision of the data."""
    return astype((p.structure, p.mean), jnp.result_type(*data))


def _check_dense_fits(p: "MVN", size: int) -> None:
    remedy = "Marginalize first, or take `variance` for the diagonal alone."
    check_fits("A dense matrix", (*p.batch_shape, size, size), p.mean.dtype, 1, remedy)


@jax.jit
def typical_variances(structure: Covariance, indices: Array | None) -> Array:
    variances = lifted()(type(structure)._typical_variances)(structure)
    return variances if indices is None else take(variances, indices, -1)


def variance(p: "MVN") -> Array:
    return lifted()(type(p.structure)._variances)(p.structure)


def covariance(p: "MVN") -> Array:
    _check_dense_fits(p, p.dim)
    return lifted()(type(p.structure)._dense)(p.structure)


def precision(p: "MVN") -> Array:
    _check_dense_fits(p, p.dim)
    return lifted()(type(p.structure)._precision)(p.structure)


def _density_terms(p: "MVN", x: Array, observed: Mask) -> DensityTerms:
    @lifted(mean=1, x=1, observed=1)
    def terms(covariance: Covariance, mean: Array, x: Array, observed: Mask) -> DensityTerms:
        size = covariance.dim * isinstance(covariance, SymmetricMatrix)
        return in_cache(
            lambda shared, own: shared[0]._density_terms(*own, shared[1]),
            (covariance, observed),
            (x, mean),
            size,
        )

    return terms(*_parts(p, x), x, observed)


def log_prob(p: "MVN", x: Array, observed: Mask) -> Array:
    return log_density(*_density_terms(p, x, observed))


def mahalanobis_squared(p: "MVN", x: Array, observed: Mask) -> Array:
    return _density_terms(p, x, observed)[1]


def mahalanobis(p: "MVN", x: Array, observed: Mask) -> Array:
    return safe_sqrt(mahalanobis_squared(p, x, observed))


def sample(p: "MVN", key: Array, sample_shape: tuple[int, ...]) -> Array:
    @lifted(mean=1, noise=1)
    def draw(covariance: Covariance, mean: Array, noise: Array) -> Array:
        return poison(mean, all_finite(mean)) + covariance._colour(noise)

    shape = (*sample_shape, *p.batch_shape, p.structure._noise_size)
    check_fits("Sampling", shape, p.mean.dtype, 2, "Draw fewer samples at a time.")
    return draw(p.structure, p.mean, jax.random.normal(key, shape, p.mean.dtype))


def entropy(p: "MVN") -> Array:
    log_det, _, rank = lifted()(Covariance._terms_at_mean)(p.structure)
    return jnp.broadcast_to(
        -log_density(log_det, jnp.asarray(rank, log_det.dtype), rank), p.batch_shape
    )


def kl_divergence(p: "MVN", q: "MVN") -> Array:
    @lifted(p_mean=1, q_mean=1)
    def divergence(p: Covariance, p_mean: Array, q: Covariance, q_mean: Array) -> Array:
        p_log_det, _, p_rank = p._terms_at_mean()
        q_log_det, quadratic, q_rank = q._density_terms(p_mean, q_mean, None)
        spread = q._excess_trace(p) + (q_log_det - p_log_det)
        finite = jnp.isfinite(spread)
        spread = jnp.where(finite, non_negative(jnp.where(finite, spread, 0)), spread)
        return (spread + quadratic) / 2 + jnp.where(p_rank == q_rank, 0, jnp.inf).astype(
            spread.dtype
        )

    return divergence(*_parts(p, p.mean, q.mean), *_parts(q, p.mean, q.mean))


def marginalize(p: "MVN", partition: Partition, keep_them: bool) -> Gaussian:
    chosen, others, valid = partition
    keep, drop = (chosen, others) if keep_them else (others, chosen)

    @lifted()
    def marginal(covariance: Covariance) -> Covariance:
        return covariance._marginal(keep, drop)

    return poison((marginal(p.structure), take(p.mean, keep, -1)), valid)


def condition(p: "MVN", partition: Partition, values: Array) -> Gaussian:
    given, rest, valid = partition

    @lifted(mean=1, values=1, shared=["covariance"])
    def conditional(covariance: Covariance, mean: Array, values: Array) -> Gaussian:
        return conditional_moments(covariance, mean, values, given, rest)

    return poison(conditional(*_parts(p, values), values), valid)


def impute(p: "MVN", x: Array, observed: Array) -> Gaussian:
    @lifted(mean=1, x=1, observed=1, shared=["covariance", "observed"])
    def imputed(covariance: Covariance, mean: Array, x: Array, observed: Array) -> Gaussian:
        remaining, shift = covariance._imputed(observed)
        surprise = residual(x, mean, observed)
        filled = mean + shift(surprise)
        valid = all_finite(filled) & covariance._admits(surprise, observed)
        return remaining, poison(jnp.where(observed, x, filled), valid)

    return imputed(*_parts(p, x), x, observed)


def _slope(
    covariance: Covariance, rest: Array, given: Array, dtype: jnp.dtype
) -> tuple[Array, Covariance]:
    remaining, shift = covariance._conditional(rest, given)
    check_fits("The slope", (len(rest), len(given)), dtype, 2, "Marginalize first.")
    jacobian = jax.jacfwd if len(given) <= len(rest) else jax.jacrev
    return jacobian(shift)(jnp.zeros(len(given), dtype)), remaining


def regression(p: "MVN", partition: Partition) -> tuple[tuple[Array, Covariance], Array]:
    given, rest, valid = partition

    @lifted(mean=1, shared=["covariance"])
    def regress(covariance: Covariance, mean: Array) -> tuple[tuple[Array, Covariance], Array]:
        slope, remaining = _slope(covariance, rest, given, mean.dtype)
        return (slope, remaining), take(mean, rest) - inner(take(mean, given), slope)

    return poison(regress(p.structure, p.mean), valid)


def explained_covariance(p: "MVN", partition: Partition) -> Array:
    given, rest, valid = partition

    @lifted()
    def explained(covariance: Covariance) -> Array:
        slope, _ = _slope(covariance, rest, given, p.mean.dtype)
        return symmetrised(inner(covariance._marginal(given, rest)._multiply(slope), slope))

    _check_dense_fits(p, len(rest))
    return poison(explained(p.structure), valid)


def partial_correlation(p: "MVN") -> Array:
    @lifted()
    def correlation(covariance: Covariance) -> Array:
        matrix = covariance._precision()
        units = jnp.sqrt(diagonal(matrix))
        scaled = matrix / units[:, None] / units
        # Given all the others, some coordinates of a singular Gaussian have no variance left.
        valid = (covariance._terms_at_mean()[2] == p.dim) & jnp.isfinite(scaled).all()
        return poison(jnp.where(jnp.eye(p.dim, dtype=bool), 1, -scaled), valid)

    _check_dense_fits(p, p.dim)
    return correlation(p.structure)


def affine(p: "MVN", matrix: Array, offset: Array, noise: Covariance | None = None) -> Gaussian:
    @lifted(mean=1, matrix=2, offset=1, shared=["covariance", "matrix", "noise"])
    def mapped(
        covariance: Covariance, mean: Array, matrix: Array, offset: Array, noise: Covariance | None
    ) -> Gaussian:
        image = inner(mean, matrix) + offset
        return operations.transformed(covariance, matrix, noise), poison(image, all_finite(image))

    return mapped(
        *astype((p.structure, p.mean, matrix, offset, noise), jnp.result_type(p.mean, matrix))
    )


def posterior(
    p: "MVN", matrix: Array, offset: Array, noise: Covariance, y: Array, observed: Mask
) -> Gaussian:
    @lifted(
        mean=1, matrix=2, offset=1, y=1, observed=1, shared=["prior", "matrix", "noise", "observed"]
    )
    def update(
        prior: Covariance,
        mean: Array,
        matrix: Array,
        offset: Array,
        noise: Covariance,
        y: Array,
        observed: Mask,
    ) -> Gaussian:
        surprise = residual(y, inner(mean, matrix) + offset, observed)
        remaining, shift = operations.updated(prior, matrix, noise, surprise, observed)
        return remaining, mean + shift

    return update(*astype((p.structure, p.mean, matrix, offset, noise), y.dtype), y, observed)


def product(p: "MVN", q: "MVN") -> tuple[Covariance, tuple[Array, Array]]:
    @lifted(p_mean=1, q_mean=1, shared=["p", "q"])
    def multiply(
        p: Covariance, p_mean: Array, q: Covariance, q_mean: Array
    ) -> tuple[Covariance, tuple[Array, Array]]:
        combined, shift, terms = operations.product(p, p_mean, q, q_mean)
        return combined, (p_mean + shift, log_density(*terms))

    return multiply(*_parts(p, p.mean, q.mean), *_parts(q, p.mean, q.mean))
