"""Mixed models from lme4's formulas and a pandas DataFrame. Needs the extra `formula`."""

from gaussjax._extras import extra

with extra("formula"):
    from gaussjax.formula.result import FormulaFit, fit

__all__ = ["FormulaFit", "fit"]
