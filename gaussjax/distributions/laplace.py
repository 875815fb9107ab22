"""Laplace's approximation of any density (PRML 4.4)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import REAL, ArrayLike, as_floats, check_domain, explained, flagged, poison
from gaussjax._linalg import Cholesky, Spectrum, diagonal, dot, symmetrised
from gaussjax._newton import ascend, implicit_mode
from gaussjax.distributions.mvn import MVN


def laplace(log_density: Callable[[Array], Array], start: ArrayLike) -> MVN:
    """N(z₀, A⁻¹) at the mode z₀ that Newton's method reaches from `start` (PRML 4.132, 4.134).

    A is minus the Hessian there. `log_density` maps a vector (d,) to a number, and need be neither
    normalised nor concave. `start` is (..., d). The result differentiates implicitly in whatever
    the function closes over. Each new function compiles anew.

    >>> q = gj.laplace(lambda z: gj.Gamma(5, 2).log_prob(z[0]), [1])
    >>> print(q.mean, q.variance)
    [2.] [1.]
    """
    point = as_floats("start", start)
    if point.ndim == 0:
        raise ValueError("start must be a vector (..., d), got a scalar. Write it as [x].")
    reason = (
        "Newton's method found no mode with a definite Hessian. log_density must be finite at "
        "start, and have a smooth peak that is not on the edge of its domain. Try another start."
    )
    outcome = _laplace(jax.tree_util.Partial(log_density), point)
    return explained(outcome, lambda: check_domain("start", point, REAL), reason)


@flagged
def _laplace(log_density: Callable[[Array], Array], start: Array) -> MVN:
    def scalar(z: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            value = jnp.asarray(log_density(z), z.dtype)
        if value.size != 1:
            raise ValueError(
                f"log_density must return one number, got shape {value.shape}. Sum it."
            )
        return value.reshape(())

    return lifted(start=1)(lambda start: _at_mode(scalar, start))(start)


def _at_mode(log_density: Callable[[Array], Array], start: Array) -> MVN:
    converted, closed_over = jax.closure_convert(log_density, start)

    def gradient(parameters: Any, z: Array, _: None = None) -> Array:
        return jax.grad(converted)(z, *parameters[0])

    def precision(parameters: Any, z: Array) -> Array:
        return -symmetrised(jax.jacfwd(gradient, 1)(parameters, z))

    def find(parameters: Any) -> tuple[Array, None]:
        def propose(z: Array) -> tuple[Array, Array]:
            slope = gradient(parameters, z)
            step = _uphill(precision(parameters, z), slope)
            moves = jnp.any(abs(step) > 4 * jnp.finfo(z.dtype).eps * abs(z))
            return step, jnp.sqrt(abs(dot(step, slope))) * moves

        z = ascend(lambda z: converted(z, *parameters[0]), propose, parameters[1])
        # On a slope that only flattens out, steps look small too, but the curvature keeps changing.
        here, beyond = (diagonal(precision(parameters, x)) for x in (z, z + propose(z)[0]))
        return poison(z, jnp.all(abs(beyond - here) < 0.01 * here)), None

    def solver(parameters: Any, z: Array, _: None) -> Callable[[Array], Array]:
        return Cholesky.of_dense(precision(parameters, z)).solve

    parameters = closed_over, start
    mode, _ = implicit_mode(find, gradient, solver, parameters)
    curvature = precision(parameters, mode)
    return MVN.from_precision(*poison((mode, curvature), Cholesky.of_dense(curvature).valid))


def _uphill(precision: Array, slope: Array) -> Array:
    """Newton's step, with negative curvatures turned positive."""
    scale = jnp.sqrt(abs(diagonal(precision)))
    scale = jnp.where(scale > 0, scale, 1)
    values, vectors = Spectrum.of(precision / scale / scale[:, None])
    floor = len(slope) * jnp.finfo(slope.dtype).eps
    return Spectrum(jnp.maximum(abs(values), floor), vectors).solve(slope / scale) / scale
