"""Exact Gaussian process regression on one input, in linear time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._batching import lifted
from gaussjax._checks import NON_NEGATIVE, REAL, ArrayLike, explained, flagged, poison
from gaussjax._conditioning import Mask, count_observed, hide, hide_points, log_density
from gaussjax._linalg import all_finite, any_member, lanes, map_rows, symmetrised, take
from gaussjax._pytree import astype, field
from gaussjax._special import non_negative
from gaussjax.covariances import Covariance, Full
from gaussjax.distributions.normal import Normal
from gaussjax.gp.base import check_joint_fits
from gaussjax.gp.data import as_training_data, check_values, joined, written
from gaussjax.gp.paths import FunctionPosterior
from gaussjax.gp.regression import Regression
from gaussjax.gp.starts import subsample
from gaussjax.kernels.markov import check_markov, dynamics
from gaussjax.statespace.algebra import Affine, Innovation, Message, Span, Step, predict
from gaussjax.statespace.estimates import smoothed_from_moderate
from gaussjax.statespace.initial import Initial
from gaussjax.statespace.segments import Series, density_terms


class MarkovGP(Regression):
    """A `GP` on one input, computed by a Kalman filter in O(n). The results are the same.

    `kernel` is built from `Matern12`, `Matern32`, `Matern52` and `Constant` by sums and products.
    The inputs may be unsorted or repeated; sorted ones save the time of a sort.

    >>> gp = gj.MarkovGP(gj.kernels.Matern32(), noise_variance=0.1)
    >>> print(gp.condition([2, 0, 1], [0, 1, 0.5]).predict([0.5]).mean)
    [0.7508]
    """

    noise_variance: Array = field(NON_NEGATIVE, rank=0, default=1.0)
    mean: Array | Callable[[Array], Array] = field(REAL, rank=0, default=0.0)

    def __post_init__(self) -> None:
        self._refuse_trend("A MarkovGP")
        super().__post_init__()
        check_markov(self.kernel)

    def log_marginal_likelihood(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> Array:
        """ln N(y | mean(X), kernel(X) + diag(noise_variance + y_variance)), as for `GP`.

        >>> round(gj.MarkovGP(gj.kernels.Matern12()).log_marginal_likelihood([0], [0]).item(), 4)
        -1.2655
        """
        return self._run(_log_marginal_likelihood, X, y, observed, y_variance)

    def condition(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> "MarkovPosterior":
        """The posterior given the data. It predicts anywhere, in O(log n) a point.

        >>> print(gj.MarkovGP(gj.kernels.Matern12()).condition([0], [2]).predict_mean([0]))
        [1.]
        """
        return self._run(_condition, X, y, observed, y_variance)

    def _sorted(self, X: Array, y: Array, observed: Mask, y_variance: Array | None) -> Any:
        """The order of time; and in it the times, and what the filter takes."""
        if X.shape[1] != 1 or len(X) == 0:
            raise ValueError(f"X must hold one input at one point or more, got shape {X.shape}.")

        def in_order(order: Array | None) -> Any:
            noise = None if y_variance is None else self._noise_at(X, observed, y_variance)
            data = X[:, 0], self._residual(X, y, observed), observed, noise
            times, *rest = data if order is None else jax.tree.map(lambda a: take(a, order), data)
            gaps = jnp.pad(times[1:] - times[:-1], (0, 1))
            return (
                jnp.arange(len(X), dtype=jnp.int32) if order is None else order,
                times,
                gaps,
                *rest,
            )

        order, times, *inputs = lax.cond(
            any_member(jnp.any(X[1:] < X[:-1])),
            lambda: in_order(jnp.argsort(X[:, 0]).astype(jnp.int32)),
            lambda: in_order(None),
        )
        # Without known variances, one number serves all points, and carries any NaN.
        common = poison(self._noise_at(X[:1], None, None)[0], all_finite(X[:, 0]))
        # The prior is no vaguer than the filter after a long gap, so all of it goes in at once.
        stationary = dynamics(self.kernel, jnp.zeros(1, X.dtype)).stationary
        initial = Initial(jnp.zeros_like(stationary[:, :1]), stationary, stationary)
        return order, times, Series(_step, (self.kernel, common), tuple(inputs)), initial

    def _subsample(self, *data: Any) -> tuple[tuple[Any, ...], float] | None:
        return subsample(*data, size=20_000)


def _step(constants: Any, inputs: Any) -> Step:
    kernel, common = constants
    form = dynamics(kernel, inputs[0])
    y, observed, own = jax.tree.map(lambda x: x[None, None], inputs[1:])
    noise = common.reshape(1, 1, 1) if own is None else own
    return Step(Affine(form.readout, 0.0, noise), y, observed, Affine(form.matrix, 0.0, form.noise))


class MarkovPosterior(FunctionPosterior):
    """A `MarkovGP` given data.

    At each time it holds the filtered state, and what the data from there on say of it.
    """

    prior: MarkovGP
    X: Array = field(rank=2)
    _targets: tuple[Array, Mask, Array | None] = field()
    _times: Array = field(rank=1)
    _states: tuple[Array, Array, Array, Array] = field()

    def update(
        self,
        X_more: ArrayLike,
        y_more: ArrayLike,
        observed: ArrayLike = None,
        y_variance: ArrayLike = None,
    ) -> "MarkovPosterior":
        """The posterior given more points too, anywhere in time. It is a refit, in O(n).

        >>> posterior = gj.MarkovGP(gj.kernels.Matern12()).condition([0], [2]).update([0], [4])
        >>> print(posterior.predict_mean([0]))
        [2.]
        """
        data = as_training_data(self.prior.kernel, X_more, y_more, observed, y_variance, self.X)
        return explained(_update(self, *data), lambda: check_values(*data), MarkovGP._FAILURE)

    def leave_one_out(self) -> Normal:
        """Each target (..., n) given all the others, as for `GP`, in O(n) for all.

        >>> print(gj.MarkovGP(gj.kernels.Matern12()).condition([0, 0], [1, 3]).leave_one_out().mean)
        [1.5 0.5]
        """
        return _leave_one_out(self)

    def _less(self, values: Array, noise: Array) -> "MarkovPosterior":
        y = self.prior._less_draw(self.X, *self._targets, values, noise)
        return _conditioned(self.prior, self.X, y, *self._targets[1:])

    def _moments(self, X_new: Array) -> tuple[Array, Array]:
        kernel, times = self.prior.kernel, self._times

        def at(X_new: Array) -> tuple[Array, Array]:
            x = X_new[:, 0]
            after = jnp.searchsorted(times, x, side="right")
            has_before, has_after = after > 0, after < len(times)
            mean, covariance, score, precision = (
                jnp.moveaxis(take(values, places), 0, -1)
                for values, places in zip(self._states, [after - 1] * 2 + [after] * 2, strict=True)
            )
            onward = dynamics(kernel, jnp.where(has_before, x - take(times, after - 1), 0))
            state = Span.empty(
                mean * has_before, jnp.where(has_before, covariance, onward.stationary)
            )
            state = predict(state, Affine(onward.matrix, 0.0, onward.noise))
            rest = dynamics(kernel, jnp.where(has_after, take(times, after) - x, 0)).matrix
            later = Message(score, score, precision).before_transition(rest * has_after)
            mean, covariance = later.smoothed(state.mean, state.covariance)
            shift = lanes.product(onward.readout, mean)[0, 0]
            variance = lanes.outer(lanes.product(onward.readout, covariance), onward.readout)[0, 0]
            return poison(
                (self.prior._mean_at(X_new) + shift, non_negative(variance)), all_finite(X_new)
            )

        return map_rows(at, X_new, 8 * self._states[1][0].size)

    def _covariances(self, X_new: Array) -> Covariance:
        @lifted(X_new=2)
        def covariance(posterior: MarkovPosterior, X_new: Array) -> Full:
            # KᵀC⁻¹K: each column is the posterior mean, were that column of K the data.
            kernel, X = posterior.prior.kernel, posterior.X
            centred = MarkovGP(kernel, posterior.prior.noise_variance)

            def given_column(x: Array) -> Array:
                column = kernel._gram(X, x[None])[:, 0]
                return _conditioned(centred, X, column, *posterior._targets[1:])._moments(X_new)[0]

            reduction = lax.map(given_column, X_new, batch_size=max(1, 2**18 // len(X)))
            matrix = kernel._gram(X_new, X_new) - symmetrised(reduction)
            return Full._derived(matrix, 16 * kernel._variances(X_new))

        check_joint_fits(self.batch_shape, X_new)
        return covariance(self, X_new)


@lifted(X=2, y=1, observed=1, y_variance=1)
def _conditioned(
    gp: MarkovGP, X: Array, y: Array, observed: Mask, y_variance: Any
) -> MarkovPosterior:
    def read(_: None, state: Span, later: Message, seen: Innovation) -> tuple[Array, ...]:
        earlier = later.before_observation(seen)
        return state.mean, state.covariance, earlier.score, earlier.precision

    X = hide_points(X, observed)
    _, times, series, initial = gp._sorted(X, y, observed, y_variance)
    states = smoothed_from_moderate(series, initial, read)
    return MarkovPosterior(gp, X, (y, observed, y_variance), times, states)


@flagged
def _log_marginal_likelihood(
    gp: MarkovGP, X: Array, y: Array, observed: Mask, y_variance: Array | None
) -> Array:
    @lifted(X=2, y=1, observed=1, y_variance=1)
    def evidence(gp: MarkovGP, X: Array, y: Array, observed: Mask, y_variance: Any) -> Array:
        terms = density_terms(*gp._sorted(hide_points(X, observed), y, observed, y_variance)[2:])
        return log_density(*terms, count_observed(len(y), observed))

    return evidence(astype(gp, X.dtype), X, y, observed, y_variance)


_flagged_posterior = functools.partial(flagged, witness=lambda posterior: posterior._states[2])


@_flagged_posterior
def _condition(gp: MarkovGP, X: Array, *targets: Any) -> MarkovPosterior:
    return _conditioned(astype(gp, X.dtype), X, *targets)


@_flagged_posterior
def _update(
    old: MarkovPosterior, X: Array, y: Array, observed: Mask, y_variance: Any
) -> MarkovPosterior:
    counts = old.X.shape[-2], X.shape[-2]
    place, zero = (counts[0], sum(counts)), jnp.zeros((), X.dtype)
    parts = zip(old._targets, (y, observed, y_variance), (zero, True, zero), strict=True)
    targets = [joined(*part, counts, *place) for part in parts]
    return _conditioned(old.prior, written(old.X, X, *place, rank=2), *targets)


@jax.jit
@lifted()
def _leave_one_out(posterior: MarkovPosterior) -> Normal:
    def read(_: None, __: Span, later: Message, seen: Innovation) -> tuple[Array, Array]:
        # The readout's first entry is 1, so whitened it is one over the innovation's stddev.
        unit = seen.matrix[0, 0]
        weight = (seen.surprise - lanes.inner(seen.gain, later.score))[0, 0] * unit
        later_share = lanes.inner(seen.gain, lanes.product(later.precision, seen.gain))[0, 0]
        return weight, (1 + later_share) * unit**2

    gp, (y, observed, _) = posterior.prior, posterior._targets
    order, _, series, initial = gp._sorted(posterior.X, *posterior._targets)
    in_time = smoothed_from_moderate(series, initial, read)
    weights, precisions = (jnp.zeros_like(x).at[order].set(x) for x in in_time)
    precisions = hide(precisions, observed, 1)
    return Normal(hide(y, observed) - weights / precisions, 1 / precisions)
