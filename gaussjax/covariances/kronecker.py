"""The Kronecker product of two covariances."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from gaussjax._checks import float_type
from gaussjax._conditioning import DensityTerms, Mask, residual
from gaussjax._linalg import dot, submatrix, total
from gaussjax._pytree import field
from gaussjax.covariances.base import Covariance, Shift
from gaussjax.covariances.diagonal import Independent
from gaussjax.covariances.full import Full, arrays_of, as_covariance
from gaussjax.covariances.low_rank import LowRank
from gaussjax.covariances.semidefinite import Semidefinite


class Kronecker(Covariance):
    """numpy.kron(left, right), for arrays (..., a, a) and (..., b, b) or other structures.

    It is the covariance of an a × b grid, flattened row by row. Densities, samples and KL
    divergences work on the two parts. Marginals and conditionals are dense.

    >>> print(gj.MVN(0, gj.Kronecker(gj.Diagonal([1, 2]), [[1, 0], [0, 3]])).variance)
    [1. 3. 2. 6.]
    """

    left: Covariance = field()
    right: Covariance = field()

    def __post_init__(self) -> None:
        if isinstance(self.left, Semidefinite) or isinstance(self.right, Semidefinite):
            raise ValueError(
                "Kronecker takes no Semidefinite part. A singular array can be sampled as it is; "
                "for a density on the support, use gj.Semidefinite(np.kron(left, right))."
            )
        dtype = float_type(*arrays_of(self.left), *arrays_of(self.right))
        self._set(left=as_covariance(self.left, dtype), right=as_covariance(self.right, dtype))
        super().__post_init__()

    @property
    def dim(self) -> int:
        return self.left.dim * self.right.dim

    def _variances(self) -> Array:
        return jnp.kron(self.left._variances(), self.right._variances())

    def _dense(self) -> Array:
        self._check_dense_fits(self.dim)
        return jnp.kron(self.left._dense(), self.right._dense())

    def _precision(self) -> Array:
        self._check_dense_fits(self.dim)
        return jnp.kron(self.left._precision(), self.right._precision())

    def _density_terms(self, x: Array, mean: Array, observed: Mask) -> DensityTerms:
        if observed is not None:
            return self._full()._density_terms(x, mean, observed)
        whitened = self._whiten(residual(x, mean))
        log_det = (
            self.right.dim * self.left._terms_at_mean()[0]
            + self.left.dim * self.right._terms_at_mean()[0]
        )
        return log_det, dot(whitened, whitened), self.dim

    @property
    def _noise_size(self) -> int:
        return self.left._noise_size * self.right._noise_size

    def _colour(self, noise: Array) -> Array:
        return _on_grid(self.left._colour, self.right._colour, noise, self.left._noise_size)

    def _marginal(self, keep: Array, drop: Array) -> Covariance:
        self._check_dense_fits(len(keep))
        rows, columns = jnp.divmod(keep, self.right.dim)
        return Full(
            submatrix(self.left._dense(), rows, rows)
            * submatrix(self.right._dense(), columns, columns)
        )

    def _conditional(self, rest: Array, given: Array) -> tuple[Covariance, Shift]:
        return self._full()._conditional(rest, given)

    def _imputed(self, observed: Array) -> tuple[Covariance, Shift]:
        return self._full()._imputed(observed)

    def _multiply(self, rows: Array) -> Array:
        return _on_grid(self.left._multiply, self.right._multiply, rows, self.left.dim)

    def _whiten(self, rows: Array) -> Array:
        return _on_grid(self.left._whiten, self.right._whiten, rows, self.left.dim)

    def _excess_trace(self, other: Covariance) -> Array:
        if isinstance(other, Kronecker) and other.left.dim == self.left.dim:
            left, right = self.left._excess_trace(other.left), self.right._excess_trace(other.right)
            return left * right + left * self.right.dim + right * self.left.dim
        if isinstance(other, Independent):
            return dot(self._precision_diagonal(), other._variances()) - self.dim
        if isinstance(other, LowRank):
            whitened = self._whiten(other.factor.T)
            return (
                dot(self._precision_diagonal(), other.diagonal)
                + total(dot(whitened, whitened))
                - self.dim
            )
        return super()._excess_trace(other)

    def _precision_diagonal(self) -> Array:
        return jnp.kron(self.left._precision_diagonal(), self.right._precision_diagonal())

    def _check(self) -> None:
        self.left._check()
        self.right._check()

    def _full(self) -> Full:
        return Full(self._dense())


def _on_grid(
    left: Callable[[Array], Array], right: Callable[[Array], Array], rows: Array, height: int
) -> Array:
    """(L ⊗ R) b for each b in `rows`, given the maps L and R."""
    grid = rows.reshape(*rows.shape[:-1], height, rows.shape[-1] // height)
    mapped = left(right(grid).mT).mT
    return mapped.reshape(*rows.shape[:-1], mapped.shape[-2] * mapped.shape[-1])
