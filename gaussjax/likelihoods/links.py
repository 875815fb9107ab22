"""The log likelihood of one observation as a function of its latent value f."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr

from gaussjax._checks import POSITIVE, Domain
from gaussjax._conditioning import LOG_TWO_PI
from gaussjax._pytree import astype
from gaussjax.distributions.bernoulli import Bernoulli, Binomial
from gaussjax.distributions.categorical import Categorical, sum_of_others
from gaussjax.distributions.counts import COUNT
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.poisson import Poisson
from gaussjax.likelihoods.integrals import (
    gauss_hermite,
    logit_of_expected_sigmoid,
)


class Probit:
    """The likelihood p(y = 1 | f) = Φ(f) for y in {0, 1} (PRML 4.114). Pass the class itself.

    >>> gp = gj.LatentGP(gj.kernels.RBF(), likelihood=gj.Probit)
    >>> print(gp.condition([0], [1]).predict([0, 50]).probability)
    [0.6527 0.5   ]
    """


class Moments(NamedTuple):
    """The mean and variance of a new observation, with the latent value integrated out."""

    mean: Array
    variance: Array


class Link:
    """A family whose natural parameter is f. `size` is a point's trials or exposure, or None."""

    size_name: ClassVar[str | None] = None
    size_domain: ClassVar[Domain] = POSITIVE

    def __init__(self, family: Any, classes: int | None = None) -> None:
        self.family, self.classes = family, classes

    @property
    def support(self) -> str:
        return self.family._SUPPORT

    def member(self, f: Array, size: Any) -> ExpFamily:
        return astype(self.family._from_natural(f), f.dtype)

    def admits(self, y: Array, size: Any) -> Array:
        return self.family._any_member(y)._in_support(y) & jnp.isfinite(y)

    def log_prob(self, f: Array, y: Array, size: Any) -> Array:
        member = self.member(f, size)
        return jnp.where(member._is_valid(), member._log_prob(y), jnp.nan)

    def slope(self, f: Array, y: Array, size: Any) -> Array:
        return jax.grad(self.log_prob)(f, y, size)

    def curvature(self, f: Array, y: Array, size: Any) -> Array:
        """W, minus the second derivative of `log_prob`."""
        return self.member(f, size)._fisher()[0, 0]

    def rough_latent(self, f: Array, y: Array, size: Any) -> Array:
        """The latent value that `y` alone suggests, given a first guess `f`."""
        return f + self.slope(f, y, size) / self.curvature(f, y, size)

    def predictive(self, mean: Array, variance: Array, size: Any) -> Any:
        """A new observation, for f ~ N(mean, variance); here, the moments of its u."""
        nodes, weights = gauss_hermite(mean, variance)
        members = jax.vmap(lambda f: self.member(f, size))(nodes)
        means = jax.vmap(lambda d: d._mean_parameters())(members)
        spreads = jax.vmap(lambda d: d._fisher()[0, 0])(members)
        expected = jnp.sum(weights * means)
        return Moments(expected, jnp.sum(weights * (spreads + (means - expected) ** 2)))


class _Logit(Link):
    def rough_latent(self, f: Array, y: Array, size: Any) -> Array:
        return jnp.log((y + 0.2) / ((1 if size is None else size) - y + 0.2))

    def predictive(self, mean: Array, variance: Array, size: Any) -> Any:
        return Bernoulli(logit=logit_of_expected_sigmoid(mean, variance))


class _BinomialLogit(_Logit):
    size_name, size_domain = "trials", COUNT

    def member(self, f: Array, size: Any) -> ExpFamily:
        return Binomial(size, logit=f)

    def admits(self, y: Array, size: Any) -> Array:
        return COUNT.contains(y) & (y <= size)

    def predictive(self, mean: Array, variance: Array, size: Any) -> Moments:
        # E[σ (1 - σ)] is the derivative of E[σ] in the mean.
        logit, rise = jax.jvp(
            lambda mean: logit_of_expected_sigmoid(mean, variance), (mean,), (jnp.ones_like(mean),)
        )
        pooled = Binomial(size, logit=logit)
        return Moments(pooled._mean(), pooled._variance() * (size - (size - 1) * rise))


class _Log(Link):
    size_name = "exposure"

    def member(self, f: Array, size: Any) -> ExpFamily:
        return Poisson(jnp.exp(f) if size is None else size * jnp.exp(f))

    def rough_latent(self, f: Array, y: Array, size: Any) -> Array:
        return jnp.log((y + 0.5) / (1 if size is None else size))

    def predictive(self, mean: Array, variance: Array, size: Any) -> Moments:
        rate = self.member(mean + variance / 2, size)._mean()
        return Moments(rate, rate + rate**2 * jnp.expm1(variance))


class _Probit(_Logit):
    def log_prob(self, f: Array, y: Array, size: Any) -> Array:
        return log_ndtr((2 * y - 1) * f)

    def slope(self, f: Array, y: Array, size: Any) -> Array:
        return (2 * y - 1) * _hazard((2 * y - 1) * f)[0]

    def curvature(self, f: Array, y: Array, size: Any) -> Array:
        return math.prod(_hazard((2 * y - 1) * f))  # type: ignore[return-value]

    def predictive(self, mean: Array, variance: Array, size: Any) -> Bernoulli:
        z = mean / jnp.sqrt(1 + variance)
        return Bernoulli(logit=log_ndtr(z) - log_ndtr(-z))


def _hazard(z: Array) -> tuple[Array, Array]:
    """r = φ(z) / Φ(z) and r + z. Far below zero the sum cancels, and has a continued fraction."""
    far = z < -5
    x, near = jnp.where(far, -z, 5), jnp.where(far, 0, z)
    excess = jnp.zeros_like(x)
    for k in range(20, 0, -1):
        excess = k / (x + excess)
    ratio = jnp.exp(-(near**2 + LOG_TWO_PI) / 2) / jax.scipy.special.ndtr(near)
    return jnp.where(far, x + excess, ratio), jnp.where(far, excess, ratio + near)


class Softmax(Link):
    """f holds one value for each class. `curvature` gives the π of W = diag(π) - π πᵀ."""

    def member(self, f: Array, size: Any) -> Categorical:
        return Categorical(logits=f)

    def admits(self, y: Array, size: Any) -> Array:
        return COUNT.contains(y) & (y < (self.classes or 0))

    def slope(self, f: Array, y: Array, size: Any) -> Array:
        chances = self.curvature(f, y, size)
        return jnp.where(jnp.arange(len(f)) == y, sum_of_others(chances), -chances)

    def curvature(self, f: Array, y: Array, size: Any) -> Array:
        return self.member(f, size)._outcomes().value

    def rough_latent(self, f: Array, y: Array, size: Any) -> Array:
        return f + 2 * (2 * (y % 2) - 1)


def link_of(likelihood: Any, classes: int | None = None) -> Link:
    if likelihood is Categorical or classes is not None:
        if likelihood is not Categorical or not isinstance(classes, int) or classes < 2:
            raise ValueError(
                "Many classes take gj.LatentGP(kernel, likelihood=gj.Categorical, classes=k) with "
                f"a whole k of at least 2, got likelihood={likelihood!r} and classes={classes!r}."
            )
        return Softmax(Categorical, classes)
    if likelihood is Probit:
        return _Probit(Bernoulli)
    is_family = isinstance(likelihood, type) and issubclass(likelihood, ExpFamily)
    if not is_family or likelihood._natural_ranks() != 0 or likelihood.event_rank != 0:
        raise ValueError(
            "likelihood must be gj.Probit or a family with one natural parameter, such as the "
            f"class gj.Bernoulli, gj.Binomial or gj.Poisson; got {likelihood!r}."
        )
    kind = {Bernoulli: _Logit, Binomial: _BinomialLogit, Poisson: _Log}.get(likelihood, Link)
    return kind(likelihood)
