"""Every structure, through every operation, against the dense float64 formulas."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import gaussjax as gj
from tests.helpers import (
    check_derivatives,
    close,
    definite,
    dense_conditional,
    dense_log_prob,
    member,
    moments,
    stack,
)

DIM = 6


def full(rng):
    matrix = definite(rng, DIM)
    return gj.Full(matrix), matrix


def semidefinite(rng):
    matrix = definite(rng, DIM)
    return gj.Semidefinite(matrix), matrix


def precision(rng):
    matrix = definite(rng, DIM)
    return gj.MVN.from_precision(0, matrix).structure, np.linalg.inv(matrix)


def diagonal(rng):
    variances = rng.uniform(0.5, 2, DIM)
    return gj.Diagonal(variances), np.diag(variances)


def isotropic(rng):
    variance = rng.uniform(0.5, 2)
    return gj.Isotropic(variance, DIM), variance * np.eye(DIM)


def low_rank(rng, least=1.0):
    factor, noise = rng.normal(size=(DIM, 2)), rng.uniform(0.5, 2, DIM)
    noise[1] *= least
    return gj.LowRank(factor, noise), factor @ factor.T + np.diag(noise)


def low_rank_with_a_sharp_entry(rng):
    return low_rank(rng, least=1e-20)


def kronecker(rng):
    left, right = definite(rng, 2), definite(rng, 3)
    return gj.Kronecker(left, right), np.kron(left, right)


STRUCTURES = [
    full,
    semidefinite,
    precision,
    diagonal,
    isotropic,
    low_rank,
    low_rank_with_a_sharp_entry,
    kronecker,
]
OBSERVED = np.array([[1, 1, 0, 1, 0, 0], [0, 1, 1, 1, 1, 1], [0] * 6, [1] * 6], bool)


def gaussian(make, rng):
    structure, covariance = make(rng)
    mean = rng.normal(size=DIM)
    return gj.MVN(mean, structure), mean, covariance


@pytest.fixture(params=STRUCTURES)
def make(request):
    return request.param


def test_attributes_and_densities(make, rng):
    p, mean, covariance = gaussian(make, rng)
    x, inverse = rng.normal(size=(3, DIM)), np.linalg.inv(covariance)
    units = np.sqrt(np.diag(inverse))

    @jax.jit
    def everything(p):
        return (
            p.variance,
            p.covariance,
            p.precision,
            p.partial_correlation(),
            p.entropy(),
            p.log_prob(x),
            p.mahalanobis(x),
        )

    assert (p.dim, p.batch_shape) == (DIM, ())
    close(
        everything(pickle.loads(pickle.dumps(p))),
        (
            np.diag(covariance),
            covariance,
            inverse,
            2 * np.eye(DIM) - inverse / np.outer(units, units),
            scipy.stats.multivariate_normal(mean, covariance).entropy(),
            dense_log_prob(x, mean, covariance),
            np.sqrt(np.sum((x - mean) @ inverse * (x - mean), 1)),
        ),
    )


def test_samples_have_the_moments_and_differ_across_a_batch(make, rng):
    p, mean, covariance = gaussian(make, rng)
    draws = np.asarray(p.replace(mean=np.stack([mean, mean])).sample(jax.random.key(0), (50_000,)))
    assert draws.shape == (50_000, 2, DIM)
    close(np.cov(draws.reshape(-1, 2 * DIM).T), np.kron(np.eye(2), covariance), 0.02)
    close(draws.mean((0, 1)), mean, 0.02)


def test_marginals_conditionals_and_regression(make, rng):
    p, mean, covariance = gaussian(make, rng)
    given, rest, values = np.array([4, 1]), [0, 2, 3, 5], rng.normal(size=2)

    @jax.jit
    def everything(p, given):
        regression = p.regression(given)
        results = (
            p.marginalize(keep=given),
            p.marginalize(drop=given),
            p.condition(given, values),
            regression(values),
        )
        return tuple(map(moments, results)), regression.matrix, p.explained_covariance(given)

    conditional = dense_conditional(mean, covariance, given, values)
    kept, dropped = ((mean[i], covariance[np.ix_(i, i)]) for i in (given, rest))
    slope = covariance[np.ix_(rest, given)] @ np.linalg.inv(kept[1])
    close(
        everything(p, given),
        ((kept, dropped, conditional, conditional), slope, slope @ covariance[np.ix_(given, rest)]),
    )


@pytest.mark.exhaustive
def test_a_different_mask_for_each_row(make, rng):
    p, mean, covariance = gaussian(make, rng)
    x = np.where(OBSERVED, rng.normal(size=OBSERVED.shape), np.nan)

    @jax.jit
    def everything(p, x, observed):
        q = p.impute(x, observed)
        return p.log_prob(x, observed), q.mean, q.covariance, q.sample(jax.random.key(0))

    for row, seen, log_prob, q_mean, q_covariance, draw in zip(
        x, OBSERVED, *jax.device_get(everything(p, x, OBSERVED)), strict=True
    ):
        expected = (
            dense_log_prob(row[seen], mean[seen], covariance[np.ix_(seen, seen)])
            if seen.any()
            else 0
        )
        assert log_prob == pytest.approx(expected, abs=1e-9)
        close(
            (q_mean[~seen], q_covariance[np.ix_(~seen, ~seen)]),
            dense_conditional(mean, covariance, seen.nonzero()[0], row[seen]),
        )
        assert (q_mean[seen] == row[seen]).all()
        assert (draw[seen] == row[seen]).all()
        assert not q_covariance[seen].any()


@pytest.mark.parametrize("rows", [2, 9])
@pytest.mark.broad
@pytest.mark.exhaustive
def test_linear_maps_of_the_prior(make, rows, rng):
    p, mean, covariance = gaussian(make, rng)
    A, b, y, noise = (
        rng.normal(size=(rows, DIM)),
        *rng.normal(size=(2, rows)),
        rng.uniform(0.5, 2, rows),
    )

    @jax.jit
    def everything(p):
        f = gj.LinearGaussian(A, gj.Diagonal(noise), b)
        return tuple(map(moments, (p.affine(A, b), f.marginal(p), f.posterior(p, y))))

    image = A @ covariance @ A.T
    posterior = np.linalg.inv(np.linalg.inv(covariance) + A.T / noise @ A)
    expected = mean + posterior @ A.T / noise @ (y - A @ mean - b)
    close(
        everything(p),
        ((A @ mean + b, image), (A @ mean + b, image + np.diag(noise)), (expected, posterior)),
    )


def pairs():
    """Each structure with itself, and on either side of those that have their own code."""
    chosen, common = (
        itertools.product(STRUCTURES, STRUCTURES),
        {full, precision, diagonal, low_rank},
    )
    return [
        pytest.param(a, b, marks=[pytest.mark.exhaustive] * (a is not b and not {a, b} <= common))
        for a, b in chosen
        if a is b or {a, b} & {diagonal, low_rank} or (a, b) == (precision, full)
    ]


@pytest.mark.parametrize(("first", "second"), pairs())
@pytest.mark.broad
def test_divergences_and_products(first, second, rng):
    (p, p_mean, P), (q, q_mean, Q) = gaussian(first, rng), gaussian(second, rng)

    @jax.jit
    def everything(p, q):
        product, log_scale = p.product(q)
        return p.kl_divergence(q), moments(product), log_scale

    gap, P_inverse, Q_inverse = p_mean - q_mean, np.linalg.inv(P), np.linalg.inv(Q)
    divergence = (
        np.trace(Q_inverse @ P) - DIM + gap @ Q_inverse @ gap - np.linalg.slogdet(Q_inverse @ P)[1]
    ) / 2
    combined = np.linalg.inv(P_inverse + Q_inverse)
    product = combined @ (P_inverse @ p_mean + Q_inverse @ q_mean), combined
    close(everything(p, q), (divergence, product, dense_log_prob(p_mean, q_mean, P + Q)))


@pytest.mark.broad
def test_batches_in_float32(make, rng):
    members = [gaussian(make, rng) for _ in range(3)]
    batch, x = stack([p for p, *_ in members]), rng.normal(size=(2, 1, DIM)).astype(np.float32)
    log_prob, conditional = batch.log_prob(x), moments(batch.condition([1, 3], x[..., :2]))
    assert {a.dtype for a in (log_prob, *conditional)} == {np.dtype(np.float32)}
    assert log_prob.shape == (2, 3)
    _, mean, covariance = members[2]
    close(log_prob[:, 2], dense_log_prob(x[:, 0], mean, covariance), 1e-5)
    close(
        member(conditional, (1, 2)), dense_conditional(mean, covariance, [1, 3], x[1, 0, :2]), 1e-5
    )


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(m, marks=[pytest.mark.exhaustive] * (m not in (full, diagonal, low_rank)))
        for m in STRUCTURES
        if m is not low_rank_with_a_sharp_entry
    ],
)
@pytest.mark.broad
def test_derivatives_to_second_order(make, rng):
    p, x = gaussian(make, rng)[0], rng.normal(size=DIM)

    def results(args):
        p, x = args
        masked = p.log_prob(jnp.where(OBSERVED[0], x, np.nan), OBSERVED[0])
        return p.log_prob(x), masked, p.sample(jax.random.key(0)), moments(p.condition([4], x[:1]))

    # Towards another member, so that symmetric matrices stay so.
    check_derivatives(results, (p, x), direction=(gaussian(make, rng)[0], np.ones(DIM)))


@pytest.mark.parametrize(
    ("make", "marginal", "imputed"),
    [
        (diagonal, gj.Diagonal, gj.Diagonal),
        (isotropic, gj.Isotropic, gj.Diagonal),
        (low_rank, gj.LowRank, gj.LowRank),
        (semidefinite, gj.Semidefinite, gj.Semidefinite),
    ],
)
def test_structure_is_kept(make, marginal, imputed, rng):
    def results(p):
        return (
            p.marginalize(keep=[0, 1]),
            p.condition([0], [1]),
            p.product(p)[0],
            p.impute(p.mean, OBSERVED[0]),
        )

    kinds = [type(q.structure) for q in jax.eval_shape(results, gaussian(make, rng)[0])]
    assert kinds == [marginal, marginal, marginal, imputed]
