"""Fitting a model in one call."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from gaussjax._checks import as_numbers, is_traced, poison
from gaussjax._model import Model
from gaussjax._pytree import Pytree
from gaussjax.fitting.descent import Descent
from gaussjax.fitting.parameters import Paths, Selection, check_paths
from gaussjax.fitting.problem import Frame, Problem, frame_and_starts
from gaussjax.fitting.progress import Progress
from gaussjax.fitting.search import Search


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FitResult:
    """What `fit` found. It is a pytree.

    Attributes:
        model: The fitted model.
        log_marginal_likelihood: Its value, summed over a batch of data, without the priors.
        converged: Whether the best descent stopped for lack of anything to gain.
        at_boundary: For each free path, which entries could go to zero or infinity at no loss.
        starts: The objective that each start reached, the user's last; -inf where one failed.
            On large data, these come from a rough search on part of it.
        evaluations: How many gradients the best descent took.
    """

    model: Any
    log_marginal_likelihood: Array
    converged: Array
    at_boundary: dict[str, Array]
    starts: Array
    evaluations: Array

    @property
    def boundary(self) -> list[str]:
        """The paths of the parameters that ended on a boundary."""
        return [path for path, flags in self.at_boundary.items() if np.any(flags)]


def fit(
    model: Any,
    *data: Any,
    freeze: Paths = (),
    only: Paths | None = None,
    priors: Mapping[str, Any] | None = None,
    max_evaluations: int = 1000,
    **data_keywords: Any,
) -> FitResult:
    """Maximise `model.log_marginal_likelihood(*data, **data_keywords)` over the model's parameters.

    L-BFGS runs from values scaled to the data and from the model's own, and the best end wins.
    Nothing is random. A batch of data shares one model; for a model apiece, use `jax.vmap`.

    Args:
        model: Any pytree with that method. Fields declared with `gj.field` keep to their domain.
        freeze: Paths, such as "kernel.lengthscale", of parameters to keep as they are.
        only: If given, the paths of the only parameters to fit.
        priors: By path, a distribution or a log-density function of the parameter's own value.
        max_evaluations: The most gradients for each start.

    >>> X = np.linspace(0, 300, 30)
    >>> result = gj.fit(gj.GP(gj.kernels.RBF()), X, 5000 + 100 * np.sin(X / 40) + np.cos(X**2))
    >>> print(result.converged, result.boundary, f"{result.model.noise_variance:.1f}")
    True [] 0.6
    """
    problem = _problem(model, data, data_keywords, dict(priors or {}), freeze, only)
    frame, starts = frame_and_starts(problem)
    with contextlib.closing(Progress()) as progress:
        search = Search(problem, frame, max_evaluations, progress)
        best, losses = search.run(starts)
        if not is_traced(best.value) and not np.isfinite(float(best.value)):
            model.log_marginal_likelihood(*data, **data_keywords)  # Raises, if it knows the cause.
            raise ValueError(
                "The log marginal likelihood, a prior or a gradient is not finite at any start. "
                "Check that the data are finite, and that the model's values suit the priors."
            )
        fitted, result = _result(problem, frame, losses, *search.settle(best))
    return dataclasses.replace(result, model=fitted.model)


def _problem(
    model: Any, data: Any, keywords: Any, priors: dict[str, Any], freeze: Paths, only: Paths | None
) -> Problem:
    if not hasattr(model, "log_marginal_likelihood"):
        raise ValueError(f"model must have a log_marginal_likelihood method, got {model!r}.")
    if isinstance(model, Pytree) and model.batch_shape:
        raise ValueError(
            f"fit takes one model, got a batch of shape {model.batch_shape}. "
            "For independent fits, use jax.vmap(gj.fit)."
        )
    if isinstance(model, Model):
        data, keywords = model._as_data(*data, **keywords), {}
        model._check(*data)
        model = model._completed(*data)
    else:
        data, keywords = jax.tree.map(_as_array, (data, keywords), is_leaf=_is_list_of_numbers)
    selection = Selection.of(model, freeze, only)
    if not selection.paths:
        raise ValueError(
            "No parameter is left to fit: the model must be a pytree with floating-point leaves, "
            "and freeze= and only= must leave one of them."
        )
    check_paths("priors", list(priors), list(selection.paths))
    # Once, and not at each step.
    data, keywords = jax.tree.map(
        lambda x: jax.device_put(x) if isinstance(x, np.ndarray) else x, (data, keywords)
    )
    summary = model._summary(*data) if isinstance(model, Model) else None
    return Problem(model, data, keywords, priors, summary, selection)


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(map(np.isscalar, jax.tree.leaves(value)))


def _as_array(value: Any) -> Any:
    is_table = isinstance(value, list) or hasattr(value, "__array__")
    return as_numbers("data", value) if is_table else value


@jax.jit
def _result(
    problem: Problem, frame: Frame, losses: Array, best: Descent, boundary: Array
) -> tuple[Problem, FitResult]:
    """The model comes back inside a `Problem`, which can carry leaves that are no arrays."""
    model = problem.model_at(frame, poison(best.point, jnp.isfinite(best.value)))
    like, unravel = ravel_pytree(problem.selection.to_free(model))
    flags = jax.tree.map(lambda x: x > 0, unravel(boundary.astype(like.dtype)))
    evidence = poison(-best.value - problem.log_prior(model), jnp.isfinite(best.value))
    starts = -jnp.where(jnp.isnan(losses), jnp.inf, losses).astype(like.dtype)
    result = FitResult(
        None, evidence.astype(like.dtype), best.converged, flags, starts, best.evaluations
    )
    return Problem(model, (), {}, {}, None, problem.selection), result
