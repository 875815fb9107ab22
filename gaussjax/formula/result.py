"""Fitting a formula, and reading the result."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import gaussjax as gj
from gaussjax.formula.summary import summarise
from gaussjax.formula.terms import (
    Design,
    as_factors,
    codes_among,
    group_codes,
    independent_columns,
    parse,
    used_columns,
)


class _Term(NamedTuple):
    """One `RandomEffect`: some `columns` of a design, by the levels of some factors."""

    factors: tuple[str, ...]
    levels: pd.Index
    design: Design
    columns: list[int]

    @property
    def group(self) -> str:
        return ":".join(self.factors)

    @property
    def names(self) -> list[str]:
        return [self.design.names[column] for column in self.columns]


@dataclasses.dataclass(frozen=True, repr=False)
class FormulaFit:
    """A fitted mixed model.

    Attributes:
        log_marginal_likelihood: Minus half of lme4's criterion.
        noise_variance: The residual variance.
        fixed_effects, standard_errors: Series by column, with R's names.
        converged, singular: Whether the fit converged, and whether it has a variance of zero or
            a correlation of ±1.
        dropped_rows, dropped_columns: Those with missing values, and the aliased ones.
        model, posterior: The `MixedModel` and its posterior, in NumPy arrays.
    """

    formula: str
    log_marginal_likelihood: float
    noise_variance: float
    fixed_effects: pd.Series
    standard_errors: pd.Series
    converged: bool
    singular: bool
    dropped_rows: pd.Index
    dropped_columns: list[str]
    model: gj.MixedModel
    posterior: gj.MixedPosterior
    _fixed: Design
    _kept: list[int]
    _terms: list[_Term]
    _inputs: set[str]

    @property
    def covariances(self) -> list[tuple[str, pd.DataFrame]]:
        """For each random term, its grouping factor and its covariance matrix."""
        return [
            (term.group, pd.DataFrame(np.atleast_2d(effect.covariance), term.names, term.names))
            for term, effect in zip(self._terms, self.model.effects, strict=True)
        ]

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """By grouping factor, the BLUPs: a row for each level and a column for each term."""
        return self._by_group(lambda effect: effect.mean)

    @property
    def prediction_error_variances(self) -> dict[str, pd.DataFrame]:
        """Henderson's variances, laid out like `random_effects`."""
        return self._by_group(lambda effect: effect.variance)

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        """The mean at each row, BLUPs included; an unseen level adds none. NaN where inputs are."""
        return self._at(frame, "mean")

    def predict_variance(self, frame: pd.DataFrame) -> pd.Series:
        """The variance of a new observation about `predict`, which is wider at an unseen level."""
        return self._at(frame, "variance")

    def summary(self) -> str:
        """The fit as a table, in the manner of lme4."""
        return summarise(self, {term.group: len(term.levels) for term in self._terms})

    def __repr__(self) -> str:
        return self.summary()

    @functools.cached_property
    def _effects(self) -> tuple[gj.Normal, ...]:
        with jax.enable_x64(True):
            return jax.device_get(self.posterior.random_effects)

    def _by_group(self, read: Any) -> dict[str, pd.DataFrame]:
        tables: dict[str, pd.DataFrame] = {}
        for term, effect in zip(self._terms, self._effects, strict=True):
            table = pd.DataFrame(read(effect), term.levels, term.names)
            tables[term.group] = pd.concat([tables.get(term.group), table], axis=1)
        return tables

    def _at(self, frame: pd.DataFrame, moment: str) -> pd.Series:
        inputs = used_columns(frame, self._inputs)
        complete = inputs.notna().all(axis=1).to_numpy()
        rows, values = inputs[complete], np.full(len(frame), np.nan)
        if len(rows):
            groups = [codes_among(term.levels, rows, term.factors) for term in self._terms]
            designs = [_design_of(term, term.design.at(rows)) for term in self._terms]
            with jax.enable_x64(True):
                X = self._fixed.at(rows)[:, self._kept]
                values[complete] = getattr(self.posterior.predict(X, groups, designs), moment)
        return pd.Series(values, frame.index)


def _design_of(term: _Term, values: np.ndarray) -> np.ndarray | None:
    return None if term.names == ["(Intercept)"] else values[:, term.columns]


def fit(formula: str, frame: pd.DataFrame, reml: bool = True) -> FormulaFit:
    """Fit a mixed model by REML, or else by maximum likelihood, in float64.

    Random terms are as in lme4: `(1 | g)`, `(x | g)`, `(0 + x | g)`, `(x || g)`, `(1 | a/b)` and
    `(1 | a:b)`. Rows with missing values, and aliased columns, are dropped.

    >>> frame = pd.DataFrame({"y": [1, 3, 5, 7], "batch": list("aabb")})
    >>> print(fit("y ~ 1 + (1 | batch)", frame).random_effects["batch"].round(2).T)
    batch           a     b
    (Intercept) -1.75  1.75
    """
    fixed_terms, bars = parse(formula)
    inputs = set().union(
        *(term.var_names for term in fixed_terms.common_terms),
        *(bar.terms.var_names | set(bar.factors) for bar in bars),
    )
    table = used_columns(frame, inputs | fixed_terms.var_names)
    complete = table.notna().all(axis=1).to_numpy()
    if not complete.any():
        raise ValueError("No row of the table has a value in every column of the formula.")
    rows = as_factors(table[complete])

    fixed, terms, effects = Design(fixed_terms, rows), [], []
    if fixed.matrices.response.kind != "numeric":
        raise ValueError(f"The response {fixed.matrices.response.name!r} must be numeric.")
    if not np.isfinite(fixed.values).all():
        bad = fixed.names[np.isfinite(fixed.values).all(0).argmin()]
        raise ValueError(f"The column {bad!r} must be finite. Set such values to NaN to drop them.")
    kept = independent_columns(fixed.values)
    data = fixed.values[:, kept], np.asarray(fixed.matrices.response.design_matrix, float).ravel()

    with jax.enable_x64(True):
        for bar in bars:
            design, (codes, levels) = Design(bar.terms, rows), group_codes(rows, bar.factors)
            if not 1 < len(levels) < len(rows):
                raise ValueError(
                    f"The grouping factor {':'.join(bar.factors)!r} must have more than one level "
                    f"and fewer than the {len(rows)} rows, got {len(levels)}."
                )
            everything = list(range(len(design.names)))
            for columns in [[c] for c in everything] if bar.apart else [everything]:
                terms.append(term := _Term(bar.factors, levels, design, columns))
                effects.append(gj.RandomEffect(codes, design=_design_of(term, design.values)))
        result = gj.fit(gj.MixedModel(effects, reml=reml), *data)
        posterior = result.model.condition(*data)
        variances = np.asarray(posterior.fixed_effects.variance)
        result, posterior = jax.device_get((result, posterior))

    names = [fixed.names[column] for column in kept]
    return FormulaFit(
        formula,
        float(result.log_marginal_likelihood),
        float(result.model.noise_variance),
        pd.Series(posterior.fixed_effects.mean, names),
        pd.Series(np.sqrt(variances), names),
        bool(result.converged),
        any(path.startswith("effects") for path in result.boundary),
        frame.index[~complete],
        [name for column, name in enumerate(fixed.names) if column not in kept],
        result.model,
        posterior,
        fixed,
        kept,
        terms,
        inputs,
    )
