"""Has OpenMP's workers spin between jobs while the cores are ours, and sleep while other programs want them.

A step has hundreds of small jobs, and waking a worker for each can cost all that the worker gains. But beside a busy
program, a worker that spins keeps another from its core, and a step takes many times as long.

OMP_WAIT_POLICY is read once, when torch loads. GNU OpenMP also stops spinning while it has more threads than there are
cores, though, so a thread of ours keeps a team of that size asleep for as long as the machine is crowded.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator

import psutil

from fsnerf_plugin.quota import cpu_quota

_SECONDS_BETWEEN_LOOKS = 0.25
# A desktop's background takes about this much of a core.
_TOLERATED_LOAD = 0.25


def _our_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def spare_cores() -> Iterator[float]:
    """Yield how many cores other processes and our quota leave us, for one short spell after another."""
    cores, quota = _our_cores(), cpu_quota()

    def clocks() -> tuple[float, float]:
        ours = (times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
        return time.monotonic(), sum(times.user + times.nice + times.system for times in ours) - time.process_time()

    now, used = clocks()
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        (before, used_before), (now, used) = (now, used), clocks()
        yield min(len(cores) - (used - used_before) / (now - before), quota)


def _hold_idle_team(start_team: Callable[[int], None]) -> threading.Event:
    """Start a team that sleeps until the returned event is set."""
    started, released = threading.Event(), threading.Event()

    def hold() -> None:
        start_team((os.cpu_count() or 1) + 1)
        started.set()
        released.wait()

    threading.Thread(target=hold, daemon=True).start()
    started.wait()
    return released


def spin_only_on_spare_cores(start_team: Callable[[int], None], threads: int) -> None:
    """Keep workers asleep from now on, unless cores are known to be spare. `start_team(size)` runs an empty job."""

    def watch(held: threading.Event) -> None:
        for spare in spare_cores():
            if spare >= threads - _TOLERATED_LOAD:
                held.set()
            elif held.is_set():
                held = _hold_idle_team(start_team)

    if not os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}:
        threading.Thread(target=watch, args=(_hold_idle_team(start_team),), daemon=True).start()
