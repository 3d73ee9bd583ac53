"""The trainers that ours are compared with, on the same photos."""

import copy
import json
import statistics
import subprocess
import time
from contextlib import AbstractContextManager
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
from fsnerf_plugin.scene.metrics import psnr

_OPENSPLAT_STEPS = 5
_OPENSPLAT_FLAGS = ["--cpu", "--num-downscales", "0", "--sh-degree", "1", "--sh-degree-interval", "1"]


def set_up(config: TrainerConfig, scene: Path, work: Path) -> Trainer:
    config.pipeline.datamanager.data, config.output_dir, config.timestamp = scene, work, f"speed-{time.time_ns()}"
    config.vis, config.logging.local_writer.enable, config.machine.device_type = "tensorboard", False, "cpu"
    trainer = config.setup()
    trainer.setup()
    trainer.pipeline.train()
    return trainer


def without_lpips() -> AbstractContextManager:
    """Stock models fetch its weights when they are built."""
    return mock.patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", torch.nn.Identity)


def nerfacto(scene: Path, work: Path) -> Trainer:
    """As shipped, but with rays sampled in this process, and a stand-in for the LPIPS weights that it fetches."""
    from nerfstudio.configs.method_configs import method_configs

    config = copy.deepcopy(method_configs["nerfacto"])
    rays, parser = config.pipeline.datamanager.train_num_rays_per_batch, FsnerfDataParserConfig(num_views=3)
    config.pipeline.datamanager = VanillaDataManagerConfig(dataparser=parser, train_num_rays_per_batch=rays)
    config.pipeline.model.implementation, config.mixed_precision = "torch", False
    with without_lpips():
        return set_up(config, scene, work)


def step(trainer: Trainer, number: int) -> None:
    for callback in trainer.callbacks:
        callback.run_callback_at_location(number, TrainingCallbackLocation.BEFORE_TRAIN_ITERATION)
    trainer.train_iteration(number)
    for callback in trainer.callbacks:
        callback.run_callback_at_location(number, TrainingCallbackLocation.AFTER_TRAIN_ITERATION)


def held_out_psnr(pipeline: Pipeline, stride: int = 1) -> float:
    """With a stride, on that share of the rows and columns: a whole frame takes nerfacto minutes."""
    scores = []
    pipeline.eval()
    for camera, batch in pipeline.datamanager.fixed_indices_eval_dataloader:
        if stride == 1:
            outputs = pipeline.model.get_outputs_for_camera(camera)
        else:
            rays = camera.generate_rays(camera_indices=0, keep_shape=True)[::stride, ::stride]
            outputs = pipeline.model.get_outputs_for_camera_ray_bundle(rays)
        scores.append(float(psnr((outputs["rgb"] - batch["image"][::stride, ::stride]).square().mean())))
    pipeline.train()
    return statistics.mean(scores)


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


def _run_opensplat(binary: Path, capture: Path, steps: int) -> list[float]:
    """The times of the lines that it prints at each step."""
    # Once it stops densifying, by default half way, it applies only every 32nd step. That would spoil a short run.
    length = "--num-iters", str(steps), "--densify-until", str(steps)
    line = [binary.absolute(), capture, "--output", capture / "splat.ply", *length, *_OPENSPLAT_FLAGS]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        times = [time.perf_counter() for said in process.stdout if said.startswith("Step ")]
    if len(times) != steps:
        raise SystemExit(f"{binary} stopped with status {process.returncode} after {len(times)} steps")
    return times


def opensplat_step_seconds(binary: Path, capture: Path) -> float:
    return statistics.median(np.diff(_run_opensplat(binary, capture, _OPENSPLAT_STEPS)))


def opensplat_for(binary: Path, pipeline: Pipeline, work: Path, seconds: float) -> dict[str, float]:
    """Trains from the pipeline's starting points for about this long, and puts the result in its model to score it."""
    capture = write_capture(pipeline, work / "opensplat")
    times = _run_opensplat(binary, capture, round(seconds / opensplat_step_seconds(binary, capture)))
    vertices = PlyData.read(capture / "splat.ply")["vertex"].data
    prefixes = {"scales": "scale_", "quats": "rot_", "features_dc": "f_dc_", "features_rest": "f_rest_"}
    for name, prefix in (prefixes | {"opacities": "opacity", "means": ("x", "y", "z")}).items():
        values = torch.tensor(
            np.column_stack([vertices[key] for key in vertices.dtype.names if key.startswith(prefix)])
        )
        # The file has the harmonics by channel, and the model by basis.
        values = values.unflatten(1, (3, -1)).transpose(1, 2) if name == "features_rest" else values
        pipeline.model.gauss_params[name] = torch.nn.Parameter(values.contiguous())
    return {"psnr": held_out_psnr(pipeline), "steps": len(times), "seconds": times[-1] - times[0]}
