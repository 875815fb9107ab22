"""State-space models and linear-time GPs."""

import jax
import jax.numpy as jnp
import numpy as np

import gaussjax as gj
from benchmarks.gp import after_importing
from benchmarks.harness import OURS, Row, jitted


def simulated(states, sensors, steps, batch=()):
    """(A, Q, H, R), and y from that model with a standard normal start."""

    def make(rng):
        A = 0.98 * np.linalg.qr(rng.normal(size=(states, states)))[0]
        H = rng.normal(size=(sensors, states))
        x, y = rng.normal(size=(*batch, states)), rng.normal(size=(*batch, steps, sensors))
        for t in range(steps):
            y[..., t, :] += x @ H.T
            x = x @ A.T + 0.1**0.5 * rng.normal(size=x.shape)
        return (A, 0.1 * np.eye(states), H, np.eye(sensors)), y

    return make


def our_model(theta):
    A, Q, H, R = theta
    initial = gj.MVN(0, gj.Isotropic(1, len(A)))
    return gj.StateSpace(initial, gj.LinearGaussian(A, Q), gj.LinearGaussian(H, R))


def our_likelihood(theta, y):
    return our_model(theta).log_marginal_likelihood(y)


def our_smoother(theta, y):
    states = our_model(theta).smooth(y)
    return states.mean, states.covariance


def dynamax_call(name, theta, y):
    from dynamax.linear_gaussian_ssm import inference

    size = len(theta[0])
    params = inference.make_lgssm_params(jnp.zeros(size), jnp.eye(size), *theta)
    return getattr(inference, name)(params, y)


def dynamax_likelihood(theta, y):
    return dynamax_call("lgssm_filter", theta, y).marginal_loglik


def dynamax_smoother(theta, y):
    states = dynamax_call("lgssm_smoother", theta, y)
    return states.smoothed_means, states.smoothed_covariances


def cuthbert_filter(theta, y):
    import cuthbert
    from cuthbert.gaussian import kalman

    A, Q, H, R = theta
    size, roots = len(A), [jnp.linalg.cholesky(a) for a in (Q, R)]

    def moves(inputs):
        # Its first observation comes after a transition, so that one is the identity.
        first = inputs[0] == 0
        return jnp.where(first, jnp.eye(size), A), jnp.zeros(size), jnp.where(first, 0, roots[0])

    def sees(inputs):
        return H, jnp.zeros(len(H)), roots[1], inputs[1]

    model = kalman.build_filter(jnp.zeros(size), jnp.eye(size), moves, sees)
    states = cuthbert.filter(model, (jnp.arange(len(y)), y), model.init_prepare())
    return states, kalman.build_smoother(moves)


def cuthbert_likelihood(theta, y):
    return cuthbert_filter(theta, y)[0].log_normalizing_constant[-1]


def cuthbert_smoother(theta, y):
    import cuthbert

    filtered, smoother = cuthbert_filter(theta, y)
    states = cuthbert.smoother(smoother, filtered)
    return states.mean[1:], states.chol_cov[1:] @ states.chol_cov[1:].mT


def statsmodels_likelihood(theta, y):
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    A, Q, H, R = theta
    model = KalmanFilter(
        len(H), len(A), transition=A, state_cov=Q, design=H, obs_cov=R, selection=np.eye(len(A))
    )
    model.bind(y)
    model.initialize_known(np.zeros(len(A)), np.eye(len(A)))
    return model.loglike


def compiled(function, transform=lambda f: f):
    return lambda theta, y: jitted(transform(function), theta, y)


def jax_contenders(functions, transform=lambda f: f):
    ours, *peers = (compiled(function, transform) for function in functions)
    named = zip(("dynamax", "cuthbert"), peers, strict=False)
    return {OURS: ours} | {name: after_importing(name, peer) for name, peer in named}


LIKELIHOODS = our_likelihood, dynamax_likelihood, cuthbert_likelihood
SMOOTHERS = our_smoother, dynamax_smoother, cuthbert_smoother


def row(kind, contenders, states, sensors, target, steps=100_000, batch=(), **options):
    title = f"{kind}, T={steps:,}, {states} states, {sensors} observed"
    data = simulated(states, sensors, steps, batch)
    # dynamax adds 1e-9 to the matrices that it factorises.
    return Row(
        f"kalman-{kind}-{states}",
        title,
        data,
        contenders,
        target,
        tolerance=1e-5,
        most_rounds=2,
        **options,
    )


def symmetric_parts(slopes):
    A, Q, H, R = slopes
    return A, Q + Q.T, H, R + R.T


def series_data(rng):
    t = np.sort(rng.uniform(0, 1e4, 1_000_000))
    return (np.array(2.0), np.array(1.3), np.array(0.1)), (
        t,
        np.sin(t) + 0.3 * rng.normal(size=len(t)),
    )


def our_matern(theta, data):
    return gj.MarkovGP(gj.kernels.Matern32(*theta[:2]), theta[2]).log_marginal_likelihood(*data)


def tinygp_matern(theta, data):
    import tinygp

    kernel = tinygp.kernels.quasisep.Matern32(theta[0], jnp.sqrt(theta[1]))
    gp = tinygp.GaussianProcess(kernel, data[0], diag=theta[2], assume_sorted=True)
    return gp.log_probability(data[1])


def celerite_matern(theta, data):
    import celerite2

    term = celerite2.terms.Matern32Term(sigma=theta[1] ** 0.5, rho=theta[0], eps=1e-4)
    return lambda: celerite2.GaussianProcess(term, data[0], diag=theta[2]).log_likelihood(data[1])


def matern_contenders(transform=lambda f: f):
    tinygp = after_importing("tinygp", compiled(tinygp_matern, transform))
    return {OURS: compiled(our_matern, transform), "tinygp": tinygp}


SIZES = (2, 1), (4, 2), (8, 3)
ROWS = [
    *(
        row(
            "likelihood",
            jax_contenders(LIKELIHOODS) | {"statsmodels": statsmodels_likelihood},
            *size,
            target,
        )
        for size, target in zip(SIZES, (6, 3, 1.2), strict=True)
    ),
    *(
        row(
            "gradient",
            jax_contenders(LIKELIHOODS[:2], jax.grad),
            *size,
            target,
            summarise=symmetric_parts,
        )
        for size, target in zip(SIZES, (25, 8, 3), strict=True)
    ),
    *(row("smoother", jax_contenders(SMOOTHERS), *size, 3) for size in SIZES[:2]),
    row(
        "batch",
        jax_contenders(LIKELIHOODS, lambda f: jax.vmap(f, (None, 0))),
        4,
        2,
        3,
        1000,
        (1000,),
    ),
    *(
        row(kind, jax_contenders(functions[:2]), states, states // 4, 1, 2000)
        for states in (16, 64)
        for kind, functions in [("likelihood", LIKELIHOODS), ("smoother", SMOOTHERS)]
    ),
    Row(
        "markov-likelihood",
        "Matérn-3/2 likelihood, n=1,000,000",
        series_data,
        matern_contenders() | {"celerite2": celerite_matern},
        target=2,
        tolerance=1e-6,
        most_rounds=3,
    ),
    Row(
        "markov-gradient",
        "its gradient",
        series_data,
        matern_contenders(jax.grad),
        10,
        tolerance=1e-6,
        most_rounds=1,
    ),
]
