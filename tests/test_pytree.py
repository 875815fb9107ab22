import copy
import dataclasses
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj
from tests.helpers import close, stack

RBF = gj.kernels.RBF


def test_objects_are_immutable_and_do_not_alias_their_input():
    mean = np.zeros(64)
    p = gj.MVN(mean, np.eye(64))
    mean[:] = 1
    assert not p.mean.any()
    with pytest.raises(dataclasses.FrozenInstanceError):
        p.mean = mean


def test_replace_validates_and_keeps_a_batch():
    with pytest.raises(ValueError, match="lengthscale must be positive"):
        RBF().replace(lengthscale=-1)
    with pytest.raises(ValueError, match="no field"):
        RBF().replace(scale=1)
    kernels = stack([RBF(1.0), RBF(2.0)]).replace(variance=jnp.array([3.0, 4.0]))
    assert kernels.batch_shape == (2,)
    close(kernels([0], [2])[:, 0, 0], [3 * np.exp(-2), 4 * np.exp(-0.5)])


def test_leaves_are_padded_to_one_batch_rank():
    gp = gj.GP(RBF([1, 2, 3]), noise_variance=np.ones((4, 5)))
    assert gp.kernel.lengthscale.shape == (1, 1, 3)
    assert gp.batch_shape == (4, 5)


def test_a_further_vmap_pairs_the_right_axes():
    means = np.arange(6.0).reshape(3, 2)
    p = jax.vmap(lambda scale: gj.MVN(means, scale * np.eye(2)))(jnp.array([1.0, 2, 3]))
    assert p.batch_shape == (3, 3)
    close(p.variance[..., 0], [[1.0] * 3, [2.0] * 3, [3.0] * 3])


def test_batches_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=r"broadcast together.*\(2,\).*\(3,\)"):
        gj.GP(RBF(), noise_variance=[1, 2], mean=[1, 2, 3])


def test_repr_shows_shapes():
    assert (
        repr(gj.GP(RBF([1, 2]), 0.5))
        == "GP(kernel=RBF(lengthscale=f64[2], variance=1), noise_variance=0.5, mean=0)"
    )


def test_scan_carries_and_stacks_objects():
    def step(p, x):
        p = p.replace(mean=p.mean + x)
        return p, p

    _, path = jax.lax.scan(step, gj.MVN([0, 0], np.eye(2)), jnp.ones(3))
    assert path.batch_shape == (3,)
    close(path.mahalanobis_squared([0, 0]), [2.0, 8, 18])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_posterior_survives_pickling(duplicate):
    posterior = gj.GP(RBF(), 0.1).condition([0, 1, 2.5], [0.5, -0.2, 1])
    posterior.predict([0.5, 2])
    mean = jax.jit(lambda p: p.predict([0.5, 2]).mean)(duplicate(posterior))
    close(mean, [0.08935895989781664, 0.5264106495644084])


def test_importing_changes_no_configuration_and_starts_no_backend():
    script = (
        "import jax; before = dict(jax.config.values); import gaussjax;"
        "assert before == dict(jax.config.values); jax.config.update('jax_num_cpu_devices', 2)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
