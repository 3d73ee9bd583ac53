"""Batches for training: random rays for the NeRF, whole photos for splats."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager, VanillaDataManagerConfig
from nerfstudio.data.pixel_samplers import PixelSamplerConfig
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader
from nerfstudio.data.utils.nerfstudio_collate import nerfstudio_collate
from nerfstudio.utils import comms
from torch import Tensor
from torch.utils._pytree import tree_map_only
from tyro.conf import Suppress

from fsnerf_plugin import ops
from fsnerf_plugin.capture.corrections import Corrections
from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.capture.dataset import Photo, PhotoDataset
from fsnerf_plugin.capture.outputs import to_cameras
from fsnerf_plugin.ns import stock_parsers
from fsnerf_plugin.ns.spiral import UprightSpiralLoader
from fsnerf_plugin.scene.growth import stride_of
from fsnerf_plugin.training.pixels import PixelTable


@dataclass
class FsnerfDataManagerConfig(VanillaDataManagerConfig):
    """Keeps the training photos in memory, as bytes."""

    _target: type = field(default_factory=lambda: RayDataManager)

    chooses_reading: Suppress[bool] = True
    """Whether a stock dataparser's photos get a `Reading` that suits them, or are read plainly."""
    requires_readable_split: Suppress[bool] = True
    """Whether a stock dataparser's fault in the held-out split ends the command."""
    masks_on_gpu: Suppress[bool] = False
    images_on_gpu: Suppress[bool] = False
    train_num_rays_per_batch: Suppress[int] = 1024
    train_num_images_to_sample_from: Suppress[int] = -1
    train_num_times_to_repeat_images: Suppress[int] = -1
    eval_num_rays_per_batch: Suppress[int] = 1024
    eval_num_images_to_sample_from: Suppress[int] = -1
    eval_num_times_to_repeat_images: Suppress[int] = -1
    eval_image_indices: Suppress[tuple[int, ...] | None] = None
    collate_fn: Suppress[Callable[[Any], Any]] = field(default_factory=lambda: nerfstudio_collate)
    patch_size: Suppress[int] = 1
    pixel_sampler: Suppress[PixelSamplerConfig] = field(default_factory=PixelSamplerConfig)


def _angles_of_view(dataset: PhotoDataset) -> set[int]:
    """List them in whole degrees, since a phone states a slightly different focal length for every frame."""
    return {round(math.degrees(2 * math.atan(one.ideal.width / one.ideal.fx / 2))) for one in dataset.sources}


class PhotoDataManager(VanillaDataManager[PhotoDataset]):
    """A `VanillaDataManager` because `ns-render spiral` and the exporters take no other."""

    def __init__(
        self,
        config: FsnerfDataManagerConfig,
        *args: Any,
        max_pixels: int | None = None,
        max_total_pixels: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Give the dataparser a copy of its config, with these limits where that sets none."""
        parser = copy.copy(config.dataparser)
        if isinstance(parser, FsnerfDataParserConfig):
            parser.for_any_method = False
            parser.max_pixels = parser.max_pixels or max_pixels
            parser.max_total_pixels = parser.max_total_pixels or max_total_pixels
        if kwargs.get("test_mode", "val") != "val":
            stock_parsers.leave_out_points(parser)
        own = copy.copy(config)
        own.dataparser = parser
        super().__init__(own, *args, **kwargs)

    def create_train_dataset(self) -> PhotoDataset:
        self._reading = stock_parsers.reading_for(self.train_dataparser_outputs, self.config.chooses_reading)
        return PhotoDataset(self.train_dataparser_outputs, self.config.camera_res_scale_factor, self._reading)

    def create_eval_dataset(self) -> PhotoDataset:
        """Return the held-out photos, or the training photos if there are none."""
        outputs = stock_parsers.held_out(self.dataparser, self.test_split, self.config.requires_readable_split)
        outputs = outputs or self.train_dataparser_outputs
        return PhotoDataset(outputs, self.config.camera_res_scale_factor, self._reading)

    def correct(self, corrections: Corrections) -> None:
        """Correct the training photos. Held-out ones keep their pixels and poses, but may share the lens."""
        training, scored = self.train_dataset, self.eval_dataset
        training.correct(corrections)
        if scored.image_filenames == training.image_filenames:
            scored.correct(corrections)
        elif _angles_of_view(scored) <= _angles_of_view(training):
            scored.correct(Corrections(zoom=corrections.zoom))
        self.setup_eval()

    def scores_training_photos(self) -> bool:
        return not set(self.eval_dataset.image_filenames).isdisjoint(self.train_dataset.image_filenames)

    def scored_photos(self) -> tuple[PhotoDataset, bool]:
        """Return the held-out photos and True, or the training photos and False."""
        held_out = not self.scores_training_photos()
        return self.eval_dataset if held_out else self.train_dataset, held_out

    def setup_train(self) -> None:
        # It samples nothing: it is where nerfstudio's exporters set the size of a batch.
        self.train_pixel_sampler = self.config.pixel_sampler.setup()

    def setup_eval(self) -> None:
        self.fixed_indices_eval_dataloader = FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)
        self.eval_dataloader = UprightSpiralLoader(self.eval_dataset, device=self.device)

    def next_eval(self, step: int) -> Any:
        raise NotImplementedError("held-out photos are scored whole: see next_eval_image")


class RayDataManager(PhotoDataManager):
    _pixels: PixelTable | None = None

    def next_train(
        self, step: int, rays: int | None = None, errors: Float[Tensor, " tiles"] | None = None
    ) -> tuple[RayBundle, dict[str, Any]]:
        if self._pixels is None:
            self._pixels = PixelTable(self.train_dataset, torch.device(self.device))
        if rays is not None:
            self.train_pixel_sampler.num_rays_per_batch = rays
        return self._pixels.sample(self.get_train_rays_per_batch(), errors)


@ops.fusable
def grid_of_pixels(
    image: UInt8[Tensor, "h w channels"], grid: tuple[int, int, int]
) -> Float[Tensor, "rows columns channels"]:
    top, left, stride = grid
    return image[top::stride, left::stride] / 255


class ImageDataManager(PhotoDataManager):
    _last_size = 1

    @cached_property
    def _photos(self) -> list[Photo]:
        """The training photos, on the device, as bytes."""
        photos = map(self.train_dataset.photo, range(len(self.train_dataset)))
        return [Photo(**tree_map_only(torch.Tensor, lambda part: part.to(self.device), vars(one))) for one in photos]

    @cached_property
    def _round(self) -> list[tuple[int, int, int]]:
        """The visits in a round of training: the photo, which of its visits this is, and how many it has."""
        visits = self.train_dataset.corrections.visits(len(self.train_dataset))
        return [(index, visit, count) for index, count in enumerate(visits) for visit in range(count)]

    def next_train(self, step: int, pixels: int | None = None, growth: float = 0.0) -> tuple[Cameras, dict[str, Any]]:
        """Return the step's photo. The order of each round is set by the step alone, so resuming keeps it.

        Of a photo with more than `pixels`, one row and one column in each `stride` are taken, until `growth` is 1.
        Several devices start at different places in the round. The camera stays on the host.
        """
        count = len(self._round)
        round_number, position = divmod(step, count)
        position += comms.get_rank() * count // self.world_size
        index, visit, visits = self._round[np.random.default_rng(round_number).permutation(count)[position % count]]
        lens = self.train_dataset.lenses[index]
        stride = stride_of(lens.size, pixels, growth)
        # Each photo has all of its pixels taken in turn.
        turn = (round_number * visits + visit) % stride**2
        top, left = divmod(int(np.random.default_rng(index).permutation(stride**2)[turn]), stride)
        photo, grid, lens = self._photos[index], (top, left, stride), lens.thinned(left, top, stride)
        image = grid_of_pixels(photo.rgb, grid)
        if photo.alpha is not None:
            image = torch.cat([image, grid_of_pixels(photo.alpha[..., None], grid)], dim=-1)
        batch = {"image_idx": index, "views": index, "image": image}
        if photo.mask is not None:
            batch["mask"] = photo.mask[top::stride, left::stride, None].contiguous()
        camera = to_cameras(self.train_dataset.cameras.camera_to_worlds[index : index + 1], [lens])
        camera.metadata, self._last_size = {"cam_idx": index, "stride": stride}, lens.width * lens.height
        return camera, batch

    def get_train_rays_per_batch(self) -> int:
        return self._last_size
