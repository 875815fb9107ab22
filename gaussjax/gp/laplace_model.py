"""What the models with a likelihood that is not Gaussian share: their data."""

from typing import TYPE_CHECKING, Any

from gaussjax._checks import ArrayLike
from gaussjax._model import Model
from gaussjax.gp.data import as_training_data, check_values
from gaussjax.likelihoods.links import Link, link_of
from gaussjax.likelihoods.targets import Targets, as_sizes, check_targets


class LaplaceModel(Model):
    """A Gaussian prior on the natural parameter of each y, approximated at the posterior's mode."""

    if TYPE_CHECKING:
        likelihood: Any

    _FAILURE = (
        "Newton's method did not converge to a mode. Either the prior mean lies outside the domain "
        "of the likelihood's natural parameter, or the prior variance is so large that rounding "
        "hides the mode. Change those, or compute in float64."
    )

    @property
    def _link(self) -> Link:
        return link_of(self.likelihood, getattr(self, "classes", None))

    def _as_data(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        observed: ArrayLike = None,
        trials: ArrayLike = None,
        exposure: ArrayLike = None,
    ) -> tuple[Any, ...]:
        data = as_training_data(getattr(self, "kernel", None), X, y, observed, None)
        sizes = as_sizes(self._link, data[0], trials, exposure)
        return *data[:3], None if trials is None else sizes, None if exposure is None else sizes

    def _check_values(self, *data: Any) -> None:
        check_values(*data[:3])
        check_targets(self._link, Targets.of(*data[1:]))
