"""Operations on two covariances at once, which keep a structure wherever they can."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._conditioning import DensityTerms, Mask, joseph_form, residual
from gaussjax._linalg import inner, is_semidefinite, matmul, symmetrised
from gaussjax._pytree import in_domain
from gaussjax.covariances.base import Covariance
from gaussjax.covariances.diagonal import Diagonal, Independent, Isotropic
from gaussjax.covariances.full import HARMLESS_LOSS, Full
from gaussjax.covariances.low_rank import Latent, LowRank
from gaussjax.covariances.precision import Precision
from gaussjax.covariances.semidefinite import Semidefinite


def _dense_type(*covariances: Covariance | None) -> type[Full]:
    return Semidefinite if any(isinstance(c, Semidefinite) for c in covariances) else Full


def _is_tall(prior: Covariance, matrix: Array, noise: Covariance | None) -> bool:
    """Whether A Σ Aᵀ + R is better held as a `LowRank`."""
    independent = noise is None or isinstance(noise, Independent)
    return independent and len(matrix) > prior.dim and not isinstance(prior, Semidefinite)


def _matrix(covariance: Covariance) -> Array:
    matrix = covariance._symmetric() if isinstance(covariance, Full) else covariance._dense()
    return poison(matrix, in_domain(covariance))


def checked_matrix(covariance: Covariance, slack: float = 1) -> Array:
    """A dense covariance, NaN unless valid, for a use that does not factorise it.

    Its rounding errors may be `slack` times what it says.
    """
    matrix = _matrix(covariance)
    if isinstance(covariance, Independent):
        return matrix
    fixed = lax.stop_gradient(matrix)
    scale = covariance._scale() if isinstance(covariance, Full) else jnp.diagonal(fixed)
    return poison(symmetrised(matrix), is_semidefinite(fixed, slack * scale))


def square_root(covariance: Covariance, dtype: jnp.dtype) -> Array:
    """Rows R, of shape (d, d), with RᵀR = Σ."""
    if covariance._noise_size != covariance.dim:
        covariance = Full(poison(covariance._dense(), in_domain(covariance)))
    return covariance._colour(jnp.eye(covariance.dim, dtype=dtype))


def with_variances(covariance: Covariance, variances: Array) -> Covariance:
    """Independent coordinates in the same structure, to start a fit from, where it can be so."""
    if isinstance(covariance, Isotropic):
        return covariance.replace(variance=jnp.full_like(covariance.variance, variances.min()))
    if isinstance(covariance, Diagonal):
        return covariance.replace(variances=jnp.broadcast_to(variances, covariance.variances.shape))
    if isinstance(covariance, Full):
        return covariance.replace(
            matrix=jnp.broadcast_to(jnp.diag(variances), covariance.matrix.shape)
        )
    return covariance


def _low_rank_image(root: Array, matrix: Array, noise: Covariance | None) -> LowRank:
    return LowRank(
        inner(matrix, root), jnp.zeros_like(matrix[:, 0]) if noise is None else noise._variances()
    )


def _cross(prior: Covariance, matrix: Array | None) -> Array:
    """A Σ."""
    return _matrix(prior) if matrix is None else lax.optimization_barrier(prior._multiply(matrix))


def _dense_image(prior: Covariance, matrix: Array | None, noise: Covariance | None) -> Full:
    """A `matrix` of None is the identity."""
    prior._check_dense_fits(prior.dim if matrix is None else len(matrix))
    image, magnitude = _cross(prior, matrix), prior._typical_variances()
    if matrix is not None:
        image, magnitude = inner(image, matrix), inner(magnitude, matrix**2)
    image = symmetrised(image)
    if noise is not None:
        # A sum can be definite although a part is not. The other structures are valid or NaN.
        if not isinstance(prior, Independent | LowRank | Precision):
            scale = HARMLESS_LOSS * prior.dim * magnitude
            image = poison(image, is_semidefinite(*lax.stop_gradient((image, scale))))
        image += checked_matrix(noise, slack=HARMLESS_LOSS)
        magnitude = magnitude + noise._typical_variances()
    return _dense_type(prior, noise)._derived(image, magnitude)


def transformed(prior: Covariance, matrix: Array, noise: Covariance | None) -> Covariance:
    """A Σ Aᵀ + R."""
    if _is_tall(prior, matrix, noise):
        return _low_rank_image(square_root(prior, matrix.dtype), matrix, noise)
    return _dense_image(prior._repaired(), matrix, None if noise is None else noise._repaired())


def updated(
    prior: Covariance, matrix: Array, noise: Covariance, residual: Array, observed: Mask
) -> tuple[Covariance, Array]:
    """The covariance of x given y = A x + e, and how far `residual` moves its mean."""
    prior._check_dense_fits(prior.dim)
    if _is_tall(prior, matrix, noise):
        root = square_root(prior, matrix.dtype)
        latent = Latent(_low_rank_image(root, matrix, noise), observed)
        rows = matmul(latent.root(), root)
        return Full(matmul(rows.T, rows)), matmul(latent.mean(residual), root)

    return _dense_update(prior, matrix, noise, residual, observed)[:2]


def _dense_update(
    prior: Covariance, matrix: Array | None, noise: Covariance, residual: Array, observed: Mask
) -> tuple[Covariance, Array, Covariance]:
    """`updated`, and the covariance of y."""
    prior, noise = prior._repaired(), noise._repaired()
    image, cross = _dense_image(prior, matrix, noise), _cross(prior, matrix).T
    gain = image._observe(observed).weights(cross)
    remaining = joseph_form(inner, prior._dense(), matrix, cross, gain, noise._multiply(gain))

    variances = prior._typical_variances()
    kept = jnp.eye(prior.dim, dtype=gain.dtype) - (gain if matrix is None else matmul(gain, matrix))
    survives = inner(variances, kept**2)
    magnitude = (
        jnp.sqrt(variances) * jnp.sqrt(survives)
        + survives
        + jnp.finfo(gain.dtype).eps * inner(image._scale(), gain**2)
        + inner(noise._typical_variances(), gain**2)
    )
    shift = poison(inner(residual, gain), image._admits(residual, observed))
    return _dense_type(prior, noise)._derived(symmetrised(remaining), magnitude), shift, image


def product(
    p: Covariance, p_mean: Array, q: Covariance, q_mean: Array
) -> tuple[Covariance, Array, DensityTerms]:
    """(P⁻¹ + Q⁻¹)⁻¹, the move from `p_mean`, and the terms of N(q_mean | p_mean, P + Q)."""
    gap = residual(q_mean, p_mean)
    if isinstance(p, Precision) and isinstance(q, Precision):
        return _product_of_precisions(p, q, gap)
    if isinstance(p, Independent | LowRank) and isinstance(q, Independent | LowRank):
        combined, shift, summed = _product_of_low_ranks(p, q, gap)
    else:
        combined, shift, summed = _dense_update(p, None, q, gap, None)
    return combined, shift, summed._density_terms(q_mean, p_mean, None)


def _product_of_precisions(
    p: Precision, q: Precision, gap: Array
) -> tuple[Covariance, Array, DensityTerms]:
    combined = Precision(p._symmetric() + q._symmetric(), p._magnitude + q._magnitude)
    shift = combined._multiply(inner(gap, q._symmetric()))
    # c = p(x) q(x) / combined(x) at any x; here at the new mean.
    (p_log_det, p_quadratic, size), (q_log_det, q_quadratic, _) = (
        p._density_terms(shift, jnp.zeros_like(shift), None),
        q._density_terms(shift, gap, None),
    )
    return (
        combined,
        shift,
        (p_log_det + q_log_det - combined._terms_at_mean()[0], p_quadratic + q_quadratic, size),
    )


def _product_of_low_ranks(
    p: Independent | LowRank, q: Independent | LowRank, gap: Array
) -> tuple[Covariance, Array, Covariance]:
    # x = Wp zp + ep and x = Wq zq + eq. Their difference tells of z, and given z the two
    # noises combine coordinate by coordinate.
    (p_factor, p_noise), (q_factor, q_noise) = (
        (c.factor, c.diagonal)
        if isinstance(c, LowRank)
        else (jnp.zeros((c.dim, 0), gap.dtype), c._variances())
        for c in (p, q)
    )
    summed = poison(p_noise + q_noise, in_domain(p, q))
    p_share, q_share = (noise / jnp.where(summed == 0, 1, summed) for noise in (p_noise, q_noise))
    q_share = jnp.where(summed == 0, 1, q_share)
    noise, shift = p_noise * q_share, p_share * gap
    if isinstance(p, Independent) and isinstance(q, Independent):
        both_isotropic = isinstance(p, Isotropic) and isinstance(q, Isotropic)
        combined = Isotropic(noise[:1].sum(), p.dim) if both_isotropic else Diagonal(noise)
        valid = (summed > 0).all()
        return poison(combined, valid), poison(shift, valid), Diagonal(summed)
    difference = LowRank(jnp.hstack([p_factor, -q_factor]), summed)
    blend = LowRank(jnp.hstack([q_share[:, None] * p_factor, p_share[:, None] * q_factor]), noise)
    remaining, latent_shift = blend._given(Latent(difference, None))
    return remaining, shift + latent_shift(gap), difference
