"""The ways to hold a covariance matrix."""

from gaussjax.covariances.base import Covariance
from gaussjax.covariances.diagonal import Diagonal, Isotropic
from gaussjax.covariances.full import Full
from gaussjax.covariances.kronecker import Kronecker
from gaussjax.covariances.low_rank import LowRank
from gaussjax.covariances.precision import Precision
from gaussjax.covariances.semidefinite import Semidefinite

__all__ = [
    "Covariance",
    "Diagonal",
    "Full",
    "Isotropic",
    "Kronecker",
    "LowRank",
    "Precision",
    "Semidefinite",
]
