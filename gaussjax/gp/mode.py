"""The Laplace approximation in function space, for one batch member (PRML 6.4.6).

The mode is f = mean + K a, where a equals the likelihood's slope at f (6.84). With W the
likelihood's curvature, a Newton step moves a by (I + W K)⁻¹ (slope - a).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._conditioning import Observation, WeightedObservation, hide
from gaussjax._linalg import (
    Cholesky,
    Triangle,
    diagonal,
    inner,
    log_det_and_quadratic,
    multiply,
    weighted_plus_identity,
)
from gaussjax._newton import ascend, implicit_mode, with_value
from gaussjax._special import safe_sqrt
from gaussjax.likelihoods.links import Link, Softmax
from gaussjax.likelihoods.targets import Targets


class LatentProblem(NamedTuple):
    """The prior's K, its diagonal and its mean, and the observations."""

    gram: Triangle
    variances: Array
    mean: Array
    targets: Targets


class DiagonalCurvature:
    """For a diagonal W: conditioning on pseudo-observations of precision W."""

    def __init__(self, problem: LatentProblem, weights: Array) -> None:
        self.problem, self.roots = problem, safe_sqrt(weights)
        self.matrix = weighted_plus_identity(problem.gram, self.roots)
        self.scale = 1 + weights * problem.variances

    def observation(self) -> WeightedObservation:
        return WeightedObservation.factorising(self.matrix, self.scale, self.roots)

    def solve(self, g: Array) -> Array:
        """(I + W K)⁻¹ g = g - W^½ B⁻¹ W^½ K g. Where W is large that cancels, so g goes inside."""
        precise = self.scale > 2
        rest = hide(g, ~precise)
        inside = hide(g, precise) / hide(self.roots, precise, 1)
        pull = inside - self.roots * multiply(self.problem.gram, rest)
        return rest + self.roots * Cholesky.unchecked(self.matrix).solve(pull)

    def log_det(self) -> Array:
        """ln|I + W K|."""
        zero = jnp.zeros_like(self.scale)
        return log_det_and_quadratic(self.matrix, self.scale, zero, zero)[0]


class SoftmaxCurvature:
    """For W = diag(π) - Π Πᵀ: one factorisation a class, and one of the sum of their inverses.

    With E = (K + diag(π)⁻¹)⁻¹ for each class, this is Rasmussen and Williams's algorithm 3.3.
    """

    def __init__(self, problem: LatentProblem, chances: Array) -> None:
        self.problem = problem
        self.each = jax.vmap(lambda pi: DiagonalCurvature(problem, pi).observation())(chances)
        self.inverses = jax.vmap(lambda o: o.roots[:, None] * o.factor.inverse() * o.roots)(
            self.each
        )
        summed = self.inverses.sum(0)
        self.coupling = Observation.of(
            lambda i, j: summed[i, j], diagonal(summed), problem.targets.observed
        )

    def solve(self, g: Array) -> Array:
        apart = jax.vmap(inner)(multiply(self.problem.gram, g), self.inverses)
        return g - apart + inner(self.coupling.weights(apart.sum(0)), self.inverses)

    def log_det(self) -> Array:
        return (
            jax.vmap(lambda o: o.factor.log_det())(self.each).sum() + self.coupling.factor.log_det()
        )


def curvature_at(link: Link, problem: LatentProblem, f: Array) -> Any:
    kind = SoftmaxCurvature if isinstance(link, Softmax) else DiagonalCurvature
    return kind(problem, problem.targets.each(link.curvature, f))


def log_joint(link: Link, problem: LatentProblem, a: Array, f: Array) -> Array:
    """ln p(y | f) - (f - mean)ᵀK⁻¹(f - mean) / 2."""
    return problem.targets.each(link.log_prob, f).sum() - jnp.sum(a * (f - problem.mean)) / 2


def find_mode(link: Link, problem: LatentProblem) -> tuple[Array, Array]:
    """a and f at the mode, with implicit derivatives."""

    def find(problem: LatentProblem) -> tuple[Array, Array]:
        unit = jnp.minimum(jnp.sqrt(problem.variances), 1) + jnp.finfo(problem.mean.dtype).tiny

        def propose(state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            # f is carried along, since computing it from a would bring back K's rounding errors.
            a, f = state
            step = curvature_at(link, problem, f).solve(problem.targets.each(link.slope, f) - a)
            move = multiply(problem.gram, step)
            return (step, move), jnp.max(abs(move) / (abs(f) + unit), initial=0)

        start = jnp.zeros_like(problem.mean), problem.mean
        return ascend(lambda state: log_joint(link, problem, *state), propose, start)

    def latent(problem: LatentProblem, a: Array, f: Array) -> Array:
        return with_value(f, problem.mean + multiply(problem.gram, a))

    def gradient(problem: LatentProblem, a: Array, f: Array) -> Array:
        return problem.targets.each(link.slope, latent(problem, a, f)) - a

    def solver(problem: LatentProblem, a: Array, f: Array) -> Any:
        return curvature_at(link, problem, latent(problem, a, f)).solve

    a, f = implicit_mode(find, gradient, solver, problem)
    return a, latent(problem, a, f)
