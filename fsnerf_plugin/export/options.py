"""What an export can be asked for. It imports nothing slow, so that a mistake is reported at once."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import FlagCreatePairsOff, arg

from fsnerf_plugin.errors import FsnerfError, require_range

_OPTIONS_OF = {
    ".html": ("title", "max_megabytes"),
    ".mp4": ("seconds",),
    ".spz": ("frame",),
    ".ply": ("frame",),
    ".glb": ("frame", "faces", "size"),
    ".stl": ("frame", "faces", "size"),
}
_FOR_ALL = ("subject", "box", "overwrite")

Frame = Literal["upright", "y-up", "capture"]


@dataclass(frozen=True)
class ExportOptions:
    subject: FlagCreatePairsOff[bool] = False
    """Only the object that the photos circle, without the table or the room. Its mesh is closed."""
    box: tuple[float, ...] | None = None
    """Only what is in the crop box of nerfstudio's viewer: its center, its scale, and perhaps its rotation."""
    frame: Frame = "upright"
    """For splats and meshes. upright suits the format's viewers; y-up is for those that want y up and z back; capture
    keeps the capture's coordinates and unit."""
    faces: Annotated[int, arg(metavar="N")] = 50_000
    """For .glb and .stl: the most triangles."""
    size: Annotated[float | None, arg(metavar="MM")] = None
    """For .glb and .stl: the longest side in millimetres. By default 1000 for .glb and 100 for .stl."""
    title: str | None = None
    """For .html: the page's title. By default the scene's name."""
    max_megabytes: float = 15
    """For .html: the page's greatest size. A scene that does not fit loses the Gaussians that show least."""
    seconds: float = 8
    """For .mp4: the length of the loop."""
    overwrite: FlagCreatePairsOff[bool] = False
    """Replace FILE even if it is not an unchanged earlier export."""

    def check(self, file: Path) -> None:
        suffix = file.suffix.lower()
        if suffix not in _OPTIONS_OF:
            raise FsnerfError(f"the suffix of {file} chooses the format. End it in one of {', '.join(_OPTIONS_OF)}.")
        for option in fields(self):
            if option.name not in _FOR_ALL + _OPTIONS_OF[suffix] and getattr(self, option.name) != option.default:
                suited = ", ".join(other for other, names in _OPTIONS_OF.items() if option.name in names)
                raise FsnerfError(f"--{option.name.replace('_', '-')} is for {suited}, not {suffix}. Leave it out.")
        if self.box is not None and not (
            len(self.box) in (6, 9) and all(map(math.isfinite, self.box)) and min(self.box[3:6]) > 0
        ):
            raise FsnerfError(
                "--box takes the viewer's crop center and crop scale, and perhaps its rotation: 6 or 9 numbers, with "
                "scales above 0."
            )
        require_range("faces", self.faces, 100)
        require_range("size", self.size, 0.1, 1e7)
        require_range("seconds", self.seconds, 1, 600)
        if self.size is not None and self.frame == "capture":
            raise FsnerfError("--frame capture keeps the capture's unit, and --size sets another. Give one of them.")
        if not 0 < self.max_megabytes < math.inf:
            raise FsnerfError(f"--max-megabytes is {self.max_megabytes:g}. Give a size above 0.")
