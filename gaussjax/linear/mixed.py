"""Linear mixed models."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import POSITIVE, ArrayLike, flagged, is_traced
from gaussjax._conditioning import Mask
from gaussjax._linalg import (
    check_fits,
    inner,
    symmetrised,
)
from gaussjax._model import Model, Starts
from gaussjax._pytree import astype, field, static
from gaussjax.covariances import Full
from gaussjax.distributions.mvn import MVN
from gaussjax.gp.data import as_training_data, check_values
from gaussjax.linear.crossing import Meetings
from gaussjax.linear.effects import RandomEffect
from gaussjax.linear.elimination import Layout
from gaussjax.linear.mixed_posterior import MixedPosterior
from gaussjax.linear.mixed_solution import evidence_from, orthogonalised, reduced, solved
from gaussjax.linear.mixed_starts import starts_for

# With more rows than this, a fit follows only its most promising start.
_LARGE = 20_000


class MixedModel(Model):
    """y = X β + Σ Z u + noise, with a flat prior on β and a `RandomEffect` for each u.

    Args:
        effects: The random effects, nested or crossed.
        noise_variance: σ², which must be positive.
        reml: Whether the likelihood is the restricted one, or else is maximised over β.

    `X` is (n,) or (..., n, p), of full rank, and `y` and the mask `observed` are (..., n). Time
    and memory are linear in n and in the largest factor's levels; the other effects' levels make
    one dense matrix.

    >>> model = gj.MixedModel([gj.RandomEffect([0, 0, 1, 1, 2, 2])])
    >>> fitted = gj.fit(model, np.ones(6), [1, 3, 5, 7, 9, 11]).model
    >>> print(f"{fitted.effects[0].covariance:.3f} {fitted.noise_variance:.3f}")
    15.000 2.000
    """

    effects: Sequence[RandomEffect]
    noise_variance: Array = field(POSITIVE, rank=0, default=1.0)
    reml: bool = static(default=True)
    _meetings: Meetings | None = field(default=None)
    _layout: Layout = static(default=None)

    _FAILURE = (
        "The mixed model equations are singular at rounding level. X must have independent "
        "columns: drop the aliased ones, and centre any that lie far from zero. Otherwise "
        "noise_variance is too small beside the effects' variances; compute in float64."
    )

    def __post_init__(self) -> None:
        effects = tuple(self.effects) if isinstance(self.effects, list | tuple) else (self.effects,)
        if not effects or not all(isinstance(effect, RandomEffect) for effect in effects):
            raise ValueError(
                f"effects must be a list of RandomEffect, got {self.effects!r}. For none, use gls."
            )
        if len(counts := {effect.groups.shape[-1] for effect in effects}) > 1:  # type: ignore[union-attr]
            raise ValueError(
                f"Every effect must have a code for each row, got {sorted(counts)} rows."
            )
        if self._layout is None:
            self._set(**_plan(effects))  # type: ignore[arg-type]
        self._set(effects=effects, reml=bool(self.reml))
        super().__post_init__()

    def replace(self, **changes: Any) -> Self:
        """A validated copy. The elimination is planned again only if the effects' groups change."""

        def basis_of_plan(effects: Any) -> list[Any]:
            return [
                isinstance(e, RandomEffect)
                and (id(e.groups), e.levels, e._width, e.relationship is None)
                for e in jax.tree.leaves(effects, lambda e: isinstance(e, RandomEffect))
            ]

        if basis_of_plan(changes.get("effects", self.effects)) != basis_of_plan(self.effects):
            changes["_layout"] = None
        return super().replace(**changes)

    def log_marginal_likelihood(
        self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None
    ) -> Array:
        """Minus half of lme4's criterion, with V the covariance of y and r = y - X β̂.

        For REML that is (n - p) ln 2π + ln|V| + ln|XᵀV⁻¹X| + rᵀV⁻¹r, and otherwise
        n ln 2π + ln|V| + rᵀV⁻¹r.

        >>> model = gj.MixedModel([gj.RandomEffect([0, 1])])
        >>> round(model.log_marginal_likelihood([1, 1], [0, 0]).item(), 4)
        -1.6121
        """
        return self._run(_log_marginal_likelihood, X, y, observed)

    def condition(self, X: ArrayLike, y: ArrayLike, observed: ArrayLike = None) -> MixedPosterior:
        """The estimate of β and the BLUPs, from Henderson's equations.

        >>> model = gj.MixedModel([gj.RandomEffect([0, 0, 1, 1])])
        >>> print(model.condition(np.ones(4), [1, 3, 5, 7]).fixed_effects.mean)
        [4.]
        """
        return self._run(_condition, X, y, observed)

    def _as_data(self, X: Any, y: Any, observed: Any = None) -> Any:  # type: ignore[override]
        data = as_training_data(None, X, y, observed, None)[:3]
        if (rows := self.effects[0].groups.shape[-1]) != np.shape(data[1])[-1]:
            raise ValueError(
                f"X and y must have {rows} rows like the effects' groups, got {data[0].shape}."
            )
        remedy = "Only the largest factor without a relationship may have very many levels."
        check_fits(
            "The other random effects' matrix", (self._layout.size,) * 2, data[0].dtype, 4, remedy
        )
        return data

    def _check_values(self, *data: Any) -> None:
        check_values(*data)

    def _starts(self, free: Self, *data: Any) -> Starts:
        residuals = lifted(X=2, y=1, observed=1)(
            lambda X, y, observed: orthogonalised(X, y, observed)[0][:, -1]
        )
        return starts_for(self, residuals(*data), data[2], several=not self._is_large())

    def _is_large(self) -> bool:
        return self.effects[0].groups.shape[-1] > _LARGE or self._layout.size > 1000

    def _subsample(self, *data: Any) -> tuple[tuple[Any, ...], float] | None:
        return ((), 1.0) if self._is_large() else None

    def _summary(self, *data: Any) -> Any:
        single = all(np.ndim(a) <= rank for a, rank in zip(data, (2, 1, 1), strict=True))
        return reduced(self, *data) if single else None

    def _evidence_from(self, summary: Any) -> Array:
        return evidence_from(self, *summary)

    def _tolerance(self, free: Self) -> float:
        # Variance components are read to many digits, and on small data those cost little.
        return super()._tolerance(free) if self._is_large() else 1e-14


def _plan(effects: Sequence[RandomEffect]) -> dict[str, Any]:
    def same_factor(a: RandomEffect, b: RandomEffect) -> bool:
        concrete = not (is_traced(a.groups) or is_traced(b.groups))
        alike = a.groups is b.groups or (
            concrete and np.array_equal(np.asarray(a.groups), np.asarray(b.groups))
        )
        return alike and a.levels == b.levels and a.relationship is None and b.relationship is None

    levels, widths = (tuple(getattr(e, name) for e in effects) for name in ("levels", "_width"))
    factors = [tuple(i for i, b in enumerate(effects) if same_factor(a, b)) for a in effects]
    blocked = max(factors, key=lambda which: sum(levels[i] * widths[i] for i in which))
    layout = Layout(levels, widths, blocked)
    if not (blocked and layout.dense) or any(
        is_traced(e.groups) or e.groups.ndim > 1 for e in effects
    ):
        return {"_layout": layout, "_meetings": None}
    groups = [np.asarray(effect.groups) for effect in effects]
    meetings = Meetings.listed(
        groups[blocked[0]], levels[blocked[0]], layout.columns(groups), layout.size
    )
    return {"_layout": layout, "_meetings": meetings}


@flagged
def _log_marginal_likelihood(model: MixedModel, X: Array, y: Array, observed: Mask) -> Array:
    @lifted(X=2, y=1, observed=1)
    def evidence(model: MixedModel, X: Array, y: Array, observed: Mask) -> Array:
        return solved(model, orthogonalised(X, y, observed), observed)[0]

    return evidence(astype(model, X.dtype), X, y, observed)


@functools.partial(flagged, witness=lambda posterior: posterior.fixed_effects)
def _condition(model: MixedModel, X: Array, y: Array, observed: Mask) -> MixedPosterior:
    @lifted(X=2, y=1, observed=1, shared=("model", "X", "observed"))
    def posterior(model: MixedModel, X: Array, y: Array, observed: Mask) -> Any:
        _, equations, estimates = solved(model, orthogonalised(X, y, observed), observed)
        rows = estimates.uncertainty(estimates.preconditioner)
        fixed = MVN(estimates.coefficients, Full(symmetrised(inner(rows, rows))))
        return equations, (fixed, estimates)

    equations, (fixed, estimates) = posterior(astype(model, X.dtype), X, y, observed)
    has_design = tuple(effect.design is not None for effect in model.effects)
    return MixedPosterior(fixed, equations, estimates, has_design)
