"""The base of the models: how they take data, and what they can tell `fit`."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

from jax import Array

from gaussjax._checks import explained
from gaussjax._pytree import Pytree, check_parameters


class Starts(NamedTuple):
    """Models with values scaled to the data, the most typical first.

    `spreads` gives, by path, a typical change of parameters that may have either sign.
    `curvature`, if known, is about that of the loss in those units.
    """

    models: list[Any]
    spreads: dict[str, Array]
    curvature: float = 0.0


class Model(Pytree):
    """A pytree with a `log_marginal_likelihood`.

    Below, `free` is the model with True or False at each leaf, and `data` are the checked
    arguments of `log_marginal_likelihood`.
    """

    _FAILURE: ClassVar[str]
    """Why a result can be NaN although the input is valid, and what to do."""

    def _as_data(self, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """The arguments, in order, as arrays. Bad shapes raise."""
        raise NotImplementedError

    def _check_values(self, *data: Any) -> None:
        raise NotImplementedError

    def _check(self, *data: Any) -> None:
        check_parameters(self)
        self._check_values(*data)

    def _run(self, compiled: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a `flagged` function of the model and its data, and explain a NaN."""
        data = self._as_data(*arguments, **keywords)
        return explained(compiled(self, *data), lambda: self._check(*data), self._FAILURE)

    def _completed(self, *data: Any) -> Self:
        """The model ready to fit, with any parameters that it takes from the data."""
        return self

    def _starts(self, free: Self, *data: Any) -> Starts | None:
        return None

    def _subsample(self, *data: Any) -> tuple[tuple[Any, ...], float] | None:
        """Part of large data on which to compare starts, and how many times more the whole is.

        An empty part means that the starts are to be compared as they stand.
        """
        return None

    def _summary(self, *data: Any) -> Any:
        """The data made ready for `_evidence_from`, if that saves each step work; else None."""
        return None

    def _evidence_from(self, summary: Any) -> Array:
        """The log marginal likelihood, of which `fit` takes only first derivatives."""
        raise NotImplementedError

    def _first_hint(self, *data: Any) -> Any:
        """Where `_evidence_near` is to start, if the model iterates; else None."""
        return None

    def _evidence_near(self, hint: Any, *data: Any) -> tuple[Array, Any]:
        """The log marginal likelihood, found sooner by the `hint` of a like model, and its own."""
        raise NotImplementedError

    def _tolerance(self, free: Self) -> float:
        """The gain in nats below which a descent stops."""
        return 1e-6

    def _floored(self, free: Self, *data: Any) -> Self:
        """The model moved off the values at which only rounding would set its likelihood."""
        return self
