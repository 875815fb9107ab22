"""Functions drawn from a posterior by pathwise conditioning (Wilson et al., 2020)."""

import jax
from jax import Array, lax

from gaussjax._batching import lifted
from gaussjax._checks import ArrayLike, flagged
from gaussjax._linalg import inner, map_rows
from gaussjax._pytree import Pytree, field, static
from gaussjax.gp.base import Posterior, at_points, new_points


class SampledFunction(Pytree):
    """One function from a posterior, made by `sample_function`. It is a pytree."""

    _posterior: Posterior
    _seed: Array = field(rank=1)
    features: int = static()

    def __call__(self, X_new: ArrayLike) -> Array:
        """The values (..., m) at `X_new`, which is (m,), (m, d) or (..., m, d).

        >>> f = gj.GP(gj.kernels.RBF()).condition([0], [1]).sample_function(jax.random.key(0))
        >>> f([0.5, 1.5, 2.5]).shape
        (3,)
        """
        points = new_points(self._posterior.prior.kernel, self._posterior.X, X_new)
        return at_points(_evaluate, self, "X_new", points)

    def _prior_draw(self, X: Array) -> Array:
        key, weight_key = jax.random.split(
            jax.random.wrap_key_data(self._seed, impl="threefry2x32")
        )
        origin = lax.stop_gradient(self._posterior.X[:1].sum(0))
        features = self._posterior.prior.kernel._features(key, self.features, origin)
        weights = jax.random.normal(weight_key, (self.features,), X.dtype) / self.features**0.5
        return map_rows(lambda X: inner(features(X), weights), X, self.features)


@flagged
def _evaluate(draw: SampledFunction, X: Array) -> Array:
    return lifted(X=2)(SampledFunction._prior_draw)(draw, X) + draw._posterior._marginals(X)[0]
