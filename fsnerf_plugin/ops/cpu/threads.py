"""Runs a kernel on as many threads as torch uses.

numba's own threading layers abort, hang or change torch's thread count, depending on which one a machine has. Our
kernels release the GIL instead and run on torch's OpenMP team, whose workers would otherwise spin beside ours.
Where torch has no GNU OpenMP, as on macOS and Windows, they run on a pool of plain threads.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import torch

from fsnerf_plugin.ops.cpu.waiting import spin_only_on_spare_cores
from fsnerf_plugin.quota import cpu_quota, threads_within

_TeamBody = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Below this many items, waking a thread costs more than it saves.
_ITEMS_PER_THREAD = 256


def _find_openmp() -> Callable[..., None] | None:
    try:
        start_team = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    start_team.argtypes = [_TeamBody, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    start_team.restype = None
    return start_team


_start_openmp_team = _find_openmp()
_importing_process = os.getpid()
if "OMP_NUM_THREADS" not in os.environ and (_quota := cpu_quota()) < torch.get_num_threads():
    torch.set_num_threads(threads_within(_quota, torch.get_num_threads()))


@functools.cache
def _watch_the_load() -> None:
    if (start_team := _start_openmp_team) is not None:
        nothing = _TeamBody(lambda _: None)
        spin_only_on_spare_cores(lambda size: start_team(nothing, None, size, 0), torch.get_num_threads())


def thread_count(items: int) -> int:
    """Return how many parts `run_parallel` should cut this much work into."""
    return max(1, min(torch.get_num_threads(), items // _ITEMS_PER_THREAD))


def run_parallel(kernel: Callable[..., Any], parts: int, *arguments: Any) -> list[Any]:
    """Call `kernel(*arguments, part, parts)` for every part at once, and return the results in order."""
    if parts == 1:
        return [kernel(*arguments, 0, 1)]
    waiting, results, errors = iter(range(parts)), [None] * parts, []

    def work(_: object = None) -> None:
        try:
            for part in waiting:
                results[part] = kernel(*arguments, part, parts)
        except BaseException as error:
            errors.append(error)

    # The viewer interrupts a render from a trace hook. That must not leave other threads at work, or a lock held.
    trace_hook = sys.gettrace()
    sys.settrace(None)
    try:
        # A forked child inherits the team's bookkeeping but not its threads.
        if _start_openmp_team is not None and os.getpid() == _importing_process:
            _watch_the_load()
            _start_openmp_team(_TeamBody(work), None, parts, 0)
        else:
            _run_on_pool(work, parts)
    finally:
        sys.settrace(trace_hook)
    if errors:
        raise errors[0]
    return results


@functools.cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """Keep one pool for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(size, "fsnerf-kernels")


def _run_on_pool(work: Callable[[], None], count: int) -> None:
    pool = _pool(os.getpid(), max(count, torch.get_num_threads()) - 1)
    others = [pool.submit(work) for _ in range(count - 1)]
    work()
    # A job that has not started by now would find no part left.
    wait([job for job in others if not job.cancel()])
