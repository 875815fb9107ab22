"""Prediction from a factorised covariance of all the training points."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import poison
from gaussjax._conditioning import Observation
from gaussjax._flat import Trend
from gaussjax._linalg import all_finite, dot, inner, map_rows, tuned_for_batches
from gaussjax._pytree import field
from gaussjax._special import non_negative
from gaussjax.covariances import Covariance, Full
from gaussjax.gp.base import check_joint_fits
from gaussjax.gp.paths import FunctionPosterior
from gaussjax.kernels.base import Kernel


class DensePosterior(FunctionPosterior):
    """The mean moves by kᵀ `weights`, and the variance falls by kᵀC⁻¹k."""

    prior: Any
    X: Array = field(rank=2)
    weights: Array = field(rank=1)
    _observation: Observation = field()

    def _trend(self) -> tuple[Trend, Array] | None:
        """The flat prior of the mean, if it has one, and the estimated coefficients."""
        return None

    def _moments(self, X_new: Array) -> tuple[Array, Array]:
        def in_rows(observation: Observation, own: Any, unroll: bool) -> tuple[None, Any]:
            gp, X, weights, trend, X_new = own
            observation = observation.laid_out(unroll)
            if trend is not None:
                weights = jnp.concatenate([weights[None], trend[0].directions])

            def at(X_new: Array) -> tuple[Array, Array]:
                shift, reduction = observation.moments(
                    lambda span: gp.kernel._gram(X_new, X[span]), weights
                )
                variance = non_negative(gp.kernel._variances(X_new) - reduction)
                if trend is not None:
                    design = gp.mean._design(X_new, X).T
                    unknown = trend[0].uncertainty(design, shift[1:].T)
                    shift, variance = (
                        shift[0] + dot(design, trend[1]),
                        variance + dot(unknown, unknown),
                    )
                return poison((gp._mean_at(X_new) + shift, variance), all_finite(X_new))

            return None, map_rows(at, X_new, width=len(X))

        own = self.prior, self.X, self.weights, self._trend(), X_new
        return tuned_for_batches(in_rows, self._observation, own, len(self.X), len(X_new))[1]

    def _covariances(self, X_new: Array) -> Covariance:
        @lifted(X=2, X_new=2)
        def covariance(
            kernel: Kernel, observation: Observation, flat: Any, X: Array, X_new: Array
        ) -> Full:
            prior = poison(kernel._gram(X_new, X_new), all_finite(X_new.ravel()))
            cross, scale = kernel._gram(X_new, X), kernel._variances(X_new)
            if flat is not None:
                design = self.prior.mean._design(X_new, X).T
                unknown = flat.uncertainty(design, inner(cross, flat.directions))
                prior, scale = prior + inner(unknown, unknown), scale + dot(unknown, unknown)
            return Full._derived(
                *observation.laid_out(False).remaining_covariance(
                    prior, cross, scale, kernel._variances(X)
                )
            )

        check_joint_fits(self._observation.batch_shape, X_new)
        flat = trend[0] if (trend := self._trend()) else None
        return covariance(self.prior.kernel, self._observation, flat, self.X, X_new)
