"""Values from statsmodels 0.15 on the Nile, and inputs on which other libraries fail."""

import jax
import numpy as np
import pytest
from statsmodels.datasets import nile

import gaussjax as gj
from tests.helpers import close

FLOW = nile.load_pandas().data.volume
PLACES = np.array([0, 1, 27, 29, 49, 69, 99])


def model(initial, A, Q, H, R):
    return gj.StateSpace(initial, gj.LinearGaussian(A, Q), gj.LinearGaussian(H, R))


def local_level(initial):
    return model(initial, [[1]], 1469.1, [[1]], 15099)


# The likelihood; the filtered and smoothed means and variances at PLACES; the next variance.
NILE = {
    "exact_diffuse": (
        -633.4645636488784,
        [1120, 1140.9278399, 1133.1262912, 984.55449445,
         849.0705662, 821.52589826, 798.37029261],
        [15099, 7899.7363794, 4032.158207, 4032.1580183,
         4032.1579418, 4032.1579418, 4032.1579418],
        [1111.6683191, 1110.8576646, 999.58521871, 919.48986904,
         834.7632591, 806.92566891, 798.37029261],
        [4032.1579418, 3242.9300732, 2326.7569581, 2326.7568953,
         2326.7568698, 2326.7568835, 4032.1579418],
        5501.257941808477,
    ),
    "proper_prior": (
        -641.5855784594153,
        [1118.3114615, 1140.1084392, 1133.1261146, 984.55439954,
         849.07056601, 821.52589826, 798.37029261],
        [15076.236391, 7894.5575309, 4032.1582067, 4032.1580183,
         4032.1579418, 4032.1579418, 4032.1579418],
        [1111.2202576, 1110.529257, 999.58511676, 919.48981427,
         834.76325899, 806.92566891, 798.37029261],
        [4030.5327673, 3242.0569992, 2326.756958, 2326.7568953,
         2326.7568698, 2326.7568835, 4032.1579418],
        5501.257941808477,
    ),
    "missing_exact_diffuse": (
        -381.5060013085083,
        [1120, 1140.9278399, 1026.1415551, 1026.1415551,
         844.78580176, 834.26141781, 798.31511462],
        [15099, 7899.7363794, 15784.99616, 18723.19616,
         4046.5915834, 18723.186797, 4032.1867974],
        [1111.3209466, 1110.4764935, 922.67941918, 903.42110296,
         831.93884175, 837.17732371, 798.31511462],
        [4032.1867974, 3242.9648172, 9382.2462817, 9715.0059025,
         2334.1445499, 9715.005549, 4032.1867974],
        5501.286797448254,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", NILE)
def test_nile(case):
    ssm = local_level(gj.MVN([0], [[1e7]]) if case == "proper_prior" else gj.Flat(1))
    seen = ~np.isin(np.arange(100) // 20, [1, 3] if case == "missing_exact_diffuse" else [])
    evidence, *moments, next_variance = NILE[case]
    close(ssm.log_marginal_likelihood(FLOW, seen), evidence, 1e-12)
    for states, expected in (
        (ssm.filter(FLOW, seen), moments[:2]),
        (ssm.smooth(FLOW, seen), moments[2:]),
    ):
        close((states.mean[PLACES, 0], states.variance[PLACES, 0]), tuple(expected))
    forecast = ssm.forecast(FLOW, 2, seen)
    close(forecast.mean[:, 0], [moments[0][-1]] * 2)
    close(forecast.variance[:, 0], next_variance + 15099 + np.array([0, 1469.1]))


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_nile_fitted_from_ones(unit):
    noises = ["transition.noise", "observation.noise"]
    result = gj.fit(model(gj.Flat(1), [[1]], 1, [[1]], 1), FLOW * unit, only=noises)
    assert result.converged
    close(result.model.observation.noise.variance, 15098.5166 * unit**2, 2e-4)
    close(result.model.transition.noise.variance, 1469.1769 * unit**2, 1e-3)


def test_whole_and_partial_gaps_with_correlated_noise():
    y = np.array([[1, 0.4], [np.nan, np.nan], [np.nan, -0.3], [0.2, 0.1]])
    ssm = model(gj.MVN([0], [[2]]), [[0.9]], [[0.3]], [[1], [0.5]], [[0.4, 0.15], [0.15, 0.2]])
    evidence, slopes = jax.value_and_grad(gj.StateSpace.log_marginal_likelihood)(ssm, y, y == y)
    close((evidence, slopes.transition.noise.matrix), (-3.408216278377565, [[-0.7758427650340498]]))
    states = ssm.smooth(y, y == y)
    close(
        states.mean[:, 0],
        [0.619491740457536, 0.358899949639519, 0.10229593603971887, 0.13945185063468735],
    )
    close(
        states.variance[:, 0],
        [0.263386036109536, 0.3420220170295449, 0.26584910455093086, 0.2360581099399336],
    )


def test_tiny_units():
    ssm, y = model(gj.MVN([0], [[1e-10]]), [[1]], 1e-11, [[1]], 5e-11), [1e-5, 2e-5, 1.5e-5]
    close(ssm.log_marginal_likelihood(y), 30.392295530757792)
    states = ssm.smooth(y)
    close(
        states.mean[:, 0], [1.1888412017167383e-05, 1.3454935622317598e-05, 1.3712446351931333e-05]
    )
    close(
        states.variance[:, 0],
        [1.7596566523605154e-11, 1.6738197424892706e-11, 1.9957081545064383e-11],
    )


@pytest.mark.parametrize(
    ("dtype", "vague", "evidence", "tolerance"),
    [(np.float32, 1e6, -11.31900764677421, 1e-3), (np.float64, 1e14, -29.739687762254903, 1e-11)],
)
def test_a_vague_prior_with_a_precise_sensor(dtype, vague, evidence, tolerance):
    ssm = model(
        gj.MVN([0, 0], vague * np.eye(2)), [[1, 1], [0, 1]], np.zeros((2, 2)), [[1, 0]], 2**-10
    )
    y = np.array([0.5, 1.53125, 2.46875, 3.5, 4.53125], dtype)
    variances = 2**-10 * np.array([[0.6, 0.3, 0.2, 0.3, 0.6], [0.1] * 5]).T
    close(ssm.log_marginal_likelihood(y), evidence, tolerance)
    states, filtered = ssm.smooth(y), ssm.filter(y)
    assert states.mean.dtype == dtype
    close(states.mean, np.column_stack([0.5 + 1.003125 * np.arange(5), [1.003125] * 5]), tolerance)
    close((states.variance, filtered.variance[-1]), (variances, variances[-1]), tolerance)
    np.testing.assert_allclose(filtered.variance[0], [2**-10, vague], tolerance)
