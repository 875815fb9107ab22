"""Choosing inducing points, and factorising their covariance."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaussjax._checks import REAL, ArrayLike, check_domain, explained, flagged, float_type, poison
from gaussjax._conditioning import Mask, Observation, hide, hide_points
from gaussjax._linalg import Cholesky, Root, all_finite, from_upper, matmul, symmetrised, take
from gaussjax._newton import with_value
from gaussjax._pytree import Pytree, astype, check_parameters, in_domain
from gaussjax._sharding import summarising
from gaussjax.gp.base import check_kernel
from gaussjax.kernels.base import Kernel, as_points, narrow_points

# The choice is among this many rows or more, spread evenly through the data.
_CANDIDATES = 10_000


def choose_inducing_points(kernel: Kernel, X: ArrayLike, count: int) -> Array:
    """`count` rows of `X` (n, d): each in turn is the one that the others explain least.

    That is the greatest kernel(x, x) - kᵀK⁻¹k. Of many rows, about max(10,000, 20 count) are
    candidates, so the cost does not grow with n.

    >>> print(gj.choose_inducing_points(gj.kernels.RBF(), [0, 0.1, 1, 2.1, 2], 3).T)
    [[0.  2.1 1. ]]
    """
    check_kernel(kernel)
    points = narrow_points("X", as_points("X", X), float_type(X), kernel)
    if points.ndim != 2 or kernel.batch_shape:
        raise ValueError(
            f"X must be (n, d) and the kernel single, got {points.shape}. Use jax.vmap."
        )

    def check_inputs() -> None:
        check_parameters(kernel)
        check_domain("X", points, REAL)

    return explained(_choose(kernel, points, as_count(count)), check_inputs, "The kernel is NaN.")


def as_count(count: object) -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(
            f"The number of inducing points must be a positive integer, got {count!r}."
        )
    return int(count)


@functools.partial(flagged, static_argnums=2)
def _choose(kernel: Kernel, X: Array, count: int) -> Array:
    return greedy_points(astype(kernel, X.dtype), X, None, count)


def greedy_points(kernel: Kernel, X: Array, observed: Mask, count: int) -> Array:
    """A Cholesky factorisation with pivoting, stopped after `count` rows."""
    total = len(X)
    if total == 0:
        raise ValueError("X must hold at least one row to choose inducing points from, got none.")
    wanted = min(total, max(_CANDIDATES, 20 * count))
    rows = jnp.asarray(np.arange(wanted) * total // wanted)
    X, observed = summarising(
        lambda *arrays: [a if a is None else take(a, rows) for a in arrays], X, observed
    )
    kernel, X = lax.stop_gradient((kernel, hide_points(X, observed)))

    def add(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        factor, remaining = state
        pivot = jnp.argmax(remaining)
        # Once all are explained, the rest are taken in order, and get no weight.
        least = 100 * jnp.finfo(X.dtype).eps * variances[pivot]
        row = kernel._gram(X[pivot][None], X)[0] - matmul(factor[:, pivot], factor)
        row = hide(row / jnp.sqrt(remaining[pivot]), remaining[pivot] > least)
        return (factor.at[index].set(row), (remaining - row**2).at[pivot].set(-jnp.inf)), pivot

    variances, count = kernel._variances(X), min(count, wanted)
    start = jnp.zeros((count, wanted), X.dtype), variances
    chosen = lax.scan(add, start, jnp.arange(count))[1]
    return poison(take(X, chosen), in_domain(kernel) & all_finite(X.ravel()))


class Basis(Pytree):
    """Inducing points, with the factor L of their covariance K.

    Points that the others determine at rounding level are masked. L has no derivatives: it only
    changes coordinates, and `covariance`, which is L⁻¹ K L⁻ᵀ = I, carries them instead.
    """

    points: Array
    observation: Observation
    covariance: Array

    @staticmethod
    def of(kernel: Kernel, points: Array) -> "Basis":
        valid = in_domain(kernel) & all_finite(points.ravel())
        gram = poison(kernel._gram(points, points), valid)
        root = Root.of(*lax.stop_gradient((gram, kernel._variances(points))))
        observation = Observation(
            from_upper(root.upper(), jnp.isfinite(root.rows).all()), root.kept
        )
        ordered = take(take(gram, root.order), root.order, 1)
        whitened = symmetrised(observation.whiten(observation.whiten(ordered).T))
        identity = jnp.eye(len(points), dtype=points.dtype)
        return Basis(take(points, root.order), observation, with_value(identity, whitened))

    def prior(self) -> Cholesky:
        """The factor of the weights' prior precision: the identity, but for its derivatives."""
        return Cholesky.unchecked(self.covariance)

    def features(self, kernel: Kernel, X: Array) -> Array:
        """L⁻¹ k(points, x) for each row x."""
        return self.observation.whiten(lambda span: kernel._gram(X, self.points[span]))
