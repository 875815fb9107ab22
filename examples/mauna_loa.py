"""Fit and forecast the CO2 at Mauna Loa, with the kernel of Rasmussen and Williams (2006).

Data: Keeling and Whorf (2004), Scripps Institution of Oceanography, as shipped with statsmodels.
"""

import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2

import gaussjax as gj
from gaussjax import plot
from gaussjax.kernels import RBF, Periodic, RationalQuadratic


def load_co2():
    monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    return (monthly.index.year + (monthly.index.month - 1) / 12).to_numpy(), monthly.to_numpy()


def main(folder):
    years, ppm = load_co2()
    # A trend, seasons that drift, irregularities and weather. Only the period is given.
    kernel = RBF() + RBF() * Periodic(period=1) + RationalQuadratic() + RBF()
    known = ["mean", "kernel.terms.1.factors.1.period"]
    result = gj.fit(gj.GP(kernel, mean=ppm.mean()), years, ppm, freeze=known)

    grid = np.arange(1958, 2025, 1 / 48)
    forecast = result.model.condition(years, ppm).predict(grid)
    low, high = forecast.interval(0.95)
    print(f"Mauna Loa: log marginal likelihood {result.log_marginal_likelihood:.4f}")
    print(f"  end of 2024: {forecast.mean[-1]:.1f} ppm, 95% within {low[-1]:.1f} to {high[-1]:.1f}")

    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    plot.band(grid, forecast, data=(years, ppm), ax=axes, linewidth=0.8)
    axes.set(xlabel="year", ylabel="CO₂ (ppm)", title="Mauna Loa")
    axes.legend(loc="upper left")
    figure.savefig(folder / "mauna_loa.png", dpi=110)
    print(f"  picture: {folder / 'mauna_loa.png'}")
    return result


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
