"""Conjugate updates (PRML 2.4.2).

The evidence comes from Bayes's rule at the posterior mean θ: p(x) = p(x | θ) p(θ) / p(θ | x).
Unlike a difference of log-normalisers, that has no large terms which cancel.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._batching import lifted
from gaussjax._checks import (
    ArrayLike,
    as_floats,
    check_domain,
    explained,
    flagged,
    float_type,
    poison,
)
from gaussjax._linalg import total
from gaussjax._pytree import astype, check_parameters
from gaussjax.distributions.bernoulli import Bernoulli, Binomial
from gaussjax.distributions.categorical import Categorical, Multinomial
from gaussjax.distributions.counts import COUNT, required
from gaussjax.distributions.dirichlet import Beta, Dirichlet
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.gamma import Exponential, Gamma
from gaussjax.distributions.mvn import MVN
from gaussjax.distributions.normal import Normal
from gaussjax.distributions.normal_priors import NormalGamma, NormalWishart
from gaussjax.distributions.poisson import Poisson
from gaussjax.distributions.samples import Samples, scatter
from gaussjax.distributions.wishart import factorise

Prior = TypeVar("Prior", bound=ExpFamily)

# An update takes one prior, data x and weights of 0 or 1. It gives the posterior, the
# point θ, and each sample's log likelihood there.
Update = tuple[Any, Any, Array]


def conjugate_update(
    prior: Prior, family: type[ExpFamily], x: ArrayLike, observed: ArrayLike = None, **fixed: Any
) -> tuple[Prior, Array]:
    """The posterior over `family`'s parameters given independent samples, and ln p(x).

    | prior | family | the prior is over |
    |---|---|---|
    | Beta | Bernoulli, Binomial | the probability |
    | Dirichlet | Categorical, Multinomial | the probabilities |
    | Gamma | Poisson, Exponential | the rate |
    | NormalGamma | Normal | the mean and the precision |
    | NormalWishart | MVN | the mean and the precision matrix |

    Axis 0 of `x` and `observed` is the sample; batch axes follow it and broadcast against the
    prior's. `trials=` broadcasts against the samples, so it may differ among them.

    >>> posterior, log_evidence = gj.conjugate_update(gj.Beta(1, 1), gj.Bernoulli, [1, 1, 0])
    >>> posterior, round(1 / np.exp(log_evidence).item())
    (Beta(a=3, b=2), 12)
    """
    if (type(prior), family) not in _UPDATES:
        pairs = ", ".join(f"{a.__name__}-{b.__name__}" for a, b in _UPDATES)
        raise ValueError(f"{prior!r} is no conjugate prior for {family!r}. The pairs are {pairs}.")
    samples = Samples.of(x, family.event_rank, None, observed, float_type(*jax.tree.leaves(prior)))
    if family.event_rank and samples.x.shape[-1:] != prior._sizes():
        raise ValueError(
            f"x must have shape (n, ..., {prior._sizes()[0]}) to match the prior, "
            f"got {samples.x.shape}."
        )
    trials = _trials(prior, family, samples, fixed)

    def check_inputs() -> None:
        check_parameters(prior)
        samples.check(family.event_rank)
        if trials is not None and observed is None:
            check_domain("trials", trials, COUNT)

    reason = f"For a {family.__name__}, each x must {family._SUPPORT}."
    return explained(_update(family, prior, samples, trials), check_inputs, reason)


def _trials(
    prior: ExpFamily, family: type[ExpFamily], samples: Samples, fixed: dict[str, Any]
) -> Any:
    """The trials of each sample, if the family has any."""
    allowed = {
        Binomial: {"trials"},
        Multinomial: {"trials", "classes"},
        Categorical: {"classes"},
    }.get(family, set())
    if unknown := fixed.keys() - allowed:
        raise ValueError(
            f"{family.__name__} takes no {sorted(unknown)}; it takes {sorted(allowed)}."
        )
    if "classes" in fixed and (fixed["classes"],) != prior._sizes():
        raise ValueError(
            f"classes must be the prior's {prior._sizes()[0]}, got {fixed['classes']}."
        )
    if family is not Binomial and "trials" not in fixed:
        return None
    trials = as_floats("trials", required(fixed.get("trials")), samples.x.dtype)
    shape = samples.x.shape[: samples.x.ndim - family.event_rank]
    try:
        return trials.__array_namespace__().broadcast_to(trials, shape)
    except ValueError:
        raise ValueError(
            f"trials must broadcast to the samples' shape {shape}, got {trials.shape}."
        ) from None


@functools.partial(flagged, static_argnums=0)
def _update(
    family: type[ExpFamily], prior: ExpFamily, samples: Samples, trials: Array | None
) -> tuple[Any, Array]:
    @lifted(samples=Samples.ranks(family.event_rank), trials=1)
    def update(prior: ExpFamily, samples: Samples, trials: Array | None) -> tuple[ExpFamily, Array]:
        x, weights = samples.masked(0)  # Zero lies in every likelihood's support.
        possible = True
        if family in (Bernoulli, Binomial):
            x = jnp.stack([x, jnp.where(weights > 0, 1 if trials is None else trials, 0) - x], -1)
        elif trials is not None:
            possible = jnp.all((total(x) == trials) | (weights == 0))  # type: ignore[assignment]
        paired = prior._pair() if isinstance(prior, Beta) else prior
        posterior, point, log_likelihoods = _UPDATES[type(prior), family](paired, x, weights)
        evidence = (weights * log_likelihoods).sum() + (
            paired._log_prob(point) - posterior._log_prob(point)
        )
        posterior = Beta(*posterior.concentration) if isinstance(prior, Beta) else posterior
        return poison((posterior, evidence), possible & prior._is_valid() & jnp.isfinite(evidence))

    trials = None if trials is None else jnp.moveaxis(trials, 0, -1)
    return update(astype(prior, samples.x.dtype), samples.batch_first(family.event_rank), trials)


def _typical(posterior: ExpFamily) -> Any:
    return lax.stop_gradient(posterior._mean())


def _each(likelihood: ExpFamily, x: Array) -> Array:
    return jax.vmap(likelihood._log_prob_anywhere)(x)


def _counts(prior: Dirichlet, x: Array, weights: Array) -> Update:
    posterior = Dirichlet(prior.concentration + x.sum(0))
    chances = _typical(posterior)
    return (
        posterior,
        chances,
        jax.vmap(lambda x: Multinomial(total(x), chances)._log_prob_anywhere(x))(x),
    )


def _classes(prior: Dirichlet, x: Array, weights: Array) -> Update:
    counts = jnp.bincount(x.astype(jnp.int32), weights, length=len(prior.concentration))
    posterior = Dirichlet(prior.concentration + counts)
    return posterior, _typical(posterior), _each(Categorical(_typical(posterior)), x)


def _events(prior: Gamma, x: Array, weights: Array) -> Update:
    posterior = Gamma(prior.shape + x.sum(), prior.rate + weights.sum())
    return posterior, _typical(posterior), _each(Poisson(_typical(posterior)), x)


def _waits(prior: Gamma, x: Array, weights: Array) -> Update:
    posterior = Gamma(prior.shape + weights.sum(), prior.rate + x.sum())
    return posterior, _typical(posterior), _each(Exponential(_typical(posterior)), x)


def _pooled(
    prior: NormalGamma | NormalWishart, x: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """The new location and count, and the scatter about it of the data and the prior's location."""
    points = jnp.concatenate(
        [prior.location.reshape(1, -1), x.reshape(len(x), prior.location.size)]
    )
    weights = jnp.append(prior.count, weights)
    location, squares = scatter(points, weights)
    return location, weights.sum(), squares


def _scalars(prior: NormalGamma, x: Array, weights: Array) -> Update:
    location, count, squares = _pooled(prior, x, weights)
    posterior = NormalGamma(
        location[0], count, prior.shape + weights.sum() / 2, prior.rate + squares[0, 0] / 2
    )
    mean, precision = point = _typical(posterior)
    return posterior, point, _each(Normal(mean, 1 / precision), x)


def _vectors(prior: NormalWishart, x: Array, weights: Array) -> Update:
    location, count, squares = _pooled(prior, x, weights)
    scale = factorise(factorise(prior.scale).inverse() + squares).inverse()
    posterior = NormalWishart(location, count, prior.degrees + weights.sum(), scale)
    point = _typical(posterior)
    return posterior, point, MVN.from_precision(*point).log_prob(x)


_UPDATES: dict[tuple[type, type], Callable[..., Update]] = {
    (Beta, Bernoulli): _counts,
    (Beta, Binomial): _counts,
    (Dirichlet, Categorical): _classes,
    (Dirichlet, Multinomial): _counts,
    (Gamma, Poisson): _events,
    (Gamma, Exponential): _waits,
    (NormalGamma, Normal): _scalars,
    (NormalWishart, MVN): _vectors,
}
