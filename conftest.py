"""Tests and docstring examples run in float64 unless they ask otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gaussjax as gj

jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True)
def _docstring_setting(doctest_namespace):
    doctest_namespace.update(gj=gj, jax=jax, jnp=jnp, np=np)
    with np.printoptions(precision=4, suppress=True):
        yield
