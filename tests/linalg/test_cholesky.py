import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from gaussjax._linalg import Cholesky, assemble, log_det_and_quadratic
from gaussjax._linalg.chunks import map_chunks
from tests.helpers import check_derivatives, close, definite, rbf

factorise = Cholesky.of_dense


def terms(matrix, x):
    triangle = assemble(lambda i, j: matrix[i, j] / 2 + matrix[j, i].T / 2, len(matrix))
    return log_det_and_quadratic(triangle, jnp.diagonal(matrix), x, jnp.zeros_like(x))


@pytest.mark.parametrize(
    "size", [0, 1, 8, 9, 48, 49, 512, 513, pytest.param(2561, marks=pytest.mark.broad)]
)
def test_every_layout_matches_numpy(size, rng):
    matrix, rows = definite(rng, size), rng.normal(size=(131, size))

    @jax.jit
    def everything(matrix, rows):
        factor = factorise(matrix)
        return factor.dense(), factor.solve(rows), factor.inverse(), factor.log_det()

    expected = (
        np.linalg.cholesky(matrix),
        np.linalg.solve(matrix, rows.T).T,
        np.linalg.inv(matrix),
        np.linalg.slogdet(matrix)[1],
    )
    close(everything(matrix, rows), expected, 1e-12)


@pytest.mark.parametrize(("count", "size"), [(255, 19), (256, 19), (256, 21), (7, 70)])
def test_stacks_match_numpy(count, size, rng):
    matrices = definite(rng, size, (count,))
    matrices[3, -1, -1] = -1
    inverses = np.array(jax.jit(jax.vmap(lambda m: factorise(m).inverse()))(matrices))
    assert np.isnan(inverses[3]).all()
    close(np.delete(inverses, 3, 0), np.delete(np.linalg.inv(matrices), 3, 0), 1e-12)


@pytest.mark.parametrize("size", [8, 19])
def test_stacks_are_backward_stable_when_ill_conditioned(size, rng):
    x = np.sort(rng.uniform(size=(256, size)))
    matrices = np.exp(-((x[:, None] - x[..., None]) ** 2)) + 1e-12 * np.eye(size)
    lower = np.asarray(jax.jit(jax.vmap(lambda m: factorise(m).dense()))(matrices))
    close(lower @ lower.mT, matrices, 1e-15)


def test_nested_vmaps_of_factors_and_right_hand_sides(rng):
    matrices, rows = definite(rng, 11, (2,)), rng.normal(size=(3, 11))
    solve = lambda m, b: factorise(m).solve(b)  # noqa: E731
    expected = np.linalg.solve(matrices, rows.T)
    close(jax.jit(jax.vmap(jax.vmap(solve, (None, 0)), (0, None)))(matrices, rows), expected.mT)
    close(
        jax.jit(jax.vmap(jax.vmap(solve, (0, None)), (None, 0)))(matrices, rows),
        expected.transpose(2, 0, 1),
    )


def test_independent_stacks_do_not_deadlock(rng):
    # jaxlib 0.10 hangs if as many batched LAPACK calls run at once as it has threads.
    matrices = definite(rng, 32, (256,))
    several = jax.jit(
        jax.vmap(lambda m: jnp.stack([factorise(k * m).quadratic(m).sum() for k in (1, 2, 3, 4)]))
    )
    for _ in range(20):
        traces = several(matrices)
    close(traces, np.trace(matrices, axis1=1, axis2=2)[:, None] / [1, 2, 3, 4])


@pytest.mark.parametrize("size", [3, 9, 53])
def test_derivatives_to_second_order(size, rng):
    def function(args):
        matrix, x = args
        return terms(matrix, x), factorise(matrix + matrix.T).solve(x)

    check_derivatives(function, (definite(rng, size), rng.normal(size=size)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [2, 5, 12, 60])
def test_exactly_singular_matrices_never_pass(size, dtype, rng):
    factors = rng.normal(size=(1000, size, size - 1)) * 10 ** rng.uniform(-3, 3, (1000, size, 1))
    singular = factors @ factors.mT
    valid = jax.jit(jax.vmap(lambda m: factorise(m).valid))
    assert not valid(singular.astype(dtype)).any()
    assert valid((singular * (1 + 1e3 * np.finfo(dtype).eps * np.eye(size))).astype(dtype)).all()


@pytest.mark.parametrize("size", [8, 20])
def test_many_points_are_as_accurate_as_few_when_ill_conditioned(size, rng):
    x = np.linspace(0, 1, size)
    matrix = rbf(x, x) + 1e-9 * np.eye(size)
    points = rng.normal(size=(1024, size)) @ np.linalg.cholesky(matrix).T
    with mpmath.workdps(50):
        inverse = mpmath.matrix(matrix.tolist()) ** -1
        exact = np.array(
            [float((p.T * inverse * p)[0]) for p in map(mpmath.matrix, points[:20].tolist())]
        )
    quadratic = jax.jit(jax.vmap(lambda matrix, x: terms(matrix, x)[1], (None, 0)))
    few, many = (
        abs(quadratic(matrix, points[:count])[:20] / exact - 1).max() for count in (1023, 1024)
    )
    assert many < 2 * few < 1e-5


@pytest.mark.parametrize("length", [4, 5, 11])
def test_overlapping_chunks_count_each_row_once(length):
    x = np.arange(float(length))
    value, gradient = jax.value_and_grad(lambda x: map_chunks(jnp.square, 4, x).sum())(x)
    close((value, gradient), (x @ x, 2 * x))
