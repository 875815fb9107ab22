"""The linear Gaussian state-space model (PRML 13.3)."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._batching import as_key, broadcast_batches, lifted, member_seeds
from gaussjax._checks import (
    ArrayLike,
    as_mask,
    as_numbers,
    broadcast,
    cast,
    check_not_missing,
    explained,
    flagged,
    float_type,
    narrow_targets,
    poison,
)
from gaussjax._conditioning import Mask, count_observed, hide, log_density
from gaussjax._linalg import all_finite, check_fits
from gaussjax._model import Model, Starts
from gaussjax._pytree import astype, check_parameters
from gaussjax.covariances import Full
from gaussjax.distributions.linear_gaussian import LinearGaussian
from gaussjax.distributions.mvn import MVN, as_partial_vectors
from gaussjax.statespace import estimates
from gaussjax.statespace.initial import Flat
from gaussjax.statespace.online import Belief, stepped
from gaussjax.statespace.parts import PerStep, as_initial, as_series, map_of
from gaussjax.statespace.sampling import Path, draw_path
from gaussjax.statespace.segments import density_terms
from gaussjax.statespace.starts import starts_for


class StateSpace(Model):
    """x₀ ~ initial, xₜ₊₁ ~ transition(xₜ) and yₜ ~ observation(xₜ).

    Args:
        initial: The state at the first observation: an `MVN` of dimension d, or `Flat`.
        transition: A `LinearGaussian` with a (d, d) matrix, or a `PerStep` of one.
        observation: The same, with a (p, d) matrix.

    `y` is (..., T, p), or (T,) where p is 1, and so is the mask `observed`, which may also be (T,)
    for whole steps. Either noise may be zero or singular.

    >>> level = gj.LinearGaussian([[1]], noise=1)
    >>> states = gj.StateSpace(gj.Flat(1), level, level).smooth([0, np.nan, 4], [True, False, True])
    >>> print(states.mean[:, 0])
    [1. 2. 3.]
    """

    initial: MVN | Flat
    transition: LinearGaussian | PerStep
    observation: LinearGaussian | PerStep

    _FAILURE = (
        "The observations have no density. Either one is determined by the others at rounding "
        "level (raise the observation noise, or compute in float64), or they do not identify a "
        "Flat start (give what they miss a proper prior), or a covariance is indefinite."
    )

    def __post_init__(self) -> None:
        if not isinstance(self.initial, MVN | Flat):
            raise ValueError(f"initial must be an MVN or a gj.Flat, got {self.initial!r}.")
        for name in "transition", "observation":
            if not isinstance(part := getattr(self, name), LinearGaussian | PerStep):
                raise ValueError(f"{name} must be a LinearGaussian or a PerStep, got {part!r}.")
        size = self.initial.dim
        if isinstance(self.initial, Flat) and self.initial.rest is not None:
            size += self.initial.rest.dim
        moves, sees = (map_of(f).matrix.shape[-2:] for f in (self.transition, self.observation))
        if moves != (size, size) or sees[1] != size or 0 in sees:
            raise ValueError(
                f"The initial state has {size} coordinates, so the transition's matrix must be "
                f"({size}, {size}) and the observation's (p, {size}); got {moves} and {sees}."
            )
        super().__post_init__()

    def log_marginal_likelihood(self, y: ArrayLike, observed: ArrayLike = None) -> Array:
        """ln p(y) over the observed entries, of the batch shape (PRML 13.63, 13.91).

        >>> level = gj.LinearGaussian([[1]], noise=1)
        >>> ssm = gj.StateSpace(gj.MVN([0], [[1]]), level, level)
        >>> round(ssm.log_marginal_likelihood([0]).item(), 4)
        -1.2655
        """
        return self._run(_log_marginal_likelihood, y, observed)

    def filter(self, y: ArrayLike, observed: ArrayLike = None) -> MVN:
        """p(xₜ | y₀ … yₜ), with batch shape (..., T) (PRML 13.89, 13.90).

        A coordinate that a flat start leaves unknown has infinite variance.

        >>> level = gj.LinearGaussian([[1]], noise=1)
        >>> print(gj.StateSpace(gj.Flat(1), level, level).filter([0, 3], [False, True]).variance.T)
        [[inf  1.]]
        """
        return self._run(_filter, y, observed)

    def smooth(self, y: ArrayLike, observed: ArrayLike = None) -> MVN:
        """p(xₜ | all of y), with batch shape (..., T) (PRML 13.100, 13.101).

        >>> level = gj.LinearGaussian([[1]], noise=1)
        >>> print(gj.StateSpace(gj.Flat(1), level, level).smooth([0, 3]).mean.T)
        [[1. 2.]]
        """
        return self._run(_smooth, y, observed)

    def forecast(self, y: ArrayLike, steps: int, observed: ArrayLike = None) -> MVN:
        """Each of the next `steps` observations given y, with batch shape (..., steps).

        >>> level = gj.LinearGaussian([[1]], noise=1)
        >>> print(gj.StateSpace(gj.Flat(1), level, level).forecast([5], 2).variance.T)
        [[3. 4.]]
        """
        steps = _as_steps(steps)
        return self._run(lambda *args: _forecast(*args, steps), y, observed, ahead=steps)

    def sample(self, key: Array, steps: int) -> Path:
        """A draw of the `states` (..., steps, d) and `observations` (..., steps, p).

        >>> level = gj.LinearGaussian([[1]], noise=1)
        >>> states, y = gj.StateSpace(gj.MVN([0], [[1]]), level, level).sample(jax.random.key(0), 9)
        >>> y.shape
        (9, 1)
        """
        if isinstance(self.initial, Flat):
            raise ValueError("A Flat start has no draws. Use an MVN, or sample_posterior.")
        self._check_length(_as_steps(steps))
        outcome = _sample(self, key, int(steps))
        return explained(outcome, lambda: check_parameters(self), "A covariance is indefinite.")

    def sample_posterior(self, key: Array, y: ArrayLike, observed: ArrayLike = None) -> Array:
        """A joint draw of the states (..., T, d) given y, by the simulation smoother.

        >>> level = gj.LinearGaussian([[1]], noise=1)
        >>> ssm = gj.StateSpace(gj.Flat(1), level, level.replace(noise=0))
        >>> print(ssm.sample_posterior(jax.random.key(0), [1, 2]).T)
        [[1. 2.]]
        """
        return self._run(lambda *args: _sample_posterior(*args, key), y, observed)

    def step(self, belief: Belief | None, y: ArrayLike, observed: ArrayLike = None) -> Belief:
        """The filter after one more observation `y` (..., p). `belief` is None at the first.

        For a model that changes, call it on each step's model, whose transition leads to the next.

        >>> level = gj.LinearGaussian([[1]], noise=1)
        >>> ssm = gj.StateSpace(gj.Flat(1), level, level)
        >>> print(ssm.step(ssm.step(None, [0]), [3]).state.mean)
        [2.]
        """
        if PerStep in (type(self.transition), type(self.observation)):
            raise ValueError("step takes a model without PerStep: build one for each step instead.")
        vector, seen = ([a] if a is not None and np.ndim(a) == 0 else a for a in (y, observed))
        values, mask = as_partial_vectors("y", vector, seen, map_of(self.observation).noise.dim)
        dtype = float_type(y) if belief is None else belief.state.mean.dtype
        outcome = _step(self, belief, cast(values, dtype), mask)
        return explained(outcome, lambda: self._check(values, mask), self._FAILURE)

    def _as_data(self, y: Any, observed: Any = None, ahead: int = 0) -> Any:  # type: ignore[override]
        values, size = as_numbers("y", y), map_of(self.observation).noise.dim
        shape, dtype = values.shape, float_type(y)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim < 2 or values.shape[-1] != size or values.shape[-2] == 0:
            raise ValueError(
                f"y must have shape (..., T, {size}) with T > 0, a column for each row of the "
                f"observation's matrix; got {shape}. Batch axes come first."
            )
        self._check_length(values.shape[-2] + ahead)
        mask = None if observed is None else as_mask(observed)
        if mask is not None:
            given, mask = mask.shape, mask[:, None] if mask.ndim == 1 else mask
            if mask.shape[-2:] not in (values.shape[-2:], (values.shape[-2], 1)):
                raise ValueError(
                    f"observed must have the shape of y, {shape}, or (T,); got {given}."
                )
            mask = broadcast(mask, (*mask.shape[:-1], size))
        return narrow_targets("y", values, dtype, mask, -2), mask

    def _check_length(self, steps: int) -> None:
        for name, needed in ("transition", steps - 1), ("observation", steps):
            part = getattr(self, name)
            if isinstance(part, PerStep) and part.steps != needed:
                raise ValueError(
                    f"The PerStep {name} must have {needed} entries for {steps} steps, counting "
                    f"any to forecast; got {part.steps}."
                )

    def _check_values(self, *data: Any) -> None:
        check_not_missing("y", *data)

    def _starts(self, free: Self, *data: Any) -> Starts:
        return starts_for(self, *data)


def _as_steps(steps: Any) -> int:
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise ValueError(f"steps must be a positive whole number, got {steps!r}.")
    return int(steps)


def _prepared(model: StateSpace, y: Array, observed: Mask) -> Any:
    series = as_series(model.transition, model.observation, y, observed)
    return series, as_initial(model.initial, series)


@flagged
def _log_marginal_likelihood(model: StateSpace, y: Array, observed: Mask) -> Array:
    @lifted(y=2, observed=2)
    def evidence(model: StateSpace, y: Array, observed: Mask) -> Array:
        count = count_observed(y.size, None if observed is None else observed.ravel())
        terms = density_terms(*_prepared(model, y, observed))
        return poison(log_density(*terms, count), jnp.isfinite(terms[1]))

    return evidence(astype(model, y.dtype), y, observed)


def _states(method: Callable[..., Any], model: StateSpace, y: Array, observed: Mask) -> MVN:
    @lifted(y=2, observed=2, shared=("model", "observed"))
    def estimate(model: StateSpace, y: Array, observed: Mask) -> tuple[Any, Array]:
        mean, *spread = method(*_prepared(model, y, observed))
        return spread, poison(mean, all_finite(hide(y, observed).ravel()))

    shapes = [("model", model.batch_shape), ("observed", np.shape(observed)[:-2])]  # type: ignore[arg-type]
    size = map_of(model.transition).noise.dim
    shape = (*broadcast_batches(shapes), y.shape[-2], size, size)
    check_fits("Keeping every state", shape, y.dtype, 2, "Use `step`, or fewer series at a time.")
    spread, mean = estimate(astype(model, y.dtype), y, observed)
    return MVN(mean, Full(*spread))


@flagged
def _filter(model: StateSpace, y: Array, observed: Mask) -> MVN:
    return _states(estimates.filtered, model, y, observed)


@flagged
def _smooth(model: StateSpace, y: Array, observed: Mask) -> MVN:
    return _states(estimates.smoothed, model, y, observed)


@functools.partial(flagged, static_argnums=3)
def _forecast(model: StateSpace, y: Array, observed: Mask, steps: int) -> MVN:
    def lengthened(values: Array) -> Array:
        return jnp.pad(values, [(0, 0)] * (values.ndim - 2) + [(0, steps), (0, 0)])

    def ahead(series: Any, initial: Any) -> Any:
        return jax.tree.map(lambda x: x[-steps:], estimates.filtered(series, initial, of_data=True))

    seen = jnp.ones(y.shape[-2:], bool) if observed is None else observed
    return _states(ahead, model, lengthened(y), lengthened(seen))


@functools.partial(flagged, static_argnums=2)
def _sample(model: StateSpace, key: Array, steps: int) -> Path:
    draw = lifted(seed=1)(lambda model, seed: draw_path(model, as_key(seed), steps))
    model = astype(model, float_type(*jax.tree.leaves(model)))
    return draw(model, member_seeds(key, model.batch_shape))


@flagged
def _sample_posterior(model: StateSpace, y: Array, observed: Mask, key: Array) -> Array:
    @lifted(y=2, observed=2, seed=1)
    def draw(model: StateSpace, y: Array, observed: Mask, seed: Array) -> Array:
        # The smoother's error has the same distribution whatever the data.
        path = draw_path(model, as_key(seed), len(y))
        both = jnp.stack([y, path.observations])
        states = jax.vmap(lambda y: estimates.smoothed(*_prepared(model, y, observed)))(both)
        known = jnp.isfinite(states.covariance[0]).all()
        return poison(states.mean[0] + (path.states - states.mean[1]), known)

    shapes = model.batch_shape, y.shape[:-2], np.shape(observed)[:-2]  # type: ignore[arg-type]
    batch = broadcast_batches(list(zip(("model", "y", "observed"), shapes, strict=True)))
    return draw(astype(model, y.dtype), y, observed, member_seeds(key, batch))


@functools.partial(flagged, witness=lambda belief: (belief.state, belief.log_marginal_likelihood))
def _step(model: StateSpace, belief: Belief | None, y: Array, observed: Mask) -> Belief:
    return lifted(y=1, observed=1)(stepped)(astype(model, y.dtype), belief, y, observed)
