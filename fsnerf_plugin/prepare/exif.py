"""What a photo's EXIF says about the camera that took it."""

import math
import struct
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image
from PIL.ExifTags import Base as Tag

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
# As a multiple of the long side, from wider than any phone's lens to a long telephoto. Beyond it, EXIF is corrupt.
_PLAUSIBLE_FOCAL = (0.2, 10.0)


@dataclass(frozen=True)
class Camera:
    """Photos whose cameras are equal pool their evidence about the focal length and distortion."""

    width: int
    height: int
    exif_focal: float | None
    """In pixels."""
    identity: tuple[str, ...]


def read_camera(path: Path, width: int, height: int) -> Camera:
    """`width` and `height` are those of the upright photo."""
    tags = _read_tags(path)
    identity = tuple(str(tags.get(tag, "")) for tag in (Tag.Make, Tag.Model, Tag.LensModel, Tag.FocalLength))
    focal = _focal_in_pixels(tags, width, height)
    plausible = _PLAUSIBLE_FOCAL[0] < focal / max(width, height) < _PLAUSIBLE_FOCAL[1]
    return Camera(width, height, focal if plausible else None, identity)


def _read_tags(path: Path) -> dict[int, object]:
    """Damaged EXIF is no reason to refuse a good picture."""
    with warnings.catch_warnings(), Image.open(path) as image:
        warnings.simplefilter("ignore")
        try:
            exif = image.getexif()
            return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        except (SyntaxError, ValueError, OSError, struct.error):
            return {}


def _focal_in_pixels(tags: Mapping[int, object], width: int, height: int) -> float:
    """Zero if the tags do not tell."""

    def number(tag: int) -> float:
        try:
            value = float(str(tags.get(tag)))
        except ValueError:
            return 0
        return value if math.isfinite(value) else 0

    if equivalent := number(Tag.FocalLengthIn35mmFilm):
        return equivalent / _FULL_FRAME_DIAGONAL_MM * math.hypot(width, height)
    mm_per_unit = _MM_PER_RESOLUTION_UNIT.get(int(number(Tag.FocalPlaneResolutionUnit) or 2), math.inf)
    focal = number(Tag.FocalLength) * number(Tag.FocalPlaneXResolution) / mm_per_unit
    # That counts the sensor's pixels, and the photo may have been shrunk since.
    sensor_side = max(number(Tag.ExifImageWidth), number(Tag.ExifImageHeight))
    return focal * max(width, height) / sensor_side if sensor_side else focal
