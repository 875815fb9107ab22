"""The main calls lower for GPUs and TPUs. This needs no such hardware."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from gaussjax import kernels


class Bilinear(kernels.Kernel):
    def evaluate(self, x, z):
        return x @ z


def gp_calls(X, y, Z, scales):
    def model(scales):
        kernel = kernels.Matern52(scales) + kernels.Periodic() * kernels.Linear() + Bilinear()
        return gj.GP(kernel, mean=lambda x: x @ jnp.ones(x.shape))

    def objective(scales):
        return model(scales).log_marginal_likelihood(X, y, y > 0).sum()

    posterior = model(scales).condition(X, y)
    return jax.value_and_grad(objective)(scales), posterior.predict(Z), posterior.joint(Z[:10])


def mvn_calls(structure, x):
    p = gj.MVN(x, structure)
    f = gj.LinearGaussian(jnp.ones((10, p.dim)), 1.0)
    return (
        jax.grad(lambda p: p.log_prob(x, x > 0).sum())(p),
        p.log_prob(jnp.ones((2000, *x.shape))),
        p.sample(jax.random.key(0)),
        p.condition([0], x[..., :1]),
        p.kl_divergence(p),
        f.posterior(p, jnp.ones(10)),
    )


def latent_calls(X, y):
    def evidence(kernel):
        return gj.LatentGP(kernel).log_marginal_likelihood(X, y)

    classes = gj.LatentGP(kernels.RBF(), gj.Categorical, classes=3).condition(X, y).predict(X)
    glm = gj.BayesianGLM(gj.MVN(0, gj.Isotropic(1, X.shape[1]))).condition(X, y).predict(X)
    return jax.grad(evidence)(kernels.RBF()), classes, glm


def series_calls(matrix, y):
    f = gj.LinearGaussian(matrix, 1.0)
    ssm, times = gj.StateSpace(gj.Flat(len(matrix)), f, f), y[:, 0]
    markov = gj.MarkovGP(kernels.Matern32()).condition(times, times).predict(times)
    slopes = jax.grad(ssm.log_marginal_likelihood)(y)
    return slopes, ssm.filter(y, y > 0), ssm.sample_posterior(jax.random.key(0), y), markov


def linear_calls(X, y):
    groups = np.arange(len(y))
    mixed = gj.MixedModel([gj.RandomEffect(groups % 9, design=X), gj.RandomEffect(groups % 11)])
    return (
        jax.grad(mixed.log_marginal_likelihood)(X, y),
        mixed.condition(X, y).random_effects,
        gj.gls(X, y, 1.0),
        gj.kernel_ridge(kernels.RBF(), X, y, [1, 2], intercept=True),
        gj.fit(gj.SparseGP(kernels.RBF(), 10), X, y),
    )


def array(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


CALLS = {
    "one GP": (gp_calls, array(600, 9), array(600), array(5000, 9), array(9)),
    "many GPs": (gp_calls, array(1024, 9, 2), array(1024, 9), array(10, 2), array(2)),
    "Laplace": (latent_calls, array(60, 9), array(60)),
    "series": (series_calls, array(9, 9), array(300, 9)),
    "linear": (linear_calls, array(100, 2), array(100)),
    "Full": (lambda c, x: mvn_calls(gj.Full(c), x), array(60, 60), array(60)),
    "many Full": (lambda c, x: mvn_calls(gj.Full(c), x), array(1024, 3, 3), array(1024, 3)),
    "precision": (
        lambda c, x: mvn_calls(gj.MVN.from_precision(x, c).structure, x),
        array(12, 12),
        array(12),
    ),
    "Semidefinite": (lambda c, x: mvn_calls(gj.Semidefinite(c), x), array(12, 12), array(12)),
    "LowRank": (lambda w, x: mvn_calls(gj.LowRank(w, 1.0), x), array(30, 9), array(30)),
    "Kronecker": (lambda c, x: mvn_calls(gj.Kronecker(c, c), x), array(9, 9), array(81)),
}


@pytest.mark.usefixtures("without_x64")
@pytest.mark.parametrize("name", CALLS)
def test_exports_without_callbacks_and_in_full_precision(name):
    function, *arguments = CALLS[name]
    flat = jax.jit(lambda *arguments: jax.tree.leaves(function(*arguments)))
    for platform in "cuda", "tpu":
        text = jax.export.export(flat, platforms=[platform])(*arguments).mlir_module()
        targets = set(re.findall(r"custom_call @(\w+)", text))
        assert not [target for target in targets if "callback" in target or "lapack" in target]
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
