"""The sparse GP's bound and gradient."""

import jax
import jax.numpy as jnp
import numpy as np

import gaussjax as gj
from benchmarks.gp import after_importing, regression_data
from benchmarks.harness import OURS, Row, jitted


def our_bound(theta, X, y):
    gp = gj.SparseGP(gj.kernels.RBF(*theta[:2]), theta[3], theta[2])
    return gp.log_marginal_likelihood(X, y)


def gpjax_family(theta):
    import gpjax

    kernel = gpjax.kernels.RBF(lengthscale=jnp.asarray(theta[0]), variance=jnp.asarray(theta[1]))
    prior = gpjax.gps.Prior(kernel=kernel, mean_function=gpjax.mean_functions.Zero(), jitter=1e-10)
    model = prior * gpjax.likelihoods.Gaussian(obs_stddev=jnp.sqrt(theta[2]))
    return gpjax.variational_families.CollapsedVariationalGaussian(model, jnp.asarray(theta[3]))


def gpjax_bound(theta, X, y):
    import gpjax

    return gpjax.objectives.collapsed_elbo(gpjax_family(theta), gpjax.Dataset(X=X, y=y[:, None]))


def differentiated(bound):
    def contender(theta, X, y, inducing):
        return jitted(jax.value_and_grad(bound), (*theta, inducing), X, y)

    return contender


def gpytorch_bound(theta, X, y, inducing):
    from benchmarks.gp import Torch

    peer = Torch(theta, X, y)
    model, kernels = peer.model, peer.gpytorch.kernels
    scaled = model.kernel
    model.kernel = kernels.InducingPointKernel(scaled, peer.tensor(inducing), model.likelihood)
    objective = peer.gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    raw = [scaled.base_kernel.raw_lengthscale, scaled.raw_outputscale, model.likelihood.raw_noise]

    def call():
        value = len(y) * objective(model(peer.X), peer.y)
        *slopes, moves = peer.torch.autograd.grad(value, [*raw, model.kernel.inducing_points])
        natural = [s / r.detach().sigmoid() for s, r in zip(slopes, raw, strict=True)]
        return [np.asarray(part.cpu()) for part in (value.detach(), *natural, moves)]

    return call


ROWS = [
    Row(
        "sparse-gradient",
        "bound and gradient, n=100,000, 256 inducing points, 8 lengthscales",
        regression_data((), 100_000, 256, 8, per_input=True),
        {
            OURS: differentiated(our_bound),
            "GPJax": after_importing("gpjax", differentiated(gpjax_bound)),
            "GPyTorch": gpytorch_bound,
        },
        target=2,
        tolerance=1e-6,
        most_rounds=2,
    )
]
