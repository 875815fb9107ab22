"""Exact Gaussian process regression (PRML 6.4.2)."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import broadcast_batches, lifted
from gaussjax._checks import (
    NON_NEGATIVE,
    REAL,
    ArrayLike,
    Data,
    check_domain,
    explained,
    flagged,
    float_type,
    poison,
)
from gaussjax._conditioning import (
    Mask,
    Observation,
    density_terms,
    hide,
    log_density,
    residual,
)
from gaussjax._linalg import (
    Entries,
    all_finite,
    check_fits,
    map_rows,
    tuned_for_batches,
    with_diagonal,
)
from gaussjax._pytree import Pytree, astype, check_parameters, field, in_domain
from gaussjax._special import non_negative
from gaussjax.covariances.full import Full
from gaussjax.distributions.mvn import MVN
from gaussjax.distributions.normal import Normal
from gaussjax.gp.data import TrainingData, as_training_data, check_values, hide_points
from gaussjax.kernels.base import Kernel, as_points, narrow_points


class GP(Pytree):
    """A Gaussian process with Gaussian noise: y ~ N(mean(X), kernel(X) + noise_variance · I).

    Args:
        kernel: The covariance function.
        noise_variance: A scalar, or an array of them for a batch of models.
        mean: A constant, or a function or callable pytree from one point (d,) to a number.

    `X` is (n,), (n, d) or (..., n, d). `y`, the mask `observed` (True = seen) and the known
    variances `y_variance` are (..., n). Leading axes of all arguments broadcast.

    >>> gp = gj.GP(gj.kernels.RBF(), noise_variance=0.1)
    >>> forecast = gp.condition([0, 1, 2.5], [0.5, -0.2, 1]).predict([0.5, 2])
    >>> print(forecast.mean, forecast.variance)
    [0.0894 0.5264] [0.1842 0.2581]
    """

    kernel: Kernel
    noise_variance: Array = field(NON_NEGATIVE, rank=0, default=1.0)
    mean: Array | Callable[[Array], Array] = field(REAL, rank=0, default=0.0)

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise ValueError(
                f"kernel must be a Kernel, such as gj.kernels.RBF(), got {self.kernel!r}."
            )
        super().__post_init__()

    def log_marginal_likelihood(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> Array:
        """ln N(y | mean(X), C) with C = kernel(X) + diag(noise_variance + y_variance) (PRML 6.69).

        The result has the batch shape.

        >>> gp = gj.GP(gj.kernels.RBF(), noise_variance=0.1)
        >>> round(gp.log_marginal_likelihood([0, 1, 2.5], [0.5, -0.2, 1]).item(), 4)
        -3.6166
        """
        return self._run(_log_marginal_likelihood, X, y, observed, y_variance)

    def condition(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> "GPPosterior":
        """The posterior given the data. C is factorised here, once for all targets that share it.

        >>> targets = np.array([[0.5, -0.2, 1.0], [1.0, np.nan, 2.0]])
        >>> gp = gj.GP(gj.kernels.RBF())
        >>> gp.condition([0, 1, 2.5], targets, observed=~np.isnan(targets)).batch_shape
        (2,)
        """
        return self._run(_condition, X, y, observed, y_variance)

    def joint(self, X: ArrayLike) -> MVN:
        """The prior N(mean(X), kernel(X)) over the n function values, without noise.

        >>> gj.GP(gj.kernels.RBF()).joint([0, 1, 2]).sample(jax.random.key(0), (5,)).shape
        (5, 3)
        """
        points = narrow_points("X", as_points("X", X), float_type(X), self.kernel)
        return _at_points(_prior_joint, self, "X", points)

    def _run(self, compiled: Callable[..., Any], *arguments: ArrayLike) -> Any:
        data = as_training_data(self.kernel, *arguments)
        return explained(
            compiled(self, *data), functools.partial(self._check, data), _NOT_FACTORISED
        )

    def _check(self, data: TrainingData) -> None:
        check_parameters(self)
        check_values(*data)

    def _mean_at(self, X: Array) -> Array:
        if not callable(self.mean):
            return jnp.broadcast_to(self.mean, len(X))
        with jax.default_matmul_precision("highest"):
            values = jnp.asarray(jax.vmap(self.mean)(X), X.dtype)
        if values.size != len(X):
            raise ValueError(
                f"mean must map one point of shape {X.shape[1:]} to one number, "
                f"got shape {values.shape[1:]}."
            )
        return values.reshape(len(X))

    def _covariance_of(
        self, X: Array, observed: Mask, y_variance: Array | None
    ) -> tuple[Entries, Array]:
        """The targets' covariance and its diagonal, where bad input shows as NaN."""
        known = 0 if y_variance is None else hide(y_variance, observed)
        valid = in_domain(self.kernel) & all_finite(X)
        valid &= NON_NEGATIVE.contains(self.noise_variance) & NON_NEGATIVE.contains(known)
        diagonal = poison(self.kernel._variances(X) + self.noise_variance + known, valid)

        def entries(rows: slice, columns: slice) -> Array:
            return with_diagonal(self.kernel._gram(X[rows], X[columns]), rows, columns, diagonal)

        return entries, diagonal

    def _residual(self, X: Array, y: Array, observed: Mask) -> Array:
        return residual(y, self._mean_at(X), observed)


class GPPosterior(Pytree):
    """A Gaussian process given data, made by `GP.condition`.

    `X_new` is (m,), (m, d) or (..., m, d), and is taken in the precision of the training data.
    Below, k is the kernel between a new point and the data, and C the data's covariance.

    >>> posterior = gj.GP(gj.kernels.RBF()).condition([0, 1], [1, 2])
    >>> print(posterior.weights)
    [0.2167 0.9343]
    """

    prior: GP
    X: Array = field(rank=2)
    weights: Array = field(rank=1)
    _observation: Observation = field()

    def predict(self, X_new: ArrayLike) -> Normal:
        """New targets (..., m), noise included: PRML 6.66 and 6.67.

        The mean is mean(x) + kᵀC⁻¹(y - mean(X)), and the variance is
        kernel(x, x) + noise_variance - kᵀC⁻¹k. Working memory does not grow with m.

        >>> print(gj.GP(gj.kernels.RBF()).condition([0], [2]).predict([0]).variance)
        [1.5]
        """
        return self._at(_predict, X_new)

    def predict_latent(self, X_new: ArrayLike) -> Normal:
        """The function values (..., m): `predict` without the noise.

        >>> print(gj.GP(gj.kernels.RBF()).condition([0], [2]).predict_latent([0]).variance)
        [0.5]
        """
        return self._at(_predict_latent, X_new)

    def predict_mean(self, X_new: ArrayLike) -> Array:
        """`predict(X_new).mean` in O(n) a point. Under `jit` the two cost the same.

        >>> print(gj.GP(gj.kernels.RBF()).condition([0], [2]).predict_mean([0]))
        [1.]
        """
        return self._at(_predict_mean, X_new)

    def joint(self, X_new: ArrayLike) -> MVN:
        """The m function values together, with covariance kernel(X_new) - KᵀC⁻¹K.

        >>> posterior = gj.GP(gj.kernels.RBF()).condition([0], [2])
        >>> print(posterior.joint([0, 1]).covariance)
        [[0.5    0.3033]
         [0.3033 0.8161]]
        """
        return self._at(_posterior_joint, X_new)

    def _at(self, compiled: Callable[..., Any], X_new: ArrayLike) -> Any:
        points = as_points("X_new", X_new, columns=self.X.shape[-1])
        points = narrow_points("X_new", points, self.X.dtype, self.prior.kernel, beside=self.X)
        return _at_points(compiled, self, "X_new", points)


_NOT_FACTORISED = (
    "The covariance of the data could not be factorised: it is singular at rounding level, or "
    "the kernel or mean is not valid there. Raise noise_variance, merge repeated inputs that "
    "have no noise, or compute in float64 (jax.config.update('jax_enable_x64', True))."
)
_USE_FEWER = "Use fewer points or a smaller batch, or split the data among local GPs."


def _at_points(compiled: Callable[..., Any], model: Pytree, name: str, points: Data) -> Any:
    def check_inputs() -> None:
        check_parameters(model)
        check_domain(name, points, REAL)

    reason = f"The kernel or mean is NaN at {name}, or `condition` failed under a trace."
    return explained(compiled(model, points), check_inputs, reason)


def _check_data_fit(gp: GP, X: Array, observed: Mask, y_variance: Array | None) -> None:
    shapes = [
        ("kernel", gp.kernel.batch_shape),
        ("noise_variance", gp.noise_variance.shape),
        ("X", X.shape[:-2]),
    ]
    shapes += [
        (n, a.shape[:-1])
        for n, a in (("observed", observed), ("y_variance", y_variance))
        if a is not None
    ]
    size = X.shape[-2]
    check_fits("An exact GP", (*broadcast_batches(shapes), size, size), X.dtype, 1.5, _USE_FEWER)


@flagged
def _log_marginal_likelihood(
    gp: GP, X: Array, y: Array, observed: Mask, y_variance: Array | None
) -> Array:
    @lifted(X=2, y=1, observed=1, y_variance=1)
    def evidence(gp: GP, X: Array, y: Array, observed: Mask, y_variance: Array | None) -> Array:
        X = hide_points(X, observed)
        covariance = gp._covariance_of(X, observed, y_variance)
        return log_density(*density_terms(*covariance, y, gp._mean_at(X), observed))

    _check_data_fit(gp, X, observed, y_variance)
    return evidence(astype(gp, X.dtype), X, y, observed, y_variance)


@lifted(X=2, observed=1, y_variance=1, residual=1, shared=("gp", "X", "observed", "y_variance"))
def _observe(
    gp: GP, X: Array, observed: Mask, y_variance: Array | None, residual: Array
) -> tuple[Observation, Array]:
    def observe(shared: Any, residual: Array, unroll: bool) -> tuple[Observation, Array]:
        gp, X, observed, y_variance = shared
        entries, diagonal = gp._covariance_of(X, observed, y_variance)
        observation = Observation.of(entries, diagonal, observed, unroll)
        return observation.laid_out(True), observation.weights(residual)

    return tuned_for_batches(observe, (gp, X, observed, y_variance), residual, len(X))


@functools.partial(flagged, witness=lambda posterior: posterior.weights)
def _condition(gp: GP, X: Array, y: Array, observed: Mask, y_variance: Array | None) -> GPPosterior:
    _check_data_fit(gp, X, observed, y_variance)
    gp = astype(gp, X.dtype)
    X = lifted(X=2, observed=1)(hide_points)(X, observed)
    residuals = lifted(X=2, y=1, observed=1)(GP._residual)(gp, X, y, observed)
    # Without its mean, so that a batch of means shares one factor.
    observation, weights = _observe(
        GP(gp.kernel, gp.noise_variance), X, observed, y_variance, residuals
    )
    return GPPosterior(gp, X, weights, observation)


@lifted(X_new=2)
def _marginals(posterior: GPPosterior, X_new: Array) -> tuple[Array, Array]:
    def in_rows(
        observation: Observation, own: Any, unroll: bool
    ) -> tuple[None, tuple[Array, Array]]:
        gp, X, weights, X_new = own
        observation = observation.laid_out(unroll)

        def at(X_new: Array) -> tuple[Array, Array]:
            shift, reduction = observation.moments(
                lambda span: gp.kernel._gram(X_new, X[span]), weights
            )
            variance = non_negative(gp.kernel._variances(X_new) - reduction)
            return poison((gp._mean_at(X_new) + shift, variance), all_finite(X_new))

        return None, map_rows(at, X_new, width=len(X))

    own = posterior.prior, posterior.X, posterior.weights, X_new
    return tuned_for_batches(in_rows, posterior._observation, own, len(posterior.X), len(X_new))[1]


@flagged
def _predict(posterior: GPPosterior, X_new: Array) -> Normal:
    mean, variance = _marginals(posterior, X_new)
    return Normal(mean, variance + posterior.prior.noise_variance[..., None])


@flagged
def _predict_latent(posterior: GPPosterior, X_new: Array) -> Normal:
    return Normal(*_marginals(posterior, X_new))


@flagged
def _predict_mean(posterior: GPPosterior, X_new: Array) -> Array:
    return _marginals(posterior, X_new)[0]


def _check_joint_fits(batch: tuple[int, ...], X: Array) -> None:
    shape = (
        *broadcast_batches([("the model", batch), ("the points", X.shape[:-2])]),
        *[X.shape[-2]] * 2,
    )
    remedy = "Use fewer points; `predict_latent` gives the marginals at any number."
    check_fits("The joint covariance", shape, X.dtype, 2, remedy)


@lifted(X=2)
def _prior_mean(gp: GP, X: Array) -> Array:
    return poison(gp._mean_at(X), in_domain(gp.kernel) & all_finite(X))


@flagged
def _prior_joint(gp: GP, X: Array) -> MVN:
    _check_joint_fits(gp.kernel.batch_shape, X)
    gp = astype(gp, X.dtype)
    return MVN(_prior_mean(gp, X), Full(gp.kernel(X)))


@flagged
def _posterior_joint(posterior: GPPosterior, X_new: Array) -> MVN:
    @lifted(X=2, X_new=2)
    def covariance(kernel: Kernel, observation: Observation, X: Array, X_new: Array) -> Full:
        prior = poison(kernel._gram(X_new, X_new), all_finite(X_new.ravel()))
        scales = kernel._variances(X_new), kernel._variances(X)
        return Full._derived(
            *observation.laid_out(False).remaining_covariance(
                prior, kernel._gram(X_new, X), *scales
            )
        )

    _check_joint_fits(posterior._observation.batch_shape, X_new)
    structure = covariance(posterior.prior.kernel, posterior._observation, posterior.X, X_new)
    return MVN(_marginals(posterior, X_new)[0], structure)
