import jax
import mpmath
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import (
    check_derivatives,
    close,
    definite,
    dense_conditional,
    dense_log_prob,
    member,
    moments,
)


def joint(A, noise, offset, mean, covariance):
    cross = A @ covariance
    return np.hstack([mean, A @ mean + offset]), np.block(
        [[covariance, cross.T], [cross, cross @ A.T + noise]]
    )


@pytest.mark.parametrize("rows", [2, 5])
@pytest.mark.parametrize("correlated", [True, False])
def test_masked_posteriors_match_the_dense_joint(rows, correlated, rng):
    A, offset, mean, covariance = (
        rng.normal(size=(rows, 3)),
        rng.normal(size=rows),
        rng.normal(size=3),
        definite(rng, 3),
    )
    noise = definite(rng, rows) if correlated else np.diag(np.arange(float(rows)))
    f = gj.LinearGaussian(A, noise if correlated else gj.Diagonal(np.diag(noise)), offset)
    observed = np.array([np.arange(rows) != 1, np.ones(rows, bool), np.zeros(rows, bool)])
    y = np.where(observed, rng.normal(size=observed.shape), np.nan)
    prior, whole = gj.MVN(mean, covariance), joint(A, noise, offset, mean, covariance)
    results = moments(f.posterior(prior, y, observed))
    for i, seen in enumerate(observed):
        expected = dense_conditional(*whole, 3 + seen.nonzero()[0], y[i, seen])
        close(member(results, i), (expected[0][:3], expected[1][:3, :3]))
    close(f.marginal(prior).log_prob(y[1]), dense_log_prob(y[1], whole[0][3:], whole[1][3:, 3:]))


@pytest.mark.parametrize("rows", [1, 3])
def test_derivatives(rows, rng):
    def results(args):
        A, root, noise, y = args
        f, prior = gj.LinearGaussian(A, gj.Diagonal(noise)), gj.MVN(0, root @ root.T)
        return moments(f.posterior(prior, y)), f.marginal(prior).log_prob(y)

    check_derivatives(
        results,
        (rng.normal(size=(rows, 2)), definite(rng, 2), np.ones(rows), rng.normal(size=rows)),
    )


@pytest.mark.parametrize(
    ("dtype", "vague", "tolerance"), [(np.float32, 1e6, 1e-2), (np.float64, 1e14, 1e-6)]
)
@pytest.mark.parametrize("A", [[[1, 0]], [[1, 0], [1, 1]], [[1, 0], [1, 1], [1, 2]]], ids=len)
def test_a_vague_prior_and_a_precise_sensor(A, dtype, vague, tolerance):
    y, prior = (
        np.array([0.5, 1.53125, 2.46875], dtype)[: len(A)],
        vague * np.array([[1, 0.25], [0.25, 1]]),
    )
    with mpmath.workdps(60):
        design = mpmath.matrix(A)
        exact = (mpmath.matrix(prior.tolist()) ** -1 + 1024 * design.T * design) ** -1
        mean, covariance = (
            np.array(m.tolist(), float)
            for m in (1024 * exact * design.T * mpmath.matrix(y.tolist()), exact)
        )
    posterior = gj.LinearGaussian(A, 2.0**-10).posterior(gj.MVN(0, prior), y)
    close(posterior.mean, mean[:, 0], tolerance)
    np.testing.assert_allclose(posterior.variance, np.diag(covariance), rtol=tolerance)
    assert np.isfinite(posterior.log_prob(posterior.mean))


def test_an_exact_observation_leaves_no_density():
    posterior = gj.LinearGaussian([[0.3, 0.7]], 0).posterior(gj.MVN(0, [[2, 0.3], [0.3, 1.1]]), [1])
    close(posterior.sample(jax.random.key(0), 5) @ np.array([0.3, 0.7]), np.ones(5), 1e-7)
    with pytest.raises(ValueError, match="singular"):
        posterior.log_prob(posterior.mean)


def test_a_long_filter_in_scan_equals_the_textbook_one(rng):
    A, H, ys = np.array([[1.5, -0.7], [1, 0]]), np.array([[1.0, 0]]), rng.normal(size=(500, 1))
    transition, sensor = gj.LinearGaussian(A, gj.Diagonal([1, 0])), gj.LinearGaussian(H, 0.5)
    state, _ = jax.lax.scan(
        lambda p, y: (transition.marginal(sensor.posterior(p, y)), None), gj.MVN(0, np.eye(2)), ys
    )
    mean, covariance = np.zeros(2), np.eye(2)
    for y in ys:
        mean, covariance = dense_conditional(*joint(H, 0.5, 0, mean, covariance), [2], y)
        mean, covariance = A @ mean, A @ covariance @ A.T + np.diag([1, 0])
    close(moments(state), (mean, covariance))
    close(state.log_prob([0, 0]), dense_log_prob([0, 0], mean, covariance))


F = gj.LinearGaussian(np.ones((2, 3)), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.LinearGaussian([1, 2], 1), r"matrix must have shape \(\.\.\., m, d\)"),
        (lambda: gj.LinearGaussian(np.ones((2, 3)), np.eye(3)), "noise must have dimension 2"),
        (lambda: gj.LinearGaussian(np.ones((2, 3)), -1), "must be non-negative"),
        (lambda: F([1, 2]), r"x must have shape \(\.\.\., 3\)"),
        (lambda: F.marginal(gj.MVN(0, np.eye(2))), "prior must be an MVN of dimension 3"),
        (lambda: F.posterior(gj.MVN(0, np.eye(3)), [1, np.nan]), r"observed=~np.isnan\(y\)"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
