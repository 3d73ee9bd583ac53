"""The photos of a split, each with the ideal pinhole camera that its pixels match."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from torch import Tensor

from fsnerf_plugin.capture.corrections import Corrections
from fsnerf_plugin.capture.lens import Lens
from fsnerf_plugin.capture.limits import MIN_SIDE
from fsnerf_plugin.capture.outputs import CaptureOutputs, sources_of, to_cameras
from fsnerf_plugin.capture.photos import Photo, Reading, read_photo
from fsnerf_plugin.errors import FsnerfError

__all__ = ["Photo", "PhotoDataset"]

# In levels of 255. Scaling a photo or saving it again changes no pixel of its thumbnail by this much.
_SAME_PHOTO = 16


def _thumbnail(photo: Photo) -> UInt8[Tensor, "side side 3"]:
    rgb = photo.rgb.numpy() if photo.alpha is None else (photo.rgb * (photo.alpha[..., None] / 255)).byte().numpy()
    return torch.from_numpy(cv2.resize(rgb, (MIN_SIDE, MIN_SIDE), interpolation=cv2.INTER_AREA))


class PhotoDataset(InputDataset):
    """Works on the outputs of any dataparser. A photo is decoded when it is first asked for, and kept as bytes.

    Transparency is never blended away, whatever `alpha_color` a stock dataparser sets: the models choose a background.
    """

    cameras: Cameras
    given_cameras: Cameras
    """As the capture states them, before any correction."""
    lenses: list[Lens]

    def __init__(
        self, dataparser_outputs: DataparserOutputs, scale_factor: float = 1.0, reading: Reading | None = None
    ) -> None:
        """Wrap a dataparser's outputs. `reading` is for a stock dataparser, since fsnerf-data chooses its own."""
        flag = f"--pipeline.datamanager.camera-res-scale-factor is {scale_factor:g}"
        if not 0 < scale_factor <= 8:
            raise FsnerfError(f"{flag}. Give 0 to 8.")
        super().__init__(dataparser_outputs)
        self.scale_factor = scale_factor
        self.is_from_fsnerf_data = isinstance(dataparser_outputs, CaptureOutputs)
        self.sources = [
            replace(source, lens=source.lens.shrunk(1 / scale_factor), reading=reading or source.reading)
            for source in sources_of(dataparser_outputs)
        ]
        if scale_factor < 1 and any(min(source.lens.size) < MIN_SIDE / 2 for source in self.sources):
            raise FsnerfError(f"{flag}, which leaves next to nothing of the photos. Give a larger one.")
        self._parsed_cameras, self.corrections = self.cameras, Corrections()
        self.lenses = [source.ideal for source in self.sources]
        self.cameras = self.given_cameras = self._cameras_at(self.cameras.camera_to_worlds[..., :3, :])
        self._photos: dict[int, Photo] = {}
        self._thumbnails: dict[int, UInt8[Tensor, "side side 3"]] = {}
        self._expected: UInt8[Tensor, "photos side side 3"] | None = None

    def _cameras_at(self, poses: Float[Tensor, "photos 3 4"]) -> Cameras:
        cameras = to_cameras(poses, self.lenses)
        cameras.times, cameras.metadata = self._parsed_cameras.times, deepcopy(self._parsed_cameras.metadata) or {}
        return cameras

    def correct(self, corrections: Corrections) -> None:
        """From now on, give cameras and photos with these corrections, instead of any earlier ones."""
        changed = {*self.corrections.sweeps, *self.corrections.kernels, *self.corrections.moved}
        kept = self._photos.keys() - changed
        self._photos = {
            index: corrections.applied(index, self._photos[index], self.sources[index].ideal) for index in kept
        }
        self.corrections = corrections
        self.lenses = [source.ideal.zoomed(corrections.zoom) for source in self.sources]
        poses = self.given_cameras.camera_to_worlds if corrections.poses is None else corrections.poses
        self.cameras = self._cameras_at(poses)

    def starting_points(self) -> dict[str, Any]:
        """Return metadata with `points3D_xyz` and `points3D_rgb` if this run may start from the capture's points."""
        outputs = self._dataparser_outputs
        is_unread = isinstance(outputs, CaptureOutputs) and "points3D_xyz" not in self.metadata
        return outputs.read_points() if is_unread else self.metadata

    def photo(self, index: int) -> Photo:
        """Return the cached photo itself. Do not write to its tensors."""
        index = range(len(self))[index]
        if index not in self._photos:
            photo = read_photo(self.sources[index])
            self._thumbnails[index] = _thumbnail(photo)
            self._check(index)
            self._photos[index] = self.corrections.applied(index, photo, self.sources[index].ideal)
        return self._photos[index]

    def thumbnails(self) -> UInt8[Tensor, "photos side side 3"]:
        """Return a few pixels of each photo: enough to know it by, also after it has been saved again or scaled."""
        if self._expected is None:
            for index in range(len(self)):
                self.photo(index)
            self._expected = torch.stack([self._thumbnails[index] for index in range(len(self))])
        return self._expected

    def expect(self, thumbnails: UInt8[Tensor, "photos side side 3"]) -> None:
        """From now on, refuse a photo that does not look like its thumbnail."""
        self._expected = thumbnails
        for index in self._thumbnails:
            self._check(index)

    def _check(self, index: int) -> None:
        if (
            self._expected is not None
            and (self._thumbnails[index].float() - self._expected[index]).abs().max() > _SAME_PHOTO
        ):
            raise FsnerfError(
                f"{self.sources[index].path} is not the photo that this run was trained on. Put the run's own capture "
                "back in that place, or train a new run."
            )

    def from_capture(self) -> Float[Tensor, "3 4"]:
        """Return the map from the capture's coordinates and unit to the run's."""
        return self._dataparser_outputs.dataparser_scale * self._dataparser_outputs.dataparser_transform[:3].double()

    def get_numpy_image(self, image_idx: int) -> UInt8[np.ndarray, "height width channels"]:
        photo = self.photo(image_idx)
        return np.dstack([photo.rgb.numpy()] + ([] if photo.alpha is None else [photo.alpha.numpy()]))

    def get_data(self, image_idx: int, image_type: Literal["uint8", "float32"] = "float32") -> dict[str, Any]:
        image = torch.from_numpy(self.get_numpy_image(image_idx))
        data = {"image_idx": image_idx, "image": image if image_type == "uint8" else image / 255}
        if (mask := self.photo(image_idx).mask) is not None:
            data["mask"] = mask[..., None].clone()
        return data
