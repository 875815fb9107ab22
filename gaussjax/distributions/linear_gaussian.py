"""A Gaussian whose mean is a linear function of an input."""

import functools

import numpy as np
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import (
    REAL,
    ArrayLike,
    as_floats,
    cast,
    check_domain,
    check_location,
    check_not_missing,
    flagged,
    float_type,
    poison,
)
from gaussjax._conditioning import Mask
from gaussjax._linalg import all_finite, inner
from gaussjax._pytree import Pytree, astype, field
from gaussjax.covariances import Covariance, Isotropic
from gaussjax.covariances.full import arrays_of, as_covariance
from gaussjax.distributions import mvn_algebra as algebra
from gaussjax.distributions.mvn import (
    MVN,
    as_affine_map,
    as_partial_vectors,
    check_mvn,
    check_vectors,
    run,
)


class LinearGaussian(Pytree):
    """y | x ~ N(matrix @ x + offset, noise) (PRML 2.114).

    Args:
        matrix: A, of shape (..., m, d).
        noise: A covariance R: an array (..., m, m), a structure, or one variance for all of y.
        offset: b, of shape (..., m), or a scalar.

    >>> f = gj.LinearGaussian([[1, 1]], noise=2)
    >>> print(f.posterior(gj.MVN([0, 0], np.eye(2)), [4]).mean)
    [1. 1.]
    """

    matrix: Array = field(REAL, rank=2)
    noise: Covariance = field()
    offset: Array = field(REAL, rank=1, default=0.0)

    def __post_init__(self) -> None:
        dtype = float_type(self.matrix, self.offset, *arrays_of(self.noise))
        matrix, offset = as_affine_map(self.matrix, self.offset, dtype)
        noise, size = self.noise, matrix.shape[-2]
        if (
            not isinstance(noise, Covariance)
            and (variance := as_floats("noise", noise, dtype)).ndim == 0
        ):
            noise = Isotropic(variance, size)
        noise = as_covariance(noise, dtype)
        if noise.dim != size:
            raise ValueError(
                f"noise must have dimension {size} like the rows of matrix, got {noise.dim}."
            )
        self._set(matrix=matrix, noise=noise, offset=offset)
        super().__post_init__()

    def __call__(self, x: ArrayLike) -> MVN:
        """N(A x + b, R), for `x` of shape (..., d).

        >>> print(gj.LinearGaussian([[1, 1]], noise=2, offset=10)([1, 2]).mean)
        [13.]
        """
        inputs = as_floats("x", x, float_type(x, default=self.matrix.dtype))
        check_vectors("x", inputs, self.matrix.shape[-1], "each column of the matrix")
        return run(_call, self, inputs, check=lambda: check_domain("x", inputs, REAL))

    def marginal(self, prior: MVN) -> MVN:
        """p(y) = N(A μ + b, A Σ Aᵀ + R) for x ~ `prior` (PRML 2.115).

        >>> print(gj.LinearGaussian([[1, 1]], noise=2).marginal(gj.MVN([0, 0], np.eye(2))).variance)
        [4.]
        """
        check_mvn("prior", prior, self.matrix.shape[-1])
        return run(_marginal, self, prior)

    def posterior(self, prior: MVN, y: ArrayLike, observed: ArrayLike = None) -> MVN:
        """p(x | y) for x ~ `prior`, with `y` and the mask `observed` (..., m) (PRML 2.116).

        With the gain G = Σ Aᵀ (A Σ Aᵀ + R)⁻¹, the mean is μ + G (y - A μ - b) and the covariance
        (I - G A) Σ. Many observations with independent noise need no m × m matrix.

        >>> f = gj.LinearGaussian([[1], [1]], noise=1)
        >>> print(f.posterior(gj.MVN([0], [[1]]), [2, np.nan], observed=[True, False]).mean)
        [1.]
        """
        check_mvn("prior", prior, self.matrix.shape[-1])
        dtype = float_type(y, default=np.result_type(prior.mean.dtype, self.matrix.dtype))
        values, mask = as_partial_vectors("y", y, observed, self.noise.dim)
        check_location(
            "y", values, dtype, functools.partial(algebra.typical_variances, self.noise, None), mask
        )
        return run(
            _posterior,
            self,
            prior,
            cast(values, dtype),
            mask,
            check=lambda: check_not_missing("y", values, mask),
        )


@flagged
def _call(f: LinearGaussian, x: Array) -> MVN:
    @lifted(matrix=2, offset=1, x=1)
    def image(matrix: Array, offset: Array, x: Array) -> Array:
        mean = inner(x, matrix) + offset
        return poison(mean, all_finite(mean))

    f = astype(f, x.dtype)
    return MVN(image(f.matrix, f.offset, x), f.noise)


@flagged
def _marginal(f: LinearGaussian, prior: MVN) -> MVN:
    structure, mean = algebra.affine(prior, f.matrix, f.offset, f.noise)
    return MVN(mean, structure)


@flagged
def _posterior(f: LinearGaussian, prior: MVN, y: Array, observed: Mask) -> MVN:
    structure, mean = algebra.posterior(prior, f.matrix, f.offset, f.noise, y, observed)
    return MVN(mean, structure)
