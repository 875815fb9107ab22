"""Marks of 88 students in five subjects (Mardia, Kent and Bibby, 1979), through both forms.

The summary statistics and the expected values were computed with NumPy and SciPy.
"""

import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import close, moments

COUNT = 88
MEAN = np.array(
    [38.95454545454545, 50.59090909090909, 50.60227272727273, 46.68181818181818, 42.30681818181818]
)
COVARIANCE = np.array(
    [
        [
            305.7680250783698,
            127.22257053291533,
            101.57941483803548,
            106.27272727272728,
            117.40491118077328,
        ],
        [
            127.22257053291533,
            172.84221525600836,
            85.15726227795192,
            94.67293625914314,
            99.01201671891326,
        ],
        [
            101.57941483803548,
            85.15726227795192,
            112.88597178683386,
            112.1133751306165,
            121.87055903866252,
        ],
        [
            106.27272727272728,
            94.67293625914314,
            112.1133751306165,
            220.38035527690704,
            155.53552769070015,
        ],
        [
            117.40491118077328,
            99.01201671891326,
            121.87055903866252,
            155.53552769070015,
            297.7553552769071,
        ],
    ]
)
AT_MAXIMUM = COVARIANCE * (COUNT - 1) / COUNT


@pytest.fixture(params=["covariance", "precision"])
def build(request):
    if request.param == "covariance":
        return gj.MVN
    return lambda mean, covariance: gj.MVN.from_precision(mean, np.linalg.inv(covariance))


def test_partial_correlations(build):
    close(
        build(MEAN, COVARIANCE).partial_correlation(),
        [
            [
                1.0,
                0.3292881354312091,
                0.23040832197618788,
                -0.0016089204220104906,
                0.02458580674537808,
            ],
            [0.3292881354312092, 1.0, 0.2808195817916771, 0.07810254048777289, 0.02024438477259139],
            [0.2304083219761878, 0.2808195817916773, 1.0, 0.4318564913995398, 0.3568250632755332],
            [
                -0.0016089204220104511,
                0.07810254048777289,
                0.43185649139953974,
                1.0,
                0.2528035321766781,
            ],
            [
                0.024585806745378077,
                0.020244384772591377,
                0.35682506327553326,
                0.2528035321766781,
                1.0,
            ],
        ],
    )


def test_open_book_given_closed_book(build):
    close(
        moments(build(MEAN, COVARIANCE).condition([0, 1], [50, 60])),
        (
            [55.993484417991425, 52.5461594397355, 48.561542968567416],
            [
                [63.79701027882946, 58.75990285305118, 64.92357550129415],
                [58.75990285305119, 162.21332205411846, 93.62257679819145],
                [64.92357550129415, 93.62257679819145, 231.69047938619747],
            ],
        ),
    )


def test_entropy_and_likelihood(build):
    p = build(MEAN, AT_MAXIMUM)
    close(p.entropy(), 19.26207282918923)
    # The likelihood depends on the marks only through their mean and covariance.
    spread = np.sqrt(5) * np.linalg.cholesky(AT_MAXIMUM).T
    close(COUNT * p.log_prob(MEAN + np.vstack([spread, -spread])).mean(), -1695.062408968652)


def test_butterfly_deviance(build):
    p = build(MEAN, AT_MAXIMUM)
    precision = np.zeros((5, 5))
    for clique, sign in ([0, 1, 2], 1), ([2, 3, 4], 1), ([2], -1):
        precision[np.ix_(clique, clique)] += sign * np.asarray(p.marginalize(keep=clique).precision)
    close(2 * COUNT * p.kl_divergence(gj.MVN.from_precision(MEAN, precision)), 0.8957119997181451)
