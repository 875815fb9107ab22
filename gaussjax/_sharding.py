"""Letting each device work on its own shard.

The compiler would gather an axis that a loop cuts into chunks, or that a LAPACK call runs over.
So wherever work is independent along an axis, `jax.shard_map` hands each device its part first.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

T = TypeVar("T")


def mesh_of(tree: Any) -> Any:
    """The mesh over which these arrays are spread, unless each device already has its own part."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array):
            mesh = jax.typeof(leaf).sharding.mesh
            matters = mesh.size > 1 or AxisType.Explicit in mesh.axis_types
            if matters and AxisType.Manual not in mesh.axis_types:
                return mesh
    return None


class Split(NamedTuple):
    """An axis of some arrays, at `axes` (None where one lacks it), over the mesh axes `names`."""

    mesh: Any
    names: Any
    axes: Sequence[int | None]

    @staticmethod
    def of(arrays: Sequence[Any], axes: Sequence[int | None]) -> "Split | None":
        """An explicit mesh says how the axis is sharded. On an automatic one, it is taken to be."""
        having = [(x, axis) for x, axis in zip(arrays, axes, strict=True) if axis is not None]
        if (mesh := mesh_of([x for x, _ in having])) is None:
            return None
        for x, axis in having:
            if isinstance(x, jax.Array) and (names := jax.typeof(x).sharding.spec[axis]):
                return Split(mesh, names, axes)
        size = np.shape(having[0][0])[having[0][1]]
        names = ()
        for name, kind in zip(mesh.axis_names, mesh.axis_types, strict=True):
            wider = (*names, name)
            if kind == AxisType.Auto and size % math.prod(mesh.shape[n] for n in wider) == 0:
                names = wider
        return Split(mesh, names, axes) if names and size else None

    def spec(self, axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, self.names)

    def run(self, function: Callable[..., T], arrays: Sequence[Any], out_axes: Any) -> T:
        """`function(*arrays)` on each part. `out_axes` says where the results have the axis."""
        specs = tuple(map(self.spec, self.axes))
        if AxisType.Explicit in self.mesh.axis_types:
            with jax.sharding.use_abstract_mesh(self.mesh):
                arrays = [
                    jax.sharding.reshard(x, spec) for x, spec in zip(arrays, specs, strict=True)
                ]
        out_specs = jax.tree.map(self.spec, out_axes, is_leaf=lambda axis: axis is None)
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=specs, out_specs=out_specs, check_vma=False
        )(*arrays)


def by_rows(function: Callable[[Any, Any], T], rows: Any, shared: Any, summed: bool = False) -> T:
    """`function(rows, shared)`, which works row by row or is `summed` over them, shard by shard."""
    leaves, structure = jax.tree.flatten((rows, shared))
    count = len(jax.tree.leaves(rows))
    if (split := Split.of(leaves, [0] * count + [None] * (len(leaves) - count))) is None:
        return function(rows, shared)

    def on_part(*leaves: Any) -> T:
        result = function(*jax.tree.unflatten(structure, leaves))
        return jax.lax.psum(result, split.names) if summed else result

    return split.run(on_part, leaves, None if summed else 0)


def summarising(function: Callable[..., T], *arguments: Any) -> T:
    """A call with a small result, in which the compiler may shard as it likes."""
    mesh = mesh_of(arguments)
    if mesh is None or AxisType.Explicit not in mesh.axis_types:
        return function(*arguments)
    everywhere = NamedSharding(mesh, PartitionSpec())
    leaves, structure = jax.tree.flatten(arguments)
    return jax.sharding.auto_axes(
        lambda *leaves: function(*jax.tree.unflatten(structure, leaves)), out_sharding=everywhere
    )(*leaves)
