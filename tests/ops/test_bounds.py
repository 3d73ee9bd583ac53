"""The kernels once more, with numba's bounds checking and the other width of vector. They are all compiled again."""

import os
import subprocess
import sys
from pathlib import Path

import numba

from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.cpu.jit import LANES, cache_folder
from tests.ops import overruns

CHECKED = [
    "tests/ops/overruns.py",
    "tests/ops/test_degenerate.py",
    "tests/ops/test_splatting.py",
    "tests/ops/test_volume.py",
    "tests/ops/test_threads.py::test_the_thread_count_changes_results_by_rounding_at_most",
]


def test_no_kernel_leaves_its_arrays_and_a_planted_overrun_would_be_caught():
    if not numba.config.BOUNDSCHECK:
        # This caches the unchecked twin. If the checked run loaded that, it would check nothing.
        for overrun in overruns.HARMLESS.values():
            overrun()
    environment = {
        **os.environ,
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(cache_folder(Path(cpu.__file__)) / "bounds-checked"),
    }
    environment["FSNERF_LANES"] = str({8: 16, 16: 8}[LANES])
    command = [sys.executable, "-m", "pytest", "-q", "-rp", "-p", "no:cacheprovider", *CHECKED]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for selection in CHECKED:
        assert f"PASSED {selection}" in run.stdout
