"""Which layout `--data` holds."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fsnerf_plugin.capture.images import ORIGINAL_SUFFIXES, list_folder, list_photos
from fsnerf_plugin.capture.layouts.colmap import find_models, read_colmap, root_of_model
from fsnerf_plugin.capture.layouts.finder import Finder
from fsnerf_plugin.capture.layouts.llff import read_llff
from fsnerf_plugin.capture.layouts.masks import report_unused_masks, with_found_masks
from fsnerf_plugin.capture.layouts.text import reading
from fsnerf_plugin.capture.layouts.transforms import read_blender, read_transforms
from fsnerf_plugin.capture.records import Capture, some_of
from fsnerf_plugin.errors import FsnerfError

Readers = dict[Path, Callable[[], Capture]]

_EXPECTED = "transforms.json, transforms_train.json, poses_bounds.npy or a COLMAP model such as sparse/0"
_BLENDER_FILES = ("transforms_train.json", "transforms_val.json", "transforms_test.json")


def read_capture(data: Path, prefer_llff: bool = False, more_mask_names: bool = True) -> Capture:
    """Read the first layout that can be read. Its warnings say what was wrong with any before it."""
    failures: list[FsnerfError] = []
    with reading(data):
        for read in _readers(data, prefer_llff).values():
            try:
                capture = read()
            except FsnerfError as failure:
                failures.append(failure)
                continue
            capture.views = with_found_masks(capture) if more_mask_names else capture.views
            capture.warnings[:0] = [f"using {capture.pose_file}, because {failure.args[0]}" for failure in failures]
            capture.warnings += report_unused_masks(capture.views, capture.root)
            return capture
    raise FsnerfError(" Also, ".join(failure.args[0] for failure in failures))


def read_capture_again(data: Path, layout: str, pose_file: str, more_mask_names: bool) -> Capture:
    """Read the layout that a run was started from, whatever has been added to the folder since."""
    with reading(data):
        root = _root(data)
        path = root / pose_file
        if not path.is_file():
            raise FsnerfError(f"this run was trained from {path}, which is gone. Put the capture back where it was.")
        readers = {"transforms.json": read_transforms, "Blender": read_blender, "LLFF": read_llff}
        capture = read_colmap(path, root) if layout == "COLMAP" else readers[layout](path)
        capture.views = with_found_masks(capture) if more_mask_names else capture.views
        return capture


def holds_poses(data: Path) -> bool:
    """Tell whether this is a capture, readable or not, and not just photos or a video."""
    try:
        with reading(data):
            return bool(_readers(data, prefer_llff=False))
    except FsnerfError:
        return False


def _root(data: Path) -> Path:
    folder = data.parent if data.is_file() else data
    holds_model = any((folder / name).is_file() for name in ("images.bin", "cameras.txt"))
    return root_of_model(folder) if holds_model or folder.name == "sparse" else folder


def _readers(data: Path, prefer_llff: bool) -> Readers:
    if not os.path.exists(data):
        raise FsnerfError(f"--data {data} does not exist. Give a capture's folder or its pose file.")
    if data.is_file():
        return _readers_of_file(data)
    finder, root = Finder(data), _root(data)

    def named(name: str, read: Callable[[Path], Capture]) -> Readers:
        path = finder.find(name, within=data)
        return {path: partial(read, path)} if path else {}

    llff = named("poses_bounds.npy", read_llff)
    colmap: Readers = {path: partial(read_colmap, path, root) for path in find_models(data)}
    readers = named("transforms_train.json", read_blender) if finder.find("transforms_test.json") else {}
    readers |= named("transforms.json", read_transforms) | named("transforms_train.json", read_blender)
    readers |= llff | colmap if prefer_llff else colmap | llff
    if not readers:
        raise FsnerfError(f"{data} holds no poses: no {_EXPECTED}. {_advice(data)}")
    return readers


def _readers_of_file(path: Path) -> Readers:
    suffix, train_file = path.suffix.lower(), Finder(path.parent).find(_BLENDER_FILES[0], within=path.parent)
    if path.name.lower() in _BLENDER_FILES and train_file:
        return {train_file: partial(read_blender, train_file)}
    if suffix in (".json", ".npy"):
        return {path: partial(read_transforms if suffix == ".json" else read_llff, path)}
    if path.name in [f"{stem}{ending}" for stem in ("cameras", "images", "points3D") for ending in (".bin", ".txt")]:
        return {path: partial(read_colmap, path.with_stem("images"), _root(path))}
    raise FsnerfError(f"--data {path} is not a pose file. Give a capture's folder, or its {_EXPECTED}.")


def _advice(folder: Path) -> str:
    subfolders = [path for path in list_folder(folder) if path.is_dir() and os.access(path, os.R_OK | os.X_OK)]
    marks = ("transforms.json", "transforms_train.json", "poses_bounds.npy", "sparse")
    nearby = [str(path) for path in (*subfolders, folder.parent) if any((path / mark).exists() for mark in marks)]
    if nearby := [path for path in nearby if path != str(folder)]:
        return f"Point --data at {some_of(nearby)}."
    for place in (folder, *subfolders):
        if list_photos(place, ORIGINAL_SUFFIXES) and (place == folder or place.name == "images"):
            return f"To pose its photos, run: fsnerf prepare {place} OUT"
    return "Point --data at a capture's folder, or at its pose file."
