"""Steps and frames a second, beside the peers, on three photos of fern."""

import copy
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from unittest import mock

import torch
from nerfstudio.engine.trainer import Trainer

from benchmarks import peers
from fsnerf_plugin import methods
from fsnerf_plugin.geometry import points

COMMON_POINTS = 85_000
# Enough for the occupancy grid to settle and the Gaussians to reach their budget.
SHORT_RUNS = {"fsnerf": 1000, "fsnerf-splat": 600}


@dataclass
class Bench:
    scene: Path
    work: Path
    rounds: int
    opensplat: Path | None

    def trainer(self, method: str, steps: int | None = None, **model_flags: object) -> Trainer:
        config = copy.deepcopy((methods.fsnerf if method == "fsnerf" else methods.fsnerf_splat).config)
        config.max_num_iterations, config.pipeline.datamanager.dataparser.num_views = steps, 3
        vars(config.pipeline.model).update(model_flags)
        return peers.set_up(config, self.scene, self.work)

    def trained(self, method: str) -> Trainer:
        trainer = self.trainer(method, SHORT_RUNS[method])
        for step in range(SHORT_RUNS[method]):
            trainer.train_iteration(step)
        return trainer

    def medians(self, **measures: Callable[[], float]) -> dict[str, float]:
        """The measures take turns, so that a busy spell of the machine falls on all of them."""
        rounds = [{name: measure() for name, measure in measures.items()} for _ in range(self.rounds)]
        return {name: statistics.median(found[name] for found in rounds) for name in measures}


def parts(bench: Bench, only: str) -> Iterator[dict]:
    return (part(bench) for part in (splat_step, splat_frame, nerf, checkpointing) if re.search(only, part.__name__))


def seconds(work: Callable[[], object], repeats: int, threads: int | None = None) -> float:
    before, times = torch.get_num_threads(), []
    torch.set_num_threads(threads or before)
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    torch.set_num_threads(before)
    return statistics.median(times)


def splat_step(bench: Bench) -> dict:
    # The usual start has fewer points than this comparison calls for.
    with mock.patch.object(points, "STRIDE", 2):
        trainer = bench.trainer("fsnerf-splat", max_gaussians=COMMON_POINTS, sh_degree=1, dropout=0.0)
    # Always the first step of a run, so that no refinement changes the points.
    photos = count()
    datamanager, next_train = trainer.pipeline.datamanager, trainer.pipeline.datamanager.next_train
    datamanager.next_train = lambda step: next_train(next(photos))
    measures = {
        "splat_step_seconds": lambda: seconds(lambda: trainer.train_iteration(0), 6),
        "splat_step_seconds_one_thread": lambda: seconds(lambda: trainer.train_iteration(0), 6, threads=1),
    }
    if (binary := bench.opensplat) is not None:
        capture = peers.write_capture(trainer.pipeline, bench.work / "opensplat")
        measures["opensplat_step_seconds"] = lambda: peers.opensplat_step_seconds(binary, capture)
    found: dict = bench.medians(**measures)
    ours, theirs = found["splat_step_seconds"], found.get("opensplat_step_seconds")
    return found | {
        "splat_step_points": trainer.pipeline.model.num_points,
        "splat_threads_speedup": found["splat_step_seconds_one_thread"] / ours,
        "splat_step_vs_opensplat": theirs and theirs / ours,
    }


def _frames(bench: Bench, trainer: Trainer, name: str, repeats: int) -> dict:
    model, cameras = trainer.pipeline.model, trainer.pipeline.datamanager.eval_dataset.cameras
    camera, tiny = cameras[:1], cameras[:1]
    tiny.rescale_output_resolution(1 / 16)
    return bench.medians(
        **{
            f"{name}_frames_per_second": lambda: 1 / seconds(lambda: model.get_outputs_for_camera(camera), repeats),
            f"{name}_tiny_frame_seconds": lambda: seconds(lambda: model.get_outputs_for_camera(tiny), repeats),
        }
    )


def splat_frame(bench: Bench) -> dict:
    trainer = bench.trained("fsnerf-splat")
    return _frames(bench, trainer, "splat", 10) | {"splat_frame_points": trainer.pipeline.model.num_points}


def nerf(bench: Bench) -> dict:
    trainer, stock = bench.trained("fsnerf"), peers.nerfacto(bench.scene, bench.work)
    steps, stock_steps, batches = count(SHORT_RUNS["fsnerf"]), count(), []
    stock_rays = stock.pipeline.datamanager.get_train_rays_per_batch()
    found = _frames(bench, trainer, "nerf", 1) | bench.medians(
        nerf_step_seconds=lambda: seconds(lambda: batches.append(trainer.train_iteration(next(steps))[2]), 30),
        nerfacto_rays_per_second=lambda: stock_rays / seconds(lambda: peers.step(stock, next(stock_steps)), 1),
    )
    for what in ("rays", "samples"):
        size = statistics.median(batch[f"{what}_per_batch"] for batch in batches)
        found[f"nerf_{what}_per_second"] = size / found["nerf_step_seconds"]
    return found | {"nerf_rays_vs_nerfacto": found["nerf_rays_per_second"] / found["nerfacto_rays_per_second"]}


def checkpointing(bench: Bench) -> dict:
    """Each in a process of its own, since a process only knows its peak since it started."""
    # Through a shell that stays, because a direct child would start with this process's peak as its own.
    line = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", "benchmarks.step_memory"]
    said = {
        name: subprocess.check_output([*line, chunk], text=True) for name, chunk in (("whole", "0"), ("chunked", "512"))
    }
    return {f"step_megabytes_{name}": float(text.split()[-1]) for name, text in said.items()}
