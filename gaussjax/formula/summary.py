"""A fitted formula as text."""

from typing import Any

import numpy as np
import pandas as pd


def _variance_rows(fit: Any) -> list[list[str]]:
    rows = [["Groups", "Name", "Variance", "Std.Dev.", "Corr"]]
    for group, table in fit.covariances:
        matrix = table.to_numpy()
        stddevs = np.sqrt(np.diag(matrix))
        with np.errstate(invalid="ignore"):
            correlations = matrix / np.outer(stddevs, stddevs)
        for i, name in enumerate(table.index):
            earlier = " ".join(f"{value:5.2f}" for value in correlations[i, :i])
            rows.append(
                [group * (i == 0), name, f"{matrix[i, i]:.5g}", f"{stddevs[i]:.5g}", earlier]
            )
    rows.append(["Residual", "", f"{fit.noise_variance:.5g}", f"{fit.noise_variance**0.5:.5g}", ""])
    return rows if any(row[4] for row in rows[1:]) else [row[:4] for row in rows]


def summarise(fit: Any, levels: dict[str, int]) -> str:
    count, criterion = len(fit.model.effects[0].groups), -2 * fit.log_marginal_likelihood
    if fit.model.reml:
        method, score = "REML", f"REML criterion at convergence: {criterion:.1f}"
    else:
        free = (
            1 + len(fit.fixed_effects) + sum(len(c) * (len(c) + 1) // 2 for _, c in fit.covariances)
        )
        method = "maximum likelihood"
        score = (
            f"AIC {criterion + 2 * free:.1f}  BIC {criterion + np.log(count) * free:.1f}  "
            f"logLik {-criterion / 2:.1f}  deviance {criterion:.1f}"
        )
    rows = _variance_rows(fit)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    fixed = pd.DataFrame({"Estimate": fit.fixed_effects, "Std. Error": fit.standard_errors})
    fixed["t value"] = (fit.fixed_effects / fit.standard_errors).round(2)
    lines = [
        f"Linear mixed model fit by {method}",
        f"Formula: {fit.formula}",
        "",
        score,
        "",
        "Random effects:",
        *(" " + " ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
        f"Number of obs: {count}, groups: " + "; ".join(f"{g}, {q}" for g, q in levels.items()),
        "",
        "Fixed effects:",
        fixed.to_string(float_format="{:.6g}".format),
    ]
    if dropped := len(fit.dropped_rows):
        shown = ", ".join(map(str, fit.dropped_rows[:10])) + ", ..." * (dropped > 10)
        lines.append(f"Rows dropped for missing values ({dropped}): {shown}")
    if fit.dropped_columns:
        lines.append(f"Aliased columns dropped: {', '.join(fit.dropped_columns)}")
    if fit.singular:
        lines.append("boundary (singular) fit: a variance is zero or a correlation is ±1")
    if not fit.converged:
        lines.append("The fit did not converge.")
    return "\n".join(lines)
