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
# The 35 mm equivalents of phones' widest main camera and widest camera of all, and the real length between the two.
_WIDEST_MAIN_MM, _WIDEST_MM, _SHORTEST_MAIN_LENS_MM = 22, 12, 3


@dataclass(frozen=True)
class Camera:
    """Photos whose cameras are equal pool their evidence about the focal length and distortion."""

    long_side: int
    short_side: int
    exif_focal: float | None
    """In pixels."""
    identity: tuple[str, ...]


def read_camera(path: Path, width: int, height: int) -> Camera:
    """Identify a photo's camera, which is the same whichever way it is held."""
    tags = _read_tags(path)
    names = (str(tags.get(tag, "")) for tag in (Tag.Make, Tag.Model, Tag.LensModel, Tag.FocalLength))
    identity = (*names, f"{_zoom(tags):.2f}")
    focal = _focal_in_pixels(tags, width, height)
    plausible = _PLAUSIBLE_FOCAL[0] < focal / max(width, height) < _PLAUSIBLE_FOCAL[1]
    return Camera(max(width, height), min(width, height), focal if plausible else None, identity)


def _read_tags(path: Path) -> dict[int, object]:
    """Return the EXIF tags, or none if they are damaged, which is no reason to refuse a good picture."""
    with warnings.catch_warnings(), Image.open(path) as image:
        warnings.simplefilter("ignore")
        try:
            exif = image.getexif()
            return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        except (SyntaxError, ValueError, OSError, struct.error):
            return {}


def _number(tags: Mapping[int, object], tag: int) -> float:
    try:
        value = float(str(tags.get(tag)))
    except ValueError:
        return 0
    return value if math.isfinite(value) else 0


def _zoom(tags: Mapping[int, object]) -> float:
    return max(_number(tags, Tag.DigitalZoomRatio), 1)


def _focal_in_pixels(tags: Mapping[int, object], width: int, height: int) -> float:
    """Return the focal length, or zero if the tags do not tell."""
    zoom, lens_mm = _zoom(tags), _number(tags, Tag.FocalLength)
    if equivalent := _number(tags, Tag.FocalLengthIn35mmFilm):
        # Some makers count the zoom in and some do not. It is not in if the lens without it would be impossibly wide.
        if equivalent / zoom < (_WIDEST_MM if 0 < lens_mm < _SHORTEST_MAIN_LENS_MM else _WIDEST_MAIN_MM):
            equivalent *= zoom
        return equivalent / _FULL_FRAME_DIAGONAL_MM * math.hypot(width, height)
    mm_per_unit = _MM_PER_RESOLUTION_UNIT.get(int(_number(tags, Tag.FocalPlaneResolutionUnit) or 2), math.inf)
    focal = zoom * lens_mm * _number(tags, Tag.FocalPlaneXResolution) / mm_per_unit
    # That counts the sensor's pixels, and the photo may have been shrunk since.
    sensor_side = max(_number(tags, Tag.ExifImageWidth), _number(tags, Tag.ExifImageHeight))
    return focal * max(width, height) / sensor_side if sensor_side else focal
