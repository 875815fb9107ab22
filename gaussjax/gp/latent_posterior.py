"""Prediction from the Laplace approximation of a `LatentGP`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import ArrayLike, check_domain, flagged, poison
from gaussjax._conditioning import Observation, WeightedObservation
from gaussjax._linalg import Cholesky, Triangle, all_finite, dot, inner, map_chunks, map_rows
from gaussjax._pytree import Pytree, field
from gaussjax._special import non_negative
from gaussjax.covariances import Full
from gaussjax.distributions.categorical import Categorical
from gaussjax.distributions.mvn import MVN
from gaussjax.gp.base import Posterior, at_points, new_points
from gaussjax.gp.dense import DensePosterior
from gaussjax.likelihoods.integrals import SOBOL_POINTS, expected_softmax
from gaussjax.likelihoods.targets import as_sizes, predictive


class LatentPosterior(DensePosterior):
    """A `LatentGP` given data. `weights` is the likelihood's slope a at the mode.

    The latent mean is mean(x) + kᵀa, with variance kernel(x, x) - kᵀ(K + W⁻¹)⁻¹k (PRML 6.87, 6.88).
    """

    def predict(
        self, X_new: ArrayLike, trials: ArrayLike = None, exposure: ArrayLike = None
    ) -> Any:
        """New observations (..., m), with the latent function integrated out.

        Binary ones are a `Bernoulli`. The other likelihoods give a `.mean` and a `.variance`.

        >>> posterior = gj.LatentGP(gj.kernels.RBF(), gj.Binomial).condition([0], [5], trials=10)
        >>> print(posterior.predict([0], trials=4).mean)
        [2.]
        """
        link, points = self.prior._link, new_points(self.prior.kernel, self.X, X_new)
        if (sizes := as_sizes(link, points, trials, exposure)) is not None:
            check_domain(link.size_name, sizes, link.size_domain)
        return at_points(lambda *args: _predict(*args, sizes), self, "X_new", points)

    def _less(self, values: Array, noise: Array) -> "LatentPosterior":
        @lifted(values=1, noise=1)
        def pull(observation: Any, values: Array, noise: Array) -> Array:
            roots = observation.roots
            return roots * observation.laid_out(False).factor.solve(roots * values + noise)

        return self.replace(weights=self.weights - pull(self._observation, values, noise))


@flagged
def _predict(posterior: LatentPosterior, X_new: Array, sizes: Array | None) -> Any:
    return predictive(posterior.prior._link, *posterior._marginals(X_new), sizes)


class ClassFactors(Pytree):
    """For each class, the factor of I + π^½ K π^½ and π^½; and the factor that couples them."""

    lowers: Triangle
    roots: Array
    coupling: Observation

    def covariances(self, cross: Array, prior: Array) -> Array:
        """(m, classes, classes), for points with the rows `cross` and variances `prior`."""

        def one_class(lower: Triangle, roots: Array) -> tuple[Array, Array]:
            observation = WeightedObservation(Cholesky(lower, jnp.array(True)), None, roots)
            whitened = observation.whiten(cross)
            weights = roots * observation.factor.unwhiten(whitened)
            return non_negative(prior - dot(whitened, whitened)), self.coupling.whiten(weights)

        apart, common = jax.vmap(one_class, out_axes=1)(self.lowers, self.roots)
        return jax.vmap(lambda v, rows: jnp.diag(v) + inner(rows, rows))(apart, common)


class MulticlassPosterior(Posterior):
    """A `LatentGP` with a function for each class, given data. `weights` is (..., classes, n).

    >>> gp = gj.LatentGP(gj.kernels.RBF(variance=9), gj.Categorical, classes=3)
    >>> gp.condition([0, 2, 4], [0, 1, 2]).predict([0, 2, 4]).probabilities.argmax(-1).tolist()
    [0, 1, 2]
    """

    prior: Any
    X: Array = field(rank=2)
    weights: Array = field(rank=2)
    _factors: ClassFactors = field()

    def predict(self, X_new: ArrayLike) -> Categorical:
        """New labels (..., m): the softmax averaged over the latent functions, to about 1e-3."""
        return self._at(_predict_classes, X_new)

    def predict_latent(self, X_new: ArrayLike) -> MVN:  # type: ignore[override]
        """At each point (..., m), an `MVN` over the classes' function values."""
        return self._at(_predict_functions, X_new)

    def joint(self, X_new: ArrayLike) -> MVN:
        raise ValueError("A multiclass posterior has no joint over points. Use predict_latent.")

    def _moments(self, X_new: Array) -> tuple[Array, Array]:
        def at(X_new: Array) -> tuple[Array, Array]:
            kernel = self.prior.kernel
            cross = poison(kernel._gram(X_new, self.X), all_finite(X_new)[:, None])
            mean = self.prior._mean_at(X_new)[:, None] + inner(cross, self.weights)
            return mean, self._factors.covariances(cross, kernel._variances(X_new))

        return map_rows(at, X_new, self.weights.size)


@flagged
def _predict_functions(posterior: MulticlassPosterior, X_new: Array) -> MVN:
    mean, covariances = posterior._marginals(X_new)
    return MVN(mean, Full(covariances))


@flagged
def _predict_classes(posterior: MulticlassPosterior, X_new: Array) -> Categorical:
    mean, covariances = posterior._marginals(X_new)
    count = mean.shape[-1]
    # Over the whole batch at once, so that the Sobol points are held for few rows at a time.
    logits = map_chunks(
        jax.vmap(expected_softmax),
        max(1, 2**20 // (SOBOL_POINTS * count**2)),
        mean.reshape(-1, count),
        covariances.reshape(-1, count, count),
    )
    return Categorical(logits=logits.reshape(mean.shape))
