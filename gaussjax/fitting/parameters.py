"""Choosing a model's parameters by path, and freeing them of their constraints."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax import Array

from gaussjax._checks import is_traced
from gaussjax._pytree import named_leaves
from gaussjax.fitting.transforms import Transform, transform_of

T = TypeVar("T")

Paths: TypeAlias = str | Iterable[str]


def covers(path: str, leaf_path: str) -> bool:
    return f"{leaf_path}.".startswith(f"{path}.")


def check_paths(argument: str, paths: Paths, known: list[str]) -> list[str]:
    listed = [paths] if isinstance(paths, str) else list(paths)
    for path in listed:
        if not any(covers(path, leaf_path) for leaf_path in known):
            raise ValueError(
                f"{argument} names {path!r}, which is no parameter of this model. A path covers "
                f"all below it, and the parameters are: {', '.join(known)}."
            )
    return listed


class Selection(NamedTuple):
    """The free parameters of a model: their paths, places among its leaves and transforms."""

    paths: tuple[str, ...]
    places: tuple[int, ...]
    transforms: tuple[Transform, ...]

    @staticmethod
    def of(model: Any, freeze: Paths, only: Paths | None) -> "Selection":
        found = [(leaf.path, i, transform_of(leaf)) for i, leaf in enumerate(named_leaves(model))]
        known = [path for path, _, transform in found if transform]
        frozen = check_paths("freeze", freeze, known)
        wanted = known if only is None else check_paths("only", only, known)
        chosen = [
            (path, place, transform)
            for path, place, transform in found
            if transform
            and any(covers(p, path) for p in wanted)
            and not any(covers(p, path) for p in frozen)
        ]
        return Selection(*(tuple(entry[k] for entry in chosen) for k in range(3)))  # type: ignore[arg-type]

    def flags(self, model: T) -> T:
        """`model` with True at the free leaves and False at the others."""
        leaves, structure = jax.tree.flatten(model)
        return jax.tree.unflatten(structure, [i in self.places for i in range(len(leaves))])

    def to_free(self, model: Any) -> dict[str, Array]:
        leaves = jax.tree.leaves(model)
        return {path: way.to_free(leaves[place]) for path, place, way in zip(*self, strict=True)}

    def build(self, model: T, free: dict[str, Array]) -> T:
        leaves, structure = jax.tree.flatten(model)
        for path, place, way in zip(*self, strict=True):
            leaves[place] = way.to_natural(free[path])
        return jax.tree.unflatten(structure, leaves)


def unconstrain(
    model: T, freeze: Paths = (), only: Paths | None = None
) -> tuple[dict[str, Array], Callable[[dict[str, Array]], T]]:
    """A model's parameters as real numbers by path, and the function that rebuilds it from them.

    Positive values become logarithms, and covariance matrices log-Cholesky factors. Parameters
    under a path in `freeze`, or under none in `only`, are left out, so no optimiser can move them.

    >>> params, build = gj.unconstrain(gj.GP(gj.kernels.RBF()), freeze="mean")
    >>> list(params)
    ['kernel.lengthscale', 'kernel.variance', 'noise_variance']
    >>> build(params | {"noise_variance": np.log(2.0)}).noise_variance.item()
    2.0
    """
    selection = Selection.of(model, freeze, only)
    params = selection.to_free(model)
    for path, value in params.items():
        if not is_traced(value) and not np.isfinite(np.asarray(value)).all():
            raise ValueError(
                f"{path} is on the edge of its domain (a zero variance, a singular matrix), where "
                f"it has no unconstrained value. Start it inside, or pass freeze={path!r}."
            )
    return params, lambda params: selection.build(model, params)
