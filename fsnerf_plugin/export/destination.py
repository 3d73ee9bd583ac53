"""Exports are written whole or not at all, and replace nothing but earlier exports."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fsnerf_plugin.errors import FsnerfError

# Every format has this near its start. A run does not know all its inputs, such as the video that its photos are from.
SIGNATURE = "made by fsnerf export"
_SIGNED_WITHIN = 1_000_000


def check_destination(file: Path, capture: Path | None = None) -> None:
    """Fails now, and not after the slow part."""
    with _explained(file):
        target = Path(os.path.realpath(file))
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise FsnerfError(f"{folder} is not a folder that you can write to. Give another place for {file.name}.")
        if not target.exists():
            return
        if not target.is_file() or not _is_empty_or_signed(target):
            raise FsnerfError(f"{file} exists and is not an earlier export. Give another name, or remove it first.")
        if capture is not None and target.suffix.lower() == ".ply" and target.is_relative_to(capture.resolve()):
            raise FsnerfError(f"{file} is in the run's capture, and may be its points. Give another name.")


@contextmanager
def written_whole(file: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `file` if all goes well."""
    target = Path(os.path.realpath(file))
    with _explained(file):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".unfinished-") as folder:
            unfinished = Path(folder) / "export"
            yield unfinished
            with unfinished.open("r+b") as written:
                os.fsync(written.fileno())
            unfinished.replace(target)


def _is_empty_or_signed(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_SIGNED_WITHIN)
    return not start or SIGNATURE.encode() in start


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FsnerfError(
            f"{file} could not be written ({error.strerror or error}). Free some space, or give another place."
        ) from error
