"""The rules that hold everywhere, applied to each call of the speed survey."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.survey import families, gaussians, models  # noqa: F401 (they fill CALLS)
from benchmarks.survey.case import CALLS, Case, numbers
from tests.helpers import close, member

pytestmark = [pytest.mark.broad, pytest.mark.exhaustive]


def is_float(x):
    return jnp.issubdtype(x.dtype, jnp.floating)


def spoiled(x):
    return x * np.nan if is_float(x) else x


@pytest.mark.parametrize("name", CALLS)
def test_precision_pickling_second_derivatives_and_a_bad_member(name):
    call = CALLS[name]
    (function, first, *rest), _ = call.make(Case(call.sizes[0], "float32", call.masks))
    first = pickle.loads(pickle.dumps(jax.device_put(first)))

    def result(first):
        return numbers(function(first, *rest))

    def scaled(factor):
        moved = jax.tree.map(lambda x: x * factor if is_float(x) else x, first)
        return sum(x.sum() for x in result(moved)) + factor

    text = jax.jit(jax.hessian(scaled)).lower(np.float32(1)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)

    pair = jax.tree.map(lambda x: jnp.stack([x, spoiled(x)]), first)
    both = jax.jit(jax.vmap(result))(pair)
    assert all(x.dtype == np.float32 for x in both)
    close(tuple(member(both, 0)), tuple(result(first)), 1e-3)
    assert all(np.isnan(x[1]).all() for x in both[:1])
