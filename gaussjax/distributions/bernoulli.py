"""The Bernoulli and binomial distributions."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._checks import NOT_NAN, ArrayLike, Domain, poison
from gaussjax._pytree import field
from gaussjax._special import (
    log_factorial,
    log_factorial_remainder,
    log_sigmoid,
    safe_log,
    safe_log_complement,
    sigmoid,
    times_log,
)
from gaussjax.distributions.count_samplers import binomial_draws
from gaussjax.distributions.counts import COUNT, Chance, exactly_one, required
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.samples import Samples, average

PROBABILITY = Domain("between 0 and 1", lambda p: (p >= 0) & (p <= 1))


class TwoOutcomes(ExpFamily):
    """Trials that succeed or fail. The chance is held as given, so no digits are lost."""

    _probability: Array = field(PROBABILITY, rank=0, default=None)
    _logit: Array = field(NOT_NAN, rank=0, default=None)

    _NATURAL_RANKS = 0

    def _hold(self, probability: ArrayLike, logit: ArrayLike, **others: Any) -> None:
        exactly_one(probability=probability, logit=logit)
        self._set(_probability=probability, _logit=logit, **others)
        self.__post_init__()

    @property
    def probability(self) -> Array:
        """μ = σ(η), the chance of a success."""
        return self._compute("_chance") if self._probability is None else self._probability

    @property
    def logit(self) -> Array:
        """η = ln(μ / (1 - μ))."""
        return self.natural if self._logit is None else self._logit

    def u(self, x: Array) -> Array:
        return x

    def _outcomes(self) -> tuple[Chance, Chance]:
        """Success and failure."""
        if self._logit is None:
            p = self._probability
            return Chance(p, safe_log(p)), Chance(1 - p, safe_log_complement(p))
        return (
            Chance(sigmoid(self._logit), log_sigmoid(self._logit)),
            Chance(sigmoid(-self._logit), log_sigmoid(-self._logit)),
        )

    def _chance(self) -> Array:
        return self._outcomes()[0].value

    def _trials(self) -> Array:
        return jnp.ones_like(self._chance())

    def _natural(self) -> Array:
        success, failure = self._outcomes()
        return success.log - failure.log if self._logit is None else self._logit

    def _log_normalizer(self) -> Array:
        return -times_log(self._trials(), self._outcomes()[1].log)

    def _mean(self) -> Array:
        return self._trials() * self._chance()

    _mean_parameters = _mean

    def _variance(self) -> Array:
        return self._mean() * self._outcomes()[1].value

    def _fisher(self) -> Array:
        return self._variance().reshape(1, 1)

    def _in_support(self, x: Array) -> Array:
        return COUNT.contains(x) & (x <= self._trials())

    def _inside_point(self, x: Array) -> Array:
        return jnp.zeros_like(x)


class Bernoulli(TwoOutcomes):
    """μˣ (1 - μ)¹⁻ˣ for x in {0, 1}, from a `probability` μ or a `logit`, of shape (...).

    η is the logit, μ = σ(η), u = x, h = 1 and g = σ(-η) (PRML 2.198-2.203).

    >>> print(gj.Bernoulli(logit=[0, 50]).log_prob(0))
    [ -0.6931 -50.    ]
    """

    _SUPPORT = "be 0 or 1 (recode -1/+1 as x > 0, and 1/2 as x - 1)"

    def __init__(self, probability: ArrayLike = None, logit: ArrayLike = None) -> None:
        self._hold(probability, logit)

    @classmethod
    def _from_natural(cls, eta: Array) -> Self:
        return cls(logit=eta)

    @classmethod
    def _from_mean_parameters(cls, m: Array) -> Self:
        return cls(probability=m)

    @classmethod
    def _any_member(cls, x: Array) -> Self:
        return cls(logit=x)

    def _log_prob(self, x: Array) -> Array:
        if self._logit is not None:
            return log_sigmoid(jnp.where(x == 1, self._logit, -self._logit))
        success, failure = self._outcomes()
        return jnp.where(x == 1, success.log, failure.log)

    def _kl_divergence(self, q: Self) -> Array:
        success, failure = map(Chance.relative_entropy, self._outcomes(), q._outcomes())
        return success + failure

    def _entropy(self) -> Array:
        success, failure = self._outcomes()
        return success.entropy() + failure.entropy()

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        chance = self._chance()
        return jax.random.bernoulli(key, chance, shape).astype(chance.dtype)


class Binomial(TwoOutcomes):
    """The successes in `trials` N, each with a `probability` μ or a `logit`; all are (...).

    η is the logit, u = x, h = N! / (x! (N - x)!) and g = σ(-η)ᴺ. The maps take `trials=`.

    >>> print(gj.Binomial(2, probability=0.5).log_prob([1, 3]))
    [-0.6931    -inf]
    """

    trials: Array = field(COUNT, rank=0, default=None)

    _SUPPORT = "be a whole number from 0 to trials"

    def __init__(
        self, trials: ArrayLike, probability: ArrayLike = None, logit: ArrayLike = None
    ) -> None:
        self._hold(probability, logit, trials=required(trials))

    def log_h(self, x: Array) -> Array:
        return log_factorial(self.trials) - log_factorial(x) - log_factorial(self.trials - x)

    def _trials(self) -> Array:
        return self.trials

    def _fixed(self) -> dict[str, Any]:
        return {"trials": self.trials}

    @classmethod
    def _from_natural(cls, eta: Array, trials: Any = None) -> Self:
        return cls(trials, logit=eta)

    @classmethod
    def _from_mean_parameters(cls, m: Array, trials: Any = None) -> Self:
        return cls(trials, probability=m / required(trials))

    @classmethod
    def _estimate(cls, x: Array, weights: Array, trials: Any = None) -> Self:
        return cls(trials, probability=average(x / trials, weights))

    @classmethod
    def _any_member(cls, x: Array, trials: Any = None) -> Self:
        return cls(trials, logit=x)

    @classmethod
    def _fixed_for(cls, samples: Samples, fixed: dict[str, Any]) -> dict[str, Any]:
        if np.ndim(required(fixed.get("trials"))) >= samples.x.ndim:
            raise ValueError(
                "trials is a parameter of the result, so it cannot differ from sample to sample. "
                "For the common probability, take sum(x) / sum(trials), or use conjugate_update."
            )
        return fixed

    def _log_prob(self, x: Array) -> Array:
        success, failure = self._outcomes()
        return success.log_binomial(failure, x, self.trials)

    def _entropy(self) -> Array:
        success, failure = self._outcomes()
        shares = success.expected_surprise(failure, self.trials) + failure.expected_surprise(
            success, self.trials
        )
        return shares - log_factorial_remainder(self.trials)

    def _kl_divergence(self, q: Self) -> Array:
        success, failure = map(Chance.divergence, self._outcomes(), q._outcomes())
        return poison(times_log(self._trials(), success + failure), self._trials() == q._trials())

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        success, failure = self._outcomes()
        return binomial_draws(
            key, jnp.broadcast_to(self.trials, shape), success.value, failure.value
        )
