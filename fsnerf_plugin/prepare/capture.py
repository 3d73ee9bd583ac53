"""From photos or a video to a capture. This module can be imported without the `photos` extra."""

import importlib.util
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fsnerf_plugin.console import say, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.folder import MOST_PHOTOS, find_photos
from fsnerf_plugin.prepare.signals import terminate_as_interrupt


@dataclass(frozen=True)
class Prepared:
    folder: Path
    """The capture, for `ns-train --data`."""
    placed: tuple[str, ...]
    """Names of the photos, or of the video's chosen frames, that are in the capture."""
    left_out: dict[str, str]
    """For each of the others, why, and what to do about it."""
    num_points: int


def prepare_capture(source: Path, out: Path, *, num_frames: int | None = None, overwrite: bool = False) -> Prepared:
    """Find where each photo in the folder `source`, or frame of the video `source`, was taken from.

    The capture appears in `out` whole or not at all. `num_frames` is how many frames to take from a video.
    """
    if not all(importlib.util.find_spec(module) for module in ("pycolmap", "pillow_heif")):
        cure = f"{shlex.quote(sys.executable)} -m pip install pycolmap pillow-heif"
        raise FsnerfError(f"`fsnerf prepare` needs the photos extra. Install it with: {cure}")
    from fsnerf_plugin.prepare.output import check_destination

    try:
        _check_source(source, num_frames)
        originals = find_photos(source, out) if source.is_dir() else [source]
        check_destination(out, originals, overwrite)
        with terminate_as_interrupt(), tempfile.TemporaryDirectory(prefix="fsnerf-prepare-") as work:
            return _prepare(source, originals, out, num_frames, Path(work))
    except OSError as error:
        raise FsnerfError(f"no capture was written to {out}: {error}") from error


def _check_source(source: Path, num_frames: int | None) -> None:
    if not source.is_dir() and not source.is_file():
        raise FsnerfError(f"{source} is not a folder or a file. Give a folder of photos, or a video.")
    if num_frames is not None and source.is_dir():
        raise FsnerfError(f"--num-frames is for a video, and {source} is a folder. Leave the flag out.")
    if num_frames is not None and not 2 <= num_frames <= MOST_PHOTOS:
        raise FsnerfError(f"--num-frames is {num_frames}. Give a number from 2 to {MOST_PHOTOS:,}.")


def _prepare(source: Path, originals: list[Path], out: Path, num_frames: int | None, work: Path) -> Prepared:
    from fsnerf_plugin.prepare.advice import retake_advice
    from fsnerf_plugin.prepare.frames import read_frames
    from fsnerf_plugin.prepare.output import write_capture
    from fsnerf_plugin.prepare.photos import Stage, read_photos
    from fsnerf_plugin.prepare.poses import match_photos, place_photos

    stage, unusable = Stage(work), {}
    if source.is_dir():
        unusable = read_photos(originals, source, stage)
    else:
        read_frames(source, num_frames, stage)
    photos = stage.photos
    if len(photos) < 2:
        raise FsnerfError(f"{source} holds {len(photos)} readable JPEG, PNG or HEIC photos. Take 3 or more.")

    database = work / "matches.db"
    match_photos(photos, database)
    scene = place_photos(photos, database)
    placed_names = {scene.image(image_id).name for image_id in scene.reg_image_ids()} if scene else set()
    placed = [photo for photo in photos if photo.small.name in placed_names]
    left_out = {
        photo.name: retake_advice(photo, placed or photos, database) for photo in photos if photo not in placed
    }
    for name, advice in left_out.items():
        warn(f"{name} was not placed. {advice}")
    if scene is None:
        raise FsnerfError(f"no two photos in {source} could be placed, so nothing was written. See above.")

    write_capture(out, placed, scene)
    say(f"placed {len(placed)} of {len(photos) + len(unusable)} photos, with {scene.num_points3D()} points, in {out}")
    if len(placed) == 2:
        warn("two photos give a rough scene at best. Add a third from between them or beside them.")
    return Prepared(out, tuple(photo.name for photo in placed), unusable | left_out, scene.num_points3D())
