import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from gaussjax.kernels import RBF
from tests.helpers import all_nan, close, dense_gp, member, shaped, stack, working_memory

GP = gj.GP(RBF(), 0.1)


def latent(gp, X, y, Z, observed=None):
    values = gp.condition(X, y, observed).predict_latent(Z)
    return values.mean, values.variance


def expected(X, y, Z, **parameters):
    _, mean, covariance = dense_gp(X, y, Z, **parameters)
    return mean, np.diag(covariance)


@pytest.mark.parametrize(
    ("count", "n"), [(1024, 4), (1023, 9), (1024, 9), (1024, 17), (3, 50), (107, 50)]
)
@pytest.mark.parametrize("through", ["axes", "vmap"])
def test_many_data_sets_of_different_sizes(count, n, through, rng):
    X, y, Z = (
        rng.normal(size=(count, n, 2)),
        rng.normal(size=(count, n)),
        rng.normal(size=(count, 3, 2)),
    )
    observed = rng.random((count, n)) < 0.7
    observed[:, -1] = True
    X[~observed], y[~observed] = np.nan, np.inf
    call = latent if through == "axes" else jax.jit(jax.vmap(latent, (None, 0, 0, 0, 0)))
    results = jax.device_get(call(GP, X, y, Z, observed))
    for i in {0, 1, count // 2, count - 1}:
        close(member(results, i), expected(X[i, observed[i]], y[i, observed[i]], Z[i]))


@pytest.mark.parametrize(
    "n", [5, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (12, 50))]
)
@pytest.mark.broad
def test_padding_changes_no_gradient(n, rng):
    def objective(gp, X, y, known, observed):
        targets = gp.condition(X, y, observed, known).predict([[1.0, 2.0]])
        return (
            gp.log_marginal_likelihood(X, y, observed, known)
            + (targets.mean * targets.variance).sum()
        )

    gp = gj.GP(gj.kernels.Matern32([1, 2]), 0.1, mean=lambda x: jnp.log(x[0]))
    data = rng.uniform(1, 3, (n, 2)), rng.normal(size=n), rng.uniform(size=n)
    observed = np.arange(n) % 3 > 0
    for array in data:
        array[~observed] = np.nan
    gradient = jax.jit(jax.value_and_grad(objective, (0, 1, 2, 3)))
    value, (d_gp, *d_data) = gradient(gp, *data, observed)
    close(
        (value, (d_gp, *member(tuple(d_data), observed))),
        gradient(gp, *member(data, observed), None),
    )
    assert not any(d[~observed].any() for d in d_data)


def test_hyperparameters_cross_with_data_sets(rng):
    X, y, Z = rng.normal(size=(3, 1, 10, 1)), rng.normal(size=(3, 1, 10)), rng.normal(size=4)
    gp = gj.GP(stack([RBF(0.5), RBF(2.0)]), noise_variance=[0.1, 0.2])
    results, evidence = latent(gp, X, y, Z), gp.log_marginal_likelihood(X, y)
    assert evidence.shape == (3, 2)
    close(member(results, (2, 1)), expected(X[2, 0], y[2, 0], Z, lengthscale=2, noise=0.2))
    close(evidence[1, 0], dense_gp(X[1, 0], y[1, 0], Z, lengthscale=0.5)[0])


def test_a_posterior_out_of_vmap_is_a_batch(rng):
    X, y, Z = rng.normal(size=(3, 10))
    posteriors = jax.vmap(lambda scale: gj.GP(RBF(scale), 0.1).condition(X, y))(jnp.array([0.5, 2]))
    assert posteriors.batch_shape == (2,)
    close(posteriors.predict(Z).mean[1], expected(X, y, Z, lengthscale=2)[0])
    close(posteriors.joint(Z).covariance[0], dense_gp(X, y, Z, lengthscale=0.5)[2])


def test_many_targets_and_means(rng):
    X, y, Z = rng.normal(size=20), rng.normal(size=(1030, 20)), rng.normal(size=4)
    gp = gj.GP(RBF(), 0.1, mean=np.arange(1030.0))
    evidence, mean, covariance = dense_gp(X, y[7] - 7, Z)
    close(gp.log_marginal_likelihood(X, y)[7], evidence)
    joint = gp.condition(X, y).joint(Z)
    close((joint.mean[7], joint.covariance[7]), (mean + 7, covariance))
    assert joint.structure.batch_shape == (1,)


@pytest.mark.parametrize(
    "work",
    [
        lambda X, y: latent(GP, X, y, X),
        lambda X, y: jax.vmap(latent, (None, None, 0, None))(GP, X, y, X),
        lambda X, y: jax.grad(lambda gp: gp.log_marginal_likelihood(X, y).sum())(GP),
        lambda X, y: jax.grad(lambda gp: sum(latent(gp, X, y, X)).sum())(GP),
    ],
)
def test_targets_on_one_x_share_one_factorisation(work):
    text = (
        jax.jit(work)
        .trace(shaped(37), shaped(101, 37))
        .lower(lowering_platforms=("cpu",))
        .as_text()
    )
    assert re.search(r"[<x]37x37xf64", text)
    assert not re.search(r"101x(1x)*37x37|37x37x(1x)*101|37x101x37", text)


BAD = {
    "y": lambda a: a["y"].__setitem__((1, 0), np.nan),
    "infinite y": lambda a: a["y"].__setitem__((1, 0), np.inf),
    "X": lambda a: a["X"].__setitem__((1, 0), np.inf),
    "known": lambda a: a["known"].__setitem__((1, 0), -0.01),
    "lengthscale": lambda a: a["lengthscale"].__setitem__(1, -1),
    "variance": lambda a: a["variance"].__setitem__(1, -0.001),
    "noise": lambda a: a["noise"].__setitem__(1, -0.01),
    "singular": lambda a: [a[name].__setitem__(1, 0) for name in ("X", "noise", "known")],
}


@jax.jit
@jax.vmap
def values_and_gradients(arguments):
    def evidence(a):
        gp = gj.GP(RBF(a["lengthscale"], a["variance"]), a["noise"])
        return gp.log_marginal_likelihood(a["X"], a["y"], y_variance=a["known"])

    def mean(a):
        gp = gj.GP(RBF(a["lengthscale"], a["variance"]), a["noise"])
        return gp.condition(a["X"], a["y"], y_variance=a["known"]).predict([0.3]).mean[0]

    return jax.value_and_grad(evidence)(arguments), jax.value_and_grad(mean)(arguments)


@pytest.mark.parametrize("n", [3, 50])
@pytest.mark.parametrize("fault", BAD)
def test_a_bad_member_under_a_trace_is_nan_alone(fault, n, rng):
    arguments = {
        "X": rng.normal(size=(2, n)),
        "y": rng.normal(size=(2, n)),
        "known": np.full((2, n), 0.5),
    }
    arguments |= {name: np.ones(2) for name in ("lengthscale", "variance", "noise")}
    good = jax.device_get(values_and_gradients(arguments))
    BAD[fault](arguments)
    results = jax.device_get(values_and_gradients(arguments))
    close(member(results, 0), member(good, 0))
    assert all_nan(member(results, 1))


def test_a_traced_bad_test_point_is_nan_alone():
    posterior = GP.condition([0, 1], [1, 2])
    targets = jax.jit(posterior.predict)(jnp.array([0.5, jnp.inf]))
    close(member(targets, 0), member(posterior.predict([0.5]), 0))
    assert all_nan(member(targets, 1))


def test_the_gradient_of_a_batch_goes_a_few_members_at_a_time(rng):
    def total(lengthscale, X, y):
        return gj.GP(gj.kernels.RBF(lengthscale), 0.1).log_marginal_likelihood(X, y).sum()

    X, y = rng.normal(size=(331, 30, 2)), rng.normal(size=(331, 30))
    above, below = (
        sum(dense_gp(*data, X[0], 0.7 + step)[0] for data in zip(X, y, strict=True))
        for step in (1e-6, -1e-6)
    )
    expected = (above + below) / 2, (above - below) / 2e-6
    close(jax.jit(jax.value_and_grad(total))(0.7, X, y), expected, 1e-7)
    if jax.default_backend() == "cpu":
        shapes = shaped(), shaped(50_000, 30, 2), shaped(50_000, 30)
        assert working_memory(jax.grad(total), *shapes) < 50_000 * 30**2 * 8 / 4
