"""Kernels and models, against textbook formulas."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular

import gaussjax as gj
from benchmarks.survey.case import surveyed
from benchmarks.survey.gaussians import log_prob, masked, posterior, solve, zeroed

SIZES = 11, 700


def gram(theta, X, Z):
    squares = 3 * (((X[:, None] - Z) / theta[0]) ** 2).sum(-1)
    r = jnp.sqrt(jnp.maximum(squares, 1e-30))
    return theta[1] * (1 + r) * jnp.exp(-r)


def covariance(theta, X):
    return gram(theta, X, X) + theta[2] * jnp.eye(len(X), dtype=X.dtype)


def factorised(theta, X, y, seen):
    lower = jnp.linalg.cholesky(masked(covariance(theta, X), seen))
    return theta, X, seen, lower, cho_solve((lower, True), zeroed(y, seen))


def predicted(Z, fit, joint=False):
    theta, X, seen, lower, weights = fit
    cross = zeroed(gram(theta, Z, X), seen)
    whitened = solve_triangular(lower, cross.T, lower=True)
    if joint:
        return cross @ weights, gram(theta, Z, Z) - whitened.T @ whitened
    return cross @ weights, theta[1] + theta[2] - (whitened**2).sum(0)


def regression(c, inputs=3):
    theta = tuple(map(c.array, (0.9, 1.2, 0.3)))
    kernel, X = gj.kernels.Matern32(*theta[:2]), c.normal(c.size, inputs)
    return theta, kernel, (X, np.sin(X.sum(1)) + c.normal(c.size) / 3, c.mask(c.size))


def new_points(c, inputs=3):
    return c.normal(min(c.size, 3000) // 2, inputs)


def evidence(model, *data):
    return model.log_marginal_likelihood(*data)


def condition(model, *data):
    return model.condition(*data)


def predict(Z, post):
    return post.predict(Z)


@surveyed("kernel", SIZES)
def _(c):
    theta, kernel, (X, *_) = regression(c)
    return (lambda k, X: k(X), kernel, X), (lambda t, X: gram(t, X, X), theta, X)


@surveyed("kernel.sum_of_products", SIZES)
def _(c):
    def textbook(t, X):
        sines = (jnp.sin(jnp.pi * (X[:, None] - X) / t[2]) ** 2).sum(-1)
        return gram(t, X, X) * t[1] * jnp.exp(-2 * sines / t[0] ** 2) + t[1] * X @ X.T

    theta, kernel, (X, *_) = regression(c)
    periodic = gj.kernels.Periodic(*theta[:2], period=theta[2])
    return (lambda k, X: k(X), kernel * periodic + gj.kernels.Linear(theta[1]), X), (
        textbook,
        theta,
        X,
    )


@surveyed("GP.log_marginal_likelihood", SIZES, masks=True)
def _(c):
    theta, kernel, data = regression(c)
    return (evidence, gj.GP(kernel, theta[2]), *data), (
        lambda t, X, y, seen: log_prob((0 * y, covariance(t, X)), y, seen),
        theta,
        *data,
    )


@surveyed("GP.condition", SIZES, masks=True)
def _(c):
    theta, kernel, data = regression(c)
    ours = lambda *a: condition(*a).weights, gj.GP(kernel, theta[2]), *data
    return ours, (lambda *a: factorised(*a)[-1], theta, *data)


def on_posterior(name, ours, textbook, **options):
    @surveyed(f"GP.{name}", SIZES, masks=True, **options)
    def _(c):
        (theta, kernel, data), Z = regression(c), new_points(c)
        post = gj.GP(kernel, theta[2]).condition(*data)
        return (ours, Z, post), textbook and (textbook, Z, jax.jit(factorised)(theta, *data))


@surveyed("GP.leave_one_out", SIZES, masks=True)
def _(c):
    def ours(gp, *data):
        return gp.condition(*data).leave_one_out().variance

    def textbook(*data):
        lower = factorised(*data)[3]
        return 1 / jnp.diag(cho_solve((lower, True), jnp.eye(len(lower), dtype=lower.dtype)))

    theta, kernel, data = regression(c)
    return (ours, gj.GP(kernel, theta[2]), *data), (textbook, theta, *data)


NO_GRADIENT = {"interfaces": ("eager", "jit", "vmap")}
on_posterior("predict", predict, predicted)
on_posterior("joint", lambda Z, post: post.joint(Z), lambda *a: predicted(*a, joint=True))
on_posterior(
    "update",
    lambda Z, post: post.update(Z, Z[:, 0]).weights,
    None,
    interfaces=("jit", "vmap", "grad"),
)
on_posterior(
    "sample_function",
    lambda Z, post: post.sample_function(jax.random.key(0))(Z),
    None,
    interfaces=("jit", "vmap", "grad"),
)


@surveyed("GP.trend", SIZES)
def _(c):
    def textbook(theta, X, y):
        C, H = covariance(theta, X), jnp.column_stack([jnp.ones_like(y), X])
        solved = solve(C, H)
        fitted = H @ solve(H.T @ solved, y @ solved)
        return log_prob((fitted, C), y) - jnp.linalg.slogdet(H.T @ solved / 2 / jnp.pi)[1] / 2

    theta, kernel, (X, y, _) = regression(c)
    return (evidence, gj.GP(kernel, theta[2], gj.LinearTrend()), X, y), (textbook, theta, X, y)


@surveyed("kernel_ridge", SIZES, masks=True)
def _(c):
    def ours(kernel, penalty, X, y, seen):
        return gj.kernel_ridge(kernel, X, y, penalty, observed=seen).weights

    theta, kernel, data = regression(c)
    return (ours, kernel, theta[2], *data), (lambda *a: factorised(*a)[-1], theta, *data)


@surveyed("SparseGP.log_marginal_likelihood", (23, 9000), masks=True)
def _(c):
    def textbook(theta, Z, X, y, seen):
        y, count = zeroed(y, seen), len(y) if seen is None else seen.sum(dtype=y.dtype)
        lower = jnp.linalg.cholesky(gram(theta, Z, Z))
        A = solve_triangular(lower, zeroed(gram(theta, Z, X), seen), lower=True) / theta[2] ** 0.5
        outer = A @ A.T
        inner = jnp.linalg.cholesky(outer + jnp.eye(len(Z), dtype=y.dtype))
        squares = y @ y - (solve_triangular(inner, A @ y, lower=True) ** 2).sum() + count * theta[1]
        log_det = count * jnp.log(2 * jnp.pi * theta[2]) + 2 * jnp.log(jnp.diag(inner)).sum()
        return -(log_det + squares / theta[2] - jnp.trace(outer)) / 2

    (theta, kernel, data), Z = regression(c), c.normal(int(c.size**0.5), 3)
    return (evidence, gj.SparseGP(kernel, Z, theta[2]), *data), (textbook, theta, Z, *data)


@surveyed("SparseGP.predict", (23, 9000), masks=True)
def _(c):
    (theta, kernel, data), Z = regression(c), c.normal(int(c.size**0.5), 3)
    return (predict, new_points(c), gj.SparseGP(kernel, Z, theta[2]).condition(*data)), None


@surveyed("MarkovGP.log_marginal_likelihood", (31, 40_000), masks=True)
def _(c):
    def textbook(theta, X, y, seen):
        rate, order = 3**0.5 / theta[0], jnp.argsort(X[:, 0])
        gaps = jnp.diff(X[order, 0], append=X.max())
        moves = jnp.exp(-rate * gaps) * jnp.array(
            [[1 + rate * gaps, gaps], [-(rate**2) * gaps, 1 - rate * gaps]]
        )
        start = theta[1] * jnp.diag(jnp.array([1, rate**2]))
        sensor = jnp.eye(1, 2, dtype=y.dtype), theta[2].reshape(1, 1)

        def step(state, inputs):
            A, y, seen = inputs
            return kalman_step((A, start - A @ start @ A.T, *sensor), state, y, seen)[:2]

        inputs = (
            moves.transpose(2, 0, 1),
            y[order, None],
            None if seen is None else seen[order, None],
        )
        return lax.scan(step, (jnp.zeros(2, y.dtype), start), inputs)[1].sum()

    theta, kernel, (X, *rest) = regression(c, 1)
    data = np.sort(X, 0) * c.size / 100, *rest
    return (evidence, gj.MarkovGP(kernel, theta[2]), *data), (textbook, theta, *data)


@surveyed("MarkovGP.predict", (31, 40_000), masks=True)
def _(c):
    theta, kernel, data = regression(c, 1)
    return (predict, new_points(c, 1), gj.MarkovGP(kernel, theta[2]).condition(*data)), None


def newton(step, start):
    """Eight steps, of which the derivative passes through the last."""
    return step(lax.stop_gradient(lax.fori_loop(0, 7, lambda _, x: step(x)[0], start)))


def logistic(f, y, seen):
    chance = jax.nn.sigmoid(f)
    terms = jax.nn.log_sigmoid((2 * y - 1) * f), y - chance, chance * (1 - chance)
    return [zeroed(term, seen) for term in terms]


def labelled(c):
    theta, kernel, (X, y, seen) = regression(c)
    return theta, kernel, (X, c.array(y > 0), seen)


@surveyed("LatentGP.log_marginal_likelihood", SIZES, masks=True)
def _(c):
    def textbook(theta, X, y, seen):
        K = gram(theta, X, X)

        def step(f):
            _, slope, weights = logistic(f, y, seen)
            roots, pull = jnp.sqrt(weights + 1e-30), weights * f + slope
            lower = jnp.linalg.cholesky(jnp.eye(len(y), dtype=y.dtype) + roots[:, None] * K * roots)
            a = pull - roots * cho_solve((lower, True), roots * (K @ pull))
            return K @ a, a, lower

        f, a, lower = step(newton(step, jnp.zeros_like(y))[0])
        return logistic(f, y, seen)[0].sum() - a @ f / 2 - jnp.log(jnp.diag(lower)).sum()

    theta, kernel, data = labelled(c)
    return (evidence, gj.LatentGP(kernel), *data), (textbook, theta, *data)


@surveyed("LatentGP.predict", SIZES, masks=True)
def _(c):
    _, kernel, data = labelled(c)
    return (predict, new_points(c), gj.LatentGP(kernel).condition(*data)), None


@surveyed("LatentGP.multiclass", (11, 300), masks=True)
def _(c):
    _, kernel, (X, y, seen) = regression(c)
    gp = gj.LatentGP(kernel, gj.Categorical, classes=3)
    return (evidence, gp, X, c.array(np.digitize(y, [-0.4, 0.4])), seen), None


@surveyed("BayesianGLM.condition", (31, 40_000), masks=True)
def _(c):
    def textbook(mean, X, y, seen):
        def step(w):
            _, slope, weights = logistic(X @ w, y, seen)
            precision = jnp.eye(3, dtype=y.dtype) + X.T @ (weights[:, None] * X)
            return w + solve(precision, slope @ X - w + mean), jnp.linalg.inv(precision)

        return newton(step, mean)

    data, mean = labelled(c)[2], c.normal(3) / 9
    glm = gj.BayesianGLM(gj.MVN(mean, gj.Isotropic(1, 3)))
    return (lambda *a: condition(*a).weights, glm, *data), (textbook, mean, *data)


def skewed(z):
    return (z - jnp.exp(z)).sum() - (z.sum() - 1) ** 2 / len(z)


@surveyed("laplace", (3, 150), interfaces=("eager", "jit", "vmap"))
def _(c):
    def step(z):
        precision = -jax.hessian(skewed)(z)
        return z + solve(precision, jax.grad(skewed)(z)), precision

    start = c.normal(c.size) / 3
    return (lambda z: gj.laplace(skewed, z), start), (lambda z: newton(step, z), start)


@surveyed("gls", (31, 200_000))
def _(c):
    def textbook(X, y, variances):
        q, r = jnp.linalg.qr(X / jnp.sqrt(variances)[:, None])
        inverse = solve_triangular(r, jnp.eye(len(r), dtype=r.dtype))
        return inverse @ (y / jnp.sqrt(variances) @ q), inverse @ inverse.T

    X, y, variances = c.normal(c.size, 13), c.normal(c.size), c.positive(c.size)
    ours = lambda *a: gj.gls(*a).coefficients, X, y, gj.Diagonal(variances)
    return ours, (textbook, X, y, variances)


def grouped(c):
    factors = (c.rng.integers(levels, size=c.size) for levels in (c.size // 5, int(c.size**0.5)))
    effects = [gj.RandomEffect(groups, c.array(1)) for groups in factors]
    return gj.MixedModel(effects, c.array(1)), *regression(c)[2]


@surveyed("MixedModel.log_marginal_likelihood", (45, 20_000), masks=True)
def _(c):
    return (evidence, *grouped(c)), None


@surveyed("MixedModel.random_effects", (45, 20_000), masks=True, interfaces=("jit", "vmap", "grad"))
def _(c):
    return (lambda *a: condition(*a).random_effects, *grouped(c)), None


def kalman_step(theta, state, y, seen):
    A, Q, H, R = theta
    mean, spread = now = posterior(state, H, R, y, seen)
    density = log_prob((H @ state[0], H @ state[1] @ H.T + R), y, seen)
    return (A @ mean, A @ spread @ A.T + Q), density, now


def kalman_filter(theta, y, seen):
    def step(state, data):
        following, *results = kalman_step(theta, state, *data)
        return following, (*results, following)

    size = len(theta[0])
    return lax.scan(step, (jnp.zeros(size, y.dtype), jnp.eye(size, dtype=y.dtype)), (y, seen))[1]


def kalman_smoother(theta, y, seen):
    def step(later, stored):
        now, following = stored
        gain = solve(following[1], theta[0] @ now[1]).T
        mean = now[0] + gain @ (later[0] - following[0])
        return ((mean, now[1] + gain @ (later[1] - following[1]) @ gain.T),) * 2

    stored = kalman_filter(theta, y, seen)[1:]
    return lax.scan(step, jax.tree.map(lambda x: x[-1], stored[1]), stored, reverse=True)[1]


def state_space(c, states):
    sensors = (states + 1) // 2
    moves = c.array(0.9 * np.linalg.qr(c.normal(states, states))[0])
    theta = moves, c.definite(states), c.normal(sensors, states), c.definite(sensors)
    initial = gj.MVN(0, gj.Isotropic(c.array(1), states))
    model = gj.StateSpace(initial, gj.LinearGaussian(*theta[:2]), gj.LinearGaussian(*theta[2:]))
    return theta, model, (c.normal(c.size, sensors), c.mask(c.size, sensors))


def on_series(name, ours, textbook, states=3, **options):
    @surveyed(f"StateSpace.{name}", (37, 21_000 // states), masks=True, **options)
    def _(c):
        theta, model, data = state_space(c, states)
        return (ours, model, *data), textbook and (textbook, theta, *data)


for size in 3, 11:
    on_series(f"likelihood_{size}", evidence, lambda *a: kalman_filter(*a)[0].sum(), size)
    on_series(f"smooth_{size}", gj.StateSpace.smooth, kalman_smoother, size, **NO_GRADIENT)
on_series("filter", gj.StateSpace.filter, lambda *a: kalman_filter(*a)[1], **NO_GRADIENT)
on_series("forecast", lambda m, y, seen: m.forecast(y, 9, seen), None, **NO_GRADIENT)


@surveyed("StateSpace.sample_posterior", (37, 7000), masks=True, **NO_GRADIENT)
def _(c):
    _, model, data = state_space(c, 3)
    return (gj.StateSpace.sample_posterior, model, c.key, *data), None


@surveyed("StateSpace.step", (3, 30), masks=True, **NO_GRADIENT)
def _(c):
    theta, model, (y, seen) = state_space(c, c.size)
    data = y[0], None if seen is None else seen[0]
    state = kalman_step(theta, (0 * theta[0][0], c.array(np.eye(c.size))), *data)[0]
    ours = lambda m, *a: m.step(*a).state, model, model.step(None, *data), *data
    return ours, (lambda *a: kalman_step(*a)[2], theta, state, *data)
