"""What the families of counts share."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import Domain
from gaussjax._special import deviance, log_factorial_remainder, safe_log, times_log

COUNT = Domain("a non-negative whole number", lambda k: (k >= 0) & (k < jnp.inf) & (k == k.round()))


class Chance(NamedTuple):
    """A probability and its logarithm, since either can lose what the other keeps."""

    value: Array
    log: Array

    def entropy(self) -> Array:
        return -times_log(self.value, self.log)

    def relative_entropy(self, other: "Chance") -> Array:
        """An outcome's share of a KL divergence, to a few rounding errors of 1."""
        possible, ruled_out = self.log > -jnp.inf, other.log == -jnp.inf
        share = self.value * jnp.where(possible & ~ruled_out, self.log - other.log, 0)
        return jnp.where(possible & ruled_out, jnp.inf, share)

    def divergence(self, other: "Chance") -> Array:
        """Like `relative_entropy`, but so exact that many trials can multiply it."""
        impossible = self.log == -jnp.inf
        share = deviance(self.value, other.value, jnp.where(impossible, 0, self.log) - other.log)
        return jnp.where((other.log == -jnp.inf) & ~impossible, jnp.inf, share)

    def misfit(self, count: Array, trials: Array) -> Array:
        """The deviance of this outcome's `count`.

        With F = `log_factorial_remainder`, ln p(counts) = F(trials) - Σ F(count) - Σ misfit.
        """
        share = safe_log(count / jnp.maximum(trials, 1))
        return deviance(count, trials * self.value, jnp.where(count == 0, 0, share) - self.log)

    def log_binomial(self, complement: "Chance", count: Array, trials: Array) -> Array:
        whole, own, rest = map(log_factorial_remainder, (trials, count, trials - count))
        remainders = jnp.where((count == 0) | (count == trials), 0, whole - own - rest)
        return remainders - (self.misfit(count, trials) + complement.misfit(trials - count, trials))

    def expected_surprise(self, complement: "Chance", trials: Array) -> Array:
        """This outcome's share of the entropy: the mean of F(count) + misfit."""
        counts = grid_of_counts(trials * self.value, trials * self.value * complement.value)
        possible, counts = counts <= trials, jnp.minimum(counts, lax.stop_gradient(trials))
        own = log_factorial_remainder(counts) + self.misfit(counts, trials)
        log_prob = self.log_binomial(complement, counts, trials)
        return expectation(own, jnp.where(possible, log_prob, -jnp.inf))


def log_poisson(count: Array, rate: Array) -> Array:
    return -deviance(count, rate) - log_factorial_remainder(count)


def grid_of_counts(mean: Array, variance: Array) -> Array:
    """Evenly spaced counts over at least ±11 standard deviations.

    Where the spacing exceeds 1, the probabilities are smooth enough that a sum over the grid
    equals the full sum to rounding.
    """
    mean, variance = lax.stop_gradient((mean, variance))
    spacing = jnp.maximum(jnp.ceil(jnp.sqrt(variance) / 5), 1)
    return jnp.maximum(jnp.round(mean) - 56 * spacing, 0) + spacing * jnp.arange(
        128, dtype=mean.dtype
    )


def expectation(values: Array, log_prob: Array) -> Array:
    weights = jnp.exp(log_prob)
    return times_log(weights, values).sum() / weights.sum()


def exactly_one(**choices: Any) -> None:
    if sum(value is not None for value in choices.values()) != 1:
        raise ValueError(f"Pass exactly one of {'= and '.join(choices)}=.")


def required(trials: Any) -> Any:
    if trials is None:
        raise ValueError("This family needs the number of trials: pass trials=.")
    return trials
