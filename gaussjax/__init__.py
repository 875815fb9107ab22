"""Gaussians and the models that follow from them, on JAX."""

from gaussjax import kernels
from gaussjax._checks import NON_NEGATIVE, POSITIVE, REAL
from gaussjax._pytree import Pytree, field, static
from gaussjax.covariances import (
    Covariance,
    Diagonal,
    Full,
    Isotropic,
    Kronecker,
    LowRank,
    Semidefinite,
)
from gaussjax.distributions.linear_gaussian import LinearGaussian
from gaussjax.distributions.mvn import MVN
from gaussjax.distributions.normal import Normal
from gaussjax.gp.exact import GP, GPPosterior

__version__ = "0.1.0"

__all__ = [
    "GP",
    "MVN",
    "NON_NEGATIVE",
    "POSITIVE",
    "REAL",
    "Covariance",
    "Diagonal",
    "Full",
    "GPPosterior",
    "Isotropic",
    "Kronecker",
    "LinearGaussian",
    "LowRank",
    "Normal",
    "Pytree",
    "Semidefinite",
    "field",
    "kernels",
    "static",
]
