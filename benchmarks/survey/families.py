"""The exponential families, against NumPyro where it has the call."""

import jax
import numpy as np
from numpyro import distributions as peer

import gaussjax as gj
from benchmarks.survey.case import surveyed

SIZES = 7, 30_000


def scalars(count):
    return lambda c: [c.positive(c.size) for _ in range(count)]


def vectors(c):
    return [c.positive(c.size // 5, 5)]


def matrices(c):
    count = c.size // 7
    return [4 + c.positive(count), c.positive(count, 1, 1) * c.definite(3)]


FAMILIES = {
    "Bernoulli": (scalars(1), lambda z: gj.Bernoulli(logit=z), peer.BernoulliLogits),
    "Binomial": (
        scalars(1),
        lambda z: gj.Binomial(30, logit=z),
        lambda z: peer.BinomialLogits(z, 30),
    ),
    "Categorical": (vectors, lambda z: gj.Categorical(logits=z), peer.CategoricalLogits),
    "Multinomial": (
        vectors,
        lambda z: gj.Multinomial(30, logits=z),
        lambda z: peer.MultinomialLogits(z, 30),
    ),
    "Normal": (scalars(2), gj.Normal, lambda mean, variance: peer.Normal(mean, variance**0.5)),
    "Poisson": (scalars(1), gj.Poisson, peer.Poisson),
    "Exponential": (scalars(1), gj.Exponential, peer.Exponential),
    "Gamma": (scalars(2), gj.Gamma, peer.Gamma),
    "Beta": (scalars(2), gj.Beta, peer.Beta),
    "Dirichlet": (vectors, gj.Dirichlet, peer.Dirichlet),
    "VonMises": (scalars(2), gj.VonMises, peer.VonMises),
    "Wishart": (matrices, gj.Wishart, peer.Wishart),
    "NormalGamma": (scalars(4), gj.NormalGamma, None),
    "NormalWishart": (
        lambda c: [c.normal(c.size // 7, 3), c.positive(c.size // 7), *matrices(c)],
        gj.NormalWishart,
        None,
    ),
}


def where_defined(function, *arguments):
    if arguments[0] is None:
        return None
    try:
        jax.eval_shape(function, *arguments)
    except NotImplementedError:
        return None
    return function, *arguments


def add(name, parameters, ours, theirs):
    def members(c):
        values = jax.device_put(parameters(c))
        return ours(*values), theirs and theirs(*values)

    def draws(d, c, shape=()):
        return jax.tree.map(c.array, d.sample(c.key, shape))

    @surveyed(f"{name}.log_prob", SIZES)
    def _(c):
        d, rival = members(c)
        x = draws(d, c)
        theirs = rival, x.astype(int) if name == "Categorical" else x
        return (type(d).log_prob, d, x), where_defined(lambda d, x: d.log_prob(x), *theirs)

    @surveyed(f"{name}.sample", SIZES, interfaces=("eager", "jit", "vmap"), compared=False)
    def _(c):
        d, rival = members(c)
        return (type(d).sample, d, c.key), where_defined(lambda d, k: d.sample(k), rival, c.key)

    @surveyed(f"{name}.entropy", SIZES)
    def _(c):
        d, rival = members(c)
        return (type(d).entropy, d), where_defined(lambda d: d.entropy(), rival)

    @surveyed(f"{name}.kl_divergence", SIZES)
    def _(c):
        own, rivals = zip(members(c), members(c), strict=True)
        return (type(own[0]).kl_divergence, *own), where_defined(
            lambda *pair: peer.kl_divergence(*pair), *rivals
        )

    @surveyed(f"{name}.maps", SIZES, interfaces=("jit", "vmap", "grad"))
    def _(c):
        def there_and_back(d):
            d = type(d).from_natural(d.natural, **d._fixed())
            return type(d).from_mean_parameters(d.mean_parameters, **d._fixed()).fisher()

        return (there_and_back, members(c)[0]), None

    @surveyed(f"{name}.from_data", (27, 30_000), masks=True, interfaces=("eager", "jit", "vmap"))
    def _(c):
        d = jax.tree.map(lambda x: x[0], members(c)[0])
        fixed = {"Binomial": {"trials": 30}, "Categorical": {"classes": 5}}.get(name, {})
        data = draws(d, c, (c.size,)), c.mask(c.size)
        return (lambda x, seen: type(d).from_data(x, observed=seen, **fixed), *data), None


for family, recipe in FAMILIES.items():
    add(family, *recipe)


@surveyed("conjugate_update", SIZES, masks=True)
def _(c):
    def update(prior, x, seen):
        return gj.conjugate_update(prior, gj.Poisson, x, seen)

    prior = gj.Gamma(*c.positive(2))
    return (update, prior, np.floor(c.positive(c.size)), c.mask(c.size)), None
