"""Timing contenders in turn, after checking that their answers agree."""

import importlib.util
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

OURS = "gaussjax"
TEXTBOOK = "textbook JAX"

OWN_THREADS = {"SciPy", "scikit-learn", "GPyTorch", "statsmodels"}

# The module that each peer needs.
MODULES = {
    "tinygp": "tinygp",
    "GPJax": "gpjax",
    "GPyTorch": "gpytorch",
    "scikit-learn": "sklearn",
    "SciPy": "scipy",
    "NumPyro": "numpyro",
    "distrax": "distrax",
    "TFP": "tensorflow_probability",
    "efax": "efax",
    "dynamax": "dynamax",
    "cuthbert": "cuthbert",
    "celerite2": "celerite2",
    "statsmodels": "statsmodels",
}


@dataclass(frozen=True)
class Row:
    """One piece of work. A contender takes the data and returns the call to time."""

    name: str
    title: str
    data: Callable[[np.random.Generator], tuple]
    contenders: dict[str, Callable[..., Callable[[], Any]]]
    target: float = 1.0
    """The least ratio to the fastest peer."""
    peer_targets: dict[str, float] = field(default_factory=dict)
    tolerance: float = 1e-8
    summarise: Callable[[Any], Any] = lambda answer: answer
    """Reduces an answer to what must agree."""
    most_rounds: int = 1000
    """Limits the rounds of a row that takes many seconds."""


def is_installed(contender):
    if contender == "lme4":
        probe = ["Rscript", "-e", "library(lme4)"]
        return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode
    return contender not in MODULES or importlib.util.find_spec(MODULES[contender]) is not None


def jitted(function, *args):
    compiled, args = jax.jit(function), jax.block_until_ready(jax.device_put(args))
    return lambda: compiled(*args)


def eager(function, *args):
    args = jax.block_until_ready(jax.device_put(args))
    return lambda: function(*args)


def timed(call):
    start = time.perf_counter()
    answer = jax.block_until_ready(call())
    return time.perf_counter() - start, answer


def _peak_bytes():
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    if sys.platform == "linux":  # There, ru_maxrss starts from the parent's.
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Entrant:
    """One contender on one row."""

    def __init__(self, row, contender):
        jax.config.update("jax_enable_x64", True)
        # glibc keeps freed memory for reuse only up to the largest block that it has seen freed,
        # 32 MiB at most. Start every contender in that state, as in any long-running process.
        np.empty(2**25 - 2**16, np.uint8)
        self.row = row
        self.call = row.contenders[contender](*row.data(np.random.default_rng(0)))

    def first_call(self):
        """Its time, how far it raised the process's peak memory, and the answer."""
        before = _peak_bytes()
        seconds, answer = timed(self.call)
        grown = _peak_bytes() - before
        return (
            seconds,
            grown,
            [np.ravel(part) for part in jax.tree.leaves(self.row.summarise(answer))],
        )

    def times(self, budget):
        times = []
        while sum(times) < budget:
            times.append(timed(self.call)[0])
        return times


def disagreement(answer, reference):
    """The largest difference in any part, relative to that part's size."""
    pairs = zip(answer, reference, strict=True)
    return np.max([abs(a - b).max() / abs(b).max() for a, b in pairs])


def race(row, entrants, rounds, budget):
    """Time the entrants in alternating rounds, so that a machine's drift reaches all alike."""
    firsts = {name: entrant.first_call() for name, entrant in entrants.items()}
    for name, (*_, answer) in firsts.items():
        if not (error := disagreement(answer, firsts[OURS][2])) <= row.tolerance:
            raise SystemExit(f"{row.name}: {name} differs from {OURS} by {error:.1e}.")
    time.sleep(0.25)
    times = {name: [] for name in entrants}
    for _ in range(min(rounds, row.most_rounds)):
        for name, entrant in entrants.items():
            times[name] += entrant.times(budget)
            if name in OWN_THREADS:
                time.sleep(0.25)  # Their idle threads spin, and would slow the next contender.
    return {name: (statistics.median(times[name]), *firsts[name][:2]) for name in entrants}
