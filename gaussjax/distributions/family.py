"""The base of the exponential families."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from gaussjax._checks import (
    NOT_NAN,
    ArrayLike,
    as_floats,
    as_sample_shape,
    cast,
    check_domain,
    explained,
    float_type,
    poison,
)
from gaussjax._linalg import add_up, check_fits
from gaussjax._newton import peak
from gaussjax._pytree import Pytree, astype, check_parameters, derived, in_domain
from gaussjax._special import times_log
from gaussjax.distributions import family_compiled as compiled
from gaussjax.distributions.samples import Samples, as_parts, average, first_sample, parts_of


class ExpFamily(Pytree):
    """p(x) = h(x) g(η) exp(η · u(x)) (PRML 2.194).

    To define a family, declare the field `eta` with its domain, its rank and a default inside
    the domain, and write `u`, `log_h` and `log_partition` for one point and one η. Set
    `event_rank` if a point has axes. The density, the maps between parameters, the Fisher
    information, the KL divergence and maximum likelihood follow.

    >>> class Rayleigh(gj.ExpFamily):
    ...     eta: jax.Array = gj.field(gj.NEGATIVE, rank=0, default=-1.0)
    ...     def u(self, x):
    ...         return x**2
    ...     def log_h(self, x):
    ...         return jnp.where(x > 0, jnp.log(x), -jnp.inf)
    ...     def log_partition(self, eta):
    ...         return -jnp.log(-2 * eta)
    >>> Rayleigh.from_data([1, 1, 2, 2])
    Rayleigh(eta=-0.4)
    """

    event_rank: ClassVar[Any] = 0
    """The number of axes of one point, or a tuple of them where a point has parts."""

    _SUPPORT: ClassVar[str] = "lie in the family's support"

    _NATURAL_RANKS: ClassVar[Any] = None

    def __post_init__(self) -> None:
        # A plain number takes the precision of the other parameters.
        fields, values = self.__dataclass_fields__, vars(self)
        given = {
            n: values[n]
            for n in self._leaf_names
            if fields[n].metadata.get("domain") and values[n] is not None
        }
        dtype = float_type(*given.values())
        self._set(
            **{name: as_floats(name.lstrip("_"), value, dtype) for name, value in given.items()}
        )
        super().__post_init__()

    # What a new family defines. These see one point and one batch member.

    def u(self, x: Any) -> Any:
        """The sufficient statistics of one point, shaped like η."""
        raise NotImplementedError(f"{type(self).__name__} must define u(self, x).")

    def log_h(self, x: Any) -> Array:
        """ln h at one point; minus infinity outside the support."""
        return jnp.zeros((), jax.tree.leaves(x)[0].dtype)

    def log_partition(self, eta: Any) -> Array:
        """-ln g(η), for one η."""
        return self._from_natural(eta, **self._fixed())._log_normalizer()

    # The interface, which checks, compiles and maps over the batch.

    @property
    def natural(self) -> Any:
        """η: an array, or a tuple where it has parts, with the batch axes first."""
        return self._compute("_natural")

    @property
    def mean_parameters(self) -> Any:
        """E[u(x)], shaped like η. It is the gradient of `log_normalizer` in η (PRML 2.226)."""
        return self._compute("_mean_parameters")

    @derived
    def mean(self) -> Any:
        """E[x]."""
        return self._compute("_mean")

    @derived
    def variance(self) -> Any:
        """The variance of each entry of x."""
        return self._compute("_variance")

    def log_normalizer(self) -> Array:
        """-ln g(η), of the batch shape.

        >>> print(gj.Bernoulli(logit=[0]).log_normalizer())
        [0.6931]
        """
        return self._compute("_log_normalizer")

    def fisher(self) -> Array:
        """Cov[u(x)], the Fisher information: a matrix (..., k, k) over the flattened η.

        >>> print(gj.Normal(0, 2).fisher())
        [[2. 0.]
         [0. 8.]]
        """
        return self._compute("_fisher")

    def entropy(self) -> Array:
        """-E[ln p(x)], of the batch shape.

        >>> print(gj.Bernoulli(probability=[0, 0.5]).entropy())
        [0.     0.6931]
        """
        return self._compute("_entropy")

    def sufficient_statistics(self, x: Any) -> Any:
        """u(x), shaped like η, with the leading axes of `x` broadcast against the batch.

        >>> print(*gj.Normal(0, 1).sufficient_statistics([2, 3]))
        [2. 3.] [4. 9.]
        """
        return self._compute_at("_statistics", x)

    def log_base_measure(self, x: Any) -> Array:
        """ln h(x), with the leading axes of `x` broadcast against the batch.

        >>> print(gj.Poisson(1).log_base_measure([2, -1]))
        [-0.6931    -inf]
        """
        return self._compute_at("_log_base_measure", x)

    def log_prob(self, x: Any) -> Array:
        """ln p(x), with the leading axes of `x` broadcast against the batch; -inf off the support.

        >>> print(gj.Gamma(1, 2.5).log_prob([0, -1]))
        [0.9163   -inf]
        """
        return self._compute_at("_log_prob_anywhere", x)

    def kl_divergence(self, q: Self) -> Array:
        """KL(self ‖ q) = E[ln self(x) - ln q(x)] for another member, of the broadcast batch shape.

        >>> print(gj.Normal([0, 1], 1).kl_divergence(gj.Normal(0, 1)))
        [0.  0.5]
        """
        if type(q) is not type(self) or self._sizes() != q._sizes():
            raise ValueError(f"q must be of the same family and size as {self!r}, got {q!r}.")
        return self._explained(compiled.kl_divergence(self, q), lambda: check_parameters(q))

    def sample(self, key: Array, sample_shape: int | tuple[int, ...] = ()) -> Any:
        """Independent draws, of shape `sample_shape + batch_shape` and then that of a point.

        Those of a continuous family are differentiable in its parameters.

        >>> gj.Dirichlet(np.ones((2, 3))).sample(jax.random.key(0), (5,)).shape
        (5, 2, 3)
        """
        return self._explained(compiled.sample(self, key, as_sample_shape(sample_shape)))

    @classmethod
    def from_natural(cls, eta: Any, **fixed: Any) -> Self:
        """The member with natural parameters `eta`. `fixed` are such as `trials=`.

        >>> gj.Normal.from_natural((1, -0.25))
        Normal(mean=2, variance=2)
        """
        return cls._convert("_from_natural", "eta", eta, fixed)

    @classmethod
    def from_mean_parameters(cls, m: Any, **fixed: Any) -> Self:
        """The member with E[u(x)] = `m`. Where that takes iterations, derivatives are implicit.

        >>> gj.Gamma.from_mean_parameters(gj.Gamma(3, 2).mean_parameters)
        Gamma(shape=3, rate=2)
        """
        return cls._convert("_from_mean_parameters", "m", m, fixed)

    @classmethod
    def from_data(
        cls, x: Any, weights: ArrayLike = None, observed: ArrayLike = None, **fixed: Any
    ) -> Self:
        """The member that maximises Σₙ weights[n] ln p(x[n]) over the observed n (PRML 2.228).

        Axis 0 of `x`, `weights` and `observed` is the sample. The axes that follow it, up to
        those of a point, are batch axes: weights (n, K) give K members, as in the M step of EM.

        >>> print(gj.Normal.from_data([1, 2, 6], weights=[[1, 0], [1, 0], [0, 1]]).mean)
        [1.5 6. ]
        """
        samples = Samples.of(x, cls.event_rank, weights, observed)
        arrays, options = cls._split(
            cls._fixed_for(samples, fixed), jax.tree.leaves(samples.x)[0].dtype
        )
        reason = (
            f"No {cls.__name__} maximises the likelihood. Each x must {cls._SUPPORT}; the weights "
            "must be non-negative and not all zero; and the data must vary and keep off the "
            "edge of the support."
        )
        outcome = compiled.from_data(cls, options, samples, arrays)
        return explained(outcome, lambda: samples.check(cls.event_rank), reason)

    # One member's calculations. The defaults need only what a new family defines; the built-in
    # families replace them by centred forms, in which large terms do not cancel.

    @classmethod
    def _natural_ranks(cls) -> Any:
        if cls._NATURAL_RANKS is not None:
            return cls._NATURAL_RANKS
        spec = cls.__dataclass_fields__["eta"]
        default: Any = spec.default
        return np.ndim(default) if spec.metadata.get("rank") is None else spec.metadata["rank"]

    def _natural(self) -> Any:
        return self.eta  # type: ignore[attr-defined]

    def _fixed(self) -> dict[str, Any]:
        """The parameters that η does not determine."""
        return {}

    @classmethod
    def _from_natural(cls, eta: Any, **fixed: Any) -> Self:
        return cls(eta=eta, **fixed)

    def _log_normalizer(self) -> Array:
        if type(self).log_partition is ExpFamily.log_partition:
            raise NotImplementedError(
                f"{type(self).__name__} must define log_partition(self, eta)."
            )
        return self.log_partition(self._natural())

    def _mean_parameters(self) -> Any:
        return jax.grad(self.log_partition)(self._natural())

    @classmethod
    def _from_mean_parameters(cls, m: Any, **fixed: Any) -> Self:
        start = jnp.broadcast_to(
            jnp.asarray(cls.__dataclass_fields__["eta"].default, m.dtype), m.shape
        )

        def likelihood(eta: Array) -> Array:
            member = astype(cls._from_natural(eta.reshape(m.shape), **fixed), m.dtype)
            return poison(jnp.sum(eta * m.ravel()) - member._log_normalizer(), member._is_valid())

        eta = peak(likelihood, start.ravel())[0]
        return cls._from_natural(eta.reshape(m.shape), **fixed)

    @classmethod
    def _estimate(cls, x: Any, weights: Array, **fixed: Any) -> Self:
        statistics = jax.vmap(cls._any_member(first_sample(x), **fixed).u)(x)
        return cls._from_mean_parameters(
            jax.tree.map(lambda s: average(s, weights), statistics), **fixed
        )

    @classmethod
    def _any_member(cls, x: Any, **fixed: Any) -> Self:
        """Some member whose points are shaped like `x`, to ask for u and the support."""
        if cls._NATURAL_RANKS is None:
            return cls(**fixed)
        # Neither depends on a built-in family's parameters, beyond their sizes.
        size = jax.tree.leaves(x)[0].shape[:1]
        specs = {name: cls.__dataclass_fields__[name].metadata["rank"] for name in cls._leaf_names}
        return cls(
            **{
                n: jnp.eye(*size) if r == 2 else jnp.full(size * r, 1.0 + sum(size))
                for n, r in specs.items()
            }
        )

    def _fisher(self) -> Array:
        eta, unravel = ravel_pytree(self._natural())
        check_fits(
            "The Fisher information", (len(eta), len(eta)), eta.dtype, 3, "Use fewer dimensions."
        )

        def mean_parameters(eta: Array) -> Array:
            return ravel_pytree(self._with_natural(unravel(eta))._mean_parameters())[0]

        return jax.jacfwd(mean_parameters)(eta)

    def _with_natural(self, eta: Any) -> Self:
        if "eta" in self.__dataclass_fields__:
            return self.replace(eta=eta)
        return self._from_natural(eta, **self._fixed())

    def _in_support(self, x: Any) -> Array:
        return self.log_h(x) > -jnp.inf

    def _inside_point(self, x: Any) -> Any:
        """A point shaped like `x` at which the density and its derivatives are finite."""
        return jax.lax.stop_gradient(x)

    def _on_support(self, function: Callable[[Any], Array], x: Any) -> Array:
        inside = self._in_support(x)
        safe = jax.tree.map(lambda a, b: jnp.where(inside, a, b), x, self._inside_point(x))
        return jnp.where(inside, function(safe), -jnp.inf)

    def _statistics(self, x: Any) -> Any:
        return poison(self.u(x), self._in_support(x))

    def _log_base_measure(self, x: Any) -> Array:
        return self._on_support(self.log_h, x)

    def _log_prob_anywhere(self, x: Any) -> Array:
        return self._on_support(self._log_prob, x)

    def _log_prob(self, x: Any) -> Array:
        statistics = jax.tree.map(lambda s: jnp.where(self._in_support(x), s, 0), self.u(x))
        return self.log_h(x) + _inner(self._natural(), statistics) - self._log_normalizer()

    def _kl_divergence(self, q: Self) -> Array:
        gap = jax.tree.map(jnp.subtract, self._natural(), q._natural())
        return q._log_normalizer() - self._log_normalizer() + _inner(gap, self._mean_parameters())

    def _sample(self, key: Array, shape: tuple[int, ...]) -> Any:
        """Draws for the whole batch at once; `shape` ends with the batch shape."""
        raise NotImplementedError(
            f"{type(self).__name__} has no sampler: u, h and g do not give one."
        )

    def _mean(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no mean; see mean_parameters.")

    def _variance(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no variance; see fisher().")

    def _entropy(self) -> Array:
        raise NotImplementedError(f"{type(self).__name__} has no entropy, which needs E[ln h].")

    def _is_valid(self) -> Array:
        return in_domain(self)

    # Input handling.

    def _sizes(self) -> tuple[int, ...]:
        """The length of every axis of a point, and any other size that members must share."""
        return ()

    def _check_points(self, x: Any, dtype: np.dtype) -> None:
        for part, rank in zip(jax.tree.leaves(x), jax.tree.leaves(self.event_rank), strict=True):
            expected = self._sizes()[:1] * rank
            if expected and part.shape[-rank:] != expected:
                sizes = ", ".join(map(str, expected))
                raise ValueError(
                    f"x must have shape (..., {sizes}), got {part.shape}. Batch axes come first."
                )

    def _explained(
        self, outcome: tuple[Any, Array], check: Callable[[], None] = lambda: None
    ) -> Any:
        def check_inputs() -> None:
            check_parameters(self)
            check()

        reason = (
            f"This {type(self).__name__} has no such value: a parameter is degenerate (a zero "
            "variance, a singular matrix), two members differ in their trials, or an x does not "
            f"{self._SUPPORT}."
        )
        return explained(outcome, check_inputs, reason)

    def _compute(self, method: str) -> Any:
        return self._explained(compiled.compute(method, self))

    def _compute_at(self, method: str, x: Any) -> Any:
        dtype = float_type(
            *parts_of("x", x, self.event_rank), default=float_type(*jax.tree.leaves(self))
        )
        points = as_parts("x", x, self.event_rank)
        self._check_points(points, dtype)
        outcome = compiled.compute_at(
            method, self, jax.tree.map(lambda part: cast(part, dtype), points)
        )
        return self._explained(outcome, lambda: _check_numbers("x", points))

    @classmethod
    def _convert(cls, method: str, name: str, value: Any, fixed: dict[str, Any]) -> Self:
        ranks = cls._natural_ranks()
        dtype = float_type(*parts_of(name, value, ranks))
        parts = jax.tree.map(lambda part: cast(part, dtype), as_parts(name, value, ranks))
        arrays, options = cls._split(fixed, dtype)
        kind = "natural" if name == "eta" else "mean"
        reason = (
            f"No {cls.__name__} has these {kind} parameters: {name} is outside their domain. "
            "The family's docstring defines η and u."
        )
        return explained(
            compiled.convert(cls, method, options, parts, arrays),
            lambda: _check_numbers(name, parts),
            reason,
        )

    @classmethod
    def _fixed_for(cls, samples: Samples, fixed: dict[str, Any]) -> dict[str, Any]:
        """`fixed`, checked against the data and completed from them."""
        return fixed

    @classmethod
    def _split(
        cls, fixed: dict[str, Any], dtype: np.dtype
    ) -> tuple[dict[str, Any], tuple[Any, ...]]:
        """The fixed parameters that are arrays, and those that are static."""
        static = {name: fixed[name] for name in (*cls._static_names, "classes") if name in fixed}
        arrays = {
            name: as_floats(name, value, dtype)
            for name, value in fixed.items()
            if name not in static
        }
        for name, value in arrays.items():
            spec = cls.__dataclass_fields__.get(name)
            if spec is not None and (domain := spec.metadata.get("domain")):
                check_domain(name, value, domain)
        return arrays, tuple(static.items())


def _inner(eta: Any, statistics: Any) -> Array:
    return add_up(term.sum() for term in jax.tree.leaves(jax.tree.map(times_log, eta, statistics)))


def _check_numbers(name: str, parts: Any) -> None:
    for part in jax.tree.leaves(parts):
        check_domain(name, part, NOT_NAN)
