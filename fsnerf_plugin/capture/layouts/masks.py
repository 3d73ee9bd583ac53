"""Masks that no pose file names, under the names that other tools give them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from fsnerf_plugin.capture.images import list_photos
from fsnerf_plugin.capture.layouts.finder import MASK_FOLDERS, Finder, fold, scaled_folders
from fsnerf_plugin.capture.records import Capture, Mask, Shot, some_of

# RealityScan's folders for a layer.
_LAYER_FOLDERS = (".mask", "_mask")
_INSTANT_NGP = "dynamic_mask_"


def _mask_stems(photo: Path) -> tuple[str, ...]:
    """Return the stems that RealityScan, OpenMVS, Metashape, COLMAP and instant-ngp give a photo's mask."""
    name, stem = photo.name, photo.stem
    return f"{name}.mask", f"{stem}.mask", f"{stem}_mask", f"{stem}-mask", name, f"{_INSTANT_NGP}{stem}"


def without_masks(pictures: list[Path]) -> list[Path]:
    """Drop the pictures that are named as the mask of another in their folder."""
    masks = {(picture.parent, fold(stem)) for picture in pictures for stem in _mask_stems(picture)}
    return [picture for picture in pictures if (picture.parent, fold(picture.stem)) not in masks]


def with_found_masks(capture: Capture) -> list[Shot]:
    """Return the views, each with a mask that lies near its photo if it had none."""
    find = mask_finder(capture.root, {view.path for view in capture.views}, not capture.names_masks)
    return [replace(view, mask=view.mask or find(view.path)) for view in capture.views]


def mask_finder(root: Path, photos: set[Path], in_folders: bool = True) -> Callable[[Path], Mask | None]:
    finder = Finder(root)
    namesakes = Counter(fold(photo.stem) for photo in photos)

    def candidates(photo: Path) -> Iterator[Path | None]:
        names = [f"{stem}.png" for stem in _mask_stems(photo)]
        yield from (finder.find(name, within=photo.parent) for name in names)
        for folder in _folders(finder, photo, namesakes[fold(photo.stem)] == 1) if in_folders else ():
            yield from (finder.find(name, within=folder) for name in (*names, f"{photo.stem}.png"))

    def find(photo: Path) -> Mask | None:
        path = next((path for path in candidates(photo) if path and path not in photos), None)
        return Mask(path, marks_ignored=fold(path.name).startswith(_INSTANT_NGP)) if path else None

    return find


def _folders(finder: Finder, photo: Path, is_only_of_its_name: bool) -> Iterator[Path]:
    """Yield, for `train/a.png`, `train/masks`, `masks/train` and, unless there is also a `test/a.png`, `masks`."""
    above = photo.parent.parent if finder.root in photo.parent.parents else None
    for name in (*MASK_FOLDERS, *_LAYER_FOLDERS):
        if inside := finder.subfolder(photo.parent, name):
            yield inside
        if above and (beside := finder.subfolder(above, name)):
            if mirrored := finder.subfolder(beside, photo.parent.name):
                yield mirrored
            if is_only_of_its_name:
                yield beside


def report_unposed(views: list[Shot], pose_file: Path) -> list[str]:
    used = {view.path for view in views} | {view.mask.path for view in views if view.mask}
    folders = sorted({view.path.parent for view in views})
    unposed = [path.name for folder in folders for path in without_masks(list_photos(folder)) if path not in used]
    return [f"{pose_file} has no pose for {some_of(unposed)}; skipping what is not posed"] if unposed else []


def report_unused_masks(views: list[Shot], root: Path) -> list[str]:
    folder = next((folder for name in (*MASK_FOLDERS, *_LAYER_FOLDERS) for folder in scaled_folders(root, name)), None)
    if folder is None:
        return []
    cure = 'Give each mask the name of its photo, or name it as the "mask_path" of its frame.'
    used = {view.mask.path.name for view in views if view.mask}
    if not used:
        return [f"no mask in {folder} belongs to a photo, so none is used. {cure}"]
    unused = [path.name for path in list_photos(folder) if path.name not in used]
    return [f"no posed photo has the mask {some_of(unused)} in {folder}. {cure}"] if unused else []
