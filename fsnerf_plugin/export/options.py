"""What an export can be asked for. It imports nothing slow, so that a mistake is reported at once."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from fsnerf_plugin.errors import FsnerfError

_OPTIONS_OF = {".html": ("title", "max_megabytes"), ".mp4": ("seconds",), ".spz": ("frame",), ".ply": ("frame",)}


@dataclass(frozen=True)
class ExportOptions:
    frame: Literal["upright", "capture"] = "upright"
    """For .ply and .spz. upright suits the format's viewers; capture keeps the capture's coordinates and unit."""
    title: str | None = None
    """For .html: the page's title. By default the scene's name."""
    max_megabytes: float = 15
    """For .html: the page's greatest size. A scene that does not fit loses the Gaussians that show least."""
    seconds: float = 8
    """For .mp4: the length of the loop."""

    def check(self, file: Path) -> None:
        suffix = file.suffix.lower()
        if suffix not in _OPTIONS_OF:
            raise FsnerfError(f"the suffix of {file} chooses the format. End it in one of {', '.join(_OPTIONS_OF)}.")
        for option in fields(self):
            if option.name not in _OPTIONS_OF[suffix] and getattr(self, option.name) != option.default:
                suited = " and ".join(other for other, names in _OPTIONS_OF.items() if option.name in names)
                raise FsnerfError(f"--{option.name.replace('_', '-')} is for {suited}, not {suffix}. Leave it out.")
        if self.frame not in ("upright", "capture"):
            raise FsnerfError(f"--frame is {self.frame}. Give upright or capture.")
        if not 0 < self.max_megabytes < math.inf:
            raise FsnerfError(f"--max-megabytes is {self.max_megabytes:g}. Give a size above 0.")
        if not 1 <= self.seconds <= 600:
            raise FsnerfError(f"--seconds is {self.seconds:g}. Give 1 to 600.")
