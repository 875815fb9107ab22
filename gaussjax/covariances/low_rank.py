"""A low-rank matrix plus a diagonal: the covariance of x = W z + e for a standard normal z."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import NON_NEGATIVE, REAL, as_floats, broadcast, float_type, poison
from gaussjax._conditioning import DensityTerms, Mask, Observation, count_observed, hide, residual
from gaussjax._linalg import Cholesky, diagonal, dot, inner, matmul, solve, take, total
from gaussjax._pytree import field, in_domain
from gaussjax._special import safe_sqrt
from gaussjax.covariances.base import Covariance, Shift
from gaussjax.covariances.full import Full

# A coordinate is sharp if its signal-to-noise ratio stands this far above the bulk's.
_SHARPNESS = 100


class LowRank(Covariance):
    """factor @ factor.T + diag(diagonal).

    `factor` is (..., d, k), and `diagonal` is (..., d) or a scalar.
    Densities, marginals and conditionals cost O(d k²). Entries of `diagonal` may be zero.

    >>> p = gj.MVN(0, gj.LowRank(np.ones((100_000, 1)), 1))
    >>> p.condition([0], [2]).structure
    LowRank(factor=f64[99999,1], diagonal=f64[99999])
    """

    factor: Array = field(REAL, rank=2)
    diagonal: Array = field(NON_NEGATIVE, rank=1)

    def __post_init__(self) -> None:
        dtype = float_type(self.factor, self.diagonal)
        factor, noise = (
            as_floats("factor", self.factor, dtype),
            as_floats("diagonal", self.diagonal, dtype),
        )
        if factor.ndim < 2 or noise.shape[-1:] not in ((), factor.shape[-2:-1]):
            raise ValueError(
                "factor must have shape (..., d, k), and diagonal (..., d) or none, got "
                f"{factor.shape} and {noise.shape}. Write a single direction v as v[:, None]."
            )
        self._set(
            factor=factor, diagonal=noise if noise.ndim else broadcast(noise, factor.shape[:-1])
        )
        super().__post_init__()

    @property
    def dim(self) -> int:
        return self.factor.shape[-2]

    def _variances(self) -> Array:
        return dot(self.factor, self.factor) + self.diagonal

    def _dense(self) -> Array:
        self._check_dense_fits(self.dim)
        return inner(self.factor, self.factor) + jnp.diag(self.diagonal)

    def _precision(self) -> Array:
        weights, minus, plus = Latent(self, None).precision_terms()
        return jnp.diag(weights) - inner(minus, minus) + inner(plus, plus)

    def _density_terms(self, x: Array, mean: Array, observed: Mask) -> DensityTerms:
        latent = Latent(self, observed)
        return (
            latent.log_det(),
            latent.quadratic(residual(x, mean, observed)),
            count_observed(self.dim, observed),
        )

    @property
    def _noise_size(self) -> int:
        return sum(self.factor.shape[-2:])

    def _colour(self, noise: Array) -> Array:
        own, common = noise[..., : self.dim], noise[..., self.dim :]
        return poison(inner(common, self.factor) + own * safe_sqrt(self.diagonal), in_domain(self))

    def _marginal(self, keep: Array, drop: Array) -> "LowRank":
        return LowRank(take(self.factor, keep), take(self.diagonal, keep))

    def _conditional(self, rest: Array, given: Array) -> tuple[Covariance, Shift]:
        return self._marginal(rest, given)._given(Latent(self._marginal(given, rest), None))

    def _imputed(self, observed: Array) -> tuple[Covariance, Shift]:
        unseen = LowRank(hide(self.factor, ~observed[:, None]), hide(self.diagonal, ~observed))
        return unseen._given(Latent(self, observed))

    def _given(self, latent: "Latent") -> tuple["LowRank", Shift]:
        """These coordinates, once others have told of z."""
        remaining = LowRank(inner(self.factor, latent.root()), self.diagonal)
        return poison(remaining, in_domain(self)), lambda residual: inner(
            latent.mean(residual), self.factor
        )

    def _multiply(self, rows: Array) -> Array:
        return poison(
            inner(matmul(rows, self.factor), self.factor) + rows * self.diagonal, in_domain(self)
        )

    def _whiten(self, rows: Array) -> Array:
        return Full(poison(self._dense(), in_domain(self)))._whiten(rows)

    def _whiten_overcomplete(self, rows: Array) -> Array:
        latent = Latent(self, None).mean(rows)
        noisy = self.diagonal > 0
        own = hide(rows - inner(latent, self.factor), noisy) / jnp.sqrt(
            hide(self.diagonal, noisy, 1)
        )
        return poison(jnp.concatenate([own, latent], -1), in_domain(self))

    def _excess_trace(self, other: Covariance) -> Array:
        weights, minus, plus = Latent(self, None).precision_terms()

        def excess(columns: Array) -> Array:
            return total(dot(other._multiply(columns.T) - self._multiply(columns.T), columns.T))

        return dot(weights, other._variances() - self._variances()) - excess(minus) + excess(plus)

    def _precision_diagonal(self) -> Array:
        weights, minus, plus = Latent(self, None).precision_terms()
        return weights - dot(minus, minus) + dot(plus, plus)


class Latent:
    """The posterior of z given the observed entries of x = W z + e.

    Most entries add their information WᵀD⁻¹W to z's precision, which is Woodbury's identity.
    That divides by the noise D, so up to k sharp entries, whose noise is zero or swamped, are
    instead conditioned on afterwards, through their covariance.
    """

    def __init__(self, covariance: LowRank, observed: Mask) -> None:
        self.factor, noise = covariance.factor, covariance.diagonal
        self.sharp, is_sharp = _sharpest(*lax.stop_gradient((self.factor, noise)), observed)
        blunt = hide(jnp.ones_like(noise, bool).at[self.sharp].set(~is_sharp), observed, False)
        self.noise = jnp.where(blunt, noise, 1)
        valid = jnp.all((self.noise > 0) & NON_NEGATIVE.contains(hide(noise, observed)))
        self.noise = poison(self.noise, valid)
        self.weights = blunt / self.noise

        rank = self.factor.shape[1]
        precision = matmul(self.factor.T, self.weights[:, None] * self.factor) + jnp.eye(
            rank, dtype=noise.dtype
        )
        self.precision = Cholesky.of_dense(precision)

        self.sharp_factor = hide(take(self.factor, self.sharp), is_sharp[:, None])
        self.sharp_noise = hide(take(noise, self.sharp), is_sharp)
        self.loadings = self.precision.whiten(self.sharp_factor)
        remaining = inner(self.loadings, self.loadings) + jnp.diag(self.sharp_noise)
        self.observation = Observation.of(
            lambda i, j: remaining[i, j], diagonal(remaining), is_sharp
        )

    def _from_blunt(self, residual: Array) -> tuple[Array, Array]:
        """z's mean given the blunt entries, and what that leaves of the sharp ones."""
        mean = self.precision.solve(matmul(residual * self.weights, self.factor))
        left = take(residual, self.sharp, -1) - inner(mean, self.sharp_factor)
        return mean, hide(left, self.observation.observed)

    def mean(self, residual: Array) -> Array:
        mean, left = self._from_blunt(residual)
        return mean + self.precision.unwhiten(matmul(self.observation.weights(left), self.loadings))

    def root(self) -> Array:
        """Rows R with RᵀR = z's covariance, by Andrews's square-root update."""
        factor = self.observation.factor
        raised = factor.dense().T + jnp.diag(safe_sqrt(self.sharp_noise))
        reduction = inner(solve(raised, self.loadings.T), factor.whiten(self.loadings.T))
        return self.precision.unwhiten(jnp.eye(len(reduction), dtype=reduction.dtype) - reduction)

    def log_det(self) -> Array:
        return (
            total(jnp.log(self.noise))
            + self.precision.log_det()
            + self.observation.factor.log_det()
        )

    def quadratic(self, residual: Array) -> Array:
        """rᵀΣ⁻¹r as a sum of squares, where Woodbury's difference would cancel."""
        mean, left = self._from_blunt(residual)
        misfit = residual - inner(mean, self.factor)
        return (
            dot(mean, mean)
            + dot(misfit, misfit * self.weights)
            + self.observation.factor.quadratic(left)
        )

    def precision_terms(self) -> tuple[Array, Array, Array]:
        """w, A and B, with Σ⁻¹ = diag(w) - A Aᵀ + B Bᵀ."""
        minus = self.precision.whiten(self.weights[:, None] * self.factor)
        selection = hide(
            jnp.arange(len(minus))[:, None] == self.sharp, self.observation.observed, False
        )
        return (
            self.weights,
            minus,
            self.observation.factor.whiten(selection - inner(minus, self.loadings)),
        )


def _sharpest(factor: Array, noise: Array, observed: Mask) -> tuple[Array, Array]:
    """The min(d, k) entries with the best signal-to-noise ratio, and which of them are sharp."""
    count = min(factor.shape)
    ratio = jnp.where(noise > 0, jnp.minimum(dot(factor, factor) / noise, 1e30), jnp.inf)
    # A CPU selects fast in float32 only.
    ratio = jnp.append(hide(ratio, observed).astype(jnp.float32), jnp.float32(-1))
    best, indices = lax.top_k(ratio, count + 1)
    return indices[:count], best[:count] > _SHARPNESS * jnp.maximum(best[count], 1)
