"""Forecast the CO2 concentration at Mauna Loa, with the kernel of Rasmussen and Williams (2006).

Data: Keeling and Whorf (2004), Scripps Institution of Oceanography, as shipped with statsmodels.
"""

import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import co2

import gaussjax as gj
from gaussjax.kernels import RBF, Periodic, RationalQuadratic


def load_co2():
    monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
    return (monthly.index.year + (monthly.index.month - 1) / 12).to_numpy(), monthly.to_numpy()


def rasmussen_williams(mean):
    trend = RBF(lengthscale=67, variance=66**2)
    seasons = RBF(lengthscale=90, variance=2.4**2) * Periodic(lengthscale=1.3, period=1)
    irregularities = RationalQuadratic(lengthscale=1.2, variance=0.66**2, alpha=0.78)
    weather = RBF(lengthscale=1.6 / 12, variance=0.18**2)
    return gj.GP(trend + seasons + irregularities + weather, noise_variance=0.19**2, mean=mean)


def main(folder):
    years, ppm = load_co2()
    gp = rasmussen_williams(ppm.mean())
    grid = np.arange(1958, 2025, 1 / 48)
    forecast = gp.condition(years, ppm).predict(grid)
    low, high = forecast.interval(0.95)
    evidence = gp.log_marginal_likelihood(years, ppm)
    print(f"Mauna Loa: {len(years)} months, log marginal likelihood {evidence:.4f}")
    print(f"  end of 2024: {forecast.mean[-1]:.1f} ppm, 95% within {low[-1]:.1f} to {high[-1]:.1f}")

    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.fill_between(grid, low, high, alpha=0.3, linewidth=0, label="95% band")
    axes.plot(grid, forecast.mean, linewidth=0.8, label="predictive mean")
    axes.plot(years, ppm, "k.", markersize=2, label="monthly measurements")
    axes.set(xlabel="year", ylabel="CO₂ (ppm)", title="Mauna Loa")
    axes.legend(loc="upper left")
    figure.savefig(folder / "mauna_loa.png", dpi=110)
    print(f"  picture: {folder / 'mauna_loa.png'}")
    return forecast


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
