"""Gaussian process rows. All use the RBF kernel and a zero mean."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

import gaussjax as gj
from benchmarks.harness import OURS, TEXTBOOK, Row, eager, jitted


def regression_data(batch, n, m, d, per_input):
    """(lengthscale, variance, noise), X, y and the test points."""

    def make(rng):
        X, Z = rng.normal(size=(*batch, n, d)), rng.normal(size=(*batch, m, d))
        y = np.sin(X.sum(-1)) + 0.3 * rng.normal(size=(*batch, n))
        lengthscale = np.linspace(1, 3, d) if per_input else np.array(0.8)
        return (lengthscale, np.array(1.3), np.array(0.1)), X, y, Z

    return make


def our_gp(theta):
    return gj.GP(gj.kernels.RBF(*theta[:2]), theta[2])


def our_moments(posterior, Z):
    latent = posterior.predict_latent(Z)
    return latent.mean, latent.variance


def textbook_gram(theta, X, Z):
    return theta[1] * jnp.exp(-(((X[:, None] - Z) / theta[0]) ** 2).sum(-1) / 2)


def textbook_fit(theta, X, y):
    lower = jnp.linalg.cholesky(textbook_gram(theta, X, X) + theta[2] * jnp.eye(len(X)))
    return lower, cho_solve((lower, True), y)


def textbook_moments(theta, X, fit, Z):
    cross = textbook_gram(theta, X, Z)
    return fit[1] @ cross, theta[1] - (solve_triangular(fit[0], cross, lower=True) ** 2).sum(0)


def textbook_evidence(theta, X, y):
    lower, weights = textbook_fit(theta, X, y)
    return -y @ weights / 2 - jnp.log(jnp.diag(lower)).sum() - len(y) * jnp.log(2 * jnp.pi) / 2


def tinygp_gp(theta, X):
    import tinygp

    kernel = theta[1] * tinygp.transforms.Linear(1 / theta[0], tinygp.kernels.ExpSquared())
    return tinygp.GaussianProcess(kernel, X, diag=theta[2])


def tinygp_moments(gp, y, Z):
    latent = gp.condition(y, Z, diag=0.0).gp
    return latent.loc, latent.variance


def gpjax_posterior(theta, X, y):
    import gpjax

    kernel = gpjax.kernels.RBF(lengthscale=jnp.asarray(theta[0]), variance=jnp.asarray(theta[1]))
    prior = gpjax.gps.Prior(kernel=kernel, mean_function=gpjax.mean_functions.Zero(), jitter=0.0)
    model = prior * gpjax.likelihoods.Gaussian(obs_stddev=jnp.sqrt(theta[2]))
    return model.condition(gpjax.Dataset(X=X, y=y[:, None]))


def gpjax_moments(posterior, Z):
    latent = posterior(Z, covariance="diagonal")
    return latent.mean, latent.variance


def sklearn_fit(theta, X, y):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel(theta[1].item()) * kernels.RBF(theta[0]) + kernels.WhiteKernel(
        theta[2].item()
    )
    return GaussianProcessRegressor(kernel, alpha=0.0, optimizer=None).fit(X, y)


class Torch:
    """GPyTorch on JAX's kind of device, with exact solves instead of its iterative ones."""

    def __init__(self, theta, X, y):
        import gpytorch
        import torch

        class Model(gpytorch.models.ExactGP):
            def forward(self, x):
                return gpytorch.distributions.MultivariateNormal(
                    torch.zeros_like(x[..., 0]), self.kernel(x)
                )

        self.torch, self.gpytorch = torch, gpytorch
        self.device = "cuda" if jax.default_backend() == "gpu" else "cpu"
        self.X, self.y = self.tensor(X), self.tensor(y)
        model = Model(self.X, self.y, gpytorch.likelihoods.GaussianLikelihood())
        base = gpytorch.kernels.RBFKernel(ard_num_dims=X.shape[-1] if theta[0].ndim else None)
        model.kernel = gpytorch.kernels.ScaleKernel(base)
        self.model = model.double().to(self.device)
        base.lengthscale, model.kernel.outputscale, model.likelihood.noise = map(self.tensor, theta)

    def tensor(self, array):
        return self.torch.as_tensor(array, device=self.device)

    @contextlib.contextmanager
    def exact(self):
        with self.gpytorch.settings.fast_computations(False, False, False):
            yield
        if self.device == "cuda":
            self.torch.cuda.synchronize()

    def moments(self, Z, refit):
        if refit:
            self.model.train()
        with self.exact(), self.torch.no_grad(), self.gpytorch.settings.fast_pred_var(not refit):
            latent = self.model.eval()(Z)
            return latent.mean, latent.variance

    def evidence_and_gradient(self):
        model = self.model.train()
        raw = [
            model.kernel.base_kernel.raw_lengthscale,
            model.kernel.raw_outputscale,
            model.likelihood.raw_noise,
        ]
        with self.exact():
            value = model.likelihood(model(self.X)).log_prob(self.y)
            slopes = self.torch.autograd.grad(value, raw)
            return value.detach(), [
                s / r.detach().sigmoid() for s, r in zip(slopes, raw, strict=True)
            ]


def on_host(answer):
    return jax.tree.map(lambda x: x.cpu().numpy() if hasattr(x, "cpu") else x, answer)


def after_importing(module, contender):
    """Keep the import of a peer out of its first call."""
    return lambda *data: (__import__(module), contender(*data))[1]


def batch_row(count, n, m, target):
    def ours(theta, X, y, Z):
        return our_moments(our_gp(theta).condition(X, y), Z)

    def ours_eager(theta, *data):
        return eager(lambda gp, X, y, Z: our_moments(gp.condition(X, y), Z), our_gp(theta), *data)

    def mapped(function):
        return lambda *data: jitted(jax.vmap(function, (None, 0, 0, 0)), *data)

    def gpytorch(theta, X, y, Z):
        peer = Torch(theta, X, y)
        Z = peer.tensor(Z)
        return lambda: peer.moments(Z, refit=True)

    contenders = {
        OURS: lambda *data: jitted(ours, *data),
        f"{OURS} vmap": mapped(ours),
        f"{OURS} eager": ours_eager,
        TEXTBOOK: mapped(
            lambda theta, X, y, Z: textbook_moments(theta, X, textbook_fit(theta, X, y), Z)
        ),
        "tinygp": after_importing(
            "tinygp", mapped(lambda theta, X, y, Z: tinygp_moments(tinygp_gp(theta, X), y, Z))
        ),
        "GPJax": after_importing(
            "gpjax", mapped(lambda theta, X, y, Z: gpjax_moments(gpjax_posterior(theta, X, y), Z))
        ),
        "GPyTorch": gpytorch,
    }
    title = f"condition and predict {count:,} GPs, n={n}, {m} test points, 2 inputs"
    data = regression_data((count,), n, m, 2, per_input=False)
    return Row(f"gp-batch-{n}", title, data, contenders, target, summarise=on_host)


def gradient_row(n, target):
    def differentiated(evidence):
        return lambda theta, X, y, _: jitted(jax.value_and_grad(evidence), theta, X, y)

    def sklearn(theta, X, y, _):
        model = sklearn_fit(theta, X, y)

        def call():
            value, slopes = model.log_marginal_likelihood(
                model.kernel_.theta, True, clone_kernel=False
            )
            return value, (slopes[1:-1] / theta[0], slopes[0] / theta[1], slopes[-1] / theta[2])

        return call

    contenders = {
        OURS: differentiated(lambda theta, X, y: our_gp(theta).log_marginal_likelihood(X, y)),
        TEXTBOOK: differentiated(textbook_evidence),
        "tinygp": after_importing(
            "tinygp", differentiated(lambda theta, X, y: tinygp_gp(theta, X).log_probability(y))
        ),
        "GPJax": after_importing(
            "gpjax", differentiated(lambda *data: gpjax_posterior(*data).log_marginal_likelihood)
        ),
        "GPyTorch": lambda theta, X, y, _: Torch(theta, X, y).evidence_and_gradient,
        "scikit-learn": sklearn,
    }
    title = f"likelihood and gradient, n={n:,}, 8 lengthscales"
    data = regression_data((), n, 0, 8, per_input=True)
    return Row(f"gp-gradient-{n}", title, data, contenders, target, summarise=on_host)


def prediction_row(n, m):
    def sklearn(theta, X, y, Z):
        model = sklearn_fit(theta, X, y)

        def call():
            mean, stddev = model.predict(Z, return_std=True)
            return mean, stddev**2 - theta[2]

        return call

    def gpytorch(theta, X, y, Z):
        peer = Torch(theta, X, y)
        Z = peer.tensor(Z)
        return lambda: peer.moments(Z, refit=False)

    contenders = {
        OURS: lambda theta, X, y, Z: jitted(our_moments, our_gp(theta).condition(X, y), Z),
        f"{OURS} eager": lambda theta, X, y, Z: eager(
            our_moments, our_gp(theta).condition(X, y), Z
        ),
        TEXTBOOK: lambda theta, X, y, Z: jitted(
            textbook_moments, theta, X, textbook_fit(theta, X, y), Z
        ),
        "tinygp": lambda theta, X, y, Z: jitted(tinygp_moments, tinygp_gp(theta, X), y, Z),
        "GPJax": lambda theta, X, y, Z: jitted(gpjax_moments, gpjax_posterior(theta, X, y), Z),
        "GPyTorch": gpytorch,
        "scikit-learn": sklearn,
    }
    title = f"mean and variance at {m:,} points from a fitted GP, n={n:,}"
    data = regression_data((), n, m, 8, per_input=True)
    return Row("gp-predict", title, data, contenders, 1.3, {"GPJax": 2.5}, summarise=on_host)


ROWS = [
    batch_row(100_000, 4, 2, target=6),
    batch_row(4096, 16, 16, target=4),
    batch_row(1024, 64, 32, target=4),
    gradient_row(2000, target=2.5),
    gradient_row(500, target=2),
    prediction_row(2000, 10_000),
]
