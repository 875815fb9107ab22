"""Working in pieces, to bound memory and stay in cache."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from gaussjax._checks import is_traced
from gaussjax._linalg.batch_rule import with_batch_rule
from gaussjax._linalg.products import UNROLL
from gaussjax._sharding import by_rows

S = TypeVar("S")
T = TypeVar("T")

# Entries of a working array: within a CPU's cache, and enough to fill an accelerator.
CPU_ENTRIES = 2**18
ACCELERATOR_ENTRIES = 2**25

# From this many members, a batch repays the compilation of unrolled code.
LARGE_BATCH = 1024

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


def _map_members(
    function: Callable[..., T], args: Any, batched: Any, most: int, out_axes: Any = 0
) -> T:
    """`vmap` over the `batched` leaves of `args`, on a CPU at most `most` members at a time."""
    leaves, structure = jax.tree.flatten(tuple(args))
    flags = jax.tree.leaves(batched)

    @functools.partial(jax.vmap, out_axes=out_axes)
    def members(*varying: Array) -> T:
        supply = iter(varying)
        merged = [next(supply) if flag else x for x, flag in zip(leaves, flags, strict=True)]
        return function(*jax.tree.unflatten(structure, merged))

    varying = list(itertools.compress(leaves, flags))
    if len(varying[0]) <= most:
        return members(*varying)
    return lax.platform_dependent(
        *varying, cpu=functools.partial(map_chunks, members, most), default=members
    )


def _varying_with(inputs: Any, results: T) -> T:
    """`results` unchanged, but batched by every `vmap` that batches one of the `inputs`."""
    never = functools.reduce(
        jnp.logical_or, (jnp.ravel(x)[:0].any() for x in jax.tree.leaves(inputs))
    )
    return jax.tree.map(lambda x: jnp.where(never, x, x), results)


def for_many_points(
    plain: Callable[..., Array],
    prepare: Callable[..., Any],
    prepared: Callable[..., Array],
    fixed: Any,
    *vectors: Array,
) -> Array:
    """`plain(fixed, *vectors)`, unless an enclosing `vmap` brings many vectors for one `fixed`.

    Then `prepared(prepare(fixed, size, dtype), *vectors)` runs on a few at a time.
    This function has no derivatives.
    """
    size, dtype = len(vectors[0]), vectors[0].dtype
    call = custom_vmap(plain)

    @call.def_vmap
    def rule(count: int, batched: list[Any], fixed: Any, *vectors: Array) -> tuple[Array, bool]:
        if any(jax.tree.leaves(batched[0])) or count < max(LARGE_BATCH, 4 * size) or size == 0:
            return _map_members(plain, (fixed, *vectors), batched, count), True
        most = count if size <= UNROLL else max(MIN_ROWS, CPU_ENTRIES // size)
        args = prepare(fixed, size, dtype), *vectors
        return _map_members(prepared, args, (False, *batched[1:]), most), True

    return call(fixed, *vectors)


def few_at_a_time(
    function: Callable[[Any, Any], tuple[S, T]],
    shared: Any,
    own: Any,
    entries: int,
    unrolled: Callable[[Any, Any], tuple[S, T]] | None = None,
) -> tuple[S, T]:
    """Call `function(shared, own)`, which works on arrays of about `entries` numbers.

    Where an enclosing `vmap` varies `shared`, a CPU takes as many members at a time as its
    cache holds, and a large batch runs the equivalent `unrolled` instead. The first result must
    depend on `shared` alone. The derivative of a batch goes a few at a time too, not unrolled.
    """
    # A user's function may close over traced values, which the rule must see as arguments.
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(shared, own)

    @jax.jit
    def plain(first: Any, own: Any) -> tuple[S, T]:
        results = jax.core.eval_jaxpr(traced.jaxpr, first[1], *jax.tree.leaves((first[0], own)))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    def rule(count: int, batched: Any, args: Any) -> tuple[tuple[S, T], Any]:
        if not any(jax.tree.leaves(batched[0])):
            return _map_members(plain, args, batched, count, (None, 0)), (False, True)

        def in_chunks(*args: Any) -> tuple[S, T]:
            return _map_members(plain, args, batched, max(1, CPU_ENTRIES // max(1, entries)))

        if unrolled is None or count < LARGE_BATCH or any(map(is_traced, traced.consts)):
            return in_chunks(*args), True

        @jax.custom_jvp
        def fast(*args: Any) -> tuple[S, T]:
            return _map_members(lambda first, own: unrolled(first[0], own), args, batched, count)

        @fast.defjvp
        def fast_jvp(primals: Any, tangents: Any) -> Any:
            (first, second), changes = jax.jvp(in_chunks, primals, tangents)
            # JAX needs a rule's results to vary along the same `vmap`s as the function's.
            return (_varying_with(primals[0], first), _varying_with(primals, second)), changes

        return fast(*args), True

    return with_batch_rule(plain, rule, (shared, traced.consts), own)


def in_cache(function: Callable[[Any, Any], T], shared: Any, own: Any, size: int) -> T:
    """`few_at_a_time`, for work on one matrix of this `size` that `shared` determines."""
    if size <= UNROLL or size**2 > CPU_ENTRIES:
        return function(shared, own)
    return few_at_a_time(lambda *args: (None, function(*args)), shared, own, size**2)[1]


@custom_vmap
def any_member(flag: Array) -> Array:
    """Whether `flag` holds anywhere in the enclosing `vmap`s.

    A `cond` on it stays a branch, where one on `flag` would run both sides for everyone.
    """
    return flag


@any_member.def_vmap
def _any_member_vmap(_: int, __: Any, flags: Array) -> tuple[Array, bool]:
    return any_member(flags.any(0)), False
