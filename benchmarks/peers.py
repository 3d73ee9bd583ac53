"""The trainers that ours are compared with, on the same photos."""

import copy
import json
import statistics
import subprocess
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManagerConfig
from nerfstudio.engine.callbacks import TrainingCallbackLocation
from nerfstudio.engine.trainer import Trainer, TrainerConfig
from nerfstudio.pipelines.base_pipeline import Pipeline
from PIL import Image
from plyfile import PlyData, PlyElement

from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig

_OPENSPLAT_STEPS = 5


def set_up(config: TrainerConfig, scene: Path, work: Path) -> Trainer:
    config.pipeline.datamanager.data, config.output_dir, config.timestamp = scene, work, f"speed-{time.time_ns()}"
    config.vis, config.logging.local_writer.enable, config.machine.device_type = "tensorboard", False, "cpu"
    trainer = config.setup()
    trainer.setup()
    trainer.pipeline.train()
    return trainer


def nerfacto(scene: Path, work: Path) -> Trainer:
    """As shipped, but with rays sampled in this process, and a stand-in for the LPIPS weights that it fetches."""
    from nerfstudio.configs.method_configs import method_configs

    config = copy.deepcopy(method_configs["nerfacto"])
    rays, parser = config.pipeline.datamanager.train_num_rays_per_batch, FsnerfDataParserConfig(num_views=3)
    config.pipeline.datamanager = VanillaDataManagerConfig(dataparser=parser, train_num_rays_per_batch=rays)
    config.pipeline.model.implementation, config.mixed_precision = "torch", False
    with mock.patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", torch.nn.Identity):
        return set_up(config, scene, work)


def step(trainer: Trainer, number: int) -> None:
    for callback in trainer.callbacks:
        callback.run_callback_at_location(number, TrainingCallbackLocation.BEFORE_TRAIN_ITERATION)
    trainer.train_iteration(number)
    for callback in trainer.callbacks:
        callback.run_callback_at_location(number, TrainingCallbackLocation.AFTER_TRAIN_ITERATION)


def write_capture(pipeline: Pipeline, folder: Path) -> Path:
    """A splat run's training photos and starting points, as a nerfstudio capture."""
    folder.mkdir(parents=True, exist_ok=True)
    dataset, model, frames = pipeline.datamanager.train_dataset, pipeline.model, []
    for index in range(len(dataset)):
        camera = dataset.cameras[index]
        Image.fromarray(dataset.photo(index).rgb.numpy()).save(folder / f"{index}.png")
        values = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
        lens = {name: value.item() for name, value in zip(("fl_x", "fl_y", "cx", "cy", "w", "h"), values)}
        pose = [*camera.camera_to_worlds.tolist(), [0, 0, 0, 1]]
        frames.append({"file_path": f"{index}.png", "transform_matrix": pose, **lens})
    transforms = {"camera_model": "OPENCV", "frames": frames, "ply_file_path": "points.ply"}
    (folder / "transforms.json").write_text(json.dumps(transforms))
    columns = [*model.means.detach().numpy().T, *(model.colors.detach().clamp(0, 1) * 255).byte().numpy().T]
    vertices = np.rec.fromarrays(columns, names="x,y,z,red,green,blue")
    PlyData([PlyElement.describe(vertices, "vertex")]).write(folder / "points.ply")
    return folder


def opensplat_step_seconds(binary: Path, capture: Path) -> float:
    """The median gap between the lines that it prints at each step."""
    flags = f"--cpu --num-iters {_OPENSPLAT_STEPS} --num-downscales 0 --sh-degree 1 --sh-degree-interval 1".split()
    line = [binary.absolute(), capture, "--output", capture / "splat.ply", *flags]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        times = [time.perf_counter() for said in process.stdout if said.startswith("Step ")]
    if len(times) != _OPENSPLAT_STEPS:
        raise SystemExit(f"{binary} stopped with status {process.returncode} after {len(times)} steps")
    return statistics.median(np.diff(times))
