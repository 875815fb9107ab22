"""Sample a GP's hyperparameters with NumPyro's NUTS."""

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS

import gaussjax as gj
from gaussjax.numpyro import to_numpyro


def model(X, y):
    lengthscale = numpyro.sample("lengthscale", to_numpyro(gj.Gamma(2, 1)))
    variance = numpyro.sample("variance", to_numpyro(gj.Gamma(2, 1)))
    noise_variance = numpyro.sample("noise_variance", to_numpyro(gj.Exponential(5)))
    gp = gj.GP(gj.kernels.RBF(lengthscale, variance), noise_variance)
    numpyro.factor("y", gp.log_marginal_likelihood(X, y))


def main(draws=1000):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, 40)
    y = np.sin(X) + 0.2 * rng.normal(size=40)
    sampler = MCMC(NUTS(model), num_warmup=draws, num_samples=draws, progress_bar=False)
    sampler.run(jax.random.key(0), X, y)
    samples = {name: np.asarray(values) for name, values in sampler.get_samples().items()}
    for name, values in samples.items():
        print(f"{name}: {values.mean():.3f} ± {values.std():.3f}")
    return samples


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
