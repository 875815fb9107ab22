import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import gaussjax as gj
from tests.helpers import all_nan, close


def test_matches_scipy():
    normal, oracle = gj.Normal([0, 3], [[1], [4]]), scipy.stats.norm([0, 3], [[1], [2]])
    assert normal.batch_shape == normal.mean.shape == normal.variance.shape == (2, 2)
    close(
        (normal.log_prob(0.5), normal.interval(0.9), normal.stddev),
        (oracle.logpdf(0.5), oracle.interval(0.9), oracle.std()),
    )
    draws = normal.sample(jax.random.key(0), (50_000,))
    close((draws.mean(0), draws.var(0)), (normal.mean, normal.variance), 0.02)


def test_float32_far_from_zero_and_far_in_the_tail():
    normal = gj.Normal(np.float32(10000), 0.125**2)
    assert normal.log_prob(10000.25).dtype == np.float32
    close(normal.log_prob(10000.25), -0.8394969915248368, 1e-6)
    close(gj.Normal(np.float32(0), 1).interval(1 - 1e-12)[1], scipy.stats.norm.isf(5e-13), 1e-4)


def test_zero_variance_is_a_point_mass():
    normal = gj.Normal(1, 0)
    assert normal.log_prob([1, 2]).tolist() == [np.inf, -np.inf]
    assert normal.sample(jax.random.key(0)) == 1
    assert jax.grad(lambda v: gj.Normal(1, v).stddev)(0.0) == 0
    assert gj.Normal(0, 1).log_prob(np.inf) == -np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.Normal(0, -1), "variance must be non-negative"),
        (lambda: gj.Normal([0, 1], [1, 2, 3]), "broadcast together"),
        (lambda: gj.Normal(0, 1).interval(95), "level must be between 0 and 1"),
        (lambda: gj.Normal(0, 1).log_prob([np.nan]), "x must be a number"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_traced_negative_variance_is_nan():
    assert all_nan(jax.value_and_grad(lambda p: gj.Normal(*p).log_prob(0))(jnp.array([0.5, -1])))
