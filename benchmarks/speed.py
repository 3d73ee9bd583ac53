"""Steps and frames a second, beside the peers, on three photos of fern."""

import copy
import dataclasses
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from unittest import mock

from nerfstudio.engine.trainer import Trainer

from benchmarks import limits, peers
from benchmarks.commands import source_at, training
from benchmarks.probes import probe
from benchmarks.quality import METHODS
from benchmarks.timing import Bench, seconds
from fsnerf_plugin.cli.demo_scene import write_demo_capture
from fsnerf_plugin.geometry import points

COMMON_POINTS = 85_000
RACE_SECONDS = 300


def parts(bench: Bench, only: str) -> Iterator[dict]:
    every = (
        *(splat_step, splat_frame, nerf_frame, nerf_step),
        *(limits.processor, limits.splat_kernels, limits.nerf_kernels),
        *(race, start_up, large_frames, many_gaussians, many_photos, checkpointing),
    )
    return (part(bench) for part in every if re.search(only, part.__name__))


def at_commit(commit: str, scenes: Path, only: str, rounds: int, work: Path) -> dict:
    """What that commit's own benchmark gives for its own plugin."""
    source = source_at(commit, work)
    flags = "--scenes", scenes.absolute(), "--json", "speed.json", "--only", only, "--rounds", str(rounds)
    line = [sys.executable, "-m", "benchmarks.main", "speed", *map(str, flags)]
    subprocess.run(line, cwd=source, env=os.environ | {"PYTHONPATH": str(source.absolute())}, check=True)
    return json.loads((source / "speed.json").read_text())


def _common_start(bench: Bench) -> Trainer:
    # The usual start has fewer points than this comparison calls for.
    with mock.patch.object(points, "STRIDE", 2):
        # Without extended borders, since the peer trains every point.
        return bench.trainer("fsnerf-splat", False, max_gaussians=COMMON_POINTS, sh_degree=1, dropout=0.0)


def splat_step(bench: Bench) -> dict:
    trainer = _common_start(bench)
    # Always the first step of a run, so that no refinement changes the points.
    photos = count()
    datamanager, next_train = trainer.pipeline.datamanager, trainer.pipeline.datamanager.next_train
    datamanager.next_train = lambda step, **size: next_train(next(photos), **size)
    model = trainer.pipeline.model
    start = copy.deepcopy(model.state_dict())

    def step_seconds(threads: int | None = None, **flags: float) -> float:
        """From the starting points each time, as OpenSplat is."""
        model.load_state_dict(start)
        with mock.patch.object(model, "config", dataclasses.replace(model.config, **flags)):
            return seconds(lambda: trainer.train_iteration(0), 12, threads)

    def beside_a_busy_process() -> float:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                return step_seconds(None, **plain)
            finally:
                busy.kill()

    # The same work as OpenSplat's: render, L1 and SSIM, backward, Adam.
    plain = {"smoothness_weight": 0.0, "size_weight": 0.0, "opacity_decay": 0.0}
    measures = {
        "splat_step_seconds": lambda: step_seconds(None, **plain),
        "splat_step_seconds_one_thread": lambda: step_seconds(1, **plain),
        "splat_step_seconds_with_priors": step_seconds,
        "splat_step_seconds_beside_a_busy_process": beside_a_busy_process,
    }
    if (binary := bench.opensplat) is not None:
        capture = peers.write_capture(trainer.pipeline, bench.work / "opensplat")
        measures["opensplat_step_seconds"] = lambda: peers.opensplat_step_seconds(binary, capture)
    found: dict = bench.medians(**measures)
    ours, theirs = found["splat_step_seconds"], found.get("opensplat_step_seconds")
    return found | {
        "splat_step_points": model.num_points,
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
    trainer = bench.trained("fsnerf-splat")[0]
    return _frames(bench, trainer, "splat", 10) | {"splat_frame_points": trainer.pipeline.model.num_points}


def nerf_frame(bench: Bench) -> dict:
    return _frames(bench, bench.trained("fsnerf")[0], "nerf", 3)


def nerf_step(bench: Bench) -> dict:
    """Once the occupancy grid has settled."""
    trainer, stock, batches = bench.trainer("fsnerf"), peers.nerfacto(bench.scene, bench.work), []
    steps, stock_steps = count(), count()
    seconds(lambda: trainer.train_iteration(next(steps)), trainer.total_steps // 4)
    stock_rays = stock.pipeline.datamanager.get_train_rays_per_batch()
    found = bench.medians(
        nerf_step_seconds=lambda: seconds(lambda: batches.append(trainer.train_iteration(next(steps))[2]), 50),
        nerfacto_rays_per_second=lambda: stock_rays / seconds(lambda: peers.step(stock, next(stock_steps)), 1),
    )
    for what in ("rays", "samples"):
        size = statistics.median(batch[f"{what}_per_batch"] for batch in batches)
        found[f"nerf_{what}_per_second"] = size / found["nerf_step_seconds"]
    config = stock.pipeline.model.config
    stock_samples = config.num_nerf_samples_per_ray + sum(config.num_proposal_samples_per_ray)
    return found | {
        "nerfacto_samples_per_second": stock_samples * found["nerfacto_rays_per_second"],
        "nerf_rays_vs_nerfacto": found["nerf_rays_per_second"] / found["nerfacto_rays_per_second"],
    }


def race(bench: Bench) -> dict:
    """Each peer's held-out PSNR after five minutes, and when our default run first scores as much."""
    found: dict = {}
    for method in METHODS:
        curve = [score._asdict() for score in bench.trained(method)[1]]
        found[method] = curve[-1] | {"curve": curve}
    stock, started, steps = peers.nerfacto(bench.scene, bench.work), time.perf_counter(), 0
    while (taken := time.perf_counter() - started) < RACE_SECONDS:
        peers.step(stock, steps)
        steps += 1
    found["nerfacto"] = {"psnr": peers.held_out_psnr(stock.pipeline, stride=4), "steps": steps, "seconds": taken}
    if bench.opensplat is not None:
        found["opensplat"] = peers.opensplat_for(
            bench.opensplat, _common_start(bench).pipeline, bench.work, RACE_SECONDS
        )
    for peer, method in {"nerfacto": "fsnerf", "opensplat": "fsnerf-splat"}.items():
        if peer in found:
            as_good = (score.seconds for score in bench.trained(method)[1] if score.psnr >= found[peer]["psnr"])
            found[peer]["our_seconds_to_equal_psnr"] = next(as_good, None)
    return {"race": found}


def _launch(bench: Bench, method: str, scene: Path, steps: int, *flags: str, **environment: str) -> dict:
    folder = bench.work / "launch" / method / str(time.time_ns())
    return probe("launch", *training(method, scene, folder, "--max-num-iterations", steps, *flags), **environment)


def start_up(bench: Bench) -> dict:
    found = {}
    with tempfile.TemporaryDirectory() as cache:
        for method in METHODS:
            for state in ("cold", "cached"):
                flags = "fsnerf-data", "--num-views", "3"
                found[f"{method} {state}"] = _launch(bench, method, bench.scene, 2, *flags, NUMBA_CACHE_DIR=cache)
    return {"start_up": found}


def large_frames(bench: Bench) -> dict:
    configs = {method: bench.trained(method)[0].base_dir / "config.yml" for method in METHODS}
    return {"large_frames": {name: probe("frames", path, "608x342", "1920x1080") for name, path in configs.items()}}


def many_gaussians(bench: Bench) -> dict:
    return {"many_gaussians": probe("gaussians", bench.scene, bench.work, 100_000, 1_000_000)}


def many_photos(bench: Bench) -> dict:
    found = {}
    for photos in (50, 500):
        write_demo_capture(capture := bench.work / f"demo-{photos}", photos)
        found |= {f"{method} {photos}": _launch(bench, method, capture, 100) for method in METHODS}
    return {"many_photos": found}


def checkpointing(bench: Bench) -> dict:
    chunks = {"whole": 0, "chunked": 512}
    return {f"step_megabytes_{name}": probe("nerf_step_memory", rays)["megabytes"] for name, rays in chunks.items()}
