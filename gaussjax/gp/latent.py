"""Gaussian processes under a likelihood that is not Gaussian (PRML 6.4.5, 6.4.6)."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import REAL, ArrayLike, flagged, poison
from gaussjax._conditioning import hide_points
from gaussjax._linalg import all_finite, assemble, few_at_a_time, with_diagonal
from gaussjax._model import Starts
from gaussjax._pytree import astype, field, in_domain, static
from gaussjax.distributions.bernoulli import Bernoulli
from gaussjax.gp.base import Process, check_dense_fits
from gaussjax.gp.laplace_model import LaplaceModel
from gaussjax.gp.latent_posterior import ClassFactors, LatentPosterior, MulticlassPosterior
from gaussjax.gp.mode import DiagonalCurvature, LatentProblem, curvature_at, find_mode, log_joint
from gaussjax.gp.starts import Summary, subsample
from gaussjax.likelihoods.links import link_of
from gaussjax.likelihoods.targets import TARGET_RANKS, Targets


class LatentGP(Process, LaplaceModel):
    """A Gaussian process f that is the natural parameter of y, by Laplace's approximation.

    Args:
        kernel: The covariance function.
        likelihood: The class `Bernoulli`, `Probit`, `Binomial` (its calls take `trials=`),
            `Poisson` (they may take `exposure=`), `Categorical`, or a family of your own.
        mean: A constant, or a function or callable pytree from one point (d,) to a number.
        classes: For `Categorical`, their number. Each has a function of its own.

    Shapes, batches and masks are as for `GP`; `trials` and `exposure` are scalars or (..., n).

    >>> posterior = gj.LatentGP(gj.kernels.RBF(variance=9)).condition([-2, -1, 1, 2], [0, 0, 1, 1])
    >>> print(posterior.predict([0, 1.5]).probability)
    [0.5    0.7938]
    """

    likelihood: Any = static(default=Bernoulli)
    mean: Array | Callable[[Array], Array] = field(REAL, rank=0, default=0.0)
    classes: int | None = static(default=None)

    def __post_init__(self) -> None:
        if hasattr(self.classes, "__index__"):
            self._set(classes=int(self.classes))  # type: ignore[arg-type]
        link_of(self.likelihood, self.classes)
        self._refuse_trend("A LatentGP")
        super().__post_init__()

    def log_marginal_likelihood(
        self,
        X: ArrayLike,
        y: ArrayLike,
        observed: ArrayLike = None,
        trials: ArrayLike = None,
        exposure: ArrayLike = None,
    ) -> Array:
        """ln p(y | f) - (f - mean)ᵀK⁻¹(f - mean) / 2 - ln|I + W K| / 2 at the mode f (PRML 6.90).

        W is the likelihood's curvature there. Derivatives pass through the mode implicitly.

        >>> round(gj.LatentGP(gj.kernels.RBF()).log_marginal_likelihood([0], [1]).item(), 4)
        -0.7007
        """
        return self._run(_log_marginal_likelihood, X, y, observed, trials, exposure)

    def condition(
        self,
        X: ArrayLike,
        y: ArrayLike,
        observed: ArrayLike = None,
        trials: ArrayLike = None,
        exposure: ArrayLike = None,
    ) -> LatentPosterior | MulticlassPosterior:
        """The Gaussian at the posterior's mode, with covariance (K⁻¹ + W)⁻¹ (PRML 6.86).

        >>> gp = gj.LatentGP(gj.kernels.RBF(variance=100), gj.Poisson)
        >>> print(np.exp(gp.condition([0], [3000], exposure=10).predict_mean([0])).round())
        [300.]
        """
        return self._run(_condition, X, y, observed, trials, exposure)

    def _problem(self, X: Array, targets: Targets, hint: Array | None) -> LatentProblem:
        targets = targets.hidden()
        valid = in_domain(self.kernel) & all_finite(X.ravel()) & targets.are_valid(self._link)
        variances, mean = poison((self.kernel._variances(X), self._mean_at(X)), valid)
        gram = assemble(
            lambda i, j: with_diagonal(self.kernel._gram(X[i], X[j]), i, j, variances), len(X)
        )
        if self.classes is not None:
            mean = jnp.broadcast_to(mean, (self.classes, len(X)))
        return LatentProblem(
            gram, variances, mean, targets, hint if hint is None else hint.reshape(mean.shape)
        )

    def _completed(self, *data: Any) -> Self:
        check_dense_fits("Fitting a LatentGP", data[0], 8 * (self.classes or 1))
        return self

    def _starts(self, free: Self, *data: Any) -> Starts:
        @lifted(X=2, targets=TARGET_RANKS)
        def rough(gp: LatentGP, X: Array, targets: Targets) -> Array:
            mean = gp._mean_at(hide_points(X, targets.observed))
            return targets.hidden().each(gp._link.rough_latent, mean)

        X, _, observed, *_ = data
        latent = rough(self, X, Targets.of(*data[1:]))
        summary = Summary.of(self, free, X, latent, observed)
        models = [model for model, _ in summary.models(self, free)]
        if self.classes is not None and free.mean is True:  # The softmax cannot see a common mean.
            models = [model.replace(mean=self.mean) for model in models]
        return Starts(models, summary.spreads(self))

    def _subsample(self, *data: Any) -> tuple[tuple[Any, ...], float] | None:
        return subsample(*data)

    def _first_hint(self, *data: Any) -> np.ndarray:
        X, *others = data
        *batch, count = np.broadcast_shapes(X.shape[:-1], *map(np.shape, others))
        return np.zeros((*batch, (self.classes or 1) * count), X.dtype)

    def _evidence_near(self, hint: Any, *data: Any) -> tuple[Array, Array]:
        def read(problem: LatentProblem, a: Array, f: Array, curvature: Any) -> tuple[Array, Array]:
            return log_joint(self._link, problem, a, f) - curvature.log_det() / 2, a.ravel()

        targets = Targets.of(*data[1:])
        return _at_mode(read, *_prepared(self, data[0], targets), targets, hint)


def _prepared(gp: LatentGP, X: Array, targets: Targets) -> tuple[LatentGP, Array]:
    batches = {
        name: None if values is None else values.shape[:-1]
        for name, values in targets._asdict().items()
    }
    check_dense_fits("A LatentGP", X, 3 * (gp.classes or 1), model=gp.batch_shape, **batches)
    return astype(gp, X.dtype), lifted(X=2, observed=1)(hide_points)(X, targets.observed)


def _at_mode(
    read: Callable[..., Any], gp: LatentGP, X: Array, targets: Targets, hint: Any = None
) -> Any:
    """`read(problem, a, f, curvature)` at each member's mode."""

    def member(inputs: Any, _: None) -> tuple[Any, None]:
        gp, *data = inputs
        problem = gp._problem(*data)
        a, f = find_mode(gp._link, problem)
        return read(problem, a, f, curvature_at(gp._link, problem, f)), None

    @lifted(X=2, targets=TARGET_RANKS, hint=1)
    def at_mode(gp: LatentGP, X: Array, targets: Targets, hint: Any) -> Any:
        entries = (gp.classes or 1) * len(X) ** 2
        return few_at_a_time(member, (gp, X, targets, hint), None, entries)[0]

    return at_mode(gp, X, targets, hint)


@flagged
def _log_marginal_likelihood(gp: LatentGP, *data: Any) -> Array:
    return gp._evidence_near(None, *data)[0]


@functools.partial(flagged, witness=lambda posterior: posterior.weights)
def _condition(gp: LatentGP, X: Array, *others: Any) -> LatentPosterior | MulticlassPosterior:
    def factors(problem: LatentProblem, a: Array, f: Array, curvature: Any) -> Any:
        if gp.classes is None:
            observation = curvature.observation()
            return poison(a, observation.factor.valid), observation.laid_out(True)
        each, coupling = curvature.each(DiagonalCurvature.observation), curvature.coupling()
        valid = each.factor.valid.all() & coupling.factor.valid
        return poison(a, valid), ClassFactors(each.factor.lower, each.roots, coupling)

    targets = Targets.of(*others)
    gp, X = _prepared(gp, X, targets)
    kind = LatentPosterior if gp.classes is None else MulticlassPosterior
    return kind(gp, X, *_at_mode(factors, gp, X, targets))
