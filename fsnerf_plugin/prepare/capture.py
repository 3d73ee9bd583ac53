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
from fsnerf_plugin.prepare.archive import is_archive, unpack
from fsnerf_plugin.prepare.destination import check_destination, move_into_place, names_in_use
from fsnerf_plugin.prepare.folder import MOST_PHOTOS, find_originals, is_clip
from fsnerf_plugin.prepare.job import Job
from fsnerf_plugin.prepare.process import call_in_own_process
from fsnerf_plugin.results import Prepared

PACKAGES = ("pycolmap", "pillow-heif")


def prepare_capture(
    source: Path,
    out: Path,
    *,
    num_frames: int | None = None,
    overwrite: bool = False,
    needs_most: bool = False,
    earlier: Path | None = None,
) -> Prepared:
    """Find where each photo or frame of `source` was taken from. That is a folder, a zip file or a video.

    The capture appears in `out` whole or not at all. `num_frames` is how many frames to take from each video. `Job`
    explains the last two.
    """
    if missing := [name for name in PACKAGES if not importlib.util.find_spec(name.replace("-", "_"))]:
        raise FsnerfError(f"finding the cameras needs {' and '.join(missing)}. {how_to_get(*missing)}")
    check_source(source, num_frames)
    try:
        with scratch_folder(Path(tempfile.gettempdir())) as work:
            folder = work / "unpacked" if is_archive(source) else source if source.is_dir() else None
            if is_archive(source):
                check_destination(out, [source], overwrite)
                unpack(source, folder)
            originals = [source] if folder is None else find_originals(folder, out)
            if folder and num_frames is not None and not any(map(is_clip, originals)):
                raise FsnerfError(f"--num-frames is for a video, and {source} holds none. Leave the flag out.")
            check_destination(out, originals, overwrite)
            job = Job(source, folder, originals, out, num_frames, names_in_use(out), needs_most, earlier)
            prepared, verdict = call_in_own_process("fsnerf_plugin.prepare.posing:pose", work, job)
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
    if num_frames is not None and not 2 <= num_frames <= MOST_PHOTOS:
        raise FsnerfError(f"--num-frames is {num_frames}. Give a number from 2 to {MOST_PHOTOS:,}.")
    if is_archive(source):
        unpack(source, None)
    elif source.is_file():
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
