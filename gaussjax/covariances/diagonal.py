"""Covariances of independent coordinates."""

from numbers import Integral

import jax.numpy as jnp
from jax import Array

from gaussjax._checks import NON_NEGATIVE, POSITIVE, poison
from gaussjax._conditioning import DensityTerms, Mask, count_observed, hide, residual
from gaussjax._linalg import dot, take, total
from gaussjax._pytree import field, in_domain, static
from gaussjax._special import safe_sqrt
from gaussjax.covariances.base import Covariance, Shift


class Independent(Covariance):
    """What follows from the variances when all covariances are zero."""

    def _positive_variances(self, observed: Mask = None) -> Array:
        variances = hide(self._variances(), observed, 1)
        return poison(variances, POSITIVE.contains(variances).all())

    def _dense(self) -> Array:
        self._check_dense_fits(self.dim)
        return jnp.diag(self._variances())

    def _precision(self) -> Array:
        return Diagonal(self._precision_diagonal())._dense()

    def _density_terms(self, x: Array, mean: Array, observed: Mask) -> DensityTerms:
        variances, difference = self._positive_variances(observed), residual(x, mean, observed)
        quadratic = dot(difference, difference / variances)
        return total(jnp.log(variances)), quadratic, count_observed(self.dim, observed)

    def _colour(self, noise: Array) -> Array:
        return noise * poison(safe_sqrt(self._variances()), in_domain(self))

    def _conditional(self, rest: Array, given: Array) -> tuple[Covariance, Shift]:
        valid = in_domain(self) & (take(self._variances(), given) > 0).all()
        return poison(self._marginal(rest, given), valid), _no_shift(len(rest), valid)

    def _imputed(self, observed: Array) -> tuple[Covariance, Shift]:
        valid = in_domain(self) & (hide(self._variances(), observed, 1) > 0).all()
        return Diagonal(poison(hide(self._variances(), ~observed), valid)), _no_shift(
            self.dim, valid
        )

    def _multiply(self, rows: Array) -> Array:
        return rows * poison(self._variances(), in_domain(self))

    def _whiten(self, rows: Array) -> Array:
        return rows / jnp.sqrt(self._positive_variances())

    def _excess_trace(self, other: Covariance) -> Array:
        return dot(other._variances() - self._variances(), self._precision_diagonal())

    def _precision_diagonal(self) -> Array:
        return 1 / self._positive_variances()


def _no_shift(size: int, valid: Array) -> Shift:
    return lambda rows: poison(jnp.zeros((*rows.shape[:-1], size), rows.dtype), valid)


class Diagonal(Independent):
    """diag(variances), for `variances` of shape (..., d).

    >>> gj.MVN([0, 0], gj.Diagonal([1, 4])).mahalanobis([0, 6]).item()
    3.0
    """

    variances: Array = field(NON_NEGATIVE, rank=1)

    @property
    def dim(self) -> int:
        return self.variances.shape[-1]

    def _variances(self) -> Array:
        return self.variances

    def _marginal(self, keep: Array, drop: Array) -> Covariance:
        return Diagonal(take(self.variances, keep))


class Isotropic(Independent):
    """variance · I in `dim` dimensions, for `variance` of shape (...).

    >>> print(gj.MVN(0, gj.Isotropic(4, dim=3)).variance)
    [4. 4. 4.]
    """

    variance: Array = field(NON_NEGATIVE, rank=0)
    dim: int = static()  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if not isinstance(self.dim, Integral) or self.dim < 0:
            raise ValueError(f"dim must be a non-negative integer, got {self.dim!r}.")
        self._set(dim=int(self.dim))
        super().__post_init__()

    def _variances(self) -> Array:
        return jnp.broadcast_to(self.variance, self.dim)

    def _marginal(self, keep: Array, drop: Array) -> Covariance:
        return Isotropic(self.variance, len(keep))
