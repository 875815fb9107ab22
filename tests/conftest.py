import jax
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def without_x64():
    """JAX's default configuration."""
    with jax.enable_x64(False):
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    # Every compiled program holds memory maps, of which a process has only so many.
    yield
    jax.clear_caches()
