"""What all Gaussian process models, and all their posteriors, have in common."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import broadcast_batches, lifted
from gaussjax._checks import (
    REAL,
    ArrayLike,
    Data,
    check_domain,
    explained,
    flagged,
    float_type,
    poison,
)
from gaussjax._linalg import all_finite, check_fits
from gaussjax._model import Model
from gaussjax._pytree import Pytree, astype, check_parameters, in_domain
from gaussjax.covariances import Covariance, Full
from gaussjax.distributions.mvn import MVN
from gaussjax.distributions.normal import Normal
from gaussjax.gp.trend import LinearTrend
from gaussjax.kernels.base import Kernel, as_points, narrow_points

Mean = Array | Callable[[Array], Array] | LinearTrend


class Process(Model):
    """A prior over functions. Each subclass declares `mean`, in its own place."""

    kernel: Kernel

    if TYPE_CHECKING:
        mean: Any

    def __post_init__(self) -> None:
        check_kernel(self.kernel)
        super().__post_init__()

    def joint(self, X: ArrayLike) -> MVN:
        """The prior N(mean(X), kernel(X)) over the n function values, without noise.

        >>> gj.GP(gj.kernels.RBF()).joint([0, 1, 2]).sample(jax.random.key(0), (5,)).shape
        (5, 3)
        """
        self._refuse_trend("The prior `joint`")
        points = narrow_points("X", as_points("X", X), float_type(X), self.kernel)
        return at_points(_prior_joint, self, "X", points)

    def _refuse_trend(self, subject: str) -> None:
        if isinstance(self.mean, LinearTrend):
            raise ValueError(
                f"{subject} cannot take the flat prior of a LinearTrend. Use a constant or "
                "callable mean, or add gj.kernels.Linear() and Constant() to the kernel."
            )

    def _mean_at(self, X: Array) -> Array:
        """The known part of the mean."""
        if isinstance(self.mean, LinearTrend):
            return jnp.zeros(len(X), X.dtype)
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


class Posterior(Pytree):
    """A process given data.

    `X_new` is (m,), (m, d) or (..., m, d), and is taken in the precision of the training data.
    """

    if TYPE_CHECKING:
        prior: Any
        X: Array

    def predict(self, X_new: ArrayLike) -> Any:
        """New targets (..., m), noise included: a `Normal` (PRML 6.66, 6.67).

        With k the kernel between x and the data, and C the data's covariance, the mean is
        mean(x) + kᵀC⁻¹(y - mean(X)) and the variance kernel(x, x) + noise_variance - kᵀC⁻¹k.
        Working memory does not grow with m.

        >>> print(gj.GP(gj.kernels.RBF()).condition([0], [2]).predict([0]).variance)
        [1.5]
        """
        return self._at(_predict, X_new)

    def predict_latent(self, X_new: ArrayLike) -> Normal:
        """The function values (..., m), without noise.

        >>> print(gj.GP(gj.kernels.RBF()).condition([0], [2]).predict_latent([0]).variance)
        [0.5]
        """
        return self._at(_predict_latent, X_new)

    def predict_mean(self, X_new: ArrayLike) -> Array:
        """`predict_latent(X_new).mean` in O(n) a point. Under `jit` the two cost the same.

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

    def _moments(self, X_new: Array) -> tuple[Array, Array]:
        """The latent means and variances, for one batch member."""
        raise NotImplementedError

    def _covariances(self, X_new: Array) -> Covariance:
        """The latent covariance, for the whole batch, so that members can share it."""
        raise NotImplementedError

    def _marginals(self, X_new: Array) -> tuple[Array, Array]:
        return lifted(X_new=2)(type(self)._moments)(self, X_new)

    def _at(self, compiled: Callable[..., Any], X_new: ArrayLike) -> Any:
        return at_points(compiled, self, "X_new", new_points(self.prior.kernel, self.X, X_new))


def check_kernel(kernel: Any) -> None:
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel must be a Kernel, such as gj.kernels.RBF(), got {kernel!r}.")


def new_points(kernel: Kernel, X: Array, X_new: ArrayLike) -> Data:
    points = as_points("X_new", X_new, columns=X.shape[-1])
    return narrow_points("X_new", points, X.dtype, kernel, beside=X)


def at_points(compiled: Callable[..., Any], model: Pytree, name: str, points: Data) -> Any:
    def check_inputs() -> None:
        check_parameters(model)
        check_domain(name, points, REAL)

    reason = f"The kernel or mean is NaN at {name}, or `condition` failed under a trace."
    return explained(compiled(model, points), check_inputs, reason)


def check_joint_fits(batch: tuple[int, ...], X: Array) -> None:
    batch = broadcast_batches([("the model", batch), ("the points", X.shape[:-2])])
    remedy = "Use fewer points; `predict_latent` gives the marginals at any number."
    check_fits("The joint covariance", (*batch, X.shape[-2], X.shape[-2]), X.dtype, 2, remedy)


def check_dense_fits(task: str, X: Array, copies: float, **batches: Any) -> None:
    """Refuse n × n matrices for these named batch shapes (or None) if they cannot fit."""
    shapes = [(name, shape) for name, shape in batches.items() if shape is not None]
    batch = broadcast_batches([*shapes, ("X", X.shape[:-2])])
    remedy = (
        "Use a smaller batch or, for regression on many points, SparseGP or (one input) MarkovGP."
    )
    check_fits(task, (*batch, X.shape[-2], X.shape[-2]), X.dtype, copies, remedy)


@flagged
def _prior_joint(process: Process, X: Array) -> MVN:
    @lifted(X=2)
    def mean(process: Process, X: Array) -> Array:
        return poison(process._mean_at(X), in_domain(process.kernel) & all_finite(X))

    check_joint_fits(process.kernel.batch_shape, X)
    process = astype(process, X.dtype)
    return MVN(mean(process, X), Full(process.kernel(X)))


@flagged
def _predict(posterior: Posterior, X_new: Array) -> Normal:
    mean, variance = posterior._marginals(X_new)
    return Normal(mean, variance + posterior.prior.noise_variance[..., None])


@flagged
def _predict_latent(posterior: Posterior, X_new: Array) -> Normal:
    return Normal(*posterior._marginals(X_new))


@flagged
def _predict_mean(posterior: Posterior, X_new: Array) -> Array:
    return posterior._marginals(X_new)[0]


@flagged
def _posterior_joint(posterior: Posterior, X_new: Array) -> MVN:
    structure = posterior._covariances(X_new)
    return MVN(posterior._marginals(X_new)[0], structure)
