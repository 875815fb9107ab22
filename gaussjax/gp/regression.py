"""What the processes with Gaussian noise share, however they compute."""

from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import NON_NEGATIVE, ArrayLike, poison
from gaussjax._conditioning import Mask, hide, residual
from gaussjax._linalg import Entries, all_finite, rounding_level, with_diagonal
from gaussjax._model import Starts
from gaussjax._pytree import in_domain
from gaussjax._special import safe_sqrt
from gaussjax.gp.base import Process
from gaussjax.gp.data import TrainingData, as_training_data, check_values
from gaussjax.gp.starts import Summary, pooled, subsample


class Regression(Process):
    """y ~ N(mean(X), kernel(X) + noise_variance · I)."""

    if TYPE_CHECKING:
        noise_variance: Array

    _FAILURE = (
        "The covariance of the data could not be factorised: it is singular at rounding level, or "
        "the kernel or mean is not valid there. Raise noise_variance, merge repeated inputs that "
        "have no noise, or compute in float64 (jax.config.update('jax_enable_x64', True)). "
        "A LinearTrend also needs inputs that determine its slopes."
    )

    def _as_data(  # type: ignore[override]
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None, y_variance: ArrayLike = None
    ) -> TrainingData:
        return as_training_data(self.kernel, X, y, observed, y_variance)

    def _check_values(self, *data: Any) -> None:
        check_values(*data)

    def _noise_at(self, X: Array, observed: Mask, y_variance: Array | None) -> Array:
        """Each point's noise variance, where bad input shows as NaN."""
        known = 0 if y_variance is None else hide(y_variance, observed)
        valid = in_domain(self.kernel) & all_finite(X)
        valid &= NON_NEGATIVE.contains(self.noise_variance) & NON_NEGATIVE.contains(known)
        return poison(self.noise_variance + known, valid)

    def _covariance_of(
        self, X: Array, observed: Mask, y_variance: Array | None
    ) -> tuple[Entries, Array]:
        """The targets' covariance and its diagonal."""
        diagonal = self.kernel._variances(X) + self._noise_at(X, observed, y_variance)

        def entries(rows: slice, columns: slice) -> Array:
            return with_diagonal(self.kernel._gram(X[rows], X[columns]), rows, columns, diagonal)

        return entries, diagonal

    def _residual(self, X: Array, y: Array, observed: Mask) -> Array:
        return residual(y, self._mean_at(X), observed)

    def _less_draw(
        self, X: Array, y: Array, observed: Mask, y_variance: Any, values: Array, noise: Array
    ) -> Array:
        """For the whole batch, y less a prior draw's `values` and its scaled standard `noise`."""
        variances = lifted(X=2, observed=1, y_variance=1)(Regression._noise_at)(
            self, X, observed, y_variance
        )
        return y - values - safe_sqrt(variances) * noise

    def _starts(self, free: Self, *data: Any) -> Starts:
        summary = Summary.of(self, free, *data[:3])
        models = [
            model.replace(noise_variance=noise) for model, noise in summary.models(self, free)
        ]
        return Starts(models, summary.spreads(self))

    def _subsample(self, *data: Any) -> tuple[tuple[Any, ...], float] | None:
        return subsample(*data)

    def _typical_points(self, *data: Any) -> Array:
        return pooled(*data[:3])[0]

    def _floored(self, free: Self, *data: Any) -> Self:
        if not free.noise_variance:
            return self
        X = self._typical_points(*data)
        floor = 8 * rounding_level(data[0].shape[-2], X.dtype) * jnp.mean(self.kernel._variances(X))
        return self.replace(noise_variance=self.noise_variance + floor)
