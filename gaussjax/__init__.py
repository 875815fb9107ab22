"""Gaussians and the models that follow from them, on JAX."""

from gaussjax import kernels
from gaussjax._checks import NEGATIVE, NON_NEGATIVE, POSITIVE, REAL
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
from gaussjax.distributions.bernoulli import Bernoulli, Binomial
from gaussjax.distributions.categorical import Categorical, Multinomial
from gaussjax.distributions.conjugacy import conjugate_update
from gaussjax.distributions.dirichlet import Beta, Dirichlet
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.gamma import Exponential, Gamma
from gaussjax.distributions.laplace import laplace
from gaussjax.distributions.linear_gaussian import LinearGaussian
from gaussjax.distributions.mvn import MVN
from gaussjax.distributions.normal import Normal
from gaussjax.distributions.normal_priors import NormalGamma, NormalWishart
from gaussjax.distributions.poisson import Poisson
from gaussjax.distributions.von_mises import VonMises
from gaussjax.distributions.wishart import Wishart
from gaussjax.fitting.fit import FitResult, fit
from gaussjax.fitting.parameters import unconstrain
from gaussjax.gp.exact import GP
from gaussjax.gp.inducing import choose_inducing_points
from gaussjax.gp.latent import LatentGP
from gaussjax.gp.latent_posterior import LatentPosterior, MulticlassPosterior
from gaussjax.gp.markov import MarkovGP, MarkovPosterior
from gaussjax.gp.paths import SampledFunction
from gaussjax.gp.posterior import GPPosterior
from gaussjax.gp.sparse import SparseGP, SparsePosterior
from gaussjax.gp.trend import LinearTrend
from gaussjax.likelihoods.links import Probit
from gaussjax.linear.effects import RandomEffect, relationship_matrix
from gaussjax.linear.glm import BayesianGLM, GLMPosterior
from gaussjax.linear.gls import GLSFit, gls
from gaussjax.linear.mixed import MixedModel
from gaussjax.linear.mixed_posterior import MixedPosterior
from gaussjax.linear.ridge import RidgeFit, kernel_ridge
from gaussjax.statespace.initial import Flat
from gaussjax.statespace.model import StateSpace
from gaussjax.statespace.online import Belief
from gaussjax.statespace.parts import PerStep

__version__ = "0.1.0"

__all__ = [
    "GP",
    "MVN",
    "NEGATIVE",
    "NON_NEGATIVE",
    "POSITIVE",
    "REAL",
    "BayesianGLM",
    "Belief",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Covariance",
    "Diagonal",
    "Dirichlet",
    "ExpFamily",
    "Exponential",
    "FitResult",
    "Flat",
    "Full",
    "GLMPosterior",
    "GLSFit",
    "GPPosterior",
    "Gamma",
    "Isotropic",
    "Kronecker",
    "LatentGP",
    "LatentPosterior",
    "LinearGaussian",
    "LinearTrend",
    "LowRank",
    "MarkovGP",
    "MarkovPosterior",
    "MixedModel",
    "MixedPosterior",
    "MulticlassPosterior",
    "Multinomial",
    "Normal",
    "NormalGamma",
    "NormalWishart",
    "PerStep",
    "Poisson",
    "Probit",
    "Pytree",
    "RandomEffect",
    "RidgeFit",
    "SampledFunction",
    "Semidefinite",
    "SparseGP",
    "SparsePosterior",
    "StateSpace",
    "VonMises",
    "Wishart",
    "choose_inducing_points",
    "conjugate_update",
    "field",
    "fit",
    "gls",
    "kernel_ridge",
    "kernels",
    "laplace",
    "relationship_matrix",
    "static",
    "unconstrain",
]
