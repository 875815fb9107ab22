"""The categorical and multinomial distributions."""

from numbers import Integral
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import ArrayLike, Domain, is_traced, poison
from gaussjax._linalg import negative_tolerance, total
from gaussjax._pytree import field
from gaussjax._special import (
    log_factorial,
    log_factorial_remainder,
    non_negative,
    safe_log,
    times_log,
)
from gaussjax.distributions.count_samplers import binomial_draws
from gaussjax.distributions.counts import COUNT, Chance, exactly_one, required
from gaussjax.distributions.family import ExpFamily
from gaussjax.distributions.samples import Samples, average

SIMPLEX = Domain(
    "non-negative and sum to 1 along the last axis",
    lambda p: (p >= 0) & (abs(p.sum(-1, keepdims=True) - 1) <= 1e-5),
)
LOGITS = Domain(
    "below infinity, and not all minus infinity",
    lambda x: (x < np.inf) & (x > -np.inf).any(-1, keepdims=True),
)


class ManyOutcomes(ExpFamily):
    """Trials with M outcomes. The chances are held as given, so no digits are lost."""

    _probabilities: Array = field(SIMPLEX, rank=1, default=None)
    _logits: Array = field(LOGITS, rank=1, default=None)

    _NATURAL_RANKS = 1

    def _hold(self, probabilities: ArrayLike, logits: ArrayLike, **others: Any) -> None:
        exactly_one(probabilities=probabilities, logits=logits)
        self._set(_probabilities=probabilities, _logits=logits, **others)
        self.__post_init__()

    @property
    def classes(self) -> int:
        """The number M of outcomes."""
        return (self._probabilities if self._logits is None else self._logits).shape[-1]

    @property
    def probabilities(self) -> Array:
        """The M values μk."""
        return (
            self._compute("_outcomes").value if self._probabilities is None else self._probabilities
        )

    @property
    def logits(self) -> Array:
        """The M values ln μk (PRML 2.205)."""
        return self._compute("_outcomes").log

    def _sizes(self) -> tuple[int, ...]:
        return (self.classes,)

    def _outcomes(self) -> Chance:
        """This and `_complements` also serve a batch."""
        if self._logits is None:
            chances = self._probabilities / total(self._probabilities)[..., None]
            return Chance(chances, safe_log(chances))
        logs = _log_softmax(self._logits)
        return Chance(jnp.exp(logs), logs)

    def _is_valid(self) -> Array:
        if self._logits is None:
            return super()._is_valid()
        return jnp.isfinite(self._logits.max()) & COUNT.contains(self._trials())

    def _complements(self) -> Chance:
        rest = sum_of_others(self._outcomes().value)
        return Chance(rest, safe_log(rest))

    def _trials(self) -> Array:
        return jnp.ones((), self._outcomes().value.dtype)

    def _natural(self) -> Array:
        logs = safe_log(self._probabilities) if self._logits is None else self._logits
        return jnp.where(logs[:-1] == -jnp.inf, -jnp.inf, logs[:-1] - logs[-1])

    def _log_normalizer(self) -> Array:
        return -times_log(self._trials(), self._outcomes().log[-1])

    def _mean_parameters(self) -> Array:
        return self._trials() * self._outcomes().value[:-1]

    def _fisher(self) -> Array:
        chances, rest = self._outcomes().value[:-1], self._complements().value[:-1]
        return (
            self._trials()
            * chances[:, None]
            * jnp.where(jnp.eye(len(rest), dtype=bool), rest, -chances)
        )


@jax.custom_jvp
def _log_softmax(logits: Array) -> Array:
    """Leaving the likeliest class out of the sum keeps the digits of its 1 - μ."""
    gaps = logits - logits.max(-1, keepdims=True)

    def add(a: Any, b: Any) -> Any:
        return a[0] + b[0], a[1] + b[1]

    zero, is_top = jnp.zeros((), gaps.dtype), gaps == 0
    terms = jnp.where(is_top, 0, jnp.exp(gaps)), is_top.astype(gaps.dtype)
    others, ties = lax.reduce(terms, (zero, zero), add, [gaps.ndim - 1])
    return gaps - jnp.log1p(others + (ties - 1))[..., None]


@_log_softmax.defjvp
def _log_softmax_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    logs = _log_softmax(*primals)
    is_top = jnp.arange(logs.shape[-1]) == jnp.argmax(logs, -1, keepdims=True)
    relative = jnp.where(
        is_top, 0, tangents[0] - jnp.where(is_top, tangents[0], 0).sum(-1, keepdims=True)
    )
    return logs, relative - (jnp.exp(logs) * relative).sum(-1, keepdims=True)


def sum_of_others(values: Array) -> Array:
    """For each entry of the last axis, the sum of the others, without cancellation."""
    is_largest = jnp.arange(values.shape[-1]) == jnp.argmax(values, -1, keepdims=True)
    return jnp.where(
        is_largest,
        total(jnp.where(is_largest, 0, values))[..., None],
        total(values)[..., None] - values,
    )


def _with_last(values: Array, last: Array | float, classes: int | None) -> Array:
    if classes not in (None, len(values) + 1):
        raise ValueError(
            f"{classes} classes take the parameters of all but the last, got {len(values)} of them."
        )
    return jnp.append(values, jnp.asarray(last, values.dtype))


def _completed(chances: Array, classes: int | None) -> Array:
    last = 1 - total(chances)
    return _with_last(
        chances, poison(non_negative(last), last >= -negative_tolerance(last.dtype)), classes
    )


class Categorical(ManyOutcomes):
    """p(x = k) = μk for a class index x, from `probabilities` or unnormalised `logits` (..., M).

    η is the M - 1 values ln(μk / μM), with the softmax as inverse; u marks which of the first
    M - 1 classes x is; h = 1 and g = μM (PRML 2.212-2.217). `mean` and `variance` are those of
    the index. `from_data` takes `classes=`, which defaults to the largest index plus one.

    >>> print(gj.Categorical(probabilities=[0.5, 0.25, 0.25]).natural)
    [0.6931 0.    ]
    """

    _SUPPORT = "be a class index, from 0 to classes - 1"

    def __init__(self, probabilities: ArrayLike = None, logits: ArrayLike = None) -> None:
        self._hold(probabilities, logits)

    def u(self, x: Array) -> Array:
        return (x == jnp.arange(self.classes - 1)).astype(x.dtype)

    @classmethod
    def _from_natural(cls, eta: Array, classes: int | None = None) -> Self:
        return cls(logits=_with_last(eta, 0, classes))

    @classmethod
    def _from_mean_parameters(cls, m: Array, classes: int | None = None) -> Self:
        return cls(probabilities=_completed(m, classes))

    @classmethod
    def _estimate(cls, x: Array, weights: Array, classes: int) -> Self:
        counts = jnp.bincount(x.astype(jnp.int32), weights, length=classes)
        return cls(probabilities=counts / total(counts))

    @classmethod
    def _any_member(cls, x: Array, classes: int) -> Self:
        return cls(logits=jnp.zeros(classes, x.dtype))

    @classmethod
    def _fixed_for(cls, samples: Samples, fixed: dict[str, Any]) -> dict[str, Any]:
        if "classes" not in fixed and not any(map(is_traced, samples)):
            samples.check(0)
            largest = max(np.where(seen, x, 0).max(initial=0) for x, seen in samples.seen_parts(0))
            fixed = fixed | {"classes": int(largest) + 1}
        if not isinstance(classes := fixed.get("classes"), Integral) or classes < 1:
            raise ValueError(
                f"classes must be a positive integer, and is needed under a trace; got {classes!r}."
            )
        return fixed

    def _in_support(self, x: Array) -> Array:
        return COUNT.contains(x) & (x < self.classes)

    def _inside_point(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def _log_prob(self, x: Array) -> Array:
        return self._outcomes().log[x.astype(jnp.int32)]

    def _mean(self) -> Array:
        return total(self._outcomes().value * jnp.arange(self.classes))

    def _variance(self) -> Array:
        return total(self._outcomes().value * (jnp.arange(self.classes) - self._mean()) ** 2)

    def _entropy(self) -> Array:
        return total(self._outcomes().entropy())

    def _kl_divergence(self, q: Self) -> Array:
        return total(self._outcomes().relative_entropy(q._outcomes()))

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        # One uniform number a draw, where the Gumbel trick takes M.
        cumulative = jnp.cumsum(self._outcomes().value, -1)
        level = jax.random.uniform(key, (*shape, 1), cumulative.dtype) * cumulative[..., -1:]
        return total((cumulative[..., :-1] <= level).astype(int))


class Multinomial(ManyOutcomes):
    """The counts x (..., M) of M classes in `trials` N, from `probabilities` or `logits` (..., M).

    η is as for `Categorical`, u is the first M - 1 counts, h = N! / Π xk! and g = μMᴺ. The maps
    take `trials=`, which `from_data` can read off the counts.

    >>> print(gj.Multinomial(2, probabilities=[0.5, 0.5]).log_prob([[1, 1], [1, 0]]))
    [-0.6931    -inf]
    """

    trials: Array = field(COUNT, rank=0, default=None)

    event_rank = 1
    _SUPPORT = "hold non-negative whole numbers that sum to trials"

    def __init__(
        self, trials: ArrayLike, probabilities: ArrayLike = None, logits: ArrayLike = None
    ) -> None:
        self._hold(probabilities, logits, trials=required(trials))

    def u(self, x: Array) -> Array:
        return x[:-1]

    def log_h(self, x: Array) -> Array:
        return log_factorial(self.trials) - total(log_factorial(x))

    def _trials(self) -> Array:
        return self.trials

    def _fixed(self) -> dict[str, Any]:
        return {"trials": self.trials}

    @classmethod
    def _from_natural(cls, eta: Array, trials: Any = None, classes: int | None = None) -> Self:
        return cls(trials, logits=_with_last(eta, 0, classes))

    @classmethod
    def _from_mean_parameters(
        cls, m: Array, trials: Any = None, classes: int | None = None
    ) -> Self:
        return cls(trials, probabilities=_completed(m / required(trials), classes))

    @classmethod
    def _estimate(cls, x: Array, weights: Array, **fixed: Any) -> Self:
        counts = average(x, weights)
        return cls(cls._any_member(x[0], **fixed).trials, probabilities=counts / total(counts))

    @classmethod
    def _any_member(cls, x: Array, trials: Any = None, classes: int | None = None) -> Self:
        return cls(total(x) if trials is None else trials, logits=_with_last(x[1:], 0, classes))

    def _in_support(self, x: Array) -> Array:
        return COUNT.contains(x).all() & (total(x) == self.trials)

    def _inside_point(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def _log_prob(self, x: Array) -> Array:
        remainders = log_factorial_remainder(self.trials) - log_factorial_remainder(x).sum()
        misfit = self._outcomes().misfit(x, self.trials).sum()
        return jnp.where((x == self.trials).any(), 0, remainders) - misfit

    def _mean(self) -> Array:
        return self.trials * self._outcomes().value

    def _variance(self) -> Array:
        return self._mean() * self._complements().value

    def _entropy(self) -> Array:
        shares = jax.vmap(Chance.expected_surprise, (0, 0, None))(
            self._outcomes(), self._complements(), self.trials
        )
        return total(shares) - log_factorial_remainder(self.trials)

    def _kl_divergence(self, q: Self) -> Array:
        per_trial = total(self._outcomes().divergence(q._outcomes()))
        return poison(times_log(self._trials(), per_trial), self._trials() == q._trials())

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        def next_class(left: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            key, chance, later = step
            counts = binomial_draws(key, left, chance, later)
            return left - counts, counts

        chances = jnp.moveaxis(self._outcomes().value, -1, 0)
        later = jnp.cumsum(chances[::-1], 0)[::-1][1:]
        steps = jax.random.split(key, self.classes - 1), chances[:-1], later
        last, counts = lax.scan(next_class, jnp.broadcast_to(self.trials, shape), steps)
        return jnp.moveaxis(jnp.concatenate([counts, last[None]]), 0, -1)
