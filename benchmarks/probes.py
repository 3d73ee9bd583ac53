"""Measures that need a process of their own, because they are of its start or of its peak memory."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

RAYS, SAMPLES_PER_RAY = 32_768, 64


def probe(name: str, *arguments: object, **environment: str) -> dict[str, float]:
    """Runs the function of this name below."""
    # Through a shell that stays, because a direct child would start with this process's peak as its own.
    line = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", __name__, name, *map(str, arguments)]
    return json.loads(subprocess.check_output(line, env=os.environ | environment, text=True).splitlines()[-1])


def _peak_megabytes() -> float:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def nerf_step_memory(rays_per_chunk: str) -> dict[str, float]:
    """What a forward and backward pass over two million samples adds to the peak."""
    import torch

    from fsnerf_plugin.nerf.field import HashField
    from fsnerf_plugin.nerf.rays import Rays
    from fsnerf_plugin.nerf.renderer import shade
    from fsnerf_plugin.ops.contracts import Sampler

    field, peaks = HashField(8, 16, 32), []
    for count in (16, RAYS):
        directions = torch.nn.functional.normalize(torch.randn(count, 3), dim=1)
        rays = Rays(torch.zeros(count, 3), directions, torch.zeros(count), torch.ones(count))
        sampler = Sampler(torch.ones(1, 4, 4, 4, dtype=torch.bool), 1 / SAMPLES_PER_RAY, 0.0, 0.0)
        shade(field, rays, sampler, int(rays_per_chunk) or None)[0].rgb.sum().backward()
        peaks.append(_peak_megabytes())
    return {"megabytes": peaks[1] - peaks[0]}


def launch(*line: str) -> dict[str, float]:
    """An ns-train line, in parts: up to the end of its first step, and the steps after it."""
    started = time.perf_counter()
    from nerfstudio.scripts.train import entrypoint

    imported, spans, ends = time.perf_counter(), {}, []
    from fsnerf_plugin.training import start
    from fsnerf_plugin.training.pipeline import FsnerfPipeline
    from fsnerf_plugin.training.trainer import FsnerfTrainer

    def timed(owner: Any, name: str) -> Any:
        original = getattr(owner, name)

        def wrapper(*arguments: Any) -> Any:
            before, result = time.perf_counter(), original(*arguments)
            spans[name] = time.perf_counter() - before
            ends.extend([time.perf_counter()] * (name == "train_iteration"))
            return result

        return mock.patch.object(owner, name, wrapper)

    sys.argv = list(line)
    with timed(start, "starting_geometry"), timed(FsnerfPipeline, "_warm_up"), timed(FsnerfTrainer, "train_iteration"):
        entrypoint()
    return {
        "import_seconds": imported - started,
        "stereo_seconds": spans["starting_geometry"],
        "kernel_seconds": spans["_warm_up"],
        "first_step_seconds": ends[0] - imported - spans["starting_geometry"],
        "step_seconds": (ends[-1] - ends[0]) / max(len(ends) - 1, 1),
        "peak_megabytes": _peak_megabytes(),
    }


def frames(config: str, *sizes: str) -> dict[str, float]:
    """The time of a frame of each size, smallest first, and the peak memory so far."""
    from nerfstudio.utils.eval_utils import eval_setup

    from benchmarks.timing import seconds

    pipeline, found = eval_setup(Path(config))[1], {}
    for size in sizes:
        camera, (width, height) = pipeline.datamanager.eval_dataset.cameras[:1], map(int, size.split("x"))
        camera.rescale_output_resolution(width / int(camera.width), "round")
        camera.height[:], camera.cy[:] = height, height / 2
        found[f"seconds_{size}"] = seconds(lambda camera=camera: pipeline.model.get_outputs_for_camera(camera), 3)  # type: ignore[misc]
        found[f"peak_megabytes_{size}"] = _peak_megabytes()
    return found


def gaussians(scene: str, work: str, *counts: str) -> dict[str, float]:
    """The starting Gaussians, copied and shrunk to each count so that they cover the picture as often as before."""
    import numpy as np

    from benchmarks.timing import Bench, seconds
    from fsnerf_plugin.geometry.records import Points
    from fsnerf_plugin.splat import model

    def repeated(points: Points, sh_degree: int, original: Any = model.gaussians_at) -> Any:
        if len(points) > 1:
            rng, shrinkage = np.random.default_rng(0), np.sqrt(len(points) / count)
            points = points[np.sort(rng.integers(len(points), size=count))]
            points.positions[:] += rng.uniform(-0.5, 0.5, (count, 3)) * points.spacings[:, None]
            points.spacings[:] *= shrinkage
        return original(points, sh_degree)

    found = {}
    for count in map(int, counts):
        with mock.patch.object(model, "gaussians_at", repeated):
            trainer = Bench(Path(scene), Path(work)).trainer("fsnerf-splat")
        found[f"step_seconds_{count}"] = seconds(lambda trainer=trainer: trainer.train_iteration(0), 7)  # type: ignore[misc]
        found[f"peak_megabytes_{count}"] = _peak_megabytes()
    return found


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
