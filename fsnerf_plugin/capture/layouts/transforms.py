"""`transforms.json` from nerfstudio or instant-ngp, and Blender's `transforms_train.json` with its siblings."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fsnerf_plugin.capture.images import read_header
from fsnerf_plugin.capture.layouts.finder import Finder, distinct_views, report_missing, scaled_folders
from fsnerf_plugin.capture.layouts.json_file import read_json
from fsnerf_plugin.capture.layouts.masks import report_unposed
from fsnerf_plugin.capture.layouts.ply import read_ply
from fsnerf_plugin.capture.layouts.text import number
from fsnerf_plugin.capture.layouts.transforms_frames import Entry, read_calibration, read_matrix, read_pose
from fsnerf_plugin.capture.limits import check_photo_count
from fsnerf_plugin.capture.records import Capture, Mask, ShippedCloud, Shot
from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.kinds import IN_WORDS

MAX_BLENDER_TEST_VIEWS = 25
ORIENTATIONS = ("none", "up", "vertical", "pca")


def read_transforms(path: Path) -> Capture:
    finder, contents = Finder(path.parent), _read_contents(path)
    views, warnings = _read_views(contents, path, finder)
    views.sort(key=lambda view: view.name)
    capture = Capture("transforms.json", path.parent, path, views, warnings=warnings + report_unposed(views, path))
    capture.names_masks = _names_masks(contents)
    capture.own_split = _listed_split(contents, path, finder, views)
    capture.read_points = _points_reader(contents, path, finder)
    capture.orientation = _orientation(contents, path)
    capture.kind = next((kind for kind in IN_WORDS if kind == contents.get("kind")), None)
    capture.in_metres = contents.get("in_metres") is True
    if "applied_transform" in contents:
        what = f'{path}: "applied_transform"'
        capture.applied_transform = read_matrix(contents["applied_transform"], what)
        if not np.isfinite(capture.applied_transform).all() or np.linalg.det(capture.applied_transform[:, :3]) == 0:
            raise FsnerfError(f"{what} is singular or not finite. Correct it, or remove it.")
    capture.applied_scale = number(contents.get("applied_scale", 1), f'{path}: "applied_scale"')
    if not 0 < capture.applied_scale < math.inf:
        raise FsnerfError(f'{path}: "applied_scale" is {capture.applied_scale:g}. Make it positive, or remove it.')
    return capture


def read_blender(path: Path) -> Capture:
    """Read Blender's layout, keeping the views in the order of the files, by which the published protocol counts."""
    finder, contents = Finder(path.parent), _read_contents(path)
    views, warnings = _read_views(contents, path, finder)
    capture = Capture("Blender", path.parent, path, views, warnings=warnings)
    capture.read_points = _points_reader(contents, path, finder)
    capture.orientation = _orientation(contents, path)
    capture.names_masks = _names_masks(contents)
    for test_path in filter(None, map(finder.find, ("transforms_test.json", "transforms_val.json"))):
        test_contents = _read_contents(test_path)
        frames = test_contents["frames"]
        if frames and not any(isinstance(frame, dict) and finder.find(_file_path(frame)) for frame in frames):
            capture.warnings.append(f"none of the cameras in {test_path} has a photo; going on without that file")
            continue
        test_views, test_warnings = _read_views(test_contents, test_path, finder) if frames else ([], [])
        capture.views = distinct_views(views + test_views, test_path)
        capture.warnings += test_warnings
        test = [view.name for view in capture.views[len(views) :]]
        count = min(len(test), MAX_BLENDER_TEST_VIEWS)
        capture.own_split = [view.name for view in views], [test[i * len(test) // count] for i in range(count)]
        break
    return capture


def _file_path(frame: Entry) -> str:
    return str(frame.get("file_path", ""))


def _names_masks(contents: Entry) -> bool:
    return any(isinstance(frame, dict) and "mask_path" in frame for frame in contents["frames"])


def _orientation(contents: Entry, path: Path) -> str | None:
    if "orientation_override" not in contents:
        return None
    if (method := str(contents["orientation_override"]).strip().lower()) not in ORIENTATIONS:
        raise FsnerfError(
            f'{path}: "orientation_override" is {contents["orientation_override"]!r:.60}. '
            f"Give one of {', '.join(ORIENTATIONS)}, or remove it."
        )
    return method


def _read_contents(path: Path) -> Entry:
    contents = read_json(path)
    if not isinstance(contents, dict) or not isinstance(contents.get("frames"), list):
        raise FsnerfError(f'{path} has no list of "frames". Point --data at a capture\'s transforms.json.')
    check_photo_count(len(contents["frames"]), path)
    return contents


def _read_views(contents: Entry, path: Path, finder: Finder) -> tuple[list[Shot], list[str]]:
    views, missing = [], []
    photo_folder = None if _names_masks(contents) else next(iter(scaled_folders(finder.root, "images")), None)
    for index, frame in enumerate(contents["frames"]):
        listed = frame.get("file_path") if isinstance(frame, dict) else None
        if not isinstance(listed, str):
            raise FsnerfError(f'{path}: frame {index} has no "file_path". Name its photo, or remove the frame.')
        photo = finder.find(listed)
        if photo is None:
            missing.append(listed)
            continue
        origin = f"{path}, frame {listed}"
        calibration = read_calibration(contents, frame, origin)
        shrunk_by = re.fullmatch(r".*_([1-9][0-9]?)", photo.parent.name)
        if calibration.size is None and shrunk_by and photo.parent.name.lower() not in listed.lower():
            width, height = read_header(photo).stored_size
            calibration = replace(calibration, size=(width * int(shrunk_by[1]), height * int(shrunk_by[1])))
        mask = _find_mask(frame, photo, origin, finder)
        if mask is None and photo_folder is not None:
            mask = finder.mask_beside(photo, photo_folder)
        views.append(Shot(finder.name_of(photo), photo, read_pose(frame, origin), calibration, mask))
    return distinct_views(views, path), report_missing(views, missing, path)


def _find_mask(frame: Entry, photo: Path, origin: str, finder: Finder) -> Mask | None:
    if not frame.get("mask_path"):
        path = finder.find(f"dynamic_mask_{photo.stem}.png", within=photo.parent)
        return Mask(path, marks_ignored=True) if path else None
    path = finder.find(str(frame["mask_path"]), within=finder.root)
    if path is None:
        raise FsnerfError(f'{origin}: its mask {frame["mask_path"]} is missing. Put it back, or remove "mask_path".')
    return Mask(path)


def _listed_split(contents: Entry, path: Path, finder: Finder, views: list[Shot]) -> tuple[list[str], list[str]] | None:
    def listed(split: str) -> set[str]:
        names = contents.get(f"{split}_filenames", [])
        if not isinstance(names, list):
            raise FsnerfError(f'{path}: "{split}_filenames" is not a list. List the photos in brackets, or remove it.')
        found = {finder.name_of(photo) for name in names if (photo := finder.find(str(name)))}
        # Cameras that were never rendered. `report_missing` has named them.
        if split != "train" and not found and set(map(str, names)) <= set(map(_file_path, contents["frames"])):
            return found
        if names and not found & {view.name for view in views}:
            raise FsnerfError(f'{path}: "{split}_filenames" names none of the posed photos. Correct or remove it.')
        return found

    train, val, test = listed("train"), listed("val"), listed("test")
    names = [view.name for view in views]
    unrendered = not (val or test) and bool(contents.get("val_filenames") or contents.get("test_filenames"))
    if not (train or val or test) or (unrendered and train >= set(names)):
        return None
    train = train or set(names) - val - test or set(names)
    held_out = (test or val or set(names)) - train
    return [name for name in names if name in train], [name for name in names if name in held_out]


def _points_reader(contents: Entry, path: Path, finder: Finder) -> Callable[[], ShippedCloud | None]:
    def read() -> ShippedCloud | None:
        listed = contents.get("ply_file_path")
        found = finder.find(str(listed), within=finder.root) if listed else None
        if listed and found is None:
            warn(f"{path} names the points {listed}, which are missing; going on without them")
        return read_ply(found) if found else None

    return read
