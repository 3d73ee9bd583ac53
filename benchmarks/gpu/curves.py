"""Held-out PSNR against time, measured in one way for our methods and their peers."""

import math
import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from nerfstudio.pipelines.base_pipeline import Pipeline

from benchmarks import peers
from fsnerf_plugin.scene.metrics import on_background, psnr
from fsnerf_plugin.scene.model import SceneModel

VIEWS = 4
# A NeRF is scored on an even grid of about this many pixels a view: whole frames would take instant-ngp minutes.
NERF_PIXELS = 60_000
# The training time grows by this factor between scores, and by at least so many seconds.
_GROWTH, _LEAST_GAP = 1.2, 0.5


class Point(NamedTuple):
    seconds: float
    step: int
    psnr: float


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Contestant:
    """Its clock runs from reading the capture, through stereo if it has any, and stops while it is scored."""

    def __init__(self, config: TrainerConfig) -> None:
        torch.manual_seed(config.machine.seed)
        started = now()
        self.trainer = config.setup()
        self.trainer.setup()
        self.trainer.pipeline.train()
        self.seconds = self.setup_seconds = now() - started
        self.curve: list[Point] = []

    def train(self, steps: int, seconds: float = math.inf) -> None:
        """For so many steps, or so many seconds after the set-up."""
        done = 0
        while done < steps and (trained := self.seconds - self.setup_seconds) < seconds:
            stretch = min(max((_GROWTH - 1) * trained, _LEAST_GAP), seconds - trained) if done else 0
            started = now()
            while True:
                peers.step(self.trainer, done)
                done += 1
                if done == steps or time.perf_counter() - started >= stretch:
                    break
            self.seconds += now() - started
            self.curve.append(Point(self.seconds, done, held_out_psnr(self.trainer.pipeline)))


def held_out_views(pipeline: Pipeline) -> Iterator[tuple[Cameras, dict[str, Any]]]:
    dataset = pipeline.datamanager.eval_dataset
    for index in range(0, len(dataset), math.ceil(len(dataset) / VIEWS)):
        yield dataset.cameras[index : index + 1], dataset.get_data(index)


@torch.no_grad()
def render(pipeline: Pipeline, camera: Cameras, stride: int = 1) -> dict[str, torch.Tensor]:
    """Colour, accumulation and the background behind it, at every `stride`th row and column."""
    model, camera = pipeline.model, camera.to(pipeline.device)
    if not isinstance(model, SceneModel | SplatfactoModel):
        outputs = model.get_outputs_for_camera_ray_bundle(camera.generate_rays(0, keep_shape=True)[::stride, ::stride])
        return outputs | {"background": outputs["rgb"].new_zeros(3)}
    outputs = model.get_outputs_for_camera(camera)
    images = {name: outputs[name][::stride, ::stride] for name in ("rgb", "accumulation")}
    return images | {"background": model.background() if isinstance(model, SceneModel) else outputs["background"][0, 0]}


def held_out_psnr(pipeline: Pipeline) -> float:
    """Photos with transparency are scored on white, whatever background a method draws."""
    pipeline.eval()
    scores = []
    for camera, batch in held_out_views(pipeline):
        pixels = batch["image"][..., 0].numel()
        stride = 1 if isinstance(pipeline.model, SplatfactoModel) else math.ceil(math.sqrt(pixels / NERF_PIXELS))
        outputs = render(pipeline, camera, stride)
        rgb, photo = outputs["rgb"], batch["image"][::stride, ::stride].to(outputs["rgb"].device)
        if photo.shape[-1] == 4:
            rgb = rgb + (1 - outputs["accumulation"]) * (1 - outputs["background"])
        errors = (rgb.clamp(0, 1) - on_background(photo, rgb.new_ones(3))).square().cpu()
        scores.append(float(psnr(errors[batch["mask"][::stride, ::stride, 0] if "mask" in batch else ...].mean())))
    pipeline.train()
    return statistics.mean(scores)
