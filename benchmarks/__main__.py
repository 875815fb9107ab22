"""Run benchmark rows and print each contender's time and ratio."""

import argparse
import contextlib
import fnmatch
import os
import platform
from multiprocessing import get_context

import jax

from benchmarks.harness import OURS, TEXTBOOK, Entrant, is_installed, race
from benchmarks.rows import ROWS, Host


def report(row, results, show_memory):
    ours = [name for name in results if name.startswith(OURS)]
    peers = [name for name in results if name not in (*ours, TEXTBOOK)]
    print(f"\n{row.name}: {row.title}")
    print(f"  {'':18}{'median ms':>11}{'/ gaussjax':>12}{'first call s':>14}{'peak MB':>9}")
    for name, (seconds, first, grown) in results.items():
        memory = f"{grown / 1e6:.0f}" if show_memory else "-"
        ratio = seconds / results[OURS][0]
        print(f"  {name:18}{seconds * 1e3:11.3f}{ratio:12.2f}{first:14.2f}{memory:>9}")
    fastest = sorted(
        peers or [TEXTBOOK] * (TEXTBOOK in results), key=lambda name: results[name][0]
    )[:1]
    for peer, target in (dict.fromkeys(fastest, row.target) | row.peer_targets).items():
        if peer in results:
            ratios = ", ".join(
                f"{results[peer][0] / results[name][0]:.1f}x {name}" for name in ours
            )
            print(f"  against {peer} (target {target:g}x): {ratios}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", default=["*"], help=f"names or patterns among: {' '.join(ROWS)}"
    )
    parser.add_argument(
        "--rounds", type=int, default=5, help="how often each contender takes a turn"
    )
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a turn")
    parser.add_argument(
        "--one-process",
        action="store_true",
        help="share one process, which starts faster but cannot tell peak memory",
    )
    options = parser.parse_args()
    names = [
        name for name in ROWS if any(fnmatch.fnmatch(name, pattern) for pattern in options.rows)
    ]
    if not names:
        parser.error(f"no row matches {options.rows}; the rows are: {' '.join(ROWS)}")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} CPU cores, float64")
    print(f"JAX {jax.__version__}, Python {platform.python_version()}")
    absent = set()
    for name in names:
        row = ROWS[name]
        present = list(filter(is_installed, row.contenders))
        absent |= row.contenders.keys() - present
        with contextlib.ExitStack() as processes:
            entrants = {
                contender: Entrant(row, contender)
                if options.one_process
                else processes.enter_context(Host(ctx=get_context("spawn"))).enter(name, contender)
                for contender in present
            }
            report(
                row, race(row, entrants, options.rounds, options.seconds), not options.one_process
            )
    if absent:
        print(f"\nSkipped, since they are not installed: {', '.join(sorted(absent))}")


if __name__ == "__main__":
    main()
