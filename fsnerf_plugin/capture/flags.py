"""The flags of `fsnerf-data`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig

Axis = Literal["+x", "-x", "+y", "-y", "+z", "-z"]


@dataclass
class CaptureFlags(DataParserConfig):
    """All of `FsnerfDataParserConfig` that parsing reads."""

    data: Path = Path()
    """The capture's folder, or its pose file."""
    num_views: int | None = None
    """Train on this many photos: those of the published protocol for LLFF and for Blender's 8, otherwise well-spread
    ones. The capture's own points are not used."""
    downscale_factor: float | None = None
    """Divide the sides of the photos, as they are on disk, by this. By default, the smallest whole number that suits
    the device."""
    train_on_all: bool = False
    """Hold out no photos. Scores are then on training photos."""
    train_photos: tuple[str, ...] = ()
    """Train on these photos, each given by its file name or its path in the capture. The capture's own points are not
    used."""
    up: Axis | None = None
    """The pose file's axis that points up, if the scene comes out tilted. By default it is found from the cameras."""
    transparency: Literal["auto", "empty", "unknown"] = "auto"
    """What transparent pixels are. empty: there is nothing there, as around a cut-out. unknown: they are left out, like
    masked ones. auto takes corners, rims and erased spots as unknown."""
    max_pixels: tyro.conf.Suppress[int | None] = None
    """The most pixels in a photo when no downscale factor is given. Our methods take it from their budget."""
    max_total_pixels: tyro.conf.Suppress[int | None] = None
    """The same for all training photos together."""
    choices: tyro.conf.Suppress[dict | None] = None
    """What the first parse chose. Stored with the run, so that later commands see the same split, size and world."""
    reading: tyro.conf.Suppress[dict | None] = None
    """The rules of the run that is resumed, for when its other choices are made anew."""
    for_any_method: tyro.conf.Suppress[bool] = False
    """Refuse photos that nerfstudio's own dataset would read wrongly. Our datamanagers turn this off."""
