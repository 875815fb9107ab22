"""The product of small matrices in lanes, as one JAX primitive.

Written out term by term it is one fused loop, but JAX would transpose each term into a reduction
of its own. As a primitive, its transpose is the same product again, and it traces as one equation.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, core, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import get_abstract_mesh

from gaussjax._linalg.products import add_up

_product = Primitive("lane_product")


def small_product(a: Array, b: Array) -> Array:
    """Σₖ a[..., i, k, :] b[..., k, j, :]. The other axes broadcast, and the types must agree."""
    if a.size == 0 or b.size == 0:
        return jnp.zeros_like(_result(a, b))
    if get_abstract_mesh().manual_axes:  # The primitive does not track what varies over devices.
        return _written_out(a, b)
    return _product.bind(a, b)


@_product.def_impl
def _written_out(a: Array, b: Array) -> Array:
    result = add_up(
        lax.mul(lax.slice_in_dim(a, k, k + 1, axis=-2), lax.slice_in_dim(b, k, k + 1, axis=-3))
        for k in range(b.shape[-3])
    )
    # Fused into the next product, each entry would be computed once for each of its uses.
    return lax.optimization_barrier(result) if b.shape[-3] > 2 else result


@_product.def_abstract_eval
def _result(a: Any, b: Any) -> Any:
    batch = np.broadcast_shapes(a.shape[:-3], b.shape[:-3])
    lanes = np.broadcast_shapes(a.shape[-1:], b.shape[-1:])
    return core.ShapedArray((*batch, a.shape[-3], b.shape[-2], *lanes), a.dtype)


def _summed_to(like: Any, a: Array, b: Array) -> Array:
    """a b, summed over the axes that `like` shares."""
    result = small_product(a, b)
    shared = [axis for axis, size in enumerate(like.aval.shape) if size != result.shape[axis]]
    return jnp.sum(result, shared, keepdims=True)


def _over_batch(_: Any, operands: Any, axes: Any) -> tuple[Array, int | None]:
    if axes[0] is None and axes[1] is None:
        return small_product(*operands), None
    pairs = zip(operands, axes, strict=True)
    return small_product(*(x[None] if at is None else jnp.moveaxis(x, at, 0) for x, at in pairs)), 0


ad.defbilinear(
    _product,
    lambda cotangent, a, b: _summed_to(a, cotangent, b.swapaxes(-3, -2)),
    lambda cotangent, a, b: _summed_to(b, a.swapaxes(-3, -2), cotangent),
)
batching.fancy_primitive_batchers[_product] = _over_batch
mlir.register_lowering(_product, mlir.lower_fun(_written_out, multiple_results=False))
