"""Starting values for fitting a state-space model, scaled to its data."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._conditioning import Mask, hide
from gaussjax._linalg import matmul
from gaussjax._model import Starts
from gaussjax.covariances.operations import with_variances
from gaussjax.statespace.parts import PerStep, map_of, timed

# The shares of the observations' roughness that go to their own noise and to the state's.
_SHARES = ((0.5, 0.1), (0.9, 1e-3), (0.05, 0.9))


def _roughness(y: Array, observed: Mask) -> Array:
    """For each series (p,), half the mean square of the changes from one seen value to the next."""
    y, seen = jnp.broadcast_arrays(y, True if observed is None else observed)
    y, axis = hide(y, seen), y.ndim - 2
    latest = jax.lax.cummax(jnp.where(seen, jnp.arange(y.shape[-2])[:, None], -1), axis)[
        ..., :-1, :
    ]
    pairs = seen[..., 1:, :] & (latest >= 0)
    changes = hide(y[..., 1:, :] - jnp.take_along_axis(y, jnp.maximum(latest, 0), axis), pairs)
    others = tuple(range(y.ndim - 1))
    squares, size = (changes**2).sum(others) / 2 / pairs.sum(others), (y**2).max(others)
    return jnp.where(squares > 0, squares, jnp.where(size > 0, size, 1))


def _in_state_units(model: Any, variances: Array) -> Array:
    """For each state coordinate, the least variance that shows as `variances` in some series."""
    transition, reach = (
        abs(timed(part).matrix).mean(0) for part in (model.transition, model.observation)
    )
    result = jnp.full(len(transition), jnp.inf, variances.dtype)
    for _ in range(min(len(transition), 8)):
        result = jnp.where(result < jnp.inf, result, (variances[:, None] / reach**2).min(0))
        reach = matmul(reach, transition)
    return jnp.where(result < jnp.inf, result, variances.mean())


def starts_for(model: Any, y: Array, observed: Mask) -> Starts:
    def noisy(part: Any, variances: Array) -> Any:
        f = map_of(part).replace(noise=with_variances(map_of(part).noise, variances))
        return PerStep(f) if isinstance(part, PerStep) else f

    outer = _roughness(y, observed)
    inner = _in_state_units(model, outer)
    models = [
        model.replace(
            observation=noisy(model.observation, own * outer),
            transition=noisy(model.transition, state * inner),
        )
        for own, state in _SHARES
    ]
    spreads = {"observation.offset": outer, "transition.offset": inner, "initial.mean": inner}
    return Starts(models, jax.tree.map(jnp.sqrt, spreads))
