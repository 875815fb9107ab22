"""A mean whose coefficients are unknown."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._pytree import Pytree, static
from gaussjax.kernels.base import as_columns, select_columns


class LinearTrend(Pytree):
    """The mean β₀ + β·x under a flat prior on β: universal kriging.

    `active_dims` picks the inputs that get a slope; `[]` leaves the intercept alone (ordinary
    kriging). Predictions include the uncertainty of β, and the evidence is the restricted
    likelihood, so `fit` gives REML estimates.

    >>> gp = gj.GP(gj.kernels.RBF(), noise_variance=0.1, mean=gj.LinearTrend())
    >>> print(gp.condition([0, 1, 2], [1, 3, 5]).predict([100]).mean)
    [201.]
    """

    active_dims: tuple[int, ...] | None = static(default=None)

    def __post_init__(self) -> None:
        if self.active_dims is not None:
            empty = np.size(self.active_dims) == 0
            self._set(active_dims=() if empty else as_columns(self.active_dims))
        super().__post_init__()

    def _design(self, X: Array, training: Array) -> Array:
        """Hᵀ (p, n), measured from a training point, so that far inputs keep their digits."""
        ones = jnp.ones((1, len(X)), X.dtype)
        if self.active_dims == ():
            return ones
        centred = X - lax.stop_gradient(training[:1].sum(0))
        return jnp.concatenate([ones, select_columns(centred, self.active_dims).T])
