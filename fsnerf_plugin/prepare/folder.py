"""Which files of a folder are the photos. Whatever is passed over is named."""

import mimetypes
import os
from pathlib import Path

from fsnerf_plugin.capture.images import PHOTO_SUFFIXES, list_folder, list_photos
from fsnerf_plugin.capture.layouts.masks import without_masks
from fsnerf_plugin.capture.records import some_of
from fsnerf_plugin.console import say, warn
from fsnerf_plugin.errors import FsnerfError

MOST_PHOTOS = 1000
_SUFFIXES = (*PHOTO_SUFFIXES, ".heic", ".heif")
_RAW_SUFFIXES = (".dng", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw")


def find_photos(folder: Path, out: Path) -> list[Path]:
    """Those directly in the folder or, if there are none, those in its subfolders, as on a camera's card.

    Subfolders beside photos tend to hold thumbnails, masks or rejects.
    """
    subfolders = _subfolders(folder, out)
    below = [path for subfolder in subfolders for path in list_photos(subfolder, _SUFFIXES)]
    photos = list_photos(folder, _SUFFIXES)
    if photos and below:
        skipped = sorted({f"{path.parent.relative_to(folder).as_posix()}/" for path in below})
        warn(f"leaving out the photos in {some_of(skipped)}. To use them, move them beside the others.")
    searched, photos = ([folder], photos) if photos else ([folder, *subfolders], below)
    if len(photos) > MOST_PHOTOS:
        raise FsnerfError(
            f"{folder} holds {len(photos):,} photos, and the limit is {MOST_PHOTOS:,}. "
            "Give a folder with fewer: 20 to 100 cover most subjects."
        )
    files = [path for place in searched for path in _visible(place) if not path.is_dir()]
    _name_others(sorted(set(files) - set(photos)), photos)
    if masks := sorted(set(photos) - set(without_masks(photos))):
        warn(f"leaving out the masks {some_of([path.name for path in masks])}. Training will use the whole photos.")
    return without_masks(photos)


def _visible(folder: Path) -> list[Path]:
    return [path for path in list_folder(folder) if not path.name.startswith(".")]


def _subfolders(folder: Path, out: Path) -> list[Path]:
    """At any depth, without the capture itself. Links are not followed, since they can lead in a circle."""
    children = [path for path in _visible(folder) if path.is_dir() and not path.is_symlink()]
    children = [path for path in children if path.resolve() != out.resolve() and os.access(path, os.R_OK | os.X_OK)]
    return [path for child in children for path in (child, *_subfolders(child, out))]


def _name_others(others: list[Path], photos: list[Path]) -> None:
    # Raw files, live photos' clips and notes of edits go by the name of their photo.
    stems = {path.with_suffix("") for path in photos}
    others = [path for path in others if path.with_suffix("") not in stems]
    raw = [path.name for path in others if path.suffix.lower() in _RAW_SUFFIXES]
    videos = [path.name for path in others if (mimetypes.guess_type(path)[0] or "").startswith("video/")]
    if raw:
        warn(f"leaving out the raw files {some_of(raw)}. To use them, export them as JPEG, all with the same settings.")
    if videos:
        warn(f"leaving out {some_of(videos)}. To use a video, give that file instead of its folder.")
    if rest := [path.name for path in others if path.name not in raw + videos]:
        say(f"leaving out what is not a JPEG, PNG, HEIC, TIFF, WebP or BMP photo: {some_of(rest)}")
