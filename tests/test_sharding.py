import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.broad

ON_CPU = os.environ | {"JAX_PLATFORMS": "cpu"}


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[1], env=ON_CPU, stdout=subprocess.PIPE, text=True
    )


def output_of(*processes):
    try:
        texts = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), texts
    return texts[0]


def test_sharded_arrays_stay_sharded_and_exchange_only_summaries():
    assert output_of(python("tests/sharded_checks.py", "Auto", "Explicit")).count("\n") == 12


@pytest.mark.exhaustive
def test_two_processes_find_what_one_does():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    two = output_of(*(python("examples/distributed.py", address, 2, rank) for rank in (0, 1)))
    one = output_of(python("examples/distributed.py"))
    two, one = (np.array(text.splitlines()[-1].split(), float) for text in (two, one))
    np.testing.assert_allclose(two, one, rtol=1e-3)
    np.testing.assert_allclose(two[1:], [0.01, np.sin(2), np.sin(8)], rtol=0.03)
