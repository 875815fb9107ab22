"""BLUPs and predictions from a mixed model."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gaussjax._batching import lifted
from gaussjax._checks import REAL, ArrayLike, as_floats, check_domain, explained, flagged, poison
from gaussjax._conditioning import hide
from gaussjax._flat import FlatPrior
from gaussjax._linalg import all_finite, diagonal, dot, inner, map_rows, matmul
from gaussjax._newton import with_value
from gaussjax._pytree import Pytree, static
from gaussjax.distributions.mvn import MVN
from gaussjax.distributions.normal import Normal
from gaussjax.kernels.base import as_points, narrow_points
from gaussjax.linear.effects import as_codes
from gaussjax.linear.elimination import Equations, Rows, Solution


class Estimates(Pytree):
    """One batch member's solution, for the design X P.

    `solution` has a column for each of its columns, and last one for y - X β̂. `flat` is in units
    of the noise.
    """

    solution: Solution
    preconditioner: Array
    flat: FlatPrior
    coefficients: Array
    noise_variance: Array
    covariances: tuple[Array, ...]

    def uncertainty(self, design: Array) -> Array:
        return jnp.sqrt(self.noise_variance) * self.flat.uncertainty(design)

    def moments(self, equations: Equations, X: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """The mean of X β + Z u, its variance given β, and what not knowing β adds."""

        def at(part: Any) -> tuple[Array, Array, Array]:
            X, rows = part
            fitted = equations.fitted(rows, self.solution)
            unknown = self.uncertainty(matmul(X, self.preconditioner) - fitted[:, :-1])
            known = self.noise_variance * equations.variances(rows)
            return inner(self.coefficients, X) + fitted[:, -1], known, dot(unknown, unknown)

        return map_rows(at, (X, rows), X.shape[1] + equations.layout.size)


class MixedPosterior(Pytree):
    """A `MixedModel` given data. `fixed_effects` is the `MVN` of β.

    An effect's arrays are (..., levels), or (..., levels, k) if its covariance is a matrix.

    >>> model = gj.MixedModel([gj.RandomEffect([0, 0, 1, 1])], noise_variance=2)
    >>> posterior = model.condition(np.ones(4), [1, 3, 5, 7])
    >>> print(posterior.random_effects[0].mean, posterior.random_effects[0].variance)
    [-1.  1.] [0.75 0.75]
    >>> print(posterior.conditional_variances[0])
    [0.5 0.5]
    """

    fixed_effects: MVN
    _equations: Equations
    _estimates: Estimates
    _has_design: tuple[bool, ...] = static()

    @property
    def random_effects(self) -> tuple[Normal, ...]:
        """For each effect, the BLUPs and Henderson's prediction error variances Var[û - u]."""
        return _random_effects(self)[0]

    @property
    def conditional_variances(self) -> tuple[Array, ...]:
        """For each effect, lme4's Var[u | y], which takes β as known and so is smaller."""
        return _random_effects(self)[1]

    def predict(self, X_new: ArrayLike, groups: Sequence[Any], designs: Any = None) -> Normal:
        """New observations (..., m) of X β + Z u + noise.

        `groups` holds codes (m,) for each effect, and `designs` their designs, or None where an
        effect has none. A code out of range, such as -1, is an unseen level: it adds nothing to
        the mean, and its whole variance.

        >>> model = gj.MixedModel([gj.RandomEffect([0, 0, 1, 1])], noise_variance=2)
        >>> forecast = model.condition(np.ones(4), [1, 3, 5, 7]).predict([1, 1], [[1, -1]])
        >>> print(forecast.mean, forecast.variance)
        [5. 4.] [2.75 4.  ]
        """
        return self._at(X_new, groups, designs, True)

    def predict_latent(
        self, X_new: ArrayLike, groups: Sequence[Any], designs: Any = None
    ) -> Normal:
        """`predict` without the noise."""
        return self._at(X_new, groups, designs, False)

    def _at(self, X_new: Any, groups: Any, designs: Any, noisy: bool) -> Normal:
        dtype, widths = self.fixed_effects.mean.dtype, self._equations.layout.widths
        X = narrow_points("X_new", as_points("X_new", X_new, self.fixed_effects.dim), dtype, None)
        count, designs = X.shape[-2], [None] * len(widths) if designs is None else list(designs)
        if len(groups) != len(widths) or tuple(d is not None for d in designs) != self._has_design:
            raise ValueError(
                f"groups must be a list of codes for each of the {len(widths)} effects, and "
                "designs a list with an array for each effect that has one and None for the others."
            )
        codes = [as_codes("groups", g) for g in groups]
        columns: list[Any] = [
            jnp.ones(count, dtype) if d is None else as_floats("designs", d, dtype) for d in designs
        ]
        for g, design, width in zip(codes, columns, widths, strict=True):
            if g.shape != (count,) or design.shape[:1] != (count,) or design.size != count * width:
                raise ValueError(
                    f"An effect's groups must be ({count},) and its design ({count}, {width}) for "
                    f"the rows of X_new, got {g.shape} and {design.shape}."
                )
        rows = Rows(codes, [d.reshape(count, k) for d, k in zip(columns, widths, strict=True)])
        reason = "A design is not finite, or `condition` failed under a trace."
        return explained(
            _predict(self, X, rows, noisy), lambda: check_domain("X_new", X, REAL), reason
        )


@jax.jit
@lifted()
def _random_effects(posterior: MixedPosterior) -> tuple[tuple[Normal, ...], tuple[Array, ...]]:
    estimates = posterior._estimates
    layout, dtype = posterior._equations.layout, estimates.coefficients.dtype
    effects, conditional = [], []
    for index, covariance in enumerate(estimates.covariances):
        levels, width = layout.levels[index], layout.widths[index]
        codes = jnp.repeat(jnp.arange(levels, dtype=jnp.int32), width)
        designs = [jnp.zeros((len(codes), k), dtype) for k in layout.widths]
        designs[index] = jnp.tile(jnp.eye(width, dtype=dtype), (levels, 1))
        rows = Rows([jnp.minimum(codes, q - 1) for q in layout.levels], designs)
        moments = estimates.moments(
            posterior._equations, jnp.zeros((len(codes), posterior.fixed_effects.dim), dtype), rows
        )
        # The root of a zero variance is lifted immeasurably, which must not show.
        varies = diagonal(jnp.atleast_2d(covariance)) != 0
        mean, known, unknown = (
            with_value(jax.lax.stop_gradient(hide(x, varies)), x).reshape(
                levels, *covariance.shape[:1]
            )
            for x in (moment.reshape(levels, width) for moment in moments)
        )
        effects.append(Normal(mean, known + unknown))
        conditional.append(known)
    return tuple(effects), tuple(conditional)


@functools.partial(flagged, static_argnums=3)
def _predict(posterior: MixedPosterior, X_new: Array, rows: Rows, noisy: bool) -> Normal:
    @lifted(X_new=2)
    def moments(equations: Equations, estimates: Estimates, X_new: Array) -> tuple[Array, Array]:
        codes, designs = [], []
        unseen_share = jnp.full(len(X_new), noisy, X_new.dtype)
        for g, design, levels, root in zip(
            *rows, equations.layout.levels, equations.roots, strict=True
        ):
            seen = (g >= 0) & (g < levels)
            own = hide(matmul(design, root), ~seen[:, None])
            unseen_share += dot(own, own)
            codes.append(hide(g, seen))
            designs.append(hide(design, seen[:, None]))
        mean, known, unknown = estimates.moments(equations, X_new, Rows(codes, designs))
        variance = known + unknown + estimates.noise_variance * unseen_share
        return poison((mean, variance), all_finite(X_new))

    return Normal(*moments(posterior._equations, posterior._estimates, X_new))
