"""What a model can tell `fit` about itself."""

from typing import Any, NamedTuple, Self

from jax import Array

from gaussjax._pytree import Pytree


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

    def _checked_data(self, *data: Any, **keywords: Any) -> tuple[Any, ...]:
        """The arguments, in order, as arrays. Bad values raise."""
        raise NotImplementedError

    def _completed(self, *data: Any) -> Self:
        """The model with those parameters set that it takes from the data."""
        return self

    def _starts(self, free: Self, *data: Any) -> Starts:
        raise NotImplementedError

    def _subsample(self, *data: Any) -> tuple[tuple[Any, ...], float] | None:
        """Part of large data on which to compare starts, and how many times more the whole is.

        An empty part means that the starts are to be compared as they stand.
        """
        return None

    def _summary(self, *data: Any) -> Any:
        """All that `_evidence_from` needs of the data, if that is much less; else None."""
        return None

    def _evidence_from(self, summary: Any) -> Array:
        raise NotImplementedError

    def _tolerance(self) -> float:
        """The gain in nats below which a descent stops."""
        return 1e-6

    def _floored(self, free: Self, *data: Any) -> Self:
        """The model moved off the values at which only rounding would set its likelihood."""
        return self
