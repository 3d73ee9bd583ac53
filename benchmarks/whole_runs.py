"""Whole default runs of the splats: where their time goes, and how soon they equal an older commit's."""

import copy
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from sys import modules
from typing import Any
from unittest import mock

from benchmarks import peers, quality
from fsnerf_plugin import methods
from fsnerf_plugin.ops.cpu import threads

METHOD = "fsnerf-splat"


def profile(scene: Path, work: Path) -> dict:
    """Give each parallel kernel's share of the steps' time. Outside them are torch, Python and serial kernels."""
    started, original = time.perf_counter(), threads.run_parallel
    trainer = peers.set_up(copy.deepcopy(methods.fsnerf_splat.config), scene, work)
    set_up, in_kernels = time.perf_counter() - started, Counter[str]()

    def timed(kernel: Callable[..., Any], *arguments: Any) -> list[Any]:
        before = time.perf_counter()
        results = original(kernel, *arguments)
        in_kernels[kernel.__name__.strip("_")] += time.perf_counter() - before  # type: ignore[assignment]
        return results

    with ExitStack() as patches:
        for name, module in list(modules.items()):
            if name.startswith("fsnerf_plugin.") and vars(module).get("run_parallel") is original:
                patches.enter_context(mock.patch.object(module, "run_parallel", timed))
        started = time.perf_counter()
        for step in range(trainer.total_steps):
            trainer.train_iteration(step)
        in_steps = time.perf_counter() - started
    shares = {name: seconds / in_steps for name, seconds in in_kernels.most_common()}
    return {"set_up_seconds": set_up, "step_seconds": in_steps, "outside": 1 - sum(shares.values()), "kernels": shares}


def race(scene: Path, work: Path, source: Path, score: str, step_counts: tuple[int, ...]) -> dict:
    """Run the other version by default, and then ours for ever more steps, until it scores as much.

    Each length is a run of its own, since the schedules stretch to it.
    """

    def run(name: str, *flags: str, source: Path | None = None) -> dict:
        planned = quality.Run(f"{scene.name}-{name}/{METHOD}", METHOD, scene.name, list(flags), None, False, False)
        return quality.measure(planned, scene.parent, work, source)

    theirs, ours = run("older", source=source), []
    for steps in sorted(step_counts):
        ours.append(run(str(steps), "--max-num-iterations", str(steps)))
        if ours[-1][score] >= theirs[score]:
            return {"older": theirs, "ours": ours, "share_of_time": ours[-1]["cpu_seconds"] / theirs["cpu_seconds"]}
    return {"older": theirs, "ours": ours, "share_of_time": None}
