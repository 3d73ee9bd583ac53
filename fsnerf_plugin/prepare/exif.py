"""What a photo's EXIF and XMP say about the camera that took it."""

import math
import re
import struct
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from PIL.ExifTags import GPS
from PIL.ExifTags import Base as Tag

_DAMAGED = SyntaxError, ValueError, OSError, struct.error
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
    """Empty for a video's frames."""
    guessed_focal: float | None = None
    """As a multiple of the long side, for a lens that the matches asked for."""
    is_fisheye: bool = False
    centre: tuple[float, float] = (0.5, 0.5)
    """The optical centre in the small copy, as shares of its sides. A crop moves it."""

    def cropped(self, width: int, height: int) -> "Camera":
        """Return the camera of the photo without its bars. EXIF's focal length had been measured by the diagonal."""
        focal = self.exif_focal and self.exif_focal * math.hypot(width, height) / math.hypot(
            self.long_side, self.short_side
        )
        return replace(self, long_side=max(width, height), short_side=min(width, height), exif_focal=focal)


@dataclass(frozen=True)
class Hints:
    position: tuple[float, float, float] | None = None
    """Latitude and longitude in degrees, and height in metres. It is never written anywhere."""
    up: tuple[float, float, float] | None = None
    """In the camera's OpenGL axes, by a gimbal's tags."""
    is_360_degrees: bool = False
    is_adobe_rgb: bool = False
    """True if only EXIF says so, as in cameras' own JPEGs."""


def read_hints(path: Path) -> Hints:
    with warnings.catch_warnings(), Image.open(path) as image:
        warnings.simplefilter("ignore")
        xmp, has_profile = image.info.get("xmp") or b"", bool(image.info.get("icc_profile"))
        try:
            gps, interop = image.getexif().get_ifd(ExifTags.IFD.GPSInfo), _interop(image.getexif())
        except _DAMAGED:
            gps, interop = {}, {}
    pitch, roll = (math.radians(_xmp_number(xmp, f"Gimbal{name}Degree")) for name in ("Pitch", "Roll"))
    up = -math.sin(roll) * math.cos(pitch), math.cos(roll) * math.cos(pitch), -math.sin(pitch)
    return Hints(
        _position(gps),
        up if math.isfinite(pitch + roll) else None,
        _xmp_value(xmp, "ProjectionType").lower() == "equirectangular",
        not has_profile and interop.get(ExifTags.Interop.InteropIndex) == "R03",
    )


def _interop(exif: Image.Exif) -> dict[int, object]:
    return exif.get_ifd(ExifTags.IFD.Interop) if ExifTags.IFD.Interop in exif.get_ifd(ExifTags.IFD.Exif) else {}


def _xmp_value(xmp: bytes, name: str) -> str:
    """Read a property, which may be an attribute or an element. Pillow's own reader needs a further package."""
    found = re.search(rf""":{name}(?:\s*=\s*["']|>)\s*([^"'<\s]{{1,40}})""".encode(), xmp)
    return found[1].decode(errors="replace") if found else ""


def _xmp_number(xmp: bytes, name: str) -> float:
    value = _xmp_value(xmp, name)
    return float(value) if re.fullmatch(r"[-+]?\d{1,3}(\.\d*)?", value) else math.nan


def _position(gps: Mapping[int, Any]) -> tuple[float, float, float] | None:
    try:
        latitude, longitude = (
            sum(float(part) / 60**place for place, part in enumerate(gps[tag]))
            * (-1 if gps.get(tag - 1) in ("S", "W") else 1)
            for tag in (GPS.GPSLatitude, GPS.GPSLongitude)
        )
        height = float(gps.get(GPS.GPSAltitude, 0)) * (-1 if gps.get(GPS.GPSAltitudeRef) in (1, b"\x01") else 1)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    is_fix = math.isfinite(latitude + longitude + height) and (latitude or longitude)
    return (latitude, longitude, height) if is_fix else None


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
        except _DAMAGED:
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
