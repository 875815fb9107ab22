"""Working on rows in chunks, to bound memory and stay in cache."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaussjax._sharding import by_rows

T = TypeVar("T")

# Entries of a working array: within a CPU's cache, and enough to fill an accelerator.
CPU_ENTRIES = 2**18
ACCELERATOR_ENTRIES = 2**25

# Fewer rows than this leave matrix products short of their full rate.
MIN_ROWS = 1024


def _fold_chunks(
    function: Callable[[Any, Array], T],
    empty: Callable[[Any], Array],
    merge: Callable[[Array, Array, Array], Array],
    most: int,
    arrays: Any,
) -> T:
    """`merge(so far, result, start)` over `function(rows, which of them are new)` of each chunk.

    The last chunk overlaps the one before, so all have one shape and nothing is padded.
    """
    length = len(jax.tree.leaves(arrays)[0])
    count = -(-length // most)
    size = -(-length // count)

    @jax.jit
    def chunk(start: Array, first_new: Array) -> T:
        slices = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), arrays)
        # Fused into their consumers, the slices would keep those from vectorising.
        return function(lax.optimization_barrier(slices), start + jnp.arange(size) >= first_new)

    def step(results: T, first_new: Array) -> tuple[T, None]:
        start = jnp.minimum(first_new, length - size)
        result = jax.checkpoint(chunk, prevent_cse=False)(start, first_new)
        return jax.tree.map(lambda a, b: merge(a, b, start), results, result), None

    firsts = jnp.arange(count) * size
    shapes = jax.eval_shape(chunk, firsts[0], firsts[0])
    return lax.scan(step, jax.tree.map(empty, shapes), firsts)[0]


def map_chunks(function: Callable[..., T], most: int, *arrays: Any) -> T:
    """Apply a row-by-row `function` to at most `most` leading rows of `arrays` at a time."""
    length = len(jax.tree.leaves(arrays)[0])
    if length <= most:
        return function(*arrays)
    return _fold_chunks(
        lambda rows, _: function(*rows),
        lambda x: jnp.zeros((length, *x.shape[1:]), x.dtype),
        functools.partial(lax.dynamic_update_slice_in_dim, axis=0),
        most,
        arrays,
    )


def map_rows(function: Callable[..., T], rows: Any, width: int, *shared: Any) -> T:
    """Apply `function(rows, *shared)`, which works row by row on `width` numbers a row.

    Memory is bounded, and sharded rows stay on their devices.
    """

    def on_device(rows: Any, shared: Any) -> T:
        def at(rows: Any) -> T:
            return function(rows, *shared)

        return _within_memory(functools.partial(map_chunks, at), at, rows, width)

    return by_rows(on_device, rows, shared)


def sum_rows(
    function: Callable[..., T], rows: Any, seen: Array | None, width: int, *shared: Any
) -> T:
    """`function(rows, seen, *shared)`, a sum over those rows where `seen`, or over all.

    As for `map_rows`. Memory is bounded for derivatives too, and devices exchange only their sums.
    """

    def at_once(shared: Any, arrays: Any, fresh: Array | None = None) -> T:
        rows, seen = arrays
        fresh = jnp.ones(len(jax.tree.leaves(rows)[0]), bool) if fresh is None else fresh
        return function(rows, fresh if seen is None else fresh & seen, *shared)

    def in_chunks(shared: Any, most: int, arrays: Any) -> T:
        chunk = functools.partial(at_once, shared)
        return _fold_chunks(chunk, jnp.zeros_like, lambda a, b, _: a + b, most, arrays)

    def on_device(arrays: Any, shared: Any) -> T:
        ways = (functools.partial(way, shared) for way in (in_chunks, at_once))
        return _within_memory(*ways, arrays, width)  # type: ignore[call-arg, arg-type]

    return by_rows(on_device, (rows, seen), shared, summed=True)


def _within_memory(
    in_chunks: Callable[[int, Any], T], at_once: Callable[[Any], T], rows: Any, width: int
) -> T:
    def within(entries: int) -> Callable[[Any], T]:
        return functools.partial(in_chunks, max(MIN_ROWS, entries // max(width, 1)))

    length = len(jax.tree.leaves(rows)[0])
    if length <= MIN_ROWS or length * width <= CPU_ENTRIES:
        return at_once(rows)
    return lax.platform_dependent(
        rows, cpu=within(CPU_ENTRIES), default=within(ACCELERATOR_ENTRIES)
    )
