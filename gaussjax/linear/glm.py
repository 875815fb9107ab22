"""Bayesian logistic and Poisson regression, by Laplace's approximation (PRML 4.5)."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import REAL, ArrayLike, check_domain, explained, flagged, poison
from gaussjax._conditioning import hide, hide_points
from gaussjax._linalg import (
    Cholesky,
    all_finite,
    dot,
    inner,
    map_rows,
    matmul,
    sum_rows,
    symmetrised,
)
from gaussjax._model import Starts
from gaussjax._newton import ascend, implicit_mode
from gaussjax._pytree import Pytree, astype, in_domain, static
from gaussjax._special import non_negative
from gaussjax.covariances import Full
from gaussjax.covariances.operations import square_root, with_variances
from gaussjax.distributions.bernoulli import Bernoulli
from gaussjax.distributions.mvn import MVN
from gaussjax.distributions.normal import Normal
from gaussjax.distributions.samples import average
from gaussjax.gp.laplace_model import LaplaceModel
from gaussjax.gp.starts import pooled
from gaussjax.kernels.base import as_points, narrow_points
from gaussjax.likelihoods.links import Link, link_of
from gaussjax.likelihoods.targets import (
    TARGET_RANKS,
    Targets,
    as_sizes,
    predictive,
)

# From this many rows, the mode of a sixteenth of them saves more steps than it costs.
_WARM_START_ABOVE = 65_536


class BayesianGLM(LaplaceModel):
    """y has the natural parameter X w, with w ~ `prior`, an `MVN` of dimension d.

    `likelihood` and the data are as for `LatentGP`, without `Categorical`. For an intercept, give
    `X` (..., n, d) a column of ones. Time is O(n d²), and no n × n matrix is made.

    >>> glm = gj.BayesianGLM(gj.MVN([0], [[100]]), gj.Poisson)
    >>> print(np.exp(glm.condition(np.ones((3, 1)), [900, 1000, 1100]).weights.mean).round())
    [1000.]
    """

    prior: MVN
    likelihood: Any = static(default=Bernoulli)

    def __post_init__(self) -> None:
        if not isinstance(self.prior, MVN):
            raise ValueError(f"prior must be an MVN over the weights, got {self.prior!r}.")
        link_of(self.likelihood)
        super().__post_init__()

    def log_marginal_likelihood(
        self,
        X: ArrayLike,
        y: ArrayLike,
        observed: ArrayLike = None,
        trials: ArrayLike = None,
        exposure: ArrayLike = None,
    ) -> Array:
        """ln p(y | w) + ln p(w) + ln|2π S| / 2 at the mode w, with S its covariance (PRML 4.137).

        >>> round(gj.BayesianGLM(gj.MVN([0], [[1]])).log_marginal_likelihood([1], [1]).item(), 4)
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
    ) -> "GLMPosterior":
        """The Gaussian at the mode, with precision Σ⁻¹ + XᵀW X (PRML 4.143, 4.144).

        >>> gj.BayesianGLM(gj.MVN([0, 0], np.eye(2))).condition(np.eye(2), [0, 1]).weights.dim
        2
        """
        return self._run(_condition, X, y, observed, trials, exposure)

    def _as_data(self, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        data = super()._as_data(*arguments, **keywords)
        if data[0].shape[-1] != self.prior.dim:
            raise ValueError(
                f"X must have a column for each of the prior's {self.prior.dim} weights, "
                f"got shape {data[0].shape}."
            )
        return data

    def _starts(self, free: Self, *data: Any) -> Starts:
        """Priors under which each column moves the latent value by about the data's own spread."""

        @lifted(X=2, targets=TARGET_RANKS)
        def rough(X: Array, targets: Targets) -> Array:
            latent = inner(self.prior.mean, hide_points(X, targets.observed))
            return targets.hidden().each(self._link.rough_latent, latent)

        X, _, observed, *_ = data
        X, latent, weights = pooled(X, rough(X, Targets.of(*data[1:])), observed)
        squares = [average(a**2, weights) for a in (latent, X)]
        variances = jnp.divide(*(jnp.where(a > 0, a, 1) for a in squares))
        priors = (
            self.prior.replace(structure=with_variances(self.prior.structure, share * variances))
            for share in (1, 0.01)
        )
        models = [self.replace(prior=prior) for prior in priors]
        return Starts(models, {"prior.mean": jnp.sqrt(variances)})


class GLMPosterior(Pytree):
    """A `BayesianGLM` given data. `weights` is an `MVN`."""

    weights: MVN
    likelihood: Any = static()

    def predict_latent(self, X_new: ArrayLike) -> Normal:
        """N(x·mean, xᵀS x) for each row x of `X_new` (..., m, d) (PRML 4.149, 4.150).

        >>> posterior = gj.BayesianGLM(gj.MVN([0], [[1]])).condition([1, 1], [0, 1])
        >>> print(posterior.predict_latent([3]).variance)
        [6.]
        """
        return self._at(_predict_latent, self._points(X_new))

    def predict(
        self, X_new: ArrayLike, trials: ArrayLike = None, exposure: ArrayLike = None
    ) -> Any:
        """New observations (..., m), with the weights integrated out, as for a `LatentGP`.

        >>> posterior = gj.BayesianGLM(gj.MVN([0], [[1]])).condition([1, 1], [0, 1])
        >>> print(posterior.predict([3]).probability)
        [0.5]
        """
        link, points = link_of(self.likelihood), self._points(X_new)
        return self._at(_predict, points, as_sizes(link, points, trials, exposure))

    def _points(self, X_new: ArrayLike) -> Any:
        points = as_points("X_new", X_new, self.weights.dim)
        return narrow_points("X_new", points, self.weights.mean.dtype, None)

    def _at(self, compiled: Callable[..., Any], points: Any, *sizes: Any) -> Any:
        reason = "trials or exposure is out of range, or `condition` failed under a trace."
        outcome = compiled(self, points, *sizes)
        return explained(outcome, lambda: check_domain("X_new", points, REAL), reason)


class _Whitened(NamedTuple):
    """The problem in z, where w = mean + z @ root has the prior and z is standard normal."""

    X: Array
    mean: Array
    root: Array
    targets: Targets

    def weights(self, z: Array) -> Array:
        return self.mean + matmul(z, self.root)

    def latent(self, z: Array) -> Array:
        return inner(self.weights(z), self.X)

    def log_joint(self, link: Link, z: Array, f: Array) -> Array:
        return self.targets.each(link.log_prob, f).sum() - dot(z, z) / 2

    def gradient(self, link: Link, z: Array, f: Array) -> Array:
        return inner(matmul(self.targets.each(link.slope, f), self.X), self.root) - z

    def precision(self, link: Link, f: Array) -> Cholesky:
        def information(rows: tuple[Array, Array], seen: Array) -> Array:
            return matmul(rows[0].T, hide(rows[1], seen)[:, None] * rows[0])

        rows = self.X, self.targets.each(link.curvature, f)
        total = sum_rows(information, rows, None, len(self.root))
        identity = jnp.eye(len(self.root), dtype=f.dtype)
        return Cholesky.of_dense(identity + symmetrised(inner(inner(self.root, total), self.root)))

    def search(self, link: Link) -> Array:
        def propose(state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            z, f = state
            step = self.precision(link, f).solve(self.gradient(link, z, f))
            move = inner(matmul(step, self.root), self.X)
            unit = jnp.minimum(abs(f + move).max(initial=0), 1) + jnp.finfo(f.dtype).eps ** 0.25
            return (step, move), jnp.max(abs(move) / (abs(f) + unit), initial=0)

        def objective(state: tuple[Array, Array]) -> Array:
            return self.log_joint(link, *state)

        z = jnp.zeros_like(self.mean)
        start, guess = (z, self.latent(z)), None
        if len(self.X) > max(_WARM_START_ABOVE, 500 * len(z)):
            X, targets = jax.tree.map(lambda a: a[::16], (self.X, self.targets))
            z = self._replace(X=X, targets=targets).search(link)
            guess = z, self.latent(z)
        return ascend(objective, propose, start, guess)[0]


def _mode(glm: BayesianGLM, X: Array, targets: Targets) -> tuple[_Whitened, Array, Array]:
    link, targets = glm._link, targets.hidden()
    X = hide(X, None if targets.observed is None else targets.observed[:, None])
    valid = in_domain(glm) & targets.are_valid(link)
    root = square_root(glm.prior.structure, X.dtype)
    problem = _Whitened(X, poison(glm.prior.mean, valid), poison(root, valid), targets)

    z, _ = implicit_mode(
        lambda problem: (problem.search(link), None),
        lambda problem, z, _: problem.gradient(link, z, problem.latent(z)),
        lambda problem, z, _: problem.precision(link, problem.latent(z)).solve,
        problem,
    )
    return problem, z, problem.latent(z)


@flagged
def _log_marginal_likelihood(glm: BayesianGLM, X: Array, *others: Any) -> Array:
    @lifted(X=2, targets=TARGET_RANKS)
    def evidence(glm: BayesianGLM, X: Array, targets: Targets) -> Array:
        link, (problem, z, f) = glm._link, _mode(glm, X, targets)
        return problem.log_joint(link, z, f) - problem.precision(link, f).log_det() / 2

    return evidence(astype(glm, X.dtype), X, Targets.of(*others))


@flagged
def _condition(glm: BayesianGLM, X: Array, *others: Any) -> GLMPosterior:
    @lifted(X=2, targets=TARGET_RANKS)
    def weights(glm: BayesianGLM, X: Array, targets: Targets) -> MVN:
        problem, z, f = _mode(glm, X, targets)
        rows = problem.precision(glm._link, f).whiten(problem.root.T)
        return MVN(problem.weights(z), Full(symmetrised(inner(rows, rows))))

    return GLMPosterior(weights(astype(glm, X.dtype), X, Targets.of(*others)), glm.likelihood)


@lifted(X_new=2)
def _moments(weights: MVN, X_new: Array) -> tuple[Array, Array]:
    def at(X: Array) -> tuple[Array, Array]:
        variance = non_negative(dot(weights.structure._multiply(X), X))
        return poison((inner(weights.mean, X), variance), all_finite(X))

    return map_rows(at, X_new, weights.dim)


@flagged
def _predict_latent(posterior: GLMPosterior, X_new: Array) -> Normal:
    return Normal(*_moments(posterior.weights, X_new))


@flagged
def _predict(posterior: GLMPosterior, X_new: Array, sizes: Array | None) -> Any:
    return predictive(link_of(posterior.likelihood), *_moments(posterior.weights, X_new), sizes)
