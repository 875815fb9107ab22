"""Time every public call beside a baseline, and rank the gaps."""

import argparse
import fnmatch
import itertools
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import disagreement, timed
from benchmarks.survey import adapters, families, gaussians, models  # noqa: F401 (they fill CALLS)
from benchmarks.survey.case import CALLS, Case, numbers


class Setting(NamedTuple):
    interface: str
    large: bool
    dtype: str
    masked: bool


INTERFACES = "eager", "jit", "vmap", "grad"
ON_THE_HOST = [Setting("host", large, "float64", False) for large in (False, True)]
EVERY_SETTING = list(
    itertools.starmap(
        Setting, itertools.product(INTERFACES, (False, True), ("float64", "float32"), (False, True))
    )
)
# Each size meets each precision, and both meet a mask and its absence.
FEW_SETTINGS = [
    Setting("eager", False, "float64", False),
    Setting("vmap", False, "float32", True),
    Setting("jit", True, "float32", False),
    Setting("grad", True, "float64", True),
]
MEMBERS = 300, 3
"""Under `vmap`, for the small and the large size."""
OVERHEAD = 50e-6
COMPILED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: event.endswith("backend_compile_duration") and COMPILED.append(event)
)


def through(setting, function, *arguments):
    """The call to time."""
    if setting.interface == "host":
        return lambda: function(*arguments)
    if setting.interface == "vmap":
        count = MEMBERS[setting.large]
        arguments = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *np.shape(x))), arguments)
    transformed = {
        "eager": function,
        "jit": jax.jit(function),
        "vmap": jax.jit(jax.vmap(function)),
        "grad": jax.jit(
            jax.value_and_grad(
                lambda *a: sum(jnp.sum(x * x) for x in numbers(function(*a))), allow_int=True
            )
        ),
    }[setting.interface]
    arguments = jax.device_put(arguments)
    return lambda: transformed(*arguments)


def least_time(call):
    due, times = time.perf_counter() + 0.05, []
    while len(times) < 3 or time.perf_counter() < due:
        times.append(timed(call)[0])
    return min(times)


def measure(name, call, setting, size):
    """Our first and later times, and the baseline's. It is compiled for "eager" too."""
    ours, baseline = call.make(Case(size, setting.dtype, setting.masked))
    calls = [through(setting, *ours)]
    if baseline:
        compiled = setting._replace(interface=setting.interface.replace("eager", "jit"))
        calls.append(through(compiled, *baseline))
    firsts, answers = zip(*map(timed, calls), strict=True)
    if baseline and call.compared:
        values = (numbers(a[0] if setting.interface == "grad" else a) for a in answers)
        if not (error := disagreement(*values)) < (1e-7 if setting.dtype == "float64" else 3e-3):
            print(f"{name} differs from its baseline by {error:.1e}.")
    compilations = len(COMPILED)
    times = np.min([list(map(least_time, calls)) for _ in range(2)], 0)
    if len(COMPILED) > compilations:
        print(f"{name} compiles again on a second call.")
    return [*zip(firsts, times, strict=True), (np.nan, np.nan)][:2]


def settings_for(call, options):
    """Pairs of a setting and a size."""
    settings = [*(EVERY_SETTING if options.all else FEW_SETTINGS), *ON_THE_HOST]
    wanted = set(call.interfaces or INTERFACES) & set(options.interfaces)
    return dict.fromkeys(
        (setting._replace(masked=setting.masked and call.masks), size)
        for setting in settings
        if setting.interface in wanted
        for size in options.sizes or [call.sizes[setting.large]]
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("calls", nargs="*", default=["*"], help="names or patterns, as 'GP.*'")
    parser.add_argument("--all", action="store_true", help="cross all settings, instead of four")
    parser.add_argument("--interfaces", nargs="+", default=[*INTERFACES, "host"])
    parser.add_argument("--sizes", nargs="+", type=int, help="others, as around a threshold")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"{'':67}{'ms':>9}{'baseline':>9}{'ratio':>7}{'first s':>8}{'baseline':>9}")
    gaps = []
    for name, call in CALLS.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.calls):
            continue
        for setting, size in settings_for(call, options):
            (first, ours), (other_first, other) = measure(name, call, setting, size)
            size = f"{size}{' masked' * setting.masked}"
            line = (
                f"{name:38}{setting.interface:6}{setting.dtype} {size:15}{ours * 1e3:9.3f}"
                f"{other * 1e3:9.3f}{other / ours:7.2f}{first:8.2f}{other_first:9.2f}"
            )
            print(line, flush=True)
            if ours > other + OVERHEAD:
                gaps.append((other / ours, line))
        jax.clear_caches()
    print(f"\nSlower than the baseline by over {OVERHEAD * 1e6:.0f} µs, the worst first:")
    print(*(line for _, line in sorted(gaps)), sep="\n")


if __name__ == "__main__":
    main()
