"""Plot the time and working memory of a likelihood gradient against n, for the three GPs."""

import sys
import time

import jax
import matplotlib.pyplot as plt
import numpy as np

import gaussjax as gj

KERNEL = gj.kernels.Matern32()
MODELS = {
    "GP": (gj.GP(KERNEL), [500, 2000, 7000, 20_000]),
    "SparseGP, 256 points": (
        gj.SparseGP(KERNEL, np.linspace(0, 100, 256)),
        [10**k for k in (3, 4, 5, 6)],
    ),
    "MarkovGP": (gj.MarkovGP(KERNEL), [10**k for k in (3, 5, 6, 7)]),
}


def measure(model, count):
    X = jax.numpy.linspace(0, 100, count)
    arguments = model, X, jax.numpy.sin(X)
    compiled = jax.jit(jax.grad(type(model).log_marginal_likelihood)).lower(*arguments).compile()
    times = []
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - start)
    return min(times), compiled.memory_analysis().temp_size_in_bytes / 1e6


def main(picture):
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for name, (model, counts) in MODELS.items():
        results = np.array([measure(jax.tree.map(np.float64, model), count) for count in counts])
        for count, (seconds, megabytes) in zip(counts, results, strict=True):
            print(f"{name:22}{count:12,}{seconds:10.4f} s{megabytes:10.1f} MB", flush=True)
        for axes, values, label in zip(
            panels, results.T, ("seconds", "working memory (MB)"), strict=True
        ):
            axes.loglog(counts, values, "o-", label=name)
            axes.set(xlabel="n", ylabel=label)
    panels[0].legend()
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(sys.argv[1] if sys.argv[1:] else "scaling.png")
