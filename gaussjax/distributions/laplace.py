"""Laplace's approximation of any density (PRML 4.4)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import REAL, ArrayLike, as_floats, check_domain, explained, flagged
from gaussjax._newton import peak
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

    return lifted(start=1)(lambda start: MVN.from_precision(*peak(scalar, start)))(start)
