"""`MVN` and `LinearGaussian`, against dense textbook formulas."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

import gaussjax as gj
from benchmarks.mvn import Textbook
from benchmarks.survey.case import surveyed

SIZES = 6, 350


def solve(matrix, columns):
    return cho_solve((jnp.linalg.cholesky(matrix), True), columns)


def masked(matrix, seen):
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return matrix if seen is None else jnp.where(seen & seen[:, None], matrix, identity)


def zeroed(values, seen):
    return values if seen is None else jnp.where(seen, values, 0)


def log_prob(p, x, seen=None):
    hidden = 0 if seen is None else (~seen).sum() * np.log(2 * np.pi) / 2
    return Textbook(zeroed(p[0], seen), masked(p[1], seen)).log_prob(zeroed(x, seen)) + hidden


def posterior(p, matrix, noise, y, seen=None):
    cross = zeroed(p[1] @ matrix.T, seen)
    gain = solve(masked(matrix @ cross + noise, seen), cross.T).T
    return p[0] + gain @ zeroed(y - matrix @ p[0], seen), p[1] - gain @ cross.T


def slope(p):
    half = len(p[0]) // 2
    return solve(p[1][:half, :half], p[1][:half, half:]).T


def condition(p, values):
    half, gain = len(values), slope(p)
    explained = gain @ p[1][:half, half:]
    return p[0][half:] + gain @ (values - p[0][:half]), p[1][half:, half:] - explained


def impute(p, x, seen):
    gain = solve(masked(p[1], seen), zeroed(p[1], seen).T).T
    return p[0] + gain @ zeroed(x - p[0], seen), p[1] - gain @ p[1]


def partial_correlation(p):
    identity = jnp.eye(len(p[0]), dtype=p[0].dtype)
    precision = solve(p[1], identity)
    units = jnp.sqrt(jnp.diag(precision))
    return 2 * identity - precision / units / units[:, None]


def product(p, q):
    identity = jnp.eye(len(p[0]), dtype=p[0].dtype)
    return posterior(p, identity, q[1], q[0]), log_prob((p[0], p[1] + q[1]), q[0])


def first_half(p):
    return list(range(p.dim // 2))


def points(c):
    return (c.normal(40, c.size),)


def other(c):
    return ((c.normal(c.size), c.definite(c.size)),)


def sensor(c):
    return c.normal(c.size // 2, c.size) / c.size**0.5, c.definite(c.size // 2)


def on_mvn(name, ours, textbook, arguments=lambda c: (), **options):
    @surveyed(name, SIZES, **options)
    def _(c):
        given = (*other(c), *arguments(c))
        built = [gj.MVN(*a) if isinstance(a, tuple) else a for a in given]
        return (ours, *built), (textbook, *given)


on_mvn(
    "MVN.log_prob", gj.MVN.log_prob, log_prob, lambda c: (*points(c), c.mask(c.size)), masks=True
)
on_mvn("MVN.mahalanobis", gj.MVN.mahalanobis, lambda p, x: Textbook(*p).quadratic(x) ** 0.5, points)
on_mvn(
    "MVN.sample",
    lambda p, key: p.sample(key, (40,)),
    lambda p, key: jax.random.multivariate_normal(key, *p, (40,), p[0].dtype),
    lambda c: (c.key,),
    compared=False,
)
on_mvn("MVN.entropy", gj.MVN.entropy, lambda p: len(p[0]) / 2 - log_prob(p, p[0]))
on_mvn(
    "MVN.kl_divergence",
    gj.MVN.kl_divergence,
    lambda p, q: Textbook(*p).kl_divergence(Textbook(*q)),
    other,
)
on_mvn("MVN.precision", lambda p: p.precision, lambda p: jnp.linalg.inv(p[1]))
on_mvn(
    "MVN.marginalize",
    lambda p: p.marginalize(keep=np.arange(0, p.dim, 2)),
    lambda p: (p[0][::2], p[1][::2, ::2]),
)
on_mvn(
    "MVN.condition",
    lambda p, x: p.condition(first_half(p), x),
    condition,
    lambda c: (c.normal(c.size // 2),),
)
on_mvn("MVN.impute", gj.MVN.impute, impute, lambda c: (c.normal(c.size), c.normal(c.size) > 0))
on_mvn(
    "MVN.regression",
    lambda p: ((f := p.regression(first_half(p))).matrix, f.noise.matrix),
    lambda p: (slope(p), condition(p, p[0][: len(p[0]) // 2])[1]),
)
on_mvn(
    "MVN.explained_covariance",
    lambda p: p.explained_covariance(first_half(p)),
    lambda p: slope(p) @ p[1][: len(p[0]) // 2, len(p[0]) // 2 :],
)
on_mvn("MVN.partial_correlation", gj.MVN.partial_correlation, partial_correlation)
on_mvn(
    "MVN.affine", gj.MVN.affine, lambda p, A: (A @ p[0], A @ p[1] @ A.T), lambda c: sensor(c)[:1]
)
on_mvn("MVN.product", gj.MVN.product, product, other)


@surveyed("LinearGaussian.marginal", SIZES)
def _(c):
    (p,), f = other(c), sensor(c)
    return (gj.LinearGaussian.marginal, gj.LinearGaussian(*f), gj.MVN(*p)), (
        lambda f, p: (f[0] @ p[0], f[0] @ p[1] @ f[0].T + f[1]),
        f,
        p,
    )


@surveyed("LinearGaussian.posterior", SIZES, masks=True)
def _(c):
    (p,), f, data = other(c), sensor(c), (c.normal(c.size // 2), c.mask(c.size // 2))
    ours = gj.LinearGaussian.posterior, gj.LinearGaussian(*f), gj.MVN(*p), *data
    return ours, (lambda f, p, *data: posterior(p, *f, *data), f, p, *data)


def structured(name, parts, build, dense):
    @surveyed(f"{name}.log_prob", (6, 600))
    def _(c):
        arrays, mean = parts(c), c.normal(c.size)
        ours = gj.MVN.log_prob, build(mean, *arrays), *points(c)
        return ours, (lambda p, x: log_prob((p[0], dense(*p[1])), x), (mean, arrays), ours[2])


def held_as(structure):
    return lambda mean, *arrays: gj.MVN(mean, structure(*arrays))


structured("Diagonal", lambda c: (c.positive(c.size),), held_as(gj.Diagonal), jnp.diag)
structured(
    "LowRank",
    lambda c: (c.normal(c.size, 3), c.positive(c.size)),
    held_as(gj.LowRank),
    lambda factor, diagonal: factor @ factor.T + jnp.diag(diagonal),
)
structured(
    "Kronecker", lambda c: (c.definite(3), c.definite(c.size // 3)), held_as(gj.Kronecker), jnp.kron
)
structured("Semidefinite", lambda c: (c.definite(c.size),), held_as(gj.Semidefinite), jnp.asarray)
structured("Precision", lambda c: (c.definite(c.size),), gj.MVN.from_precision, jnp.linalg.inv)
