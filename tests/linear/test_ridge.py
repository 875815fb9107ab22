import jax
import numpy as np
import pytest

import gaussjax as gj
from gaussjax.kernels import RBF
from tests.helpers import check_derivatives, close, load, rbf


def dense_ridge(X, y, Z, penalty):
    """With an unpenalised intercept."""
    ones = np.ones((len(X), 1))
    system = np.block([[rbf(X, X) + penalty * np.eye(len(X)), ones], [ones.T, 0]])
    solution = np.linalg.solve(system, np.append(y, 0))
    return rbf(Z, X) @ solution[:-1] + solution[-1]


def test_mcycle_as_in_scikit_learn():
    data = load("MASS", "mcycle")
    ridge = gj.kernel_ridge(RBF(5), data.times, data.accel, 0.25)
    close(ridge.predict([5, 20, 70]), [-4.198836026140377, -114.77129486490549, 0.5834687296315048])
    close(ridge.weights[:3], [-0.06387874365948913, -4.119979531709273, -5.924593056745343])


def test_the_search_on_concrete():
    table = load("modeldata", "concrete").to_numpy()[np.arange(1030) % 10 > 0]
    table = (table - table.mean(0)) / table.std(0)
    ridge = gj.kernel_ridge(RBF(2), table[:, :-1], table[:, -1], [0, 0.001, 0.003, 0.1, 1])
    errors = [
        np.inf,
        0.10184512256202966,
        0.10019382614637155,
        0.1167286612602669,
        0.17145310287755608,
    ]
    close(ridge.leave_one_out_errors, errors, 1e-8)
    assert ridge.penalty == 0.003


def test_many_masked_targets_with_an_intercept_choose_their_own_penalties(rng):
    X, seen, penalties = rng.normal(size=(14, 1)), np.arange(14) % 5 > 0, [0.01, 100]
    Y = 50 + np.stack([np.sin(2 * X[:, 0]), rng.normal(size=14)])
    ridge = gj.kernel_ridge(RBF(), X, np.where(seen, Y, np.nan), penalties, True, seen)
    fixed = gj.kernel_ridge(RBF(), X, Y, 0.01, intercept=True, observed=seen)
    X, Y = X[seen], Y[:, seen]

    def error(y, penalty):
        refits = [
            dense_ridge(np.delete(X, i, 0), np.delete(y, i), X[[i]], penalty) for i in range(11)
        ]
        return np.mean((np.ravel(refits) - y) ** 2)

    close(ridge.leave_one_out_errors, [[error(y, p) for p in penalties] for y in Y])
    close(ridge.penalty, penalties)
    close(ridge.predict(X), [dense_ridge(X, y, X, p) for y, p in zip(Y, penalties, strict=True)])
    close(fixed.predict(X), [dense_ridge(X, y, X, 0.01) for y in Y])


@pytest.mark.broad
def test_a_search_differentiates_at_repeated_eigenvalues(rng):
    X, y = np.repeat([0.0, 1, 2], 3), rng.normal(size=9)

    def results(kernel):
        ridge = gj.kernel_ridge(kernel, X, y, [0.1, 1], intercept=True)
        return ridge.predict(X), ridge.leave_one_out_errors

    check_derivatives(results, RBF())


def test_bad_penalties():
    for penalty, message in [(-1, "non-negative"), ([[1]], "list of candidates"), (0, "singular")]:
        with pytest.raises(ValueError, match=message):
            gj.kernel_ridge(RBF(), [1, 1], [1, 2], penalty)
    assert np.isnan(jax.jit(lambda p: gj.kernel_ridge(RBF(), [1], [1], p).weights)(-0.5))
