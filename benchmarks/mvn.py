"""Multivariate normal rows. Every JAX contender starts from a mean and a covariance matrix."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

import gaussjax as gj
from benchmarks.harness import OURS, TEXTBOOK, Row, eager, jitted


def gaussians(rng, batch, d):
    factor = rng.normal(size=(*batch, d, d))
    return rng.normal(size=(*batch, d)), factor @ factor.mT / d + np.eye(d)


class Textbook:
    def __init__(self, mean, covariance):
        self.mean, self.lower = mean, jnp.linalg.cholesky(covariance)
        self.log_det = 2 * jnp.log(jnp.diagonal(self.lower, 0, -2, -1)).sum(-1)

    def quadratic(self, x):
        columns = (x - self.mean).T if self.lower.ndim == 2 else (x - self.mean)[..., None]
        squares = solve_triangular(self.lower, columns, lower=True) ** 2
        return squares.sum(0) if self.lower.ndim == 2 else squares.sum((-2, -1))

    def log_prob(self, x):
        return -(self.quadratic(x) + self.log_det + x.shape[-1] * jnp.log(2 * jnp.pi)) / 2

    def sample(self, key, shape):
        return self.mean + jax.random.normal(key, shape + self.mean.shape) @ self.lower.T

    def kl_divergence(self, q):
        trace = (solve_triangular(q.lower, self.lower, lower=True) ** 2).sum((-2, -1))
        return (trace - self.mean.shape[-1] + q.quadratic(self.mean) + q.log_det - self.log_det) / 2


def numpyro_family():
    from numpyro import distributions

    return (
        distributions.MultivariateNormal,
        lambda p, key, shape: p.sample(key, shape),
        distributions.kl_divergence,
    )


def distrax_family():
    import distrax

    return (
        lambda mean, covariance: distrax.MultivariateNormalTri(
            mean, jnp.linalg.cholesky(covariance)
        ),
        lambda p, key, shape: p.sample(seed=key, sample_shape=shape),
        lambda p, q: p.kl_divergence(q),
    )


def tfp_family():
    from tensorflow_probability.substrates.jax import distributions

    return (
        lambda mean, covariance: distributions.MultivariateNormalTriL(
            mean, jnp.linalg.cholesky(covariance)
        ),
        lambda p, key, shape: p.sample(shape, seed=key),
        distributions.kl_divergence,
    )


# Each gives a constructor, a sampler and a KL divergence.
FAMILIES = {
    OURS: lambda: (gj.MVN, gj.MVN.sample, gj.MVN.kl_divergence),
    TEXTBOOK: lambda: (Textbook, Textbook.sample, Textbook.kl_divergence),
    "NumPyro": numpyro_family,
    "distrax": distrax_family,
    "TFP": tfp_family,
}


def in_every_family(work):
    """Contenders that compile `work(build, sample, kl)`."""
    return {
        name: lambda *data, family=family: jitted(work(*family()), *data)
        for name, family in FAMILIES.items()
    }


def scipy_normal():
    from scipy.stats import multivariate_normal

    return multivariate_normal


def log_prob_row(count, d, target):
    def scipy(mean, covariance, x):
        frozen = scipy_normal()(mean, covariance)
        return lambda: frozen.logpdf(x)

    contenders = in_every_family(
        lambda build, *_: lambda mean, covariance, x: build(mean, covariance).log_prob(x)
    )
    contenders[f"{OURS} eager"] = lambda mean, covariance, x: eager(
        gj.MVN.log_prob, gj.MVN(mean, covariance), x
    )
    contenders["SciPy"] = scipy
    title = f"log_prob of {count:,} points, d={d}"
    return Row(
        f"mvn-log-prob-{d}",
        title,
        lambda rng: (*gaussians(rng, (), d), rng.normal(size=(count, d))),
        contenders,
        target,
    )


def condition_row(count, d, target):
    half = d // 2

    def moments(p, values):
        q = p.condition(list(range(half, d)), values)
        return q.mean, q.covariance

    def ours(mean, covariance, values):
        return moments(gj.MVN(mean, covariance), values)

    def textbook(mean, covariance, values):
        cross = covariance[half:, :half]
        slope = cho_solve((jnp.linalg.cholesky(covariance[half:, half:]), True), cross).T
        return mean[:half] + slope @ (values - mean[half:]), covariance[
            :half, :half
        ] - slope @ cross

    contenders = {
        OURS: lambda *data: jitted(ours, *data),
        f"{OURS} vmap": lambda *data: jitted(jax.vmap(ours), *data),
        f"{OURS} eager": lambda mean, covariance, values: eager(
            moments, gj.MVN(mean, covariance), values
        ),
        TEXTBOOK: lambda *data: jitted(jax.vmap(textbook), *data),
    }
    title = f"condition {count:,} MVNs of d={d} on half"
    return Row(
        f"mvn-condition-{d}",
        title,
        lambda rng: (*gaussians(rng, (count,), d), rng.normal(size=(count, half))),
        contenders,
        target,
    )


def sample_row(count, d):
    def keyed(family):
        build, sample, _ = family()
        return lambda key, mean, covariance: sample(build(mean, covariance), key, (count,))

    def scipy(mean, covariance):
        normal = scipy_normal()
        return lambda: normal.rvs(mean, covariance, size=count)

    contenders = {
        name: lambda *data, family=family: jitted(keyed(family), jax.random.key(0), *data)
        for name, family in FAMILIES.items()
    }
    contenders["SciPy"] = scipy
    return Row(
        f"mvn-sample-{d}",
        f"{count:,} samples, d={d}",
        lambda rng: gaussians(rng, (), d),
        contenders,
        tolerance=0.02,
        summarise=lambda draws: (np.var(draws, axis=0).mean(), np.square(draws).mean()),
    )


def kl_row(batch, d):
    contenders = in_every_family(lambda build, _, kl: lambda p, q: kl(build(*p), build(*q)))
    title = f"KL divergence, batch {batch}, d={d}"
    return Row(
        f"mvn-kl-{d}",
        title,
        lambda rng: (gaussians(rng, batch, d), gaussians(rng, batch, d)),
        contenders,
    )


def marginal_row(batch, d):
    keep = np.arange(0, d, 2)

    def by_hand(build, *_):
        return lambda mean, covariance, x: build(
            mean[..., keep], covariance[..., keep[:, None], keep]
        ).log_prob(x)

    def ours(mean, covariance, x):
        return gj.MVN(mean, covariance).marginalize(keep=keep).log_prob(x)

    def scipy(mean, covariance, x):
        normal = scipy_normal()
        return lambda: normal.logpdf(x, mean[keep], covariance[np.ix_(keep, keep)])

    contenders = in_every_family(by_hand) | {OURS: lambda *data: jitted(ours, *data)}
    if not batch:
        contenders["SciPy"] = scipy
    title = f"marginalize to half and take one log_prob, batch {batch}, d={d}"
    return Row(
        f"mvn-marginal-{d}",
        title,
        lambda rng: (*gaussians(rng, batch, d), rng.normal(size=(*batch, len(keep)))),
        contenders,
    )


def gradient_row(count, d):
    def work(build, *_):
        return jax.grad(
            lambda mean, covariance, x: build(mean, covariance).log_prob(x).sum(), (0, 1)
        )

    title = f"gradient of log_prob in the mean and covariance, {count:,} points, d={d}"
    return Row(
        f"mvn-gradient-{d}",
        title,
        lambda rng: (*gaussians(rng, (), d), rng.normal(size=(count, d))),
        in_every_family(work),
    )


ROWS = [
    log_prob_row(1_000_000, 8, target=2.5),
    log_prob_row(20_000, 256, target=2),
    condition_row(200_000, 4, target=8),
    condition_row(50_000, 8, target=4),
    *(sample_row(count, d) for count, d in [(500_000, 2), (50_000, 20), (2000, 200), (200, 2000)]),
    *(kl_row(batch, d) for batch, d in [((100_000,), 2), ((1000,), 20), ((), 200), ((), 2000)]),
    *(
        marginal_row(batch, d)
        for batch, d in [((100_000,), 2), ((1000,), 20), ((), 200), ((), 2000)]
    ),
    *(
        gradient_row(count, d)
        for count, d in [(500_000, 2), (10_000, 20), (1000, 200), (100, 2000)]
    ),
]
