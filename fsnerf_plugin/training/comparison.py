"""A run's renders beside the photos that they should match."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from jaxtyping import UInt8
from nerfstudio.cameras.cameras import Cameras

from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.scene.metrics import score
from fsnerf_plugin.training.pipeline import FsnerfPipeline


@dataclass(frozen=True)
class PhotoScore:
    name: str
    psnr: float
    ssim: float


@dataclass(frozen=True)
class Scores:
    photos: tuple[PhotoScore, ...]
    held_out: bool
    """False if these are training photos, whose scores do not show how good new views are."""

    @property
    def psnr(self) -> float:
        return fmean(photo.psnr for photo in self.photos)

    @property
    def ssim(self) -> float:
        return fmean(photo.ssim for photo in self.photos)

    @property
    def worst(self) -> PhotoScore:
        return min(self.photos, key=lambda photo: photo.psnr)


@dataclass(frozen=True)
class Comparison:
    score: PhotoScore
    photo: UInt8[np.ndarray, "height width 3"]
    render: UInt8[np.ndarray, "height width 3"]


def evenly_spread(count: int, most: int) -> Sequence[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def scored_photos(pipeline: FsnerfPipeline) -> tuple[PhotoDataset, bool]:
    """The held-out photos and True, or the training photos and False."""
    datamanager = pipeline.datamanager
    held_out = not datamanager.scores_training_photos()
    return datamanager.eval_dataset if held_out else datamanager.train_dataset, held_out


@torch.no_grad()
def training_camera(pipeline: FsnerfPipeline, index: int) -> Cameras:
    """With the pose that training refined, if it did."""
    camera = pipeline.datamanager.train_dataset.cameras[index : index + 1].to(pipeline.device)
    camera.metadata = {"cam_idx": index}
    camera.camera_to_worlds = pipeline.model.camera_optimizer.apply_to_camera(camera)
    return camera


@torch.no_grad()
def compare(pipeline: FsnerfPipeline, dataset: PhotoDataset, index: int) -> Comparison:
    """A held-out photo is scored as ns-eval does it, and a training photo with its exposure evened, as in training."""
    model, batch = pipeline.model, dataset.get_data(index)
    trained_on = dataset is pipeline.datamanager.train_dataset
    camera = training_camera(pipeline, index) if trained_on else dataset.cameras[index : index + 1].to(model.device)
    render = model.get_outputs_for_camera(camera)["rgb"]
    given = {"image": batch["image"].to(model.device)} | ({"views": index} if trained_on else {})
    photo = model.target({"rgb": render, "background": model.background()}, given).clamp(0, 1)
    mask = batch["mask"].to(model.device) if "mask" in batch else torch.ones_like(render[..., :1], dtype=torch.bool)
    pictures = ((255 * picture).round().byte().cpu().numpy() for picture in (photo, render))
    return Comparison(PhotoScore(dataset.image_filenames[index].name, **score(render, photo, mask)), *pictures)
