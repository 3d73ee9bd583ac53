"""From photos or a video to a capture. This module can be imported without the `photos` extra."""

import importlib.util
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fsnerf_plugin.console import warn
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
        with terminate_as_interrupt(), tempfile.TemporaryDirectory(prefix="fsnerf-prepare-") as work:
            _check_source(source, num_frames)
            originals = find_photos(source, out) if source.is_dir() else [source]
            check_destination(out, originals, overwrite)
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
    from fsnerf_plugin.prepare.advice import STILL_BACKGROUND, retake_advice
    from fsnerf_plugin.prepare.frames import read_frames
    from fsnerf_plugin.prepare.graph import MatchGraph
    from fsnerf_plugin.prepare.output import write_capture
    from fsnerf_plugin.prepare.photos import Stage, read_photos
    from fsnerf_plugin.prepare.poses import place_photos
    from fsnerf_plugin.prepare.verdict import give_verdict, name_left_out

    stage, unusable = Stage(work), {}
    if source.is_dir():
        unusable = read_photos(originals, source, stage)
    else:
        read_frames(source, num_frames, stage)
    photos = stage.photos
    if len(photos) < 2:
        raise FsnerfError(f"{source} holds {len(photos)} readable JPEG, PNG or HEIC photos. Take 3 or more.")

    graph = MatchGraph(photos)
    search = place_photos(graph, work)
    neighbours = search.best.photos if search.best else search.left_over
    advice = {photos[i].name: retake_advice(i, neighbours, graph, search.doubt_about(i)) for i in search.left_over}
    if search.best is None and graph.has_still_background:
        raise FsnerfError(f"nothing was written: in {source}, {STILL_BACKGROUND}")
    name_left_out(advice)
    noun = "photos" if source.is_dir() else "frames"
    if search.best is None:
        raise FsnerfError(f"no two {noun} in {source} could be placed reliably, so nothing was written. See above.")

    plan = write_capture(out, [photos[i] for i in search.best.photos], search.best.fit.scene)
    give_verdict(search.best, plan, len(photos) + len(unusable), noun, out)
    if graph.has_still_background:
        warn(f"the cameras follow the subject, but expect fog around it: {STILL_BACKGROUND}")
    return Prepared(out, tuple(plan.names), unusable | advice, len(plan.points))
