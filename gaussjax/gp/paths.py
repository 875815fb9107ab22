"""Functions drawn from a posterior by pathwise conditioning (Wilson et al., 2020)."""

import functools

import jax
import numpy as np
from jax import Array, lax

from gaussjax._batching import as_key, lifted, member_seeds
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
        key, weight_key = jax.random.split(as_key(self._seed))
        origin = lax.stop_gradient(self._posterior.X[:1].sum(0))
        features = self._posterior.prior.kernel._features(key, self.features, origin)
        weights = jax.random.normal(weight_key, (self.features,), X.dtype) / self.features**0.5
        return map_rows(lambda X: inner(features(X), weights), X, self.features)


class FunctionPosterior(Posterior):
    """A posterior over one function."""

    def sample_function(self, key: Array, features: int = 1024) -> SampledFunction:
        """One function from the posterior, to evaluate or differentiate anywhere in O(n) a point.

        It is g(x) + kᵀC⁻¹(y - g(X) - e) for a prior draw g and noise e. Only g is approximate:
        a sum of random `features`. So over keys the mean and covariance are exact, and the
        distribution is Gaussian only in the limit of many features. Batch members are independent.

        >>> posterior = gj.GP(gj.kernels.Matern52(), 1e-12).condition([0, 1], [1, 2])
        >>> print(posterior.sample_function(jax.random.key(0))([0, 1]))
        [1. 2.]
        """
        if not isinstance(features, int | np.integer) or features < 1:
            raise ValueError(f"features must be a positive whole number, got {features!r}.")
        return _sample_function(self, key, int(features))

    def _less(self, values: Array, noise: Array) -> Posterior:
        """A posterior whose mean, added to a prior draw, is a posterior draw.

        The prior draw has these `values` at `X`, and `noise` is standard normal; both are (..., n).
        """
        raise NotImplementedError


@functools.partial(jax.jit, static_argnums=2)
def _sample_function(posterior: FunctionPosterior, key: Array, features: int) -> SampledFunction:
    path_key, noise_key = jax.random.split(key)
    seeds = member_seeds(path_key, posterior.batch_shape)
    values = lifted(X=2)(SampledFunction._prior_draw)(
        SampledFunction(posterior, seeds, features), posterior.X
    )
    noise = jax.random.normal(noise_key, values.shape, values.dtype)
    return SampledFunction(posterior._less(values, noise), seeds, features)


@flagged
def _evaluate(draw: SampledFunction, X: Array) -> Array:
    return lifted(X=2)(SampledFunction._prior_draw)(draw, X) + draw._posterior._marginals(X)[0]
