"""Deep kernel learning: an Equinox network warps the inputs of a GP, and optax trains both."""

import equinox as eqx
import jax
import numpy as np
import optax

import gaussjax as gj


class DeepGP(gj.Pytree):
    network: eqx.nn.MLP
    gp: gj.GP

    def log_marginal_likelihood(self, X, y):
        return self.gp.log_marginal_likelihood(jax.vmap(self.network)(X), y)

    def predict(self, X, y, X_new):
        embed = jax.vmap(self.network)
        return self.gp.condition(embed(X), y).predict(embed(X_new))


def main(steps=1000):
    rng = np.random.default_rng(0)
    X, X_new = rng.uniform(-1, 1, (40, 1)), np.linspace(-1, 1, 200)[:, None]
    y = np.sign(X[:, 0]) + 0.05 * rng.normal(size=40)  # A jump, which no stationary kernel suits.

    network = eqx.nn.MLP(1, 2, 16, 1, jax.nn.tanh, key=jax.random.key(0))
    params, build = gj.unconstrain(DeepGP(network, gj.GP(gj.kernels.RBF(), 0.1)))
    optimiser = optax.adam(0.05)

    @jax.jit
    def step(params, state):
        loss, slopes = jax.value_and_grad(lambda p: -build(p).log_marginal_likelihood(X, y))(params)
        updates, state = optimiser.update(slopes, state)
        return optax.apply_updates(params, updates), state, loss

    state = optimiser.init(params)
    for _ in range(steps):
        params, state, loss = step(params, state)
    error = np.median(abs(build(params).predict(X, y, X_new).mean - np.sign(X_new[:, 0])))
    print(f"log marginal likelihood {-loss:.1f}, median error {error:.3f}")
    return -loss, error


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
