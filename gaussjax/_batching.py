"""Batch lifting: code is written for one object and mapped over leading axes here."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._pytree import Pytree, batch_shapes, leaf_ranks
from gaussjax._sharding import Split, mesh_of

P = ParamSpec("P")
T = TypeVar("T")


def lifted(shared: Sequence[str] = (), **ranks: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Map a function of single objects over the broadcast batch axes of its arguments.

    An argument that lacks an axis is not copied along it, so what depends only on such
    arguments (a factorisation) is computed once. On a mesh, each device maps over its own part.

    Args:
        shared: If given, the function returns a pair whose first item depends on these
            arguments alone. That item keeps size 1 along the axes that they lack.
        ranks: The rank of each array argument, or a tree of them. A `Pytree` knows its own.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        names = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def over_batch(*args: Any) -> Any:
            owners: list[str] = []
            core_ranks: list[int] = []
            for name, arg in zip(names, args, strict=True):
                count = len(jax.tree.leaves(arg))
                owners += [name] * count
                if isinstance(arg, Pytree):
                    core_ranks += leaf_ranks(arg)
                elif count:
                    core_ranks += jax.tree.leaves(jax.tree.broadcast(ranks[name], arg))
            leaves, structure = jax.tree.flatten(args)
            shapes = batch_shapes(leaves, tuple(core_ranks))
            batch = broadcast_batches(list(zip(owners, shapes, strict=True)))

            if found := _sharded_axis(leaves, shapes, len(batch)):
                axis, split = found
                having = {n for n, a in zip(owners, split.axes, strict=True) if a is not None}
                first = axis if having & set(shared) else None
                return split.run(
                    lambda *parts: over_batch(*jax.tree.unflatten(structure, parts)),
                    leaves,
                    (first, axis) if shared else axis,
                )

            def mapped(*leaves: Array) -> Any:
                return function(*jax.tree.unflatten(structure, leaves))  # type: ignore[call-arg]

            for axis in range(-1, -len(batch) - 1, -1):
                varies = [len(shape) >= -axis and shape[axis] != 1 for shape in shapes]
                is_shared = not any(
                    v and name in shared for v, name in zip(varies, owners, strict=True)
                )
                mapped = _map_axis(mapped, varies, batch[axis], bool(shared) and is_shared)
            return mapped(*map(_drop_unit_axes, leaves, shapes))

        return over_batch  # type: ignore[return-value]

    return decorate


def _sharded_axis(
    leaves: list[Any], shapes: list[tuple[int, ...]], rank: int
) -> tuple[int, Split] | None:
    """The first batch axis that is spread over devices."""
    for axis in range(0 if mesh_of(leaves) is None else rank):
        places = [(len(shape) - rank + axis, shape) for shape in shapes]
        axes = [place if place >= 0 and shape[place] != 1 else None for place, shape in places]
        if split := Split.of(leaves, axes):
            return axis, split
    return None


def _drop_unit_axes(leaf: Array, batch: tuple[int, ...]) -> Array:
    return jnp.squeeze(jnp.asarray(leaf), [axis for axis, size in enumerate(batch) if size == 1])


def _map_axis(
    function: Callable[..., Any], varies: list[bool], size: int, first_is_shared: bool
) -> Callable[..., Any]:
    in_axes = tuple(0 if v else None for v in varies)
    if not first_is_shared:
        return jax.vmap(function, in_axes, axis_size=size)

    def mapped(*leaves: Array) -> Any:
        first, second = jax.vmap(function, in_axes, (None, 0), axis_size=size)(*leaves)
        return jax.tree.map(lambda x: x[None], first), second

    return mapped


def member_seeds(key: Array, batch: tuple[int, ...]) -> Array:
    """A seed (..., 2) for each member. Unlike keys, these are arrays that can be lifted."""
    return jax.random.bits(key, (*batch, 2), jnp.uint32)


def as_key(seed: Array) -> Array:
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def broadcast_batches(shapes: list[tuple[str, tuple[int, ...]]]) -> tuple[int, ...]:
    """The common batch shape of named arguments."""
    try:
        return np.broadcast_shapes(*{shape for _, shape in shapes})
    except ValueError:
        found = ", ".join(dict.fromkeys(f"{name} {shape}" for name, shape in shapes if shape))
        raise ValueError(
            f"The batch (leading) axes must broadcast together, got {found}. "
            "Insert axes of size 1 to cross two batches."
        ) from None
