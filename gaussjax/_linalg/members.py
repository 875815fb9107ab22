"""Batching rules, which choose a method by how many members an enclosing `vmap` brings."""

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
from gaussjax._linalg.chunks import CPU_ENTRIES, MIN_ROWS, map_chunks
from gaussjax._linalg.products import UNROLL

S = TypeVar("S")
T = TypeVar("T")

# From this many members, a batch repays the compilation of unrolled code.
LARGE_BATCH = 1024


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
