"""From photos or a video to a capture. This module can be imported without the `photos` extra."""

import importlib.util
import platform
import shlex
import sys
import tempfile
from pathlib import Path

from fsnerf_plugin.console import emit
from fsnerf_plugin.disk import scratch_folder
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.destination import check_destination, move_into_place, names_in_use
from fsnerf_plugin.prepare.folder import MOST_PHOTOS, find_photos
from fsnerf_plugin.prepare.process import call_in_own_process
from fsnerf_plugin.results import Prepared

PACKAGES = ("pycolmap", "pillow-heif")


def prepare_capture(source: Path, out: Path, *, num_frames: int | None = None, overwrite: bool = False) -> Prepared:
    """Find where each photo in the folder `source`, or frame of the video `source`, was taken from.

    The capture appears in `out` whole or not at all. `num_frames` is how many frames to take from a video.
    """
    if missing := [name for name in PACKAGES if not importlib.util.find_spec(name.replace("-", "_"))]:
        raise FsnerfError(f"finding the cameras needs {' and '.join(missing)}. {how_to_get(*missing)}")
    check_source(source, num_frames)
    try:
        originals = find_photos(source, out) if source.is_dir() else [source]
        check_destination(out, originals, overwrite)
        with scratch_folder(Path(tempfile.gettempdir())) as work:
            arguments = source, originals, out, num_frames, names_in_use(out)
            prepared, verdict = call_in_own_process("fsnerf_plugin.prepare.posing:pose", work, *arguments)
            move_into_place(work / "capture", out)
    except OSError as error:
        raise FsnerfError(
            f"no capture was written: {error}. Check the space and permissions in {out} and {tempfile.gettempdir()}."
        ) from error
    for event in verdict:
        emit(event)
    return prepared


def check_source(source: Path, num_frames: int | None) -> None:
    """Refuse a source whose faults are plain from the flags or from a video's header."""
    if not source.is_dir() and not source.is_file():
        raise FsnerfError(f"{source} is not a folder or a file. Give a folder of photos, or a video.")
    if num_frames is not None and source.is_dir():
        raise FsnerfError(f"--num-frames is for a video, and {source} is a folder. Leave the flag out.")
    if num_frames is not None and not 2 <= num_frames <= MOST_PHOTOS:
        raise FsnerfError(f"--num-frames is {num_frames}. Give a number from 2 to {MOST_PHOTOS:,}.")
    if source.is_file():
        from fsnerf_plugin.prepare.video import Video

        Video(source)


def how_to_get(*packages: str) -> str:
    """Say how to install packages of the `photos` extra on this system."""
    system = platform.system(), platform.machine()
    is_recent_mac = system == ("Darwin", "arm64") and int(platform.release().split(".")[0]) >= 23
    if "pycolmap" not in packages or is_recent_mac or system in (("Linux", "x86_64"), ("Windows", "AMD64")):
        return f"Install with: {shlex.quote(sys.executable)} -m pip install {' '.join(packages)}"
    return (
        "pycolmap has wheels only for x86 Linux, x86 Windows and Apple silicon with macOS 14 or later. Build it as "
        "https://colmap.github.io/pycolmap describes, or find the poses with COLMAP's own program or on another "
        "machine, and give fsnerf that capture."
    )
