"""Our own runs on a GPU: trained against the clock, scored, rendered, and opened again on the CPU."""

import copy
import shutil
import statistics
import time
from pathlib import Path
from unittest import mock

import torch
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.utils import writer
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image
from torch.profiler import profile

from benchmarks.gpu.curves import Contestant, held_out_views, now, render
from benchmarks.gpu.main import Result
from fsnerf_plugin import methods
from fsnerf_plugin.cli.demo_scene import write_demo_capture
from fsnerf_plugin.ops.cuda import fusion
from fsnerf_plugin.training.pipeline import FsnerfPipeline

METHODS = {"fsnerf": methods.fsnerf, "fsnerf-splat": methods.fsnerf_splat}
DEMO_SIZE = {"num_photos": 24, "width": 480, "height": 360}
# Between the two back ends' pictures of one checkpoint. They differ by rounding and at the rasteriser's cut-offs.
LEAST_AGREEMENT_IN_DB = 35
_FRAMES = 5
_PROFILED_STEPS = 3


def quietly(config: TrainerConfig, output_dir: Path, experiment: str, device: str) -> None:
    # nerfstudio keeps its writers in globals, which would carry one run's into the next.
    writer.EVENT_WRITERS.clear()
    writer.EVENT_STORAGE.clear()
    config.output_dir, config.experiment_name, config.timestamp = output_dir, experiment, str(time.time_ns())
    config.vis, config.logging.local_writer.enable, config.logging.profiler = "tensorboard", False, "none"
    config.machine.device_type = device


def our_config(method: str, capture: str | None, steps: int | None, folder: Path, device: str) -> TrainerConfig:
    data = folder / "demo" if capture is None else Path(capture)
    if capture is None and not (data / "transforms.json").exists():
        write_demo_capture(data, **DEMO_SIZE)
    config = copy.deepcopy(METHODS[method].config)
    quietly(config, folder / "runs", "demo" if capture is None else "capture", device)
    config.pipeline.datamanager.data, config.max_num_iterations = data, steps
    return config


def reopened(config: TrainerConfig, device: str) -> FsnerfPipeline:
    with mock.patch("torch.cuda.is_available", return_value=device == "cuda"):
        return eval_setup(config.get_base_dir() / "config.yml")[1]


def train_score_and_render(config: TrainerConfig) -> Result:
    # A first run on a machine compiles numba's and Triton's kernels, which no later one waits for.
    first = copy.deepcopy(config)
    first.timestamp += "-first"
    warm = Contestant(first)
    warm.trainer.train_iteration(0)
    first_setup_seconds = warm.setup_seconds
    shutil.rmtree(warm.trainer.base_dir)
    del warm

    ours = Contestant(config)
    trainer, pipeline = ours.trainer, ours.trainer.pipeline
    ours.train(trainer.total_steps)
    trainer.save_checkpoint(trainer.total_steps - 1)
    scores = pipeline.get_average_eval_image_metrics()
    camera, photo = next(held_out_views(pipeline))
    times = []
    for _ in range(_FRAMES):
        started, picture = now(), render(pipeline, camera)["rgb"]
        times.append(now() - started)
    on_cpu = render(reopened(config, "cpu"), camera)["rgb"]
    agreement = float(-10 * (picture.cpu() - on_cpu).square().mean().clamp(min=1e-10).log10())
    path = trainer.base_dir / "photo-gpu-cpu.png"
    panels = torch.cat([photo["image"][..., :3], picture.cpu(), on_cpu], dim=1)
    Image.fromarray((panels * 255).round().byte().numpy()).save(path)

    faults = []
    if not agreement > LEAST_AGREEMENT_IN_DB:
        faults.append(f"the CPU draws the same run differently: {agreement:.1f} dB")
    if skipped := trainer.health.skipped["not finite"]:
        faults.append(f"{skipped} steps were not finite")
    if not scores["psnr"] > 0 or ours.curve[-1].psnr <= ours.curve[0].psnr:
        faults.append("the held-out photos did not get better")
    return {
        "status": "failed" if faults else "passed",
        "summary": "; ".join([f"PSNR {scores['psnr']:.2f} after {ours.seconds:.0f} s", *faults, *fusion.faults[:1]]),
        "config": str(trainer.base_dir / "config.yml"),
        "picture": str(path),
        "training_photos": len(pipeline.datamanager.train_dataset),
        "size": [picture.shape[1], picture.shape[0]],
        "steps": trainer.total_steps,
        "skipped_steps": trainer.health.skipped,
        **{name: scores[name] for name in ("psnr", "ssim", "scored_on_training_views")},
        "setup_seconds": ours.setup_seconds,
        "first_setup_seconds": first_setup_seconds,
        "milliseconds_a_step": 1000 * (ours.seconds - ours.setup_seconds) / trainer.total_steps,
        "frames_a_second": 1 / statistics.median(times),
        "peak_gigabytes": torch.cuda.max_memory_allocated() / 1e9,
        "agreement_with_cpu_db": agreement,
        "triton_faults": list(fusion.faults),
        "curve": [point._asdict() for point in ours.curve],
        # Last, since the profiler slows what follows it.
        **_costs_of_a_step(ours),
    }


def _costs_of_a_step(contestant: Contestant) -> Result:
    """As CUDA's runtime sees them, the libraries' own included."""
    with profile() as recording:
        for step in range(_PROFILED_STEPS):
            contestant.trainer.train_iteration(1 + step)
    names = [event.name for event in recording.events()]
    calls = {"launches_a_step": "LaunchKernel", "syncs_a_step": "StreamSynchronize"}
    return {key: sum(call in name for name in names) / _PROFILED_STEPS for key, call in calls.items()}
