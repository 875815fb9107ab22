"""Values on real data, computed independently with scikit-learn 1.9.1."""

import jax
import numpy as np
import pytest

import gaussjax as gj
from gaussjax import kernels
from tests.helpers import close, load

# The evidence, latent means and variances, and the gradient in the logs of the variance,
# the lengthscale and the noise.
MCYCLE = {
    kernels.RBF: (
        -621.2033966601113,
        [
            -4.198836026140402,
            -25.699707717751227,
            -114.77129486490561,
            30.842210837434553,
            0.9983460340360218,
            0.5834687296315707,
        ],
        [
            71.1841970010821,
            18.92569566481802,
            32.45947983568294,
            44.08162407074519,
            65.50881390405381,
            1994.5668238303685,
        ],
        [-0.41546331762679056, 2.5545944267264615, 1.108226328110606],
    ),
    kernels.Matern12: (
        -633.4419286250256,
        [
            -2.0484329494044866,
            -21.71503290118273,
            -112.16288590743687,
            23.872079160095485,
            5.880470894510928,
            0.6400589898253554,
        ],
        [
            556.572251687893,
            178.9000589355771,
            225.31776950011428,
            295.71850086935615,
            251.5477350627273,
            1988.4907019182974,
        ],
        [-8.6629168474695, 8.557065388331084, -2.185506263171029],
    ),
    kernels.Matern32: (
        -625.4409004556211,
        [
            -2.007477211753303,
            -21.62993103095487,
            -110.0386969636518,
            28.968251678536724,
            3.2334852522992557,
            0.7295926569559935,
        ],
        [
            172.07321133347273,
            33.513535857005536,
            68.03231687009998,
            104.55526298796805,
            132.5873223668534,
            1991.2972562990815,
        ],
        [-3.5526093966194234, 7.985684972412907, 1.0906997629822555],
    ),
    kernels.Matern52: (
        -623.6165668056514,
        [
            -1.9460649550065883,
            -22.58084108112798,
            -111.62280468416766,
            30.74014420869176,
            2.4467909453117174,
            0.7373229547515318,
        ],
        [
            117.34139218492898,
            25.472963435629257,
            51.23819674477158,
            74.7310014929992,
            103.25312576839609,
            1992.273240680643,
        ],
        [-2.336580462570632, 6.9048948006516335, 1.2794662318305046],
    ),
}


def evidence_and_log_gradient(gp, X, y):
    evidence, gradient = jax.value_and_grad(gj.GP.log_marginal_likelihood)(gp, X, y)
    logs = jax.tree.map(np.multiply, gradient, gp)
    return evidence, np.hstack([logs.kernel.variance, logs.kernel.lengthscale, logs.noise_variance])


@pytest.mark.parametrize("kernel", MCYCLE)
def test_mcycle(kernel):
    data = load("MASS", "mcycle")
    gp = gj.GP(kernel(5, 2000), 500)
    evidence, gradient = evidence_and_log_gradient(gp, data.times, data.accel)
    latent = gp.condition(data.times, data.accel).predict_latent([5, 15, 20, 30, 45, 70])
    for actual, expected in zip(
        (evidence, latent.mean, latent.variance, gradient), MCYCLE[kernel], strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_mauna_loa():
    from examples.mauna_loa import load_co2  # noqa: PLC0415

    years, co2 = load_co2()
    years, co2 = years.round(10), co2.round(6)  # As in the table that the values come from.
    kernel = (
        kernels.RBF(67, 66**2)
        + kernels.RBF(90, 2.4**2) * kernels.Periodic(1.3, period=1)
        + kernels.RationalQuadratic(1.2, 0.66**2, alpha=0.78)
        + kernels.RBF(1.6 / 12, 0.18**2)
    )
    gp = gj.GP(kernel, 0.19**2, co2.mean())
    assert gp.log_marginal_likelihood(years, co2) == pytest.approx(-116.98344633178965, abs=1e-6)
    latent = gp.condition(years, co2).predict_latent([1964.25, 1980.5, 2002, 2010, 2020])
    np.testing.assert_allclose(
        latent.mean,
        [
            321.59575319119057,
            339.45788879798357,
            371.985464195599,
            384.52630535475606,
            398.5653501493225,
        ],
        rtol=1e-8,
    )
    np.testing.assert_allclose(
        latent.variance,
        [
            0.02840340397233376,
            0.011519794989908403,
            0.042890338422694185,
            2.400575739583474,
            12.211365148078585,
        ],
        rtol=1e-6,
    )


def test_concrete():
    table = load("modeldata", "concrete").to_numpy()
    is_test = np.arange(len(table)) % 10 == 0
    centre, scale = table[~is_test].mean(0), table[~is_test].std(0)
    train, test = ((table[rows] - centre) / scale for rows in (~is_test, is_test))
    gp = gj.GP(kernels.RBF(np.arange(1, 5, 0.5), 1.5), 0.1)
    evidence, gradient = evidence_and_log_gradient(gp, train[:, :-1], train[:, -1])
    close(evidence, -650.4288522766169)
    close(
        gradient,
        [
            74.15835157859452,
            78.72205824514607,
            40.26528015696926,
            20.300620262844205,
            -6.2452267531716465,
            11.37199296900553,
            -2.2697702298491875,
            2.360082580817201,
            -245.7985461599899,
            125.38358344361767,
        ],
    )
    targets = gp.condition(train[:, :-1], train[:, -1]).predict(test[:, :-1])
    close(
        targets.mean[:5],
        [
            1.7872700023939478,
            0.2078413377645698,
            0.6008464488252795,
            0.9775189859497835,
            0.8101955027926614,
        ],
    )
    close(
        targets.variance[:5] - 0.1,
        [
            0.038143146244911996,
            0.011266252752924812,
            0.026096742254450685,
            0.045226197061674966,
            0.022168064451947522,
        ],
    )
    close(scale[-1] * np.sqrt(np.mean((targets.mean - test[:, -1]) ** 2)), 6.16664025256043)
    close(np.log(scale[-1]) - targets.log_prob(test[:, -1]).mean(), 3.2223547501124346)
