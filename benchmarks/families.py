"""Exponential family rows, each on a batch of members with their own parameters."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, i0e, i1e

import gaussjax as gj
from benchmarks.harness import OURS, Row, jitted
from benchmarks.mvn import gaussians

COUNT = 100_000


def spread(rng, *shape):
    return 10 ** rng.uniform(-0.3, 1.5, shape)


PARAMETERS = {
    "Bernoulli": lambda rng: {"logit": rng.normal(size=COUNT)},
    "Categorical": lambda rng: {"logits": rng.normal(size=(COUNT, 10))},
    "Normal": lambda rng: {"mean": rng.normal(size=COUNT), "variance": spread(rng, COUNT)},
    "Poisson": lambda rng: {"rate": spread(rng, COUNT)},
    "Gamma": lambda rng: {"shape": spread(rng, COUNT), "rate": spread(rng, COUNT)},
    "Beta": lambda rng: {"a": spread(rng, COUNT), "b": spread(rng, COUNT)},
    "Dirichlet": lambda rng: {"concentration": spread(rng, COUNT // 5, 5)},
    "Wishart": lambda rng: {
        "degrees": 2 + spread(rng, COUNT // 10),
        "scale": gaussians(rng, (COUNT // 10,), 3)[1],
    },
    "VonMises": lambda rng: {
        "location": rng.normal(size=COUNT),
        "concentration": spread(rng, COUNT),
    },
}


# Each of these gives the constructors, and log_prob, sample and the KL divergence.


def in_numpyro():
    from numpyro import distributions as d

    build = {
        "Bernoulli": lambda logit: d.Bernoulli(logits=logit),
        "Categorical": d.Categorical,
        "Normal": lambda mean, variance: d.Normal(mean, jnp.sqrt(variance)),
        "Poisson": d.Poisson,
        "Gamma": lambda shape, rate: d.Gamma(shape, rate),
        "Beta": lambda a, b: d.Beta(a, b),
        "Dirichlet": d.Dirichlet,
        "VonMises": lambda location, concentration: d.VonMises(location, concentration),
    }
    return build, lambda p, x: p.log_prob(x), lambda p, key: p.sample(key), d.kl_divergence


def in_distrax():
    import distrax as d

    build = {
        "Bernoulli": lambda logit: d.Bernoulli(logits=logit),
        "Categorical": d.Categorical,
        "Normal": lambda mean, variance: d.Normal(mean, jnp.sqrt(variance)),
        "Gamma": lambda shape, rate: d.Gamma(shape, rate),
        "Beta": lambda a, b: d.Beta(a, b),
        "Dirichlet": d.Dirichlet,
        "VonMises": lambda location, concentration: d.VonMises(location, concentration),
    }
    return (
        build,
        lambda p, x: p.log_prob(x),
        lambda p, key: p.sample(seed=key),
        lambda p, q: p.kl_divergence(q),
    )


def in_efax():
    import efax as d

    build = {
        "Bernoulli": lambda logit: d.BernoulliNP(logit),
        "Normal": lambda mean, variance: d.NormalNP(mean / variance, -0.5 / variance),
        "Poisson": lambda rate: d.PoissonNP(jnp.log(rate)),
        "Gamma": lambda shape, rate: d.GammaNP(-rate, shape - 1),
        "Beta": lambda a, b: d.BetaNP(jnp.stack([a, b], -1) - 1),
        "Dirichlet": lambda concentration: d.DirichletNP(concentration - 1),
    }

    def log_prob(p, x):
        return p.log_pdf(x[:, :-1] if x.ndim == 2 else x)

    def sample(p, key):
        draws = p.sample(key)
        return jnp.append(draws, 1 - draws.sum(-1, keepdims=True), -1) if draws.ndim == 2 else draws

    return build, log_prob, sample, lambda p, q: p.kl_divergence(q)


def in_gaussjax():
    build = {name: getattr(gj, name) for name in PARAMETERS}
    return (
        build,
        lambda p, x: p.log_prob(x),
        lambda p, key: p.sample(key),
        lambda p, q: p.kl_divergence(q),
    )


LIBRARIES = {OURS: in_gaussjax, "NumPyro": in_numpyro, "distrax": in_distrax, "efax": in_efax}
MISSING = {
    "NumPyro": {f"{name}-kl" for name in ("Bernoulli", "Categorical", "Poisson", "VonMises")},
    "distrax": {"Poisson"},
    "efax": {"Categorical", "VonMises"},
}


def family_row(name, work):
    def data(rng):
        p, q, key = PARAMETERS[name](rng), PARAMETERS[name](rng), jax.random.key(0)
        return p, {
            "log-prob": lambda: np.asarray(getattr(gj, name)(**p).sample(key)),
            "sample": lambda: key,
            "kl": lambda: q,
        }[work]()

    def contender(library):
        def prepare(*data):
            build, log_prob, sample, kl = library()
            operations = {
                "log-prob": log_prob,
                "sample": sample,
                "kl": lambda p, q: kl(p, build[name](**q)),
            }
            return jitted(lambda p, other: operations[work](build[name](**p), other), *data)

        return prepare

    contenders = {
        peer: contender(library)
        for peer, library in LIBRARIES.items()
        if not MISSING.get(peer, set()) & {name, f"{name}-{work}"}
    }
    checks = (
        {"tolerance": 0.03, "summarise": lambda x: np.square(np.asarray(x, float)).mean()}
        if work == "sample"
        else {"tolerance": 1e-6}
    )
    return Row(
        f"family-{name.lower()}-{work}",
        f"{name} {work} over {COUNT:,} numbers",
        data,
        contenders,
        **checks,
    )


def inversion_row(name, mean_parameters, efax_inverse, target):
    def data(rng):
        with jax.enable_x64(True):
            return (jax.device_get(mean_parameters(**PARAMETERS[name](rng))),)

    def efax(m):
        import efax

        return jitted(lambda m: efax_inverse(efax, m), m)

    contenders = {
        OURS: lambda m: jitted(lambda m: getattr(gj, name).from_mean_parameters(m).natural, m),
        "efax": efax,
    }
    return Row(
        f"family-{name.lower()}-inverse",
        f"{name}, mean to natural parameters, {COUNT:,} numbers",
        data,
        contenders,
        target,
        tolerance=1e-4,
    )


def efax_gamma(efax, m):
    natural = efax.GammaEP(m[1], m[0]).to_nat()
    return natural.shape_minus_one, natural.negative_rate


ROWS = [
    inversion_row(
        "Gamma", lambda shape, rate: (digamma(shape) - jnp.log(rate), shape / rate), efax_gamma, 5
    ),
    inversion_row(
        "Beta",
        lambda a, b: (digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)),
        lambda efax, m: tuple(efax.BetaEP(jnp.stack(m, -1)).to_nat().alpha_minus_one.T),
        2,
    ),
    inversion_row(
        "Dirichlet",
        lambda concentration: (
            digamma(concentration) - digamma(concentration.sum(-1, keepdims=True))
        ),
        lambda efax, m: efax.DirichletEP(m).to_nat().alpha_minus_one,
        2,
    ),
    inversion_row(
        "VonMises",
        lambda location, concentration: (
            (
                i1e(concentration)
                / i0e(concentration)
                * jnp.stack([jnp.cos(location), jnp.sin(location)])
            ).T
        ),
        lambda efax, m: efax.VonMisesFisherEP(m).to_nat().mean_times_concentration,
        2,
    ),
    inversion_row(
        "Wishart",
        lambda degrees, scale: gj.Wishart(degrees, scale).mean_parameters,
        lambda efax, m: jax.tree.leaves(efax.WishartEP(*m).to_nat()),
        2,
    ),
    *(
        family_row(name, work)
        for name in PARAMETERS
        if name != "Wishart"
        for work in ("log-prob", "sample", "kl")
    ),
]
