"""Planted overruns, one for each way in which kernels reach memory. test_bounds.py runs this file as tests.

Each array is the front of a larger one, so an overrun that goes unnoticed harms nothing.
"""

from collections.abc import Callable

import numpy as np
import pytest
import torch

from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.cpu.jit import kernel
from fsnerf_plugin.ops.cpu.simd import LANES, full, load, store, total
from fsnerf_plugin.ops.cpu.tables import columns2, put
from fsnerf_plugin.ops.cpu.threads import run_parallel
from tests.reference.volume import random_samples


@kernel
def _overrun(table: np.ndarray, way: int, part: int, parts: int) -> float:
    if way == 0:
        table[np.uint64(len(table)), 0] = 1.0
    elif way == 1:
        return total(load(table, table.size - LANES + 1))
    elif way == 2:
        store(table, table.size - LANES + 1, full(1.0))
    elif way == 3:
        return total(columns2(table, len(table))[0])
    else:
        put(table, len(table), (full(1.0), full(1.0)))
    return 0.0


def _planted(way: int) -> Callable[[], object]:
    return lambda: run_parallel(_overrun, 2, np.zeros((4 * LANES, 2), np.float32)[:LANES], way)


def _in_a_real_kernel() -> object:
    """The last ray claims a sample that is not there. Only the bounds-checked run may call this."""
    samples = random_samples([3, 3])
    return cpu.locate(torch.zeros(2, 3), torch.ones(2, 3), samples._replace(offsets=torch.tensor([0, 3, 7])))


HARMLESS = {name: _planted(way) for way, name in enumerate(["index", "load", "store", "columns", "put"])}


@pytest.mark.parametrize("name", [*HARMLESS, "real"])
def test_a_planted_overrun_is_caught(name):
    with pytest.raises(IndexError, match="out of bounds"):
        HARMLESS.get(name, _in_a_real_kernel)()
