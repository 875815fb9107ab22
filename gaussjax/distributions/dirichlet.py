"""The Dirichlet and beta distributions."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import POSITIVE, poison
from gaussjax._linalg import dot, total, total_of
from gaussjax._newton import converge, implicit
from gaussjax._pytree import field
from gaussjax._special import (
    deviance,
    digamma_remainder,
    log_gamma_remainder,
    remainder_divergence,
    safe_log,
    safe_log_complement,
    trigamma_remainder,
)
from gaussjax.distributions.categorical import SIMPLEX, sum_of_others
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.gamma import gamma_kernel, log_gap, standard_gamma
from gaussjax.distributions.samples import centre


class Dirichlet(ExpFamily):
    """Γ(Σα) / ΠΓ(αk) · Π xk^(αk - 1) on the simplex, for a `concentration` α of shape (..., M).

    η = α - 1, u = ln x and h = 1.

    >>> print(gj.Dirichlet([1, 1, 2]).mean)
    [0.25 0.25 0.5 ]
    """

    concentration: Array = field(POSITIVE, rank=1)

    event_rank = 1
    _SUPPORT = "be non-negative and sum to 1"
    _NATURAL_RANKS = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.concentration.shape[-1] < 2:
            raise ValueError(
                f"concentration must be (..., M) with M > 1, got {self.concentration.shape}."
            )

    def u(self, x: Array) -> Array:
        return safe_log(x)

    def _sizes(self) -> tuple[int, ...]:
        return self.concentration.shape[-1:]

    def _natural(self) -> Array:
        return self.concentration - 1

    @classmethod
    def _from_natural(cls, eta: Array) -> Self:
        return cls(eta + 1)

    def _log_mean(self) -> Array:
        return -jnp.log1p(sum_of_others(self.concentration) / self.concentration)

    def _remainders(self) -> Array:
        return total(log_gamma_remainder(self.concentration)) - log_gamma_remainder(
            total(self.concentration)
        )

    def _log_normalizer(self) -> Array:
        return dot(self.concentration, self._log_mean()) + self._remainders()

    def _log_deficit(self) -> Array:
        """E[ln x] - ln E[x]."""
        return digamma_remainder(self.concentration) - digamma_remainder(total(self.concentration))

    def _mean_parameters(self) -> Array:
        # ψ(α) - ψ(Σα) by way of ψ(x + 1), since the poles at 0 would cancel.
        a, rest, strength = (
            self.concentration,
            sum_of_others(self.concentration),
            total(self.concentration),
        )
        remainders = digamma_remainder(a + 1) - digamma_remainder(strength + 1)
        return remainders - jnp.log1p(rest / (a + 1)) - rest / strength / a

    @classmethod
    def _from_mean_parameters(cls, m: Array) -> Self:
        largest = m.max()
        others = total(jnp.where(jnp.arange(len(m)) == jnp.argmax(m), 0, jnp.exp(m - largest)))
        return cls(_concentration(m, -largest - jnp.log1p(others)))

    @classmethod
    def _estimate(cls, x: Array, weights: Array) -> Self:
        mean, _ = centre(x, weights)
        gaps, mean = log_gap(x, mean, weights), mean / total(mean)
        m, shortfall = jnp.log(mean) - gaps, -dot(mean, jnp.expm1(-gaps))
        return cls(
            _concentration(
                m, jnp.where(shortfall < 0.5, -jnp.log1p(-shortfall), -jax.nn.logsumexp(m))
            )
        )

    def _fisher(self) -> Array:
        own, common = (
            1 / a + trigamma_remainder(a) for a in (self.concentration, total(self.concentration))
        )
        return jnp.diag(own) - common

    def _in_support(self, x: Array) -> Array:
        return SIMPLEX.contains(x).all()

    def _inside_point(self, x: Array) -> Array:
        return jnp.full_like(x, 1 / len(x))

    def _log_prob(self, x: Array) -> Array:
        strength = total(self.concentration)

        def share(a: Array, x: Array) -> Array:
            # The last term is zero. It makes the gradient in x that of the textbook formula.
            return (
                gamma_kernel(a, strength, x, safe_log(x))
                - log_gamma_remainder(a)
                + strength * (x - lax.stop_gradient(x))
            )

        shares = total_of(share, self.concentration, x)
        # At a corner where one factor is 0 and another infinite, 0 · ∞ counts as 0.
        return jnp.where(jnp.isnan(shares), -jnp.inf, shares) + log_gamma_remainder(strength)

    def _mean(self) -> Array:
        return self.concentration / total(self.concentration)

    def _variance(self) -> Array:
        strength = total(self.concentration)
        return self._mean() * (sum_of_others(self.concentration) / strength) / (strength + 1)

    def _entropy(self) -> Array:
        return (
            total(self._log_mean())
            + self._remainders()
            - dot(self.concentration - 1, self._log_deficit())
        )

    def _kl_divergence(self, q: Self) -> Array:
        a, c = self.concentration, q.concentration
        shares = total_of(functools.partial(_divergence_share, growth=total(c) / total(a)), a, c)
        return shares - remainder_divergence(total(c), total(a))

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        core, log_boost = standard_gamma(key, self.concentration, shape + self._sizes())
        draws = core * jnp.exp(log_boost - lax.stop_gradient(log_boost.max(-1, keepdims=True)))
        draws = draws / draws.sum(-1, keepdims=True)
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)


def _divergence_share(a: Array, c: Array, growth: Array) -> Array:
    return deviance(c, a * growth) + remainder_divergence(c, a)


def _excess(a: Array) -> Array:
    """a - 1 / ψ'(a), which tends to 1/2."""
    scaled = a * trigamma_remainder(a)
    return a * scaled / (1 + scaled)


def _reciprocal_trigamma(a: Array) -> Array:
    return a / (1 + a * trigamma_remainder(a))


def _solve_for_concentration(m: Array, gap: Array) -> Array:
    """The α for which ψ(α) - ψ(Σα) = m, where `gap` = -ln Σ exp(m) carries the digits of Σα.

    For a trial sum t, each αk solves an equation of its own. Then ln(Σα / t) is nearly linear
    in 1 / t, and Newton's method finds its zero.
    """
    shares = jnp.exp(m + gap)

    def rough_inverse(t: Array) -> Array:
        y = m + jnp.log(t) + digamma_remainder(t)
        return jnp.where(y > -2.22, jnp.exp(y) + 0.5, -1 / (y + np.euler_gamma))

    def refine(a: Array, t: Array) -> Array:
        error = jnp.log(a / t) - m + (digamma_remainder(a) - digamma_remainder(t))
        return a - error * _reciprocal_trigamma(a)

    def step(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        t, rough, correction = state
        guess = rough * correction
        a = refine(refine(guess, t), t)
        surplus = digamma_remainder(t) - digamma_remainder(a)
        # αk / t = shares · exp(surplus - gap); each form below is exact where the other is not.
        near = total(
            jnp.where(surplus < 1, shares * jnp.expm1(surplus), a / t * jnp.exp(gap) - shares)
        )
        mismatch = jnp.where(gap < 1, jnp.log1p(near) - gap, jnp.log(total(a) / t))
        ratio = total(a) / t
        slope = (total(_excess(a)) - ratio * _excess(t)) / (ratio * _reciprocal_trigamma(t))
        change = jnp.maximum(-mismatch / slope, -0.9)
        t = t / (1 + change)
        # Where the slope is slight, rounding alone keeps t moving.
        size = abs(change) * jnp.minimum(1, 100 * slope / jnp.minimum(gap, 1))
        return (t, rough_inverse(t), a / rough), size + abs(a / guess - 1).max() ** 2

    t = (len(m) - 1) / (2 * gap)
    t, rough, correction = converge(step, (t, rough_inverse(t), jnp.ones_like(m)))
    a = refine(refine(rough * correction, t), t)
    # A small sum leaves the equations above a few digits short, which one full step restores.
    polish = _concentration_tangent(a, m - Dirichlet(a)._mean_parameters())
    return poison(jnp.where(t < 10, a + polish, a), gap > 0)


def _concentration_tangent(a: Array, d_m: Array) -> Array:
    # The Fisher matrix is diagonal plus rank one, so Sherman and Morrison's formula inverts it.
    own = _reciprocal_trigamma(a)
    return own * (d_m + dot(own, d_m) / (total(_excess(a)) - _excess(total(a))))


_concentration = implicit(_solve_for_concentration, _concentration_tangent)


class Beta(ExpFamily):
    """xᵃ⁻¹ (1 - x)ᵇ⁻¹ / B(a, b) on [0, 1], for `a` and `b` of shape (...).

    η = (a - 1, b - 1), u = (ln x, ln(1 - x)) and h = 1.

    >>> print(gj.Beta(1, 3.5).log_prob([0, 2]))
    [1.2528   -inf]
    """

    a: Array = field(POSITIVE, rank=0)
    b: Array = field(POSITIVE, rank=0)

    _SUPPORT = "lie between 0 and 1"
    _NATURAL_RANKS = (0, 0)

    def u(self, x: Array) -> tuple[Array, Array]:
        return safe_log(x), safe_log_complement(x)

    def _pair(self) -> Dirichlet:
        """The distribution of (x, 1 - x)."""
        return Dirichlet(jnp.stack(jnp.broadcast_arrays(self.a, self.b), -1))

    def _natural(self) -> tuple[Array, Array]:
        return self.a - 1, self.b - 1

    @classmethod
    def _from_natural(cls, eta: Any) -> Self:
        return cls(eta[0] + 1, eta[1] + 1)

    def _log_normalizer(self) -> Array:
        return self._pair()._log_normalizer()

    def _mean_parameters(self) -> tuple[Array, ...]:
        return tuple(self._pair()._mean_parameters())

    @classmethod
    def _from_mean_parameters(cls, m: Any) -> Self:
        return cls(*Dirichlet._from_mean_parameters(jnp.stack(m)).concentration)

    @classmethod
    def _estimate(cls, x: Array, weights: Array) -> Self:
        return cls(*Dirichlet._estimate(jnp.stack([x, 1 - x], -1), weights).concentration)

    def _fisher(self) -> Array:
        return self._pair()._fisher()

    def _in_support(self, x: Array) -> Array:
        return (x >= 0) & (x <= 1)

    def _inside_point(self, x: Array) -> Array:
        return jnp.full_like(x, 0.5)

    def _log_prob(self, x: Array) -> Array:
        a, b, (log_x, log_rest) = self.a, self.b, self.u(x)
        remainders = log_gamma_remainder(a + b) - log_gamma_remainder(a) - log_gamma_remainder(b)
        return (
            gamma_kernel(a, a + b, x, log_x) + gamma_kernel(b, a + b, 1 - x, log_rest) + remainders
        )

    def _mean(self) -> Array:
        return self._pair()._mean()[0]

    def _variance(self) -> Array:
        return self._pair()._variance()[0]

    def _entropy(self) -> Array:
        return self._pair()._entropy()

    def _kl_divergence(self, q: Self) -> Array:
        own, other = self.a + self.b, q.a + q.b
        shares = _divergence_share(self.a, q.a, other / own) + _divergence_share(
            self.b, q.b, other / own
        )
        return shares - remainder_divergence(other, own)

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        draws = self._pair()._sample(key, shape)[..., 0]
        return jnp.minimum(draws, 1 - jnp.finfo(draws.dtype).epsneg)
