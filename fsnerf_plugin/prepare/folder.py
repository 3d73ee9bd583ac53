"""Which files of a folder are the photos and clips. Whatever is passed over is named."""

import mimetypes
import os
from collections.abc import Iterable
from pathlib import Path

from fsnerf_plugin.capture.images import ORIGINAL_SUFFIXES, is_grey, list_folder, list_photos
from fsnerf_plugin.capture.layouts.finder import MASK_FOLDERS, fold
from fsnerf_plugin.capture.layouts.masks import without_masks
from fsnerf_plugin.capture.records import some_of
from fsnerf_plugin.console import say, warn
from fsnerf_plugin.errors import FsnerfError

MOST_PHOTOS = 1000
# One of these marks a capture, a run or a folder of `fsnerf make`, whose pictures are copies and renders.
_MARKS_OF_RESULTS = ("transforms.json", "config.yml", "make.json")
_RAW_SUFFIXES = (".dng", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw")
_CLIP_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".3gp")
# Where storage boxes, archivers and galleries keep their own copies.
_FOLDERS_OF_COPIES = ("@eadir", "@__thumb", "__macosx", "#recycle", "$recycle.bin", "thumbnails", "thumbs", "thmbnl")
# Fewer pictures than this, above folders that have more, are a cover picture or the like.
_ENOUGH_PHOTOS = 3


def is_clip(path: Path) -> bool:
    return path.suffix.lower() in _CLIP_SUFFIXES


def list_originals(folder: Path, out: Path) -> list[Path]:
    """List the photos and clips directly in the folder or else those in its subfolders, as on a camera's card."""
    direct, nested = _originals_in([folder]), _originals_in(_searched_subfolders(folder, out))
    count = sum(not is_clip(path) for path in direct)
    originals = nested if not direct or count < _ENOUGH_PHOTOS <= len(nested) else direct
    if len(originals) > MOST_PHOTOS:
        raise FsnerfError(
            f"{folder} holds {len(originals):,} photos, and the limit is {MOST_PHOTOS:,}. "
            "Give a folder with fewer: 20 to 100 cover most subjects."
        )
    return originals


def find_originals(folder: Path, out: Path) -> list[Path]:
    """List the originals, and name what is left out."""
    originals, subfolders = list_originals(folder, out), _searched_subfolders(folder, out)
    is_direct = any(path.parent == folder for path in originals)
    if is_direct and (nested := _originals_in(subfolders)):
        skipped = _names_within(folder, (path.parent for path in nested))
        warn(f"leaving out the photos in {skipped}. To use them, move them beside the others.")
    searched = [folder] if is_direct else [folder, *subfolders]
    if results := [path for place in searched for path in _children(place, out) if _holds_results(path)]:
        say(f"leaving out the captures and runs in {_names_within(folder, results)}")
    files = [path for place in searched for path in _visible(place) if not path.is_dir()]
    _name_others(sorted(set(without_masks(files)) - set(originals)), originals)
    return originals


def all_subfolders(folder: Path, out: Path) -> list[Path]:
    children = [path for path in _children(folder, out) if not _holds_results(path)]
    return [path for child in children for path in (child, *all_subfolders(child, out))]


def _searched_subfolders(folder: Path, out: Path) -> list[Path]:
    passed_over = {*_FOLDERS_OF_COPIES, *MASK_FOLDERS}
    subfolders = all_subfolders(folder, out)
    return [path for path in subfolders if passed_over.isdisjoint(map(fold, path.relative_to(folder).parts))]


def _visible(folder: Path) -> list[Path]:
    return [path for path in list_folder(folder) if not path.name.startswith(".")]


def _children(folder: Path, out: Path) -> list[Path]:
    """List the subfolders other than `out`. Links are not followed, since they can lead in a circle."""
    children = [path for path in _visible(folder) if path.is_dir() and not path.is_symlink()]
    return [path for path in children if path.resolve() != out.resolve() and os.access(path, os.R_OK | os.X_OK)]


def _holds_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MARKS_OF_RESULTS)


def _originals_in(folders: list[Path]) -> list[Path]:
    files = [path for folder in folders for path in list_photos(folder, (*ORIGINAL_SUFFIXES, *_CLIP_SUFFIXES))]
    photos = without_masks([path for path in files if not is_clip(path)])
    namesakes: dict[str, list[Path]] = {}
    for photo in photos:
        namesakes.setdefault(fold(photo.stem), []).append(photo)
    # A grey picture with the name of a colour one is its depth, its confidence or its mask.
    grey = {path for paths in namesakes.values() if len(paths) > 1 for path in paths if is_grey(path)}
    maps = {path for path in grey if not grey.issuperset(namesakes[fold(path.stem)])}
    # A live photo's clip goes by the name of its photo.
    stems = {path.with_suffix("") for path in photos}
    clips = [path for path in files if is_clip(path) and path.with_suffix("") not in stems]
    return [path for path in photos if path not in maps] + clips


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
        warn(f"leaving out {some_of(videos)}. To use such a video, give that file instead of its folder.")
    if rest := [path.name for path in others if path.name not in raw + videos]:
        say(f"leaving out what is not one of the photos: {some_of(rest)}")
