"""State-space models: the Nile's level across gaps, and tracking a moving target.

Data: Cobb (1978), as shipped with statsmodels.
"""

import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import nile

import gaussjax as gj
from gaussjax import plot


def draw_nile(axes):
    years, flow = nile.load_pandas().data.to_numpy().T
    seen = ~np.isin(np.arange(100) // 20, [1, 3])
    walk = gj.LinearGaussian([[1]], noise=1)
    noises = ["transition.noise", "observation.noise"]
    result = gj.fit(gj.StateSpace(gj.Flat(1), walk, walk), flow, seen, only=noises)
    level = result.model.smooth(flow, seen)
    belief = gj.Normal(level.mean[:, 0], level.variance[:, 0])
    plot.band(years, belief, data=(years[seen], flow[seen]), ax=axes)
    axes.set(xlabel="year", ylabel="flow (10⁸ m³)", title="The Nile's level, with two gaps")
    return result


def draw_tracking(axes):
    # The state is the position and the velocity, in two dimensions each.
    motion = gj.LinearGaussian(
        np.kron([[1, 1], [0, 1]], np.eye(2)),
        np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], 0.05 * np.eye(2)),
    )
    radar = gj.LinearGaussian(np.eye(2, 4), noise=4)
    ssm = gj.StateSpace(gj.MVN([0, 0, 1, 0.5], np.eye(4)), motion, radar)
    states, readings = ssm.sample(jax.random.key(1), 60)
    track = ssm.smooth(readings).marginalize(keep=[0, 1])
    axes.plot(*readings.T, "k.", markersize=3, label="readings")
    axes.plot(*states[:, :2].T, color="C1", label="truth")
    axes.plot(*track.mean.T, label="smoothed, with 95% regions")
    plot.ellipse(jax.tree.map(lambda x: x[::4], track), ax=axes, color="C0")
    axes.set(title="A moving target", aspect="equal", adjustable="datalim")
    axes.legend()
    return [np.std(guess - states[:, :2]) for guess in (readings, track.mean)]


def main(folder):
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    results = draw_nile(left), draw_tracking(right)
    figure.savefig(folder / "kalman.png", dpi=110)
    print(f"picture: {folder / 'kalman.png'}")
    return results


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
