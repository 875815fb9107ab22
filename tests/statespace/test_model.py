"""Against conditioning the dense joint Gaussian of all states and observations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import gaussjax as gj
from tests.helpers import (
    all_nan,
    check_derivatives,
    close,
    definite,
    member,
    moments,
)

KEY = jax.random.key(0)


def random_model(rng, steps, size, sensors, flat=0, varying=True):
    def part(count, rows, matrix):
        f = gj.LinearGaussian(matrix, definite(rng, rows, count), rng.normal(size=(*count, rows)))
        return gj.PerStep(f) if varying else f

    moves, sees = ((steps - 1,), (steps,)) if varying else ((), ())
    rest = gj.MVN(rng.normal(size=size - flat), 30 * definite(rng, size - flat))
    return gj.StateSpace(
        gj.Flat(flat, rest) if flat else rest,
        part(moves, size, 0.95 * np.linalg.qr(rng.normal(size=(*moves, size, size)))[0]),
        part(sees, sensors, rng.normal(size=(*sees, sensors, size))),
    )


def dense(ssm, y, seen):
    """The evidence, and the mean (T, d) and covariance (T, d, T, d) of the states."""

    def arrays(part, count):
        f = getattr(part, "f", part)
        parts = (f.matrix, 2), (f.offset, 1), (gj.MVN(0, f.noise).covariance, 2)
        return [np.broadcast_to(a, (count, *a.shape[a.ndim - rank :])) for a, rank in parts]

    steps, is_flat = len(y), isinstance(ssm.initial, gj.Flat)
    (A, c, Q), (H, d, R) = arrays(ssm.transition, steps - 1), arrays(ssm.observation, steps)
    flat, rest = (ssm.initial.dim, ssm.initial.rest) if is_flat else (0, ssm.initial)
    size, seen = H.shape[-1], seen.ravel()
    shifted = np.pad(scipy.linalg.block_diag(*A), ((size, 0), (0, size)))
    spread = np.linalg.inv(np.eye(steps * size) - shifted)
    mean = spread @ np.concatenate([np.zeros(flat), rest.mean, *c])
    prior = spread @ scipy.linalg.block_diag(np.zeros((flat, flat)), rest.covariance, *Q) @ spread.T
    H = scipy.linalg.block_diag(*H)[seen]
    C, design = H @ prior @ H.T + scipy.linalg.block_diag(*R)[seen][:, seen], H @ spread[:, :flat]
    system = np.block([[C, design], [design.T, np.zeros((flat, flat))]])
    residual = np.pad((y - d).ravel()[seen] - H @ mean, (0, flat))
    cross, weights = np.hstack([prior @ H.T, spread[:, :flat]]), np.linalg.solve(system, residual)
    terms = np.linalg.slogdet(system)[1] + residual @ weights + seen.sum() * np.log(2 * np.pi)
    covariance = prior - cross @ np.linalg.solve(system, cross.T)
    return (
        -terms / 2,
        (mean + cross @ weights).reshape(steps, size),
        covariance.reshape(steps, size, steps, size),
    )


def check_against_dense(ssm, y, mask):
    seen = np.ones(y.shape, bool) if mask is None else mask
    evidence, mean, covariance = dense(ssm, y, seen)
    given = np.where(seen, y, np.nan), mask
    close(ssm.log_marginal_likelihood(*given), evidence)
    close(moments(ssm.smooth(*given)), (mean, np.einsum("titj->tij", covariance)), 1e-8)
    filtered = ssm.filter(*given)
    for t in 3, len(y) * 3 // 4:
        _, mean, covariance = dense(ssm, y, seen & (np.arange(len(y)) <= t)[:, None])
        close(moments(member(filtered, t)), (mean[t], covariance[t, :, t]), 1e-8)


@pytest.mark.parametrize(
    ("steps", "size", "sensors", "flat", "varying"),
    [
        (411, 3, 2, 1, True),
        pytest.param(399, 2, 3, 0, True, marks=pytest.mark.exhaustive),
        pytest.param(400, 9, 1, 0, False, marks=pytest.mark.broad),
    ],
)
def test_random_models(steps, size, sensors, flat, varying, rng):
    ssm, y = (
        random_model(rng, steps, size, sensors, flat, varying),
        rng.normal(size=(steps, sensors)),
    )
    check_against_dense(ssm, y, rng.uniform(size=y.shape) < 0.7 if varying else None)


def test_the_masked_likelihood_of_many_states_in_segments(rng):
    ssm, y = random_model(rng, 401, 9, 2, 0, False), rng.normal(size=(401, 2))
    seen = rng.uniform(size=y.shape) < 0.3
    close(ssm.log_marginal_likelihood(y, seen), dense(ssm, y, seen)[0])


@pytest.mark.parametrize(("Q", "R"), [([0, 1], 0), ([0, 0], 1), ([1, 1e-3], 1e-12)])
def test_zero_noise(Q, R, rng):
    turn = [[0.9, 0.4], [-0.4, 0.9]]
    parts = gj.LinearGaussian(turn, np.diag(Q)), gj.LinearGaussian([[1, 0]], R)
    check_against_dense(
        gj.StateSpace(gj.MVN([1, 0], np.eye(2)), *parts), rng.normal(size=(403, 1)), None
    )


@pytest.mark.broad
def test_derivatives_across_segments_at_zero_covariances(rng):
    y = rng.normal(size=(403, 1))

    def evidence(values):
        # The squares keep the variances valid on both sides, and put their slopes in the Hessian.
        rest = gj.MVN(values[:1], gj.Isotropic(values[1] ** 2, 1))
        moves = gj.LinearGaussian(
            jnp.array([[values[2], 0.1], [0, 0.5]]), gj.Diagonal(values[3:5] ** 2)
        )
        sees = gj.LinearGaussian(values[None, 5:7], values[7])
        return gj.StateSpace(gj.Flat(1, rest), moves, sees).log_marginal_likelihood(y)

    check_derivatives(evidence, np.array([0.3, 0, 0.9, 0.5, 0, 1, 0.5, 0.8]))


def test_float32_series_far_from_zero_in_a_batch_with_a_bad_one(rng):
    walk = gj.LinearGaussian([[1]], 1)
    ssm, y = gj.StateSpace(gj.Flat(1), walk, walk), np.round(rng.normal(size=500).cumsum() * 8) / 8
    batch = np.stack([y, y + 3e4, y * np.nan]).astype(np.float32)
    evidence = jax.jit(ssm.log_marginal_likelihood)(batch[..., None])
    changes = 3 * np.eye(499) - np.eye(499, k=1) - np.eye(499, k=-1)
    quadratic = np.diff(y) @ np.linalg.solve(changes, np.diff(y))
    expected = -(np.linalg.slogdet(changes)[1] + quadratic + 500 * np.log(2 * np.pi)) / 2
    close(evidence[:2], [expected] * 2, 1e-4)
    assert all_nan(evidence[2])


def test_a_million_steps_reach_the_steady_state():
    A, H, Q = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]]), np.diag([0, 1e-6])
    ssm = gj.StateSpace(gj.Flat(2), gj.LinearGaussian(A, Q), gj.LinearGaussian(H, 1))
    states = ssm.filter(3 * np.arange(10.0**6))
    P = scipy.linalg.solve_discrete_are(A.T, H.T, Q, [[1]])
    close(states.covariance[-1], P - np.outer(P[0], P[0]) / (P[0, 0] + 1))
    close(states.mean[-1], [2_999_997, 3], 1e-12)
    close(states.variance[0], [1, np.inf])
    assert np.linalg.eigvalsh(states.covariance[1:]).min() > 0


def test_steps_in_a_scan_equal_the_dense_answer(rng):
    ssm, y = random_model(rng, 6, 2, 2, flat=1, varying=False), 1e3 + rng.normal(size=(6, 2))
    seen = np.arange(12).reshape(6, 2) % 5 != 3
    first = ssm.step(None, y[0], seen[0])
    last = jax.lax.scan(
        lambda belief, row: (ssm.step(belief, *row), None), first, (y[1:], seen[1:])
    )[0]
    evidence, mean, covariance = dense(ssm, y, seen)
    close(
        (last.log_marginal_likelihood, *moments(last.state)),
        (evidence, mean[-1], covariance[-1, :, -1]),
    )


def test_draws_have_the_joint_moments(rng):
    ssm, y = random_model(rng, 3, 2, 1), rng.normal(size=(3, 1))
    prior = jax.vmap(lambda key: ssm.sample(key, 3).states)(jax.random.split(KEY, 40_000))
    posterior = ssm.sample_posterior(KEY, np.broadcast_to(y, (40_000, 3, 1)))
    for draws, seen in (prior, False), (posterior, True):
        _, mean, covariance = dense(ssm, y, np.full((3, 1), seen))
        close(draws.mean(0), mean, 0.05)
        close(np.cov(draws.reshape(-1, 6).T), covariance.reshape(6, 6), 0.03)


def test_a_batch_of_time_varying_models_forecasts_with_its_inputs():
    pushes = gj.PerStep(gj.LinearGaussian([[1]], 1, offset=[[[1], [2], [3]], [[0], [0], [9]]]))
    ssm = gj.StateSpace(gj.Flat(1), pushes, gj.LinearGaussian([[2]], 0))
    assert ssm.batch_shape == (2,)
    forecast = ssm.forecast([0, 10], 2)
    close((forecast.mean[..., 0], forecast.variance[..., 0]), ([[14, 20], [10, 28]], [[4, 8]] * 2))


def test_what_the_data_determine_is_finite_although_the_start_is_not_identified(rng):
    # Only z = x₀ + 0.3 x₁ is seen, and x₂ follows z.
    moves = gj.LinearGaussian([[1, 0, 0], [0, 1, 0], [0.5, 0.15, 0.2]], gj.Diagonal([1, 0, 1]))
    ssm = gj.StateSpace(gj.Flat(2, gj.MVN([0], [[1]])), moves, gj.LinearGaussian([[1, 0.3, 0]], 1))
    y = rng.normal(size=(90, 1))
    same = gj.StateSpace(
        gj.Flat(1, gj.MVN([0], [[1]])),
        gj.LinearGaussian([[1, 0], [0.5, 0.2]], 1),
        gj.LinearGaussian([[1, 0]], 1),
    )
    covariance = dense(same, y, np.ones(y.shape, bool))[2]
    close(ssm.smooth(y).variance[60], [np.inf, np.inf, covariance[60, 1, 60, 1]])
    close(ssm.forecast(y, 1).variance, [[covariance[-1, 0, -1, 0] + 2]])


WALK = gj.LinearGaussian([[1]], 1)
LEVEL = gj.StateSpace(gj.Flat(1), WALK, WALK)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.StateSpace(gj.Flat(2), WALK, WALK), r"must be \(2, 2\).*got \(1, 1\)"),
        (lambda: gj.PerStep(WALK), "time as its last batch axis"),
        (
            lambda: LEVEL.replace(
                transition=gj.PerStep(WALK.replace(offset=np.ones((3, 1))))
            ).filter([1, 2, 3]),
            "must have 2 entries for 3 steps.*got 3",
        ),
        (lambda: LEVEL.smooth(np.ones((3, 2))), r"\(..., T, 1\)"),
        (lambda: LEVEL.log_marginal_likelihood([1, np.nan]), "observed="),
        (lambda: LEVEL.log_marginal_likelihood([1], [False]), "do not identify"),
        (lambda: LEVEL.sample(KEY, 3), "Flat start has no draws"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_vague_start_reaches_the_slope_in_a_transition_of_zero():
    def predicted(rate):
        sees = gj.LinearGaussian([[1]], 1e6)
        ssm = gj.StateSpace(gj.Flat(1), gj.LinearGaussian([[rate]], 1), sees)
        y, seen = np.array([5.0, 0]), np.array([True, False])
        online = ssm.step(ssm.step(None, y[0]), y[1], seen[1]).state.mean[0]
        return ssm.filter(y, seen).mean[1, 0], online

    close(jax.jit(jax.jacfwd(predicted))(0.0), (5.0, 5.0))


def test_steps_differentiate_from_before_the_start_is_identified_to_after_it_is_absorbed(rng):
    def model(noise):
        moves, sees = gj.LinearGaussian([[1, 1], [0, 1]], 0.5), gj.LinearGaussian([[1, 0]], noise)
        return gj.StateSpace(gj.Flat(2, gj.MVN(0, gj.Isotropic(1, 0))), moves, sees)

    def online(noise):
        ssm = model(noise)
        last, _ = jax.lax.scan(lambda b, x: (ssm.step(b, x), None), ssm.step(None, y[0]), y[1:])
        return last.log_marginal_likelihood

    y = rng.normal(size=(8, 1))
    above, below = (dense(model(2 + step), y, y == y)[0] for step in (1e-5, -1e-5))
    expected = (above + below) / 2, (above - below) / 2e-5
    close(jax.jit(jax.value_and_grad(online))(2.0), expected, 1e-7)
