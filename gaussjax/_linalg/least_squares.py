"""The factor and the null space of a design."""

import jax.numpy as jnp
from jax import Array, lax

from gaussjax._checks import poison
from gaussjax._linalg.cholesky import Cholesky, rounding_level
from gaussjax._linalg.members import any_member
from gaussjax._linalg.products import diagonal, matmul, total
from gaussjax._linalg.qr import orthogonalise
from gaussjax._linalg.updates import from_upper


def orthonormalise(columns: Array) -> tuple[Cholesky, Array]:
    """L and the columns of Q, for a design Q Lᵀ whose columns are the rows of `columns` (p, n).

    They are NaN unless it has full rank.
    """
    count, size = columns.shape
    q, r = orthogonalise(jnp.pad(columns.T, ((0, max(count - size, 0)), (0, 0))))
    lengths = lax.stop_gradient(jnp.sqrt(total(r.T**2)))
    independent = jnp.all(diagonal(r) > 8 * rounding_level(size, r.dtype) * lengths)
    return from_upper(r, independent), poison(q[:size].T, independent)


def null_space(columns: Array) -> tuple[Array, Array]:
    """Orthonormal rows that span the null space, among rows of zeros (p, p), and the rank.

    The design's columns, the rows of `columns`, should be of like size. There are no derivatives.
    """
    count, size = columns.shape
    design = jnp.pad(lax.stop_gradient(columns).T, ((0, max(count - size, 0)), (0, 0)))

    def by_singular_values() -> tuple[Array, Array]:
        _, values, vectors = jnp.linalg.svd(jnp.linalg.qr(design, mode="r"))
        kept = values > 16 * rounding_level(size, values.dtype) * values[0]
        return jnp.where(kept[:, None], 0, vectors), kept.sum(dtype=jnp.int32)

    # The normal equations prove full rank in a tenth of the time, where it is not in doubt.
    gram = matmul(design.T, design)
    inflation = diagonal(gram) * Cholesky.of_dense(gram).inverse_diagonal()
    clear = jnp.all(inflation * rounding_level(size, gram.dtype) < 1e-3)
    return lax.cond(
        any_member(~clear), by_singular_values, lambda: (jnp.zeros_like(gram), jnp.int32(count))
    )
