"""The parts of a state-space model, and their form for the filter."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._conditioning import Mask, hide
from gaussjax._pytree import Pytree, leaf_ranks
from gaussjax.covariances.operations import checked_matrix
from gaussjax.distributions.linear_gaussian import LinearGaussian
from gaussjax.distributions.mvn import MVN
from gaussjax.statespace.algebra import Affine, Step
from gaussjax.statespace.initial import Flat, Initial
from gaussjax.statespace.segments import Series


class PerStep(Pytree):
    """A `LinearGaussian` whose last batch axis is time.

    An observation has T entries. A transition has T - 1, entry t taking state t to t + 1. To
    forecast, either needs `steps` entries more. Control inputs u enter as `offset=u @ B.T`.

    >>> gj.PerStep(gj.LinearGaussian(np.eye(2), noise=1, offset=np.ones((99, 2)))).steps
    99
    """

    f: LinearGaussian

    _PATH_NAMES: ClassVar[dict[str, str]] = {"f": ""}

    def __post_init__(self) -> None:
        if not isinstance(self.f, LinearGaussian) or not self.f.batch_shape:
            raise ValueError(
                f"PerStep takes a LinearGaussian with time as its last batch axis, got {self.f!r}. "
                "One that is the same at every step needs no PerStep."
            )
        vars(self).pop("_batch_rank", None)
        self._set(_ranks=tuple(rank + 1 for rank in leaf_ranks(self.f)))

    @property
    def steps(self) -> int:
        """The number of entries."""
        return self.f.batch_shape[-1]


def map_of(part: LinearGaussian | PerStep) -> LinearGaussian:
    return part.f if isinstance(part, PerStep) else part


def timed(part: LinearGaussian | PerStep) -> LinearGaussian:
    """One batch member's map, with a time axis on each array: of size 1 where it is constant."""
    return part.f if isinstance(part, PerStep) else jax.tree.map(lambda x: x[None], part)


def over_time(function: Any, tree: Any) -> Array:
    """`function` of a `timed` tree at each step, or at one if the tree is constant."""
    length = max(len(x) for x in jax.tree.leaves(tree)) * all(map(len, jax.tree.leaves(tree)))
    return jax.vmap(function)(
        jax.tree.map(lambda x: jnp.broadcast_to(x, (length, *x.shape[1:])), tree)
    )


def arrays_over_time(part: LinearGaussian | PerStep) -> tuple[Array, Array, Array]:
    f = timed(part)
    return f.matrix, f.offset[..., None], over_time(checked_matrix, f.noise)


def _step(constants: Any, inputs: Any) -> Step:
    y, observed, varying = inputs
    arrays = [c if v is None else v for c, v in zip(constants, varying, strict=True)]
    return Step(Affine(*arrays[:3]), y, observed, Affine(*arrays[3:]))


def as_series(transition: Any, observation: Any, y: Array, observed: Mask) -> Series:
    """One batch member's steps. The last has a transition too, which nothing sees."""
    arrays = [*arrays_over_time(observation)]
    for array in arrays_over_time(transition):
        last = array[-1:] if len(array) else jnp.zeros((1, *array.shape[1:]), array.dtype)
        arrays.append(array if len(array) == 1 else jnp.concatenate([array, last]))
    constants = [a[0, ..., None] if len(a) == 1 else None for a in arrays]
    varying = [None if len(a) == 1 else a for a in arrays]
    y = hide(y, observed)
    columns = (
        y[..., None],
        None if observed is None else observed[..., None],
    )
    return Series(_step, constants, (*columns, varying))


def proper_part(initial: MVN | Flat) -> MVN | None:
    return initial.rest if isinstance(initial, Flat) else initial


def as_initial(initial: MVN | Flat, series: Series) -> Initial:
    first = series.at(slice(0, 1))
    mean, covariance = jnp.zeros(0, first.y.dtype), jnp.zeros((0, 0), first.y.dtype)
    if (proper := proper_part(initial)) is not None:
        mean, covariance = proper.mean, checked_matrix(proper.structure)
    return Initial.of(mean[:, None, None], covariance[..., None], first)
