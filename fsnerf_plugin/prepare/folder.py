"""Which files of a folder are the photos. Whatever is passed over is named."""

import mimetypes
import os
from collections.abc import Iterable
from pathlib import Path

from fsnerf_plugin.capture.images import ORIGINAL_SUFFIXES, list_folder, list_photos
from fsnerf_plugin.capture.layouts.masks import without_masks
from fsnerf_plugin.capture.records import some_of
from fsnerf_plugin.console import say, warn
from fsnerf_plugin.errors import FsnerfError

MOST_PHOTOS = 1000
# One of these marks a capture, a run or a folder of `fsnerf make`, whose pictures are copies and renders.
_MARKS_OF_RESULTS = ("transforms.json", "config.yml", "make.json")
_RAW_SUFFIXES = (".dng", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw")


def list_originals(folder: Path, out: Path) -> list[Path]:
    """List the pictures directly in the folder or, if there are none, those in its subfolders, as on a camera's card.

    Subfolders beside photos tend to hold thumbnails, masks or rejects.
    """
    return _within_limit(_photos_in([folder]) or _photos_in(_all_subfolders(folder, out)), folder)


def _within_limit(photos: list[Path], folder: Path) -> list[Path]:
    if len(photos) > MOST_PHOTOS:
        raise FsnerfError(
            f"{folder} holds {len(photos):,} photos, and the limit is {MOST_PHOTOS:,}. "
            "Give a folder with fewer: 20 to 100 cover most subjects."
        )
    return photos


def find_photos(folder: Path, out: Path) -> list[Path]:
    """List the originals without their masks, and name what is left out."""
    subfolders = _all_subfolders(folder, out)
    direct, nested = _photos_in([folder]), _photos_in(subfolders)
    photos = _within_limit(direct or nested, folder)
    if direct and nested:
        skipped = _names_within(folder, (path.parent for path in nested))
        warn(f"leaving out the photos in {skipped}. To use them, move them beside the others.")
    searched = [folder] if direct else [folder, *subfolders]
    if results := [path for place in searched for path in _children(place, out) if _holds_results(path)]:
        say(f"leaving out the captures and runs in {_names_within(folder, results)}")
    files = [path for place in searched for path in _visible(place) if not path.is_dir()]
    _name_others(sorted(set(files) - set(photos)), photos)
    if masks := sorted(set(photos) - set(without_masks(photos))):
        warn(f"leaving out the masks {some_of([path.name for path in masks])}. Training will use the whole photos.")
    return without_masks(photos)


def _visible(folder: Path) -> list[Path]:
    return [path for path in list_folder(folder) if not path.name.startswith(".")]


def _children(folder: Path, out: Path) -> list[Path]:
    """List the subfolders other than `out`. Links are not followed, since they can lead in a circle."""
    children = [path for path in _visible(folder) if path.is_dir() and not path.is_symlink()]
    return [path for path in children if path.resolve() != out.resolve() and os.access(path, os.R_OK | os.X_OK)]


def _holds_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MARKS_OF_RESULTS)


def _all_subfolders(folder: Path, out: Path) -> list[Path]:
    children = [path for path in _children(folder, out) if not _holds_results(path)]
    return [path for child in children for path in (child, *_all_subfolders(child, out))]


def _photos_in(folders: list[Path]) -> list[Path]:
    return [path for folder in folders for path in list_photos(folder, ORIGINAL_SUFFIXES)]


def _names_within(folder: Path, subfolders: Iterable[Path]) -> str:
    return some_of(sorted({f"{path.relative_to(folder).as_posix()}/" for path in subfolders}))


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
