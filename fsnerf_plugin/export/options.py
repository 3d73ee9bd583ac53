"""What an export can be asked for. It imports nothing slow, so that a mistake is reported at once."""

import math
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import FlagCreatePairsOff, arg

from fsnerf_plugin.errors import FsnerfError, require_range

OPTIONS_OF = {
    ".html": ("title", "max_megabytes", "background", "plain"),
    ".mp4": ("seconds", "pixels", "background"),
    ".png": ("turn", "tilt", "pixels", "background"),
    ".spz": ("frame",),
    ".ply": ("frame",),
    ".glb": ("frame", "faces", "size"),
    ".stl": ("frame", "faces", "size"),
}
SPLAT_SUFFIXES = (".html", ".spz", ".ply")
_FOR_ALL = ("subject", "box", "overwrite")

_COLORS = {"white": "#ffffff", "black": "#000000"}
_MOST_PIXELS = 4096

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
    """For .glb and .stl: the longest side in millimetres. By default the true size, or without a scale 1000 for
    .glb and 100 for .stl."""
    title: str | None = None
    """For .html: the page's title. By default the scene's name."""
    max_megabytes: float = 15
    """For .html: the page's greatest size. A scene that does not fit loses the Gaussians that show least."""
    seconds: float = 8
    """For .mp4: the length of the loop."""
    turn: Annotated[float, arg(metavar="DEGREES")] = 0
    """For .png: how far the camera goes round to the right, from the opening view."""
    tilt: Annotated[float, arg(metavar="DEGREES")] = 0
    """For .png: how far it goes up from there. It stops straight above or below."""
    pixels: Annotated[tuple[int, int] | None, arg(metavar="W H")] = None
    """For .png and .mp4: the width and height. By default they follow the photos'."""
    background: Annotated[str | None, arg(metavar="COLOR")] = None
    """For .png, .mp4 and .html: white, black, transparent or '#rrggbb'. A video cannot be transparent."""
    plain: FlagCreatePairsOff[bool] = False
    """For .html: no title, photo names or toolbar, and it turns by itself. For a shop or a blog."""
    overwrite: FlagCreatePairsOff[bool] = False
    """Replace FILE even if it is not an unchanged earlier export."""

    @property
    def color(self) -> tuple[float, ...] | None:
        """The background's red, green and blue, from 0 to 1, if it was given as a colour."""
        if self.background in (None, "transparent"):
            return None
        code = _COLORS.get(self.background or "", self.background or "")
        if not re.fullmatch("#[0-9a-fA-F]{6}", code):
            raise FsnerfError(f"--background is {self.background!r}. Give white, black, transparent or '#rrggbb'.")
        return tuple(value / 255 for value in bytes.fromhex(code[1:]))

    def check(self, file: Path) -> None:
        suffix = file.suffix.lower()
        if suffix not in OPTIONS_OF:
            raise FsnerfError(f"the suffix of {file} chooses the format. End it in one of {', '.join(OPTIONS_OF)}.")
        for option in fields(self):
            if option.name not in _FOR_ALL + OPTIONS_OF[suffix] and getattr(self, option.name) != option.default:
                suited = ", ".join(other for other, names in OPTIONS_OF.items() if option.name in names)
                raise FsnerfError(f"--{option.name.replace('_', '-')} is for {suited}, not {suffix}. Leave it out.")
        check_box(self.box)
        require_range("faces", self.faces, 100)
        require_range("size", self.size, 0.1, 1e7)
        require_range("seconds", self.seconds, 1, 600)
        require_range("turn", self.turn, -360, 360)
        require_range("tilt", self.tilt, -180, 180)
        for side in self.pixels or ():
            require_range("pixels", side, 16, _MOST_PIXELS)
        if suffix == ".mp4" and any(side % 2 for side in self.pixels or ()):
            raise FsnerfError("--pixels has an odd number, which video players cannot show. Give even ones.")
        if self.color is None and self.background and suffix == ".mp4":
            raise FsnerfError("--background is transparent, which an .mp4 cannot be. Give a colour.")
        if self.size is not None and self.frame == "capture":
            raise FsnerfError("--frame capture keeps the capture's unit, and --size sets another. Give one of them.")
        if not 0 < self.max_megabytes < math.inf:
            raise FsnerfError(f"--max-megabytes is {self.max_megabytes:g}. Give a size above 0.")


def check_box(box: tuple[float, ...] | None) -> None:
    if box is not None and not (len(box) in (6, 9) and all(map(math.isfinite, box)) and min(box[3:6]) > 0):
        raise FsnerfError(
            "--box takes the viewer's crop center and crop scale, and perhaps its rotation: 6 or 9 numbers, with "
            "scales above 0."
        )
