"""A data set's observations under a `Link`: conversion, checks and masking."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import (
    ArrayLike,
    Data,
    Domain,
    as_numbers,
    cast,
    check_domain,
    is_traced,
    per_point,
    poison,
)
from gaussjax._conditioning import Mask, hide, hide_points
from gaussjax._linalg import map_rows
from gaussjax.likelihoods.links import Link


def as_sizes(link: Link, X: Data, trials: ArrayLike, exposure: ArrayLike) -> Data | None:
    """The trials or exposures (..., n) of the points `X`, if the likelihood takes them."""
    given = {"trials": trials, "exposure": exposure}
    sizes = given.pop(link.size_name or "", None)
    for name, value in given.items():
        if value is not None:
            family = {"trials": "Binomial", "exposure": "Poisson"}[name]
            raise ValueError(f"{name}= goes with likelihood=gj.{family}, which this model lacks.")
    if sizes is None:
        if link.size_name == "trials":
            raise ValueError("A Binomial likelihood needs the number of trials: pass trials=.")
        return None
    name = str(link.size_name)
    return per_point(name, cast(as_numbers(name, sizes), X.dtype), X, allow_scalar=True)


def check_targets(link: Link, targets: "Targets") -> None:
    y, observed, sizes = targets
    if sizes is not None:
        check_domain(str(link.size_name), sizes, link.size_domain, observed)
    if not any(map(is_traced, (y, observed, sizes))):
        with jax.ensure_compile_time_eval():
            if sizes is None:
                admitted = jnp.vectorize(lambda y: link.admits(y, None))(y)
            else:
                admitted = link.admits(y, sizes)
        support = link.support.removeprefix("be ").replace("x ", "y ").replace("lie in", "in")
        check_domain("y", y, Domain(support, lambda _: np.asarray(admitted)), observed)


class Targets(NamedTuple):
    """One batch member's observations. The latent values f are (n,), or (classes, n)."""

    y: Array
    observed: Mask
    sizes: Array | None

    @staticmethod
    def of(y: Array, observed: Mask, trials: Any, exposure: Any) -> "Targets":
        return Targets(y, observed, exposure if trials is None else trials)

    def hidden(self) -> "Targets":
        """With an observed point's values in place of the others, so that all can be evaluated."""
        y, sizes = jax.tree.map(lambda a: hide_points(a, self.observed), (self.y, self.sizes))
        return Targets(y, self.observed, sizes)

    def are_valid(self, link: Link) -> Array:
        valid = jax.vmap(link.admits)(self.y, self.sizes)
        if self.sizes is not None:
            valid &= link.size_domain.contains(self.sizes)
        return hide(valid, self.observed, True).all()

    def each(self, method: Callable[..., Array], f: Array) -> Array:
        """A method of the link at every point; zero where unobserved."""
        with jax.default_matmul_precision("highest"):
            points = hide_points(f.T, self.observed)
            values = jax.vmap(method, out_axes=-1)(points, self.y, self.sizes)
        return hide(values, self.observed)


TARGET_RANKS = Targets(1, 1, 1)  # type: ignore[arg-type]


def predictive(link: Link, mean: Array, variance: Array, sizes: Array | None) -> Any:
    """`link.predictive` at latent moments (..., m), in bounded memory."""

    @lifted(mean=1, variance=1, sizes=1)
    def integrate(mean: Array, variance: Array, sizes: Array | None) -> Any:
        if sizes is not None:
            mean = poison(mean, link.size_domain.contains(sizes))
        return map_rows(lambda rows: jax.vmap(link.predictive)(*rows), (mean, variance, sizes), 64)

    return integrate(mean, variance, sizes)
