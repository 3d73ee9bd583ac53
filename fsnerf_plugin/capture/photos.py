"""From a file to the pixels that an ideal pinhole camera would have seen."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, UInt8
from PIL import Image
from torch import Tensor

from fsnerf_plugin.capture.images import Header, open_mask, open_photo, read_header, turn
from fsnerf_plugin.capture.lens import Lens, ideal_lens, same_shape, source_pixels, squeezed_to_patches
from fsnerf_plugin.capture.records import Mask
from fsnerf_plugin.errors import FsnerfError

Pixels = UInt8[np.ndarray, "height width *channels"]

# Undistorting at a larger size keeps the blur of interpolation below a pixel of the result.
_UNDISTORT_OVERSIZE = 2
OPAQUE = 250
# JPEG leaves noise in what was black, and scaling blends it into the pixels beside it.
_BLACK, _BLENDED_PIXELS = 8, 2


@dataclass(frozen=True)
class Reading:
    """See reading.py."""

    color_profiles: bool = False
    more_mask_names: bool = False
    transparent_is_unknown: bool = False
    """Otherwise the scene is empty there, as around a cut-out."""
    black_rim_is_unknown: bool = False


@dataclass(frozen=True)
class Photo:
    rgb: UInt8[Tensor, "height width 3"]
    """Not multiplied by alpha. Black where alpha is 0."""
    alpha: UInt8[Tensor, "height width"] | None
    """None when the photo is opaque."""
    mask: Bool[Tensor, "height width"] | None
    """True where a pixel is to be used. None when all are."""


@dataclass(frozen=True)
class PhotoSource:
    path: Path
    lens: Lens
    """The lens that took the photo, at the size that it is to be read at."""
    upright: bool | None = None
    """Whether the pose is that of the photo with its orientation tag applied. None: only if the shape says so."""
    mask: Mask | None = None
    reading: Reading = Reading()

    @property
    def ideal(self) -> Lens:
        ideal = ideal_lens(self.lens)
        if ideal is None:
            raise FsnerfError(
                f"the lens distortion stated for {self.path} is too strong to be real, and cannot be removed. "
                "Check the camera model and its coefficients, or pose the photos again."
            )
        return ideal


def read_photo(source: PhotoSource) -> Photo:
    header, lens = read_header(source.path), source.lens
    upright = not _fits(lens.size, header.stored_size) if source.upright is None else source.upright
    width, height = header.size(upright)
    if not _fits(lens.size, (width, height)):
        raise FsnerfError(
            f"{source.path} is {width}x{height}, but its camera is {lens.width}x{lens.height}, so it has been cropped "
            "or turned since it was posed. Use the original photo, or pose the photos again."
        )
    image = open_photo(source.path, upright, width / lens.width / _UNDISTORT_OVERSIZE, source.reading.color_profiles)
    if image.size != lens.size or not lens.distortion.is_none:
        # Premultiplied, so that the colour under transparent pixels does not bleed into the rest.
        mode = "RGBa" if image.mode == "RGBA" else "RGB"
        pixels = _resample(np.asarray(image.convert(mode) if mode != image.mode else image), source, cv2.INTER_CUBIC)
        image = Image.frombytes(mode, lens.size, pixels.tobytes()).convert(image.mode)
    channels = torch.from_numpy(np.array(image))
    rgb, alpha = channels[..., :3].contiguous(), None
    if image.mode == "RGBA" and channels[..., 3].min() < 255:
        alpha = channels[..., 3].contiguous()
        rgb[alpha == 0] = 0
    mask = _read_mask(source, header, upright)
    if alpha is not None and source.reading.transparent_is_unknown:
        mask, alpha = _both(mask, alpha >= OPAQUE), None
    if source.reading.black_rim_is_unknown:
        rim = cv2.dilate(black_rim(rgb.numpy()).astype(np.uint8), np.ones((2 * _BLENDED_PIXELS + 1,) * 2, np.uint8))
        mask = _both(mask, torch.from_numpy(rim == 0))
    return Photo(rgb, alpha, mask)


def black_rim(rgb: UInt8[np.ndarray, "height width 3"]) -> Bool[np.ndarray, "height width"]:
    return reaching_the_frame(rgb.max(axis=2) <= _BLACK)


def reaching_the_frame(region: Bool[np.ndarray, "height width"]) -> Bool[np.ndarray, "height width"]:
    labels = cv2.connectedComponents(np.pad(region, 1, constant_values=True).astype(np.uint8))[1]
    return labels[1:-1, 1:-1] == labels[0, 0]


def _both(
    mask: Bool[Tensor, "height width"] | None, other: Bool[Tensor, "height width"]
) -> Bool[Tensor, "height width"] | None:
    usable = other if mask is None else mask & other
    return None if usable.all() else usable


def _fits(size: tuple[int, int], other: tuple[int, int]) -> bool:
    return same_shape(size, other) or squeezed_to_patches(size, other)


def _read_mask(source: PhotoSource, photo: Header, upright: bool) -> Bool[Tensor, "height width"] | None:
    if source.mask is None:
        return None
    image = Image.fromarray(open_mask(source.mask.path, upright) != source.mask.marks_ignored)
    # A mask may have been made before its photo was squeezed.
    if not (same_shape(image.size, source.lens.size) or _fits(image.size, photo.size(upright))):
        # Editors save a mask the way they show the photo, and scripts the way it is stored.
        turned = turn(image, photo.orientation, upright)
        if not same_shape(turned.size, source.lens.size):
            raise FsnerfError(
                f"the mask {source.mask.path} is {image.width}x{image.height}, which is not the shape of "
                f"{source.path}. Make it again from that photo."
            )
        image = turned
    # A pixel is used only if nothing that was masked out has been blended into it.
    usable = _resample(np.asarray(image.convert("L")), source, cv2.INTER_LINEAR) == 255
    return None if usable.all() else torch.from_numpy(usable)


def _resample(pixels: Pixels, source: PhotoSource, interpolation: int) -> Pixels:
    lens = source.lens
    if not lens.distortion.is_none:
        oversize = int(np.clip(pixels.shape[1] // lens.width, 1, _UNDISTORT_OVERSIZE))
        size = lens.width * oversize, lens.height * oversize
        centres = np.meshgrid(*(np.arange(side, dtype=np.float32) + 0.5 for side in size))
        u, v = source_pixels(lens.resized(*size), source.ideal.resized(*size), *centres)
        u, v = (u - 0.5).astype(np.float32), (v - 0.5).astype(np.float32)
        pixels = cv2.remap(_resize(pixels, size), u, v, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return _resize(pixels, lens.size)


def _resize(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if size[0] <= pixels.shape[1] else cv2.INTER_LINEAR)
