"""Covariance functions. Combine them with `+` and `*`."""

from gaussjax.kernels.base import Kernel, Product, Sum
from gaussjax.kernels.dot_product import Constant, Linear, Polynomial
from gaussjax.kernels.periodic import Periodic
from gaussjax.kernels.stationary import RBF, Matern12, Matern32, Matern52, Radial, RationalQuadratic

__all__ = [
    "RBF",
    "Constant",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Polynomial",
    "Product",
    "Radial",
    "RationalQuadratic",
    "Sum",
]
