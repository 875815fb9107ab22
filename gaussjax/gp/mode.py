"""The Laplace approximation in function space, for one batch member (PRML 6.4.6).

The mode is f = mean + K a, where a equals the likelihood's slope at f (6.84). With W the
likelihood's curvature, a Newton step moves a by (I + W K)⁻¹ (slope - a).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._conditioning import Observation, WeightedObservation, hide, masked_covariance
from gaussjax._linalg import (
    Cholesky,
    Triangle,
    diagonal,
    inner,
    inverse_of,
    log_det_of,
    multiply,
    weighted_plus_identity,
)
from gaussjax._newton import ascend, implicit_mode, with_value
from gaussjax._special import safe_sqrt
from gaussjax.likelihoods.links import Link, Softmax
from gaussjax.likelihoods.targets import Targets


class LatentProblem(NamedTuple):
    """The prior's K, its diagonal and its mean; the observations; and perhaps a guess of a."""

    gram: Triangle
    variances: Array
    mean: Array
    targets: Targets
    guess: Array | None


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
        return log_det_of(self.matrix, self.scale)


class SoftmaxCurvature:
    """For W = diag(π) - Π Πᵀ: one factorisation a class, and one of the sum of their inverses.

    With E = (K + diag(π)⁻¹)⁻¹ for each class, this is Rasmussen and Williams's algorithm 3.3.
    """

    def __init__(self, problem: LatentProblem, chances: Array) -> None:
        def inverse(one: DiagonalCurvature) -> Array:
            return one.roots[:, None] * inverse_of(one.matrix, None) * one.roots

        self.problem, self.chances = problem, chances
        self.inverses = self.each(inverse)
        summed, observed = self.inverses.sum(0), problem.targets.observed
        self.matrix = masked_covariance(lambda i, j: summed[i, j], len(summed), observed)
        self.scale = hide(diagonal(summed), observed, 1)

    def each(self, read: Callable[[DiagonalCurvature], Any]) -> Any:
        return jax.vmap(lambda pi: read(DiagonalCurvature(self.problem, pi)))(self.chances)

    def coupling(self) -> Observation:
        return Observation(Cholesky.of(self.matrix, self.scale), self.problem.targets.observed)

    def solve(self, g: Array) -> Array:
        apart = jax.vmap(inner)(multiply(self.problem.gram, g), self.inverses)
        pull = hide(apart.sum(0), self.problem.targets.observed)
        return g - apart + inner(Cholesky.unchecked(self.matrix).solve(pull), self.inverses)

    def log_det(self) -> Array:
        return self.each(DiagonalCurvature.log_det).sum() + log_det_of(self.matrix, self.scale)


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

        start, a = (jnp.zeros_like(problem.mean), problem.mean), problem.guess
        guess = None if a is None else (a, problem.mean + multiply(problem.gram, a))
        return ascend(lambda state: log_joint(link, problem, *state), propose, start, guess)

    def latent(problem: LatentProblem, a: Array, f: Array) -> Array:
        return with_value(f, problem.mean + multiply(problem.gram, a))

    def gradient(problem: LatentProblem, a: Array, f: Array) -> Array:
        return problem.targets.each(link.slope, latent(problem, a, f)) - a

    def solver(problem: LatentProblem, a: Array, f: Array) -> Any:
        return curvature_at(link, problem, latent(problem, a, f)).solve

    a, f = implicit_mode(find, gradient, solver, problem)
    return a, latent(problem, a, f)
