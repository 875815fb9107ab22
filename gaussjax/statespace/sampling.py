"""Drawing paths from a state-space model, for one batch member."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._checks import poison
from gaussjax._linalg import affine_recursion, dot
from gaussjax._pytree import in_domain
from gaussjax.distributions.linear_gaussian import LinearGaussian
from gaussjax.statespace.parts import proper_part, timed


class Path(NamedTuple):
    """States (..., T, d) and observations (..., T, p)."""

    states: Array
    observations: Array


def _disturbances(f: LinearGaussian, key: Array, steps: int) -> Array:
    """The offsets plus draws of the noise."""
    some = jax.eval_shape(lambda c: jax.tree.map(lambda x: x.sum(0), c), f.noise)
    standard = jax.random.normal(key, (steps, some._noise_size), f.matrix.dtype)
    axes = jax.tree.map(lambda x: None if len(x) == 1 else 0, f.noise)
    noise = jax.tree.map(lambda x: x[0] if len(x) == 1 else x, f.noise)
    return f.offset + jax.vmap(lambda c, z: c._colour(z), (axes, 0))(noise, standard)


def draw_path(model: Any, key: Array, steps: int) -> Path:
    """Flat coordinates start at zero."""
    keys = jax.random.split(key, 3)
    f, g = timed(model.transition), timed(model.observation)
    first = jnp.zeros(f.matrix.shape[-1], f.matrix.dtype)
    if (proper := proper_part(model.initial)) is not None:
        standard = jax.random.normal(keys[0], (proper.structure._noise_size,), first.dtype)
        first = first.at[-proper.dim :].set(proper.mean + proper.structure._colour(standard))
    matrices = jnp.broadcast_to(f.matrix, (steps - 1, *f.matrix.shape[1:]))
    states = affine_recursion(first, matrices, _disturbances(f, keys[1], steps - 1))
    observations = dot(g.matrix, states[:, None]) + _disturbances(g, keys[2], steps)
    return poison(Path(states, observations), in_domain(model))
