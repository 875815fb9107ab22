"""What the default device is, and refusing dense problems that cannot fit on it."""

import math
import os
import sys
from typing import Any

import jax
import numpy as np


def tuned_for_cpu() -> bool:
    """Whether to lay factors out for a CPU. Either layout is right on any device.

    A layout is a pytree structure, so it is fixed while tracing. Choices of method within one
    layout wait for lowering, through `lax.platform_dependent`.
    """
    return jax.default_backend() == "cpu"


def device_memory() -> float:
    """The bytes that the default devices hold together. CPU devices share the host's."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["bytes_limit"] * jax.device_count()
    if sys.platform == "win32":
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def check_fits(task: str, shape: tuple[int, ...], dtype: Any, copies: float, remedy: str) -> None:
    """Raise if `copies` arrays of this shape exceed the device's memory."""
    needed, available = copies * math.prod(shape) * np.dtype(dtype).itemsize, device_memory()
    if needed > available:
        raise ValueError(
            f"{task} needs about {needed / 1e9:,.1f} GB of memory for {np.dtype(dtype)} arrays of "
            f"shape {shape}, and the device has {available / 1e9:,.1f} GB. {remedy}"
        )
