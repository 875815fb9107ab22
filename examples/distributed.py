"""Fit a sparse GP across processes, each of which holds only its own rows.

Start it once for each rank: python distributed.py HOST:PORT PROCESSES RANK
Without arguments, one process holds all the rows.
"""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import gaussjax as gj

PARTS, ROWS = 2, 5000


def read_part(index):
    """Stands for reading one file of a large table."""
    rng = np.random.default_rng(index)
    X = rng.uniform(5 * index, 5 * index + 5, (ROWS, 1))
    return X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=ROWS)


def main():
    own = np.array_split(np.arange(PARTS), jax.process_count())[jax.process_index()]
    by_rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), PartitionSpec("rows"))
    X, y = (
        jax.make_array_from_process_local_data(by_rows, np.concatenate(column))
        for column in zip(*map(read_part, own), strict=True)
    )
    result = gj.fit(gj.SparseGP(gj.kernels.RBF(), inducing_points=12), X, y)
    forecast = result.model.condition(X, y).predict([2.0, 8.0])
    if jax.process_index() == 0:
        print("bound, noise variance and two predictions:")
        print(
            result.log_marginal_likelihood, result.model.noise_variance, *np.asarray(forecast.mean)
        )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    if sys.argv[1:]:
        jax.distributed.initialize(sys.argv[1], *map(int, sys.argv[2:]))
    main()
