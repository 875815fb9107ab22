"""Bayesian optimisation in one compiled loop, which climbs the gradient of `predict`."""

import jax
import jax.numpy as jnp

import gaussjax as gj


def forrester(x):
    """Least on [0, 1] at x = 0.757, where it is -6.021."""
    return (6 * x - 2) ** 2 * jnp.sin(12 * x - 4)


def promise(x, posterior):
    """The lower confidence bound, at each x."""
    belief = posterior.predict(x)
    return belief.mean - 2 * belief.stddev


def step(posterior, _):
    def descend(_, x):
        slopes = jax.grad(lambda x: promise(x, posterior).sum())(x)
        return jnp.clip(x - 5e-4 * slopes, 0, 1)

    candidates = jax.lax.fori_loop(0, 50, descend, jnp.linspace(0, 1, 16))
    x = candidates[jnp.argmin(promise(candidates, posterior))][None]
    return posterior.update(x, forrester(x)), x[0]


def main(steps=12):
    X = jnp.array([0.0, 0.5, 1.0])
    gp = gj.GP(gj.kernels.Matern52(lengthscale=0.25, variance=60), noise_variance=1e-4)
    posterior = gp.condition(X, forrester(X)).with_capacity(len(X) + steps)
    _, tried = jax.lax.scan(step, posterior, length=steps)
    best = tried[jnp.argmin(forrester(tried))]
    print(f"best of {len(X) + steps} evaluations: f({best:.3f}) = {forrester(best):.3f}")
    return best


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
