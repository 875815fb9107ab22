"""A model and its data as a function of one vector, in coordinates that are free of units."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from gaussjax._checks import float_type
from gaussjax._model import Model, Starts
from gaussjax._pytree import Skeleton, astype, named_leaves
from gaussjax._sharding import summarising
from gaussjax.fitting.descent import Bounds
from gaussjax.fitting.parameters import Selection, covers


class Frame(NamedTuple):
    """The free parameters are `origin + unit * point`.

    A root counts as near zero below `small`, which is zero for all other coordinates.
    """

    origin: Array
    unit: Array
    is_log: Array
    small: Array
    bounds: Bounds
    curvature: Array


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Problem:
    """Everything that the objective needs. What is not an array crosses `jit` as a constant."""

    model: Any
    data: tuple[Any, ...]
    keywords: dict[str, Any]
    priors: dict[str, Any]
    summary: Any
    selection: Selection

    def tree_flatten(self) -> tuple[Any, Any]:
        parts = self.model, self.data, self.keywords, self.priors, self.summary
        skeleton, arrays = Skeleton.split(parts)
        return arrays, (skeleton, self.selection)

    @classmethod
    def tree_unflatten(cls, static: Any, arrays: Any) -> "Problem":
        skeleton, selection = static
        return cls(*skeleton.filled(arrays), selection)  # type: ignore[call-arg]

    def typed_model(self) -> Any:
        """The model in the precision of the data."""
        dtype = float_type(*jax.tree.leaves(self.data)[:2], default=float)
        return astype(self.model, dtype) if isinstance(self.model, Model) else self.model

    def model_at(self, frame: Frame, point: Array) -> Any:
        model = self.typed_model()
        like, unravel = ravel_pytree(self.selection.to_free(model))
        free = unravel((frame.origin + frame.unit * point).astype(like.dtype))
        model = self.selection.build(model, free)
        if isinstance(model, Model):
            return model._floored(self.selection.flags(model), *self.data)
        return model

    def first_hint(self) -> Any:
        return self.model._first_hint(*self.data) if isinstance(self.model, Model) else None

    def log_prior(self, model: Any) -> Array | float:
        return sum(
            jnp.sum(getattr(prior, "log_prob", prior)(leaf.value))
            for leaf in named_leaves(model)
            for path, prior in self.priors.items()
            if covers(path, leaf.path) and leaf.path in self.selection.paths
        )


@jax.jit
def objective(problem: Problem, frame: Frame, point: Array, hint: Any) -> tuple[Array, Array, Any]:
    """Minus the log marginal likelihood and log prior, its gradient, and the next `hint`."""

    def loss(point: Array) -> tuple[Array, Any]:
        model, next_hint = problem.model_at(frame, point), None
        if hint is not None:
            evidence, next_hint = model._evidence_near(hint, *problem.data)
        elif problem.summary is not None:
            evidence = model._evidence_from(problem.summary)
        else:
            evidence = model.log_marginal_likelihood(*problem.data, **problem.keywords)
        return -jnp.sum(evidence) - problem.log_prior(model), next_hint

    (value, next_hint), gradient = jax.value_and_grad(loss, has_aux=True)(point)
    return value, gradient, next_hint


@jax.jit
def frame_and_starts(problem: Problem) -> tuple[Frame, Array]:
    """The coordinates, and the starting points: those scaled to the data, then the user's."""
    return summarising(_frame_and_starts, problem)


def _frame_and_starts(problem: Problem) -> tuple[Frame, Array]:
    model, selection = problem.typed_model(), problem.selection
    given = selection.to_free(model)

    def flat(parts: dict[str, Any]) -> Array:
        shaped = {path: jnp.broadcast_to(parts[path], given[path].shape) for path in given}
        return ravel_pytree(shaped)[0].astype(float)

    ways = dict(zip(selection.paths, selection.transforms, strict=True))
    is_log = flat({path: ways[path].is_log(given[path]) for path in given}) > 0
    reach = -np.log(jnp.finfo(ravel_pytree(given)[0].dtype).eps)
    is_ours = isinstance(model, Model)
    if is_ours and (starts := model._starts(selection.flags(model), *problem.data)):
        points = [flat(selection.to_free(start)) for start in starts.models]
    else:
        starts, points, reach = (
            Starts([], {}),
            _blind_starts(flat(given), is_log, problem),
            3 * reach,
        )
    is_root = flat({path: ways[path].is_root(given[path]) for path in given}) > 0
    typical = jnp.where(jnp.isfinite(points[0]), points[0], 0)
    origin = jnp.where(is_root, 0, typical)
    unit = flat({path: starts.spreads.get(path, 1.0) for path in given})
    limit = jnp.where(is_log, reach, jnp.inf)
    moves = (jnp.stack([*points, flat(given)]) - origin) / unit
    # A variance of zero starts from the data's scale instead.
    moves = jnp.where(jnp.isfinite(moves), moves, (typical - origin) / unit)
    small = jnp.where(is_root, abs(typical) / unit / 20, 0)
    frame = Frame(origin, unit, is_log, small, Bounds(-limit, limit), jnp.asarray(starts.curvature))
    return frame, moves


def _blind_starts(given: Array, is_log: Array, problem: Problem) -> list[Array]:
    """For a model that offers none: positive parameters stirred, and at the last array's scale."""
    stir = np.sin(np.arange(1.0, len(given) + 1) ** 2)
    arrays = [
        x for x in jax.tree.leaves(problem.data) if isinstance(x, Array) and x.dtype.kind != "b"
    ]
    scale = jnp.log(jnp.nanvar(arrays[-1].astype(float))) if arrays else 0.0
    return [
        jnp.where(is_log, start, given) for start in (given + stir, scale - stir, scale / 2 + stir)
    ]
