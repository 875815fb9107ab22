"""A call with a batching rule of its own, whose result can be differentiated in either mode.

`custom_vmap` has no reverse mode unless a `custom_jvp` encloses it, and that would keep the
derivative of a batch from the rule. This primitive gives way to whichever comes first.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Rule = Callable[[int, Any, Any], tuple[Any, Any]]
"""From the batch's size, which arguments it varies and those, the results and which it varies."""

_call = Primitive("with_batch_rule")
_call.multiple_results = True


def with_batch_rule(plain: Any, rule: Rule, *args: Any) -> Any:
    """`plain(*args)`, or under a `vmap` the `rule`. `plain` is jitted and holds no tracer."""
    leaves, structure = jax.tree.flatten(args)
    shapes = plain.eval_shape(*args)

    def flat(*leaves: Any) -> list[Any]:
        return jax.tree.leaves(plain(*jax.tree.unflatten(structure, leaves)))

    def flat_rule(count: int, batched: list[bool], leaves: list[Any]) -> Any:
        results, varies = rule(
            count, *(jax.tree.unflatten(structure, x) for x in (batched, leaves))
        )
        return jax.tree.leaves(results), jax.tree.leaves(jax.tree.broadcast(varies, results))

    types = tuple(plain.trace(*args).jaxpr.out_avals)
    results = _call.bind(*leaves, plain=flat, rule=flat_rule, types=types)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


@_call.def_impl
def _plainly(*leaves: Any, plain: Any, **_: Any) -> list[Any]:
    return plain(*leaves)


def _derivative(primals: Any, tangents: Any, *, plain: Any, **_: Any) -> Any:
    moving = {i: d for i, d in enumerate(tangents) if not isinstance(d, ad.Zero)}

    def of_moving(moved: dict[int, Any]) -> list[Any]:
        return plain(*(moved.get(i, leaf) for i, leaf in enumerate(primals)))

    results, changes = jax.jvp(of_moving, ({i: primals[i] for i in moving},), (moving,))
    return results, [ad.Zero(jax.typeof(d)) if d.dtype == jax.float0 else d for d in changes]


def _over_batch(axis: Any, leaves: Any, places: Any, **parameters: Any) -> Any:
    batched = [place is not None for place in places]
    if not any(batched):
        return _call.bind(*leaves, **parameters), [None] * len(parameters["types"])
    pairs = zip(leaves, places, strict=True)
    leading = [x if place is None else jnp.moveaxis(x, place, 0) for x, place in pairs]
    results, varies = parameters["rule"](axis.size, batched, leading)
    return results, [0 if flag else None for flag in varies]


_call.def_abstract_eval(lambda *_, types, **__: types)
ad.primitive_jvps[_call] = _derivative
batching.fancy_primitive_batchers[_call] = _over_batch
mlir.register_lowering(_call, mlir.lower_fun(_plainly))
