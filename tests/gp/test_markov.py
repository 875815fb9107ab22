import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import gaussjax as gj
from gaussjax.kernels import RBF, Constant, Matern12, Matern32, Matern52
from tests.helpers import check_derivatives, close, moments

CASES = {
    "5/2": (Matern52(0.7, 2), 2 * kernels.Matern(0.7, nu=2.5)),
    "combined": (
        Matern12(3) * Matern32(0.5, 2) + Matern32(40) + Constant(3),
        2 * kernels.Matern(3, nu=0.5) * kernels.Matern(0.5) + kernels.Matern(40) + 3,
    ),
}


@pytest.mark.parametrize(("name", "count"), [("5/2", 430), ("combined", 20)])
def test_unsorted_repeated_masked_times_far_from_zero(name, count, rng):
    X, y = np.round(rng.uniform(0, 30, count) * 8) / 8, rng.normal(size=count)
    known, seen = rng.uniform(size=count), rng.uniform(size=count) < 0.8
    Z = np.array([31, X[0], -2, 7.0625, 1e6, X.max()])
    oracle = GaussianProcessRegressor(CASES[name][1], alpha=0.1 + known[seen], optimizer=None)
    mean, covariance = oracle.fit(X[seen, None], y[seen] - 2).predict(Z[:, None], return_cov=True)

    gp, data = (
        gj.MarkovGP(CASES[name][0], 0.1, 2),
        (X + 2**31, np.where(seen, y, np.nan), seen, known),
    )
    close(gp.log_marginal_likelihood(*data), oracle.log_marginal_likelihood_value_, 1e-12)
    posterior = gp.condition(*data)
    targets = posterior.predict(Z + 2**31)
    close((targets.mean, targets.variance), (mean + 2, np.diag(covariance) + 0.1), 1e-11)
    if name == "combined":
        close(moments(posterior.joint(Z + 2**31)), (mean + 2, covariance), 1e-11)


def test_an_update_and_leaving_one_out_match_the_dense_formulas(rng):
    X, y, seen = *rng.normal(size=(2, 7)), np.arange(7) != 5
    gp = gj.MarkovGP(CASES["5/2"][0], 0.1)
    left_out = gp.condition(X[:4], y[:4]).update(X[4:], y[4:], seen[4:]).leave_one_out()
    precision = np.linalg.inv(CASES["5/2"][1](X[seen, None]) + 0.1 * np.eye(6))
    close(left_out.variance[seen], 1 / np.diag(precision))
    close(left_out.mean[seen], y[seen] - precision @ y[seen] / np.diag(precision))


def test_derivatives(rng):
    def results(arguments):
        gp, X, y = arguments
        return gp.log_marginal_likelihood(X, y), gp.condition(X, y).predict([0.1]).variance

    check_derivatives(results, (gj.MarkovGP(Matern32(), 0.2), *rng.normal(size=(2, 5))))


def test_bad_input_names_its_cause():
    with pytest.raises(ValueError, match=r"RBF has no state-space form.*Matern12, Matern32"):
        gj.MarkovGP(Matern12() + RBF())
    with pytest.raises(ValueError, match="one input"):
        gj.MarkovGP(Matern12()).condition(np.ones((3, 2)), [1, 2, 3])
