import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk

import gaussjax as gj
from gaussjax import kernels
from tests.helpers import all_nan, check_derivatives, close, rbf, stack

SCALES = np.array([0.7, 1.3, 2.0])


class Exponentiated(kernels.Kernel):
    weights: jax.Array

    def evaluate(self, x, z):
        return jnp.exp(x @ (self.weights * z))


def periodic(X, Z):
    return 1.5 * np.exp(-2 * (np.sin(np.pi * (X[:, None] - Z) / 1.7) ** 2 / SCALES**2).sum(-1))


CASES = {
    "RBF": (kernels.RBF(SCALES, 1.5), 1.5 * sk.RBF(SCALES)),
    "Matern12": (kernels.Matern12(SCALES, 1.5), 1.5 * sk.Matern(SCALES, nu=0.5)),
    "Matern32": (kernels.Matern32(0.8, 1.5), 1.5 * sk.Matern(0.8, nu=1.5)),
    "Matern52": (kernels.Matern52(SCALES, 1.5), 1.5 * sk.Matern(SCALES, nu=2.5)),
    "RationalQuadratic": (
        kernels.RationalQuadratic(0.8, 1.5, alpha=0.6),
        1.5 * sk.RationalQuadratic(0.8, 0.6),
    ),
    "Periodic": (kernels.Periodic(SCALES, 1.5, period=1.7), periodic),
    "Linear": (kernels.Linear(1.5), lambda X, Z: 1.5 * X @ Z.T),
    "Polynomial": (
        kernels.Polynomial(degree=3, offset=0.5, variance=1.5),
        lambda X, Z: 1.5 * (0.5 + X @ Z.T) ** 3,
    ),
    "Constant": (kernels.Constant(1.5), sk.ConstantKernel(1.5)),
    "combined": (
        kernels.RBF([1, 2], active_dims=[2, 0]) * kernels.Linear(active_dims=1)
        + kernels.Matern32(),
        lambda X, Z: (
            rbf(X[:, [2, 0]], Z[:, [2, 0]], [1, 2]) * np.outer(X[:, 1], Z[:, 1]) + sk.Matern()(X, Z)
        ),
    ),
    "own": (Exponentiated(SCALES / 9), lambda X, Z: np.exp(X * SCALES / 9 @ Z.T)),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


class TestConformance:
    @pytest.mark.parametrize("size", [3, 20])
    def test_gram_matrix(self, case, size, rng):
        kernel, oracle = case
        X, Z = rng.normal(size=(size, 3)), rng.normal(size=(7, 3))
        close(kernel(X, Z), oracle(X, Z), 1e-13)
        close(kernel.evaluate(X[0], Z[0]), oracle(X, Z)[0, 0], 1e-13)

    def test_float32_data_decide(self, case, rng):
        kernel, oracle = case
        X = rng.normal(size=(10, 3))
        gram = pickle.loads(pickle.dumps(kernel))(X.astype(np.float32))
        assert gram.dtype == np.float32
        close(gram, oracle(X, X), 1e-5)

    def test_a_stack_is_a_batch(self, case, rng):
        kernel, oracle = case
        other = jax.tree.map(lambda x: 1.25 * x, kernel)
        X, Z = rng.normal(size=(3, 3)), rng.normal(size=(7, 3))
        close(stack([kernel, other])(X, Z), np.stack([oracle(X, Z), other(X, Z)]))

    def test_derivatives(self, case, rng):
        check_derivatives(lambda args: args[0](args[1]), (case[0], rng.normal(size=(9, 3))))

    def test_a_gp_sees_the_same_matrix(self, case, rng):
        kernel, oracle = case
        X, y = rng.normal(size=(9, 3)), rng.normal(size=9)
        covariance = oracle(X, X) + np.eye(9)
        close(gj.GP(kernel).condition(X, y).weights, np.linalg.solve(covariance, y))


@pytest.mark.parametrize("columns", [16, 17, 35])
def test_many_inputs(columns, rng):
    X, scales = rng.normal(size=(10, columns)), rng.uniform(3, 6, columns)
    close(kernels.RBF(scales)(X), rbf(X, X, scales), 1e-13)
    gradient = jax.grad(lambda scales: kernels.RBF(scales)(X).sum())(scales)
    close(gradient, np.einsum("ij,ijk->k", rbf(X, X, scales), (X[:, None] - X) ** 2) / scales**3)


@pytest.mark.parametrize(
    ("kernel", "curvature"),
    [
        (kernels.RBF(0.5, 2), 8),
        (kernels.Matern32(0.5, 2), 24),
        (kernels.Matern52(0.5, 2), 40 / 3),
        (kernels.RationalQuadratic(0.5, 2, alpha=3), 8),
        (kernels.Periodic(0.5, 2, period=np.pi), 32),
    ],
)
@pytest.mark.parametrize(("points", "columns"), [(1, 2), (9, 3)])
def test_second_derivative_at_zero_distance(kernel, curvature, points, columns):
    def k(x, z):
        return kernel(jnp.tile(x, (points, 1)), jnp.tile(z, (points, 1)))[0, 0]

    x = jnp.array([0.4, -0.2, 3.0])[:columns]
    slope, mixed = jax.jit(lambda x: (jax.grad(k)(x, x), jax.jacrev(jax.grad(k), 1)(x, x)))(x)
    assert abs(slope).max() < 1e-14
    close(mixed, curvature * np.eye(columns))


def test_periodic_sums_squared_sines_over_inputs():
    expected = np.ones((5, 5))
    expected[4, :4] = expected[:4, 4] = 0.08208499862389881
    close(kernels.Periodic()([[0, 0], [1, 0], [2, 0], [0, 1], [0.6, 0.8]]), expected, 1e-12)


def test_a_large_offset_costs_no_digits(rng):
    X = rng.integers(0, 50, (12, 3)).astype(float)
    kernel = kernels.RBF(10 * SCALES) + kernels.Matern52(10.0) + kernels.Periodic(period=7.3)
    value_and_gradient = jax.jit(jax.value_and_grad(lambda k, X: jnp.sin(k(X)).sum()))
    close(value_and_gradient(kernel, X + 1_790_000_000), value_and_gradient(kernel, X), 1e-12)


def test_sums_and_products_flatten_in_written_order():
    a, b, c = kernels.RBF(), kernels.Linear(), kernels.Periodic()
    assert (a + (b + a * b * c)).terms[2].factors == (a, b, c)
    assert sum([a, b, c]).terms == (a, b, c)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.RBF([[1.0], [3.0]]), "lengthscale must be a scalar or a vector"),
        (lambda: kernels.RBF([1, 2, 3])(np.eye(2)), "each of the 2 active"),
        (lambda: kernels.RBF([1])(np.eye(2)), "each of the 2 active"),
        (lambda: kernels.RBF(variance=[1, 2]), "variance must be a scalar.*vmap"),
        (lambda: kernels.RBF(0), "lengthscale must be positive"),
        (lambda: kernels.Matern32(variance=-1), "variance must be non-negative"),
        (lambda: kernels.Periodic(period=np.nan), "period must be positive"),
        (lambda: kernels.Polynomial(degree=1.5), "whole number"),
        (lambda: kernels.RBF(active_dims=[2])(np.eye(2)), "out of range"),
        (lambda: kernels.RBF(active_dims=[1, -1])(np.eye(2)), "repeats"),
        (lambda: kernels.RBF(active_dims=[0.5]), "column numbers"),
        (lambda: kernels.RBF()(np.eye(2), [1, 2]), "Z must have 2 columns"),
        (lambda: kernels.RBF()([0, np.inf]), "X must be finite"),
        (lambda: 2 * kernels.RBF(), "Constant"),
        (lambda: kernels.RBF()(np.zeros(10**6)), r"needs about 8,000\.0 GB"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_traced_negative_lengthscale_gives_nan():
    value_and_gradient = jax.vmap(
        jax.value_and_grad(lambda scale: kernels.RBF(scale)([0, 1])[0, 1])
    )
    values, gradients = value_and_gradient(jnp.array([1.0, -1.0]))
    close((values[0], gradients[0]), (np.exp(-0.5), np.exp(-0.5)))
    assert all_nan((values[1], gradients[1]))
