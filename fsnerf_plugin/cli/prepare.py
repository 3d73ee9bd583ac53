"""`fsnerf prepare`: find where each photo was taken from, and write a capture that ns-train reads."""

import importlib.util
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from fsnerf_plugin.console import say, warn
from fsnerf_plugin.errors import FsnerfError

_MANY_PHOTOS = 30


@dataclass
class Prepare:
    """Find the camera poses of 3 to 30 photos, on the CPU, and write a nerfstudio capture."""

    photos: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="PHOTOS")]
    """The folder of JPEG, PNG or HEIC photos. They are never changed."""
    out: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="OUT")]
    """A new or empty folder for the capture."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace images/, points.ply and transforms.json in OUT. Anything else in it is kept."""

    def main(self) -> None:
        if not all(importlib.util.find_spec(module) for module in ("pycolmap", "pillow_heif")):
            cure = f"{shlex.quote(sys.executable)} -m pip install pycolmap pillow-heif"
            raise FsnerfError(f"`fsnerf prepare` needs the photos extra. Install it with: {cure}")
        try:
            with tempfile.TemporaryDirectory(prefix="fsnerf-prepare-") as work:
                self._prepare(Path(work))
        except OSError as error:
            raise FsnerfError(f"no capture was written to {self.out}: {error}") from error
        say(f"train with: ns-train fsnerf-splat --data {shlex.quote(str(self.out))}")

    def _prepare(self, work: Path) -> None:
        from fsnerf_plugin.prepare.advice import retake_advice
        from fsnerf_plugin.prepare.output import check_destination, write_capture
        from fsnerf_plugin.prepare.photos import find_photos, read_photos
        from fsnerf_plugin.prepare.poses import match_photos, place_photos

        paths = find_photos(self.photos)
        check_destination(self.out, paths, self.overwrite)
        if len(paths) > _MANY_PHOTOS:
            warn(f"every pair of photos is compared, so {len(paths)} will be slow. {_MANY_PHOTOS} are usually plenty.")
        photos = read_photos(paths, work)
        if len(photos) < 2:
            raise FsnerfError(
                f"{self.photos} holds {len(photos)} readable JPEG, PNG or HEIC photos (subfolders are not searched). "
                "Take 3 to 30."
            )

        database = work / "matches.db"
        match_photos(photos, database)
        scene = place_photos(photos, database)
        placed_names = {scene.image(image_id).name for image_id in scene.reg_image_ids()} if scene else set()
        placed = [photo for photo in photos if photo.small.name in placed_names]
        for photo in photos:
            if photo not in placed:
                warn(f"{photo.original.name} was not placed. {retake_advice(photo, placed or photos, database)}")
        if scene is None:
            raise FsnerfError(f"no two photos in {self.photos} could be placed, so nothing was written. See above.")

        write_capture(self.out, placed, scene)
        say(f"placed {len(placed)} of {len(paths)} photos, with {scene.num_points3D()} points, in {self.out}")
        if len(placed) == 2:
            warn("two photos give a rough scene at best. Add a third from between them or beside them.")
