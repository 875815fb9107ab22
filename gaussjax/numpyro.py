"""gaussjax distributions in NumPyro models. Needs the extra `numpyro`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

import gaussjax as gj
from gaussjax._extras import extra

with extra("numpyro"):
    from numpyro.distributions import Distribution, constraints

__all__ = ["to_numpyro"]

_SUPPORTS: dict[type, Any] = {
    gj.Normal: lambda d: constraints.real,
    gj.MVN: lambda d: constraints.real_vector,
    gj.Bernoulli: lambda d: constraints.boolean,
    gj.Binomial: lambda d: constraints.integer_interval(0, d.trials),
    gj.Categorical: lambda d: constraints.integer_interval(0, d.classes - 1),
    gj.Multinomial: lambda d: constraints.multinomial(d.trials),
    gj.Poisson: lambda d: constraints.nonnegative_integer,
    gj.Exponential: lambda d: constraints.positive,
    gj.Gamma: lambda d: constraints.positive,
    gj.Beta: lambda d: constraints.unit_interval,
    gj.Dirichlet: lambda d: constraints.simplex,
    gj.VonMises: lambda d: constraints.circular,
    gj.Wishart: lambda d: constraints.positive_definite,
}


class _Wrapped(Distribution):
    pytree_data_fields = ("distribution", "_support")

    def __init__(self, distribution: gj.ExpFamily, support: Any) -> None:
        self.distribution, self._support = distribution, support
        event_shape = distribution._sizes()[:1] * distribution.event_rank
        super().__init__(distribution.batch_shape, event_shape, validate_args=False)

    @constraints.dependent_property
    def support(self) -> Any:
        return self._support

    @property
    def has_rsample(self) -> bool:
        return not self._support.is_discrete

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        draws = self.distribution.sample(key, tuple(sample_shape))
        return draws.astype(jnp.result_type(int)) if self._support.is_discrete else draws

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.distribution.log_prob(value)

    @property
    def mean(self) -> Array:
        return self.distribution.mean

    @property
    def variance(self) -> Array:
        return self.distribution.variance

    def entropy(self) -> Array:
        return self.distribution.entropy()


def to_numpyro(distribution: gj.ExpFamily, support: Any = None) -> Distribution:
    """A NumPyro distribution that computes with `distribution`, and so keeps its structure.

    A family of your own needs its `support`, one of `numpyro.distributions.constraints`.

    >>> d = to_numpyro(gj.MVN(np.zeros((5, 2)), gj.Diagonal([1, 4])))
    >>> d.batch_shape, d.event_shape
    ((5,), (2,))
    """
    if not isinstance(distribution, gj.ExpFamily) or isinstance(distribution.event_rank, tuple):
        raise ValueError(
            f"distribution must be an ExpFamily whose points are single arrays, got "
            f"{distribution!r}. For a model, use numpyro.factor with its log_marginal_likelihood."
        )
    known = [make for family, make in _SUPPORTS.items() if isinstance(distribution, family)]
    if support is None and not known:
        raise ValueError(
            f"support is needed for a {type(distribution).__name__}: pass one of "
            "numpyro.distributions.constraints."
        )
    return _Wrapped(distribution, known[0](distribution) if support is None else support)
