import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gaussjax as gj
from tests.helpers import (
    all_nan,
    close,
    definite,
    dense_conditional,
    dense_log_prob,
    member,
    moments,
    no_compilation,
    shaped,
)

KEY = jax.random.key(0)
COVARIANCE = np.array([[2, 0.6, 0.1], [0.6, 1, 0.3], [0.1, 0.3, 3]])
P = gj.MVN([1, 2, 3], COVARIANCE)
ASYMMETRIC, INDEFINITE = [[2, 1.5], [0, 2]], [[1, 3], [3, 1]]


@pytest.mark.parametrize("through", ["axes", "vmap"])
def test_a_batch_of_means(through):
    means, covariance = jnp.array([[0, 1], [2, -1], [0.5, 0.5]]), [[2, 0.6], [0.6, 1]]
    p = (
        gj.MVN(means, covariance)
        if through == "axes"
        else jax.vmap(lambda m: gj.MVN(m, covariance))(means)
    )
    assert p.batch_shape == (3,)
    assert p.covariance.shape == (3, 2, 2)
    close(p.log_prob([0, 0]), [-2.6949812848883745, -4.646200797083496, -2.2224203092786183])
    close(p.entropy(), [3.085225187327399] * 3)
    assert len(np.unique(np.round(p.sample(KEY) - means, 6), axis=0)) == 3


@pytest.mark.parametrize(("count", "size"), [(1023, 8), (1024, 8), (1024, 9), (2101, 130)])
def test_many_points(count, size, rng):
    mean, covariance, x = rng.normal(size=size), definite(rng, size), rng.normal(size=(count, size))
    expected = dense_log_prob(x, mean, covariance)
    x[5, 1] = np.inf
    values = np.asarray(jax.jit(gj.MVN.log_prob)(gj.MVN(mean, covariance), x))
    assert np.isnan(values[5])
    close(np.delete(values, 5), np.delete(expected, 5))


@pytest.mark.parametrize(
    ("count", "size", "given"),
    [(1023, 4, [3, 1]), (1024, 4, [3, 1]), (1024, 7, [2]), (1024, 9, [2, 0, 5])],
)
def test_conditioning_a_large_batch(count, size, given, rng):
    means, covariances, values = (
        rng.normal(size=(count, size)),
        definite(rng, size, (count,)),
        rng.normal(size=(count, len(given))),
    )
    conditional = jax.jit(
        lambda means, covariances: moments(gj.MVN(means, covariances).condition(given, values))
    )
    expected = dense_conditional(means[9], covariances[9], given, values[9])
    close(member(conditional(means, covariances), 9), expected)

    # Hard members send the batch down the general path.
    covariances[0] = 1 + np.diag(np.isin(range(size), given[1:]))
    covariances[1, given[0], given[0]] = -1
    covariances[2, given[0], given[0] - 1] += 0.1
    results = conditional(means, covariances)
    close(member(results, 9), expected)
    close(results[0][0], dense_conditional(means[0], covariances[0], given, values[0])[0])
    assert abs(results[1][0]).max() < 1e-15
    assert all_nan((member(results, 1), results[1][2]))


def test_the_shortcut_for_tiny_matrices_tracks_rounding_like_the_general_path(rng):
    p = gj.MVN(0, definite(rng, 5, (1024,)))
    close(member(p.condition([3, 0], [1, 2]), 7), member(p, 7).condition([3, 0], [1, 2]))


def test_sampling_a_large_matrix_uses_its_cholesky_factor(rng):
    covariance = definite(rng, 513)
    close(
        gj.MVN(0, covariance).sample(KEY),
        np.linalg.cholesky(covariance) @ jax.random.normal(KEY, (513,)),
    )


@pytest.mark.parametrize(
    "indices",
    [
        [0, 2],
        (0, -1),
        slice(0, None, 2),
        range(0, 3, 2),
        [True, False, True],
        np.array([0, 2], np.uint8),
        jnp.array([0, 2]),
        pd.Series([0, 2]),
    ],
    ids=repr,
)
def test_kinds_of_index(indices):
    close(P.marginalize(keep=indices).mean, [1.0, 3])
    close(P.marginalize(drop=indices).mean, [2.0])
    close(
        moments(P.condition(indices, [0, 1])),
        dense_conditional(np.array([1, 2, 3]), COVARIANCE, [0, 2], [0, 1]),
    )


@pytest.mark.parametrize(
    "p",
    [
        P,
        gj.MVN.from_precision(P.mean, np.linalg.inv(COVARIANCE)),
        gj.MVN(P.mean, gj.LowRank(np.ones((3, 1)), 1)),
    ],
    ids=["full", "precision", "low rank"],
)
def test_all_or_no_indices(p):
    close(moments(p.condition([], [])), moments(p))
    close(moments(p.marginalize(drop=[])), moments(p))
    nothing = p.condition([0, 1, 2], [0, 0, 0])
    assert nothing.log_prob([]) == 0
    assert nothing.sample(KEY).shape == p.marginalize(keep=[]).mean.shape == (0,)


def test_other_indices_of_the_same_size_compile_nothing():
    P.condition([0], [1]), P.marginalize(keep=[0, 1]), P.marginalize(drop=[0])
    with no_compilation():
        (
            P.condition([2], [1.5]),
            P.marginalize(keep=slice(1, 3)),
            P.marginalize(drop=[False, True, False]),
        )


def test_the_precision_form_never_factorises_the_whole_matrix():
    def work(precision):
        p = gj.MVN.from_precision(0, precision)
        return p.condition(range(17), np.zeros(17)), p.marginalize(keep=range(17))

    text = jax.jit(work).trace(shaped(37, 37)).lower(lowering_platforms=("cpu",)).as_text()
    factorisations = [line for line in text.splitlines() if "potrf" in line]
    assert factorisations
    assert all("20x20" in line for line in factorisations)


def test_gradient_of_log_prob_is_symmetric_and_ignores_masked_nan():
    x, seen = np.array([0.5, np.nan, 1]), np.array([True, False, True])
    d_mean, d_covariance, d_x = jax.grad(lambda m, c, x: gj.MVN(m, c).log_prob(x, seen), (0, 1, 2))(
        P.mean, COVARIANCE, x
    )
    inverse = np.zeros((3, 3))
    inverse[::2, ::2] = np.linalg.inv(COVARIANCE[::2, ::2])
    weights = inverse @ np.nan_to_num(x - P.mean)
    close(
        (d_mean, d_covariance, d_x), (weights, (np.outer(weights, weights) - inverse) / 2, -weights)
    )


def test_derivatives_at_the_mean_and_at_equal_distributions():
    assert not jax.grad(P.mahalanobis)(P.mean).any()
    assert P.kl_divergence(P) == 0
    curvature = jax.hessian(lambda scale: gj.MVN(P.mean, scale * COVARIANCE).kl_divergence(P))(1.0)
    close(curvature, 1.5)


def test_pandas_and_integers():
    table = pd.DataFrame({"a": [1, 4, 2, 8], "b": [3, 3, 9, 1]})
    close(
        gj.MVN(table.mean(), table.cov()).log_prob(table),
        dense_log_prob(table, table.mean(), table.cov()),
    )
    close(gj.MVN(np.uint8([5, 5]), np.eye(2, dtype=int)).mahalanobis(np.uint8([2, 1])), 5.0)


@pytest.mark.usefixtures("without_x64")
def test_narrowing_is_judged_against_the_spread():
    for call in (
        lambda: gj.MVN([1_790_000_007], [[100]]),
        lambda: gj.MVN([1_790_000_000], [[100]]).log_prob([1_790_000_007]),
    ):
        with pytest.raises(ValueError, match=r"float32.*Centre.*x64"):
            call()
    assert gj.MVN([1_790_000_007], [[1e12]]).log_prob([1_790_000_009]).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: gj.MVN([0, 0], ASYMMETRIC),
            r"covariance must be symmetric, but entry \[0, 1\] is 1.5",
        ),
        (lambda: gj.MVN([0, 0], INDEFINITE), "positive semidefinite.*least eigenvalue is -2"),
        (lambda: gj.MVN(0, 1e-30 * np.array(INDEFINITE)), "positive semidefinite"),
        (lambda: gj.MVN(0, [[1e12, 2], [2, 1e-12]]), "positive semidefinite"),
        (
            lambda: gj.MVN(0, [np.eye(2)] * 40_000 + [INDEFINITE]),
            r"at index \[40000\] must be positive semi",
        ),
        (
            lambda: jax.jit(lambda x: gj.MVN(x, INDEFINITE).log_prob(x))(np.zeros(2)),
            "positive semidefinite",
        ),
        (lambda: gj.MVN.from_precision(0, ASYMMETRIC), "precision must be symmetric"),
        (lambda: gj.Semidefinite(INDEFINITE), "positive semidefinite"),
        (lambda: gj.Kronecker(np.eye(2), INDEFINITE), "positive semidefinite"),
        (lambda: gj.MVN(0, [[1, np.nan], [np.nan, 1]]), "covariance must be finite"),
        (lambda: gj.MVN([0, 0], [1, 1]), "square matrix.*Diagonal"),
        (lambda: gj.MVN([0], np.eye(2)), r"mean must have shape \(\.\.\., 2\)"),
        (lambda: gj.MVN([0, np.nan], np.eye(2)), "mean must be finite"),
        (lambda: gj.Diagonal([1, -1]), "variances must be non-negative"),
        (lambda: gj.Isotropic(1, 2.5), "dim must be"),
        (lambda: gj.LowRank(np.ones((3, 2)), [1, 1]), "factor must have shape"),
        (lambda: P.log_prob(np.zeros((3, 1))), r"x must have shape \(\.\.\., 3\)"),
        (lambda: P.log_prob([0, np.nan, 0]), r"observed=~np.isnan\(x\)"),
        (lambda: P.impute([0, np.nan, 0], [False, True, False]), "x must be finite"),
        (lambda: P.log_prob([0, 0, 0], [True]), "observed must have shape"),
        (lambda: P.marginalize(keep=[0, 3]), "index 3, out of range"),
        (lambda: P.marginalize(keep=[2**32]), "out of range"),
        (lambda: P.marginalize(drop=[-4]), "out of range"),
        (lambda: P.marginalize(keep=slice(0, 5)), "out of range"),
        (lambda: P.marginalize(keep=[True, False]), "must have 3 entries"),
        (lambda: P.marginalize(keep=[0.0]), "list of integers"),
        (lambda: P.marginalize(), "exactly one"),
        (
            lambda: jax.jit(lambda mask: P.marginalize(keep=mask))(np.ones(3, bool)),
            "traced boolean mask.*impute",
        ),
        (lambda: P.condition([1, 1], [0, 0]), "repeated index 1"),
        (lambda: P.condition([2, -1], [0, 0]), "repeated index 2"),
        (lambda: P.condition([0, 1], [0]), r"values must have shape \(\.\.\., 2\)"),
        (lambda: P.condition([0], [np.nan]), "values must be finite.*impute"),
        (lambda: P.affine(np.eye(2)), "matrix must have shape"),
        (lambda: P.affine(np.eye(3), [1, 2]), "offset must have shape"),
        (lambda: P.kl_divergence(gj.MVN(0, np.eye(2))), "MVN of dimension 3"),
        (lambda: P.sample(KEY, 2.5), "sample_shape"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


GOOD = [[2, 0.5], [0.5, 1]]
USES = {
    "log_prob": lambda p: p.log_prob([1, -1]),
    "sample": lambda p: p.sample(KEY),
    "entropy": lambda p: p.entropy(),
    "kl": lambda p: p.kl_divergence(gj.MVN(0, GOOD)) + gj.MVN(0, GOOD).kl_divergence(p),
    "condition": lambda p: p.condition([0], [1]).variance,
}


@pytest.mark.parametrize(
    ("build", "good", "bad"),
    [
        (lambda a: gj.MVN(0, a), GOOD, [ASYMMETRIC, INDEFINITE]),
        (lambda a: gj.MVN(0, gj.Semidefinite(a)), GOOD, [ASYMMETRIC, INDEFINITE]),
        (lambda a: gj.MVN(0, gj.Diagonal(a)), [1, 2], [[-1, 2], [1, np.inf]]),
        (lambda a: gj.MVN(0, gj.LowRank(np.ones((2, 1)), a)), [1, 2], [[-0.1, 2], [1, -0.1]]),
    ],
    ids=["Full", "Semidefinite", "Diagonal", "LowRank"],
)
@pytest.mark.parametrize("use", USES)
@pytest.mark.broad
def test_a_bad_member_under_a_trace_is_nan_alone(build, good, bad, use):
    function = jax.jit(jax.vmap(jax.value_and_grad(lambda a: USES[use](build(a)).sum())))
    values, gradients = jax.device_get(function(np.array([good, *bad], float)))
    clean = jax.device_get(function(np.array([good] * 3, float)))
    close((values[0], gradients[0]), member(clean, 0))
    assert np.isnan(values[1:]).all()
    assert np.isnan(gradients[1:]).reshape(2, -1).any(1).all()


@pytest.mark.parametrize("bad", [ASYMMETRIC, INDEFINITE])
def test_a_traced_bad_precision_is_nan(bad):
    def uses(precision):
        p = gj.MVN.from_precision(0, precision)
        return p.log_prob([1, -1]), p.sample(KEY), p.variance, p.marginalize(keep=[0]).variance

    assert all_nan(jax.jit(uses)(np.array(bad, float)))


def test_a_selection_factorises_nothing():
    close(
        jax.jit(lambda c: gj.MVN(0, c).marginalize(keep=[1]).variance)(np.array(INDEFINITE, float)),
        [1.0],
    )


def test_traced_bad_indices_give_nan_and_not_a_neighbour():
    def uses(mean, indices):
        p = gj.MVN(mean, COVARIANCE)
        return p.marginalize(keep=indices).mean.sum() + p.condition(indices, [0, 0]).mean.sum()

    indices = jnp.array([[0, -1], [0, 3], [-4, 1], [1, 1], [2, -1]])
    values, gradients = jax.vmap(jax.value_and_grad(uses), (None, 0))(P.mean, indices)
    close(values[0], 4 + dense_conditional(np.array([1, 2, 3]), COVARIANCE, [0, 2], [0, 0])[0][0])
    assert all_nan(values[1:])
    assert np.isnan(gradients[1:]).any(1).all()
