"""Run by `test_sharding` in a process of its own, which simulates eight devices."""

import math
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import gaussjax as gj
from gaussjax.kernels import RBF

rng = np.random.default_rng(0)
ROWS = 80_000


def cases():
    """For each, a function, its arguments, and whether its results keep the sharded axis."""
    gp, sparse = gj.GP(RBF(), 0.1), gj.SparseGP(RBF(), rng.normal(size=(40, 2)), 0.1)
    X, y = rng.normal(size=(ROWS, 2)), rng.normal(size=ROWS)
    posterior, walk = gp.condition(X[:60], y[:60]), gj.LinearGaussian([[1]], 1)
    level = gj.StateSpace(gj.Flat(1), walk, walk)

    def many_gps(X, y):
        slopes = jax.grad(lambda y: gp.log_marginal_likelihood(X, y).sum())(y)
        return gp.condition(X, y).predict(X[:, :3]), slopes

    def many_mvns(mean, covariance):
        p = gj.MVN(mean, covariance)
        return (
            p.log_prob(2 * mean),
            p.condition([0], mean[:, 1:2]).mean,
            p.sample(jax.random.key(0)),
        )

    def summaries(X, y):
        slopes = jax.grad(gj.SparseGP.log_marginal_likelihood)(sparse, X, y, y > 0)
        return slopes.noise_variance, sparse.condition(X, y).predict([[0, 0]])

    return {
        "GPs": (many_gps, (X.reshape(4000, 20, 2), y.reshape(4000, 20)), True),
        "MVNs": (
            many_mvns,
            (y.reshape(8000, 10), np.eye(10) + rng.uniform(size=(8000, 1, 1))),
            True,
        ),
        "series": (level.log_marginal_likelihood, (y.reshape(4000, 20, 1),), True),
        "test points": (posterior.predict, (X,), True),
        "sparse rows": (summaries, (X, y), False),
        "samples": (
            lambda X, y: (gj.MVN.from_data(X, observed=y > 0), gj.Gamma.from_data(y**2)),
            (X, y),
            False,
        ),
    }


def largest_exchange(program):
    collective = r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)"
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(re.findall(collective, program)))
    return max((math.prod(map(int, filter(None, s.split(",")))) for s in shapes), default=0)


def main(kinds):
    for name, (function, arguments, stays) in cases().items():
        expected = jax.jit(function)(*arguments)
        for kind in kinds:
            print(name, kind, flush=True)
            mesh = jax.make_mesh((8,), ("rows",), axis_types=(AxisType[kind],))
            sharded = jax.device_put(arguments, NamedSharding(mesh, PartitionSpec("rows")))
            compiled = jax.jit(function).lower(*sharded).compile()
            assert largest_exchange(compiled.as_text()) <= (1 if stays else 40 * 40)
            results = compiled(*sharded)
            for leaf, unsharded in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
                np.testing.assert_allclose(leaf, unsharded, 0, 1e-8 * abs(unsharded).max(), False)
                assert not stays or 8 * len(leaf.addressable_shards[0].data) == len(leaf)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 8)
    jax.config.update("jax_enable_x64", True)
    main(sys.argv[1:])
