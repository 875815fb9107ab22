"""Against lme4 2.0.6."""

import jax
import numpy as np
import pandas as pd
import pytest

from gaussjax import formula
from tests.helpers import close, load

pytestmark = pytest.mark.usefixtures("without_x64")

# The criterion, the variances and covariances with the noise last, the fixed effects and their
# standard errors, and the first BLUP of each term.
LME4 = {
    ("sleepstudy", "Reaction ~ Days + (Days | Subject)", True): (
        1743.62827195849, [612.089748, 35.0716623, 9.60433547, 654.941041],
        [251.405105, 10.467286], [6.82455578, 1.54578893], [2.2585655, 9.1989719],
    ),
    ("sleepstudy", "Reaction ~ Days + (Days | Subject)", False): (
        1751.9393444632, [565.515271, 32.6821976, 11.0554145, 654.941038],
        [251.405105, 10.467286], [6.63227642, 1.50223679], [],
    ),
    ("sleepstudy", "Reaction ~ Days + (1 | Subject)", True): (
        1786.46508539492, [1378.17854, 960.456577],
        [251.405105, 10.467286], [9.74671634, 0.804221428], [40.7837099],
    ),
    ("sleepstudy", "Reaction ~ Days + (1 | Subject)", False): (
        1794.07864300523, [1296.87005, 954.527834],
        [251.405105, 10.467286], [9.5061852, 0.801735422], [],
    ),
    ("Dyestuff", "Yield ~ 1 + (1 | Batch)", True): (
        319.654276842257, [1764.04995, 2451.25001],
        [1527.5], [19.3834119], [-17.6068512],
    ),
    ("Dyestuff", "Yield ~ 1 + (1 | Batch)", False): (
        327.327059881135, [1388.3334, 2451.24998],
        [1527.5], [17.6945537], [],
    ),
    ("Dyestuff2", "Yield ~ 1 + (1 | Batch)", True): (
        161.828277812288, [0, 13.8063096],
        [5.6656], [0.678388031], [0],
    ),
    ("Dyestuff2", "Yield ~ 1 + (1 | Batch)", False): (
        162.873036653826, [0, 13.3460993],
        [5.6656], [0.66698574], [],
    ),
    ("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", True): (
        330.860588991086, [0.716908177, 3.73091759, 0.302415463],
        [22.9722222], [0.808573361], [0.804547041, 2.18705797],
    ),
    ("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", False): (
        332.188348668501, [0.71499233, 3.13518883, 0.302425418],
        [22.9722222], [0.744595861], [],
    ),
    ("InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)", True): (
        237733.834127519, [0.105997958, 0.265221, 0.00691205908, 1.38650037],
        [3.28258775, -0.0926417148], [0.0293459931, 0.0133891867],
        [0.153416745, 0.381706644, 0.0251619015],
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "model", "reml"),
    [pytest.param(*key, marks=[pytest.mark.broad] * (index > 0)) for index, key in enumerate(LME4)],
)
def test_lme4s_answers(name, model, reml):
    criterion, variances, fixed, errors, blups = LME4[name, model, reml]
    result = formula.fit(model, load("lme4", name), reml)
    # lme4 ran InstEval at its default tolerance.
    tolerance = 1e-3 if name == "InstEval" else 1e-5
    assert -2 * result.log_marginal_likelihood == pytest.approx(criterion, abs=tolerance / 100)
    tables = [table.to_numpy() for _, table in result.covariances]
    entries = [np.append(np.diag(table), table[np.triu_indices(len(table), 1)]) for table in tables]
    close(np.hstack([*entries, result.noise_variance]), variances, tolerance)
    close((result.fixed_effects, result.standard_errors), (fixed, errors), tolerance)
    if blups:
        close(
            np.hstack([table.iloc[0] for table in result.random_effects.values()]), blups, tolerance
        )
    assert (result.converged, result.singular) == (True, name == "Dyestuff2")
    assert not jax.config.jax_enable_x64


def test_a_messy_table_gives_the_clean_answer_and_says_what_was_dropped():
    clean = load("lme4", "sleepstudy")
    messy = pd.concat([clean, clean.head(2).assign(Days=np.nan)], ignore_index=True)[::-1]
    messy = messy.assign(Year=messy.Days + 2000, Subject="s" + messy.Subject.astype(str))
    result = formula.fit("Reaction ~ Year + Days + (Year | Subject)", messy)
    close(-2 * result.log_marginal_likelihood, 1743.62827195849)
    assert "missing values (2): 181, 180\nAliased columns dropped: Days" in result.summary()
    assert "REML criterion at convergence: 1743.6" in result.summary()

    new = pd.DataFrame(
        {"Year": [2001, 2001, np.nan], "Days": 1, "Subject": ["s308", "new", "s308"]}
    )
    close(result.predict(new)[:2], [273.329928212901, 251.405104848486 + 10.467285959596], 1e-6)
    assert np.isnan(result.predict(new)[2])
    between = 612.089748 + 35.071662 + 2 * 9.604335 + 654.941041
    assert result.predict_variance(new)[0] < between < result.predict_variance(new)[1]


def test_a_correlation_of_one_is_reached_and_reported():
    clean = load("lme4", "sleepstudy")
    lines = clean.groupby("Subject").apply(lambda rows: np.polyfit(rows.Days, rows.Reaction, 1))
    slopes, levels = np.stack(lines[clean.Subject]).T
    frame = clean.assign(Reaction=clean.Reaction - levels + 5 * slopes)
    result = formula.fit("Reaction ~ Days + (Days | Subject)", frame)
    assert result.singular
    assert "boundary (singular) fit" in result.summary()
    matrix = result.covariances[0][1].to_numpy()
    close(matrix[0, 1], np.sqrt(matrix[0, 0] * matrix[1, 1]), 1e-14)


@pytest.mark.broad
@pytest.mark.parametrize(
    ("name", "model", "criterion", "columns"),
    [
        ("Pastes", "strength ~ 1 + (1 | batch/cask)", 246.99074585, ["(Intercept)"]),
        (
            "sleepstudy",
            "Reaction ~ Days + (Days || Subject)",
            1743.66929358,
            ["(Intercept)", "Days"],
        ),
        (
            "cake",
            "angle ~ recipe * temp + (1 | recipe:replicate)",
            1703.26748008,
            ["(Intercept)", "recipeB", "recipeC", "temp", "recipeB:temp", "recipeC:temp"],
        ),
        (
            "sleepstudy",
            "log(Reaction) ~ Days + (0 + Days | Subject)",
            -255.53986187,
            ["(Intercept)", "Days"],
        ),
    ],
)
def test_the_syntax(name, model, criterion, columns):
    result = formula.fit(model, load("lme4", name))
    close(-2 * result.log_marginal_likelihood, criterion, 1e-8)
    assert list(result.fixed_effects.index) == columns


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("y ~ z + (1 | g)", "names 'z', which the table lacks"),
        ("y ~ 1 + (1 | h)", "names 'h'"),
        ("y ~ g", r"such as \+ \(1 \| group\)"),
        ("y ~ (1 | ", "cannot be read"),
        ("g ~ 1 + (1 | g)", "must be numeric"),
        ("y ~ 1 + (1 | y)", "fewer than the 4 rows"),
    ],
)
def test_bad_formulas_name_their_cause(model, message):
    with pytest.raises(ValueError, match=message):
        formula.fit(model, pd.DataFrame({"y": [1, 2, 3, 4], "g": list("aabb")}))
