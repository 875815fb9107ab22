"""From a formula and a table to design matrices and group codes.

formulae parses the formula and codes the columns. Grouping factors are coded here, since it would
make a dense matrix of each.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulae import expr
from formulae.environment import Environment
from formulae.matrices import DesignMatrices
from formulae.parser import ParseError, Parser
from formulae.resolver import Resolver, ResolverError
from formulae.scanner import ScanError, Scanner
from formulae.terms import Model
from formulae.token import Token
from formulae.transforms import TRANSFORMS

_FUNCTIONS = Environment(
    [{"np": np, "log": np.log, "exp": np.exp, "sqrt": np.sqrt, "factor": TRANSFORMS["C"]}]
)

# The parser has no `||`, so a mark among the grouping factors stands for it.
_APART = "uncorrelated__"


class Bar(NamedTuple):
    """(terms | factors). If `apart`, the terms' columns are uncorrelated."""

    terms: Model
    factors: tuple[str, ...]
    apart: bool


def _described(tree: Any) -> Model:
    description = Resolver(tree).resolve()
    return description if isinstance(description, Model) else Model(description)


def _summands(tree: Any, sign: Token) -> Iterator[tuple[Token, Any]]:
    if isinstance(tree, expr.Binary) and tree.operator.kind in ("PLUS", "MINUS"):
        yield from _summands(tree.left, sign)
        yield tree.operator, tree.right
    else:
        yield sign, tree


def _with_intercept(summands: Any) -> Any:
    tree = expr.Literal(1)
    for sign, term in summands:
        tree = expr.Binary(tree, sign, term)
    return tree


def parse(formula: str) -> tuple[Model, list[Bar]]:
    """The response with the fixed terms, and the random ones."""
    plus = Token("PLUS", "+")
    try:
        tree = Parser(Scanner(formula.replace("||", f"| {_APART}:")).scan()).parse()
        if not isinstance(tree, expr.Binary) or tree.operator.kind != "TILDE":
            raise ValueError("it needs a response, then ~")
        fixed, bars = [], []
        for sign, term in list(_summands(tree.right, plus))[1:]:
            inside = getattr(term, "expression", None)
            if not (isinstance(inside, expr.Binary) and inside.operator.kind == "PIPE"):
                fixed.append((sign, term))
                continue
            for grouping in _described(inside.right).common_terms:
                names = [part.name for part in grouping.components]
                terms = _described(_with_intercept(_summands(inside.left, plus)))
                bars.append(Bar(terms, tuple(n for n in names if n != _APART), _APART in names))
        model = _described(expr.Binary(tree.left, tree.operator, _with_intercept(fixed)))
        if model.group_terms or not bars or not model.common_terms:
            raise ValueError("it needs a fixed term, and random ones such as + (1 | group)")
        if any(term.name.startswith("offset(") for term in model.common_terms):
            raise ValueError("subtract an offset from the response instead")
    except (ParseError, ResolverError, ScanError, ValueError) as error:
        raise ValueError(f"The formula {formula!r} cannot be read: {error}.") from None
    return model, bars


def used_columns(frame: pd.DataFrame, names: set[str]) -> pd.DataFrame:
    if unknown := sorted(names - {""} - set(frame.columns)):
        raise ValueError(
            f"The formula names {', '.join(map(repr, unknown))}, which the table lacks. "
            f"Its columns are: {', '.join(map(str, frame.columns))}."
        )
    return frame[sorted(names - {""})]


def as_factors(frame: pd.DataFrame) -> pd.DataFrame:
    """With categories that formulae will keep in their order, so that the first is the baseline."""
    coded = frame.select_dtypes("category")
    return frame.assign(
        **{n: c.cat.remove_unused_categories().cat.as_ordered() for n, c in coded.items()}
    )


class Design:
    """The columns of some terms, named as in R."""

    def __init__(self, terms: Model, frame: pd.DataFrame) -> None:
        self.matrices = DesignMatrices(terms, frame, _FUNCTIONS)
        self.values = np.asarray(self.matrices.common.design_matrix, float)
        labels = [label for term in self.matrices.common.terms.values() for label in term.labels]
        self.names = [
            "(Intercept)" if label == "Intercept" else re.sub(r"\[([^]]*)\]", r"\1", label)
            for label in labels
        ]

    def at(self, frame: pd.DataFrame) -> np.ndarray:
        return np.asarray(self.matrices.common.evaluate_new_data(frame).design_matrix, float)


def group_codes(frame: pd.DataFrame, factors: tuple[str, ...]) -> tuple[np.ndarray, pd.Index]:
    """Each row's level, and the levels in order."""
    grouped = frame.groupby(list(factors), observed=True)
    return grouped.ngroup().to_numpy(), grouped.size().index


def codes_among(levels: pd.Index, frame: pd.DataFrame, factors: tuple[str, ...]) -> np.ndarray:
    """-1 for an unseen level."""
    keys = pd.MultiIndex.from_frame(frame[list(factors)]) if len(factors) > 1 else frame[factors[0]]
    return levels.get_indexer(keys)


def independent_columns(X: np.ndarray) -> list[int]:
    """Those that the columns before them do not determine to seven digits, as in R."""
    upper: Any = np.linalg.qr(X, mode="r")
    kept: list[int] = []
    for column in range(X.shape[1]):
        trial = np.linalg.qr(upper[:, [*kept, column]], mode="r")
        if len(trial) > len(kept) and abs(trial[-1, -1]) > 1e-7 * np.linalg.norm(upper[:, column]):
            kept.append(column)
    return kept
