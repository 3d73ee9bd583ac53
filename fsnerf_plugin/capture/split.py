"""Which photos train, and which are held out to score the result."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from fsnerf_plugin.capture.layouts.finder import fold
from fsnerf_plugin.capture.records import NEAR_TIE, Capture, Shot, first_least, some_of
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.fitting import farthest_points

HOLD_OUT_EVERY = 8
MIN_PHOTOS_TO_HOLD_OUT = 10
BLENDER_8_VIEWS = (26, 86, 2, 55, 75, 93, 16, 73)
BLENDER_TRAINING_VIEWS = 100
_MAX_ANGLE_TO_NEIGHBOUR = np.radians(55)

Places = Float[np.ndarray, "views 6"]


def choose_split(
    capture: Capture, num_views: int | None, train_on_all: bool, train_photos: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the names of the training photos and of the held-out ones."""
    flags = {"--num-views": num_views is not None, "--train-on-all": train_on_all, "--train-photos": train_photos}
    if len(given := [flag for flag, is_given in flags.items() if is_given]) > 1:
        raise FsnerfError(f"{' and '.join(given)} each choose the training photos. Give only one of them.")
    names = [view.name for view in capture.views]
    if train_on_all:
        return names, []
    held_out = names[::HOLD_OUT_EVERY] if len(names) >= MIN_PHOTOS_TO_HOLD_OUT else []
    train, held_out = capture.own_split or (_without(names, held_out), held_out)
    if train_photos:
        named = {_photo_called(wanted, names) for entry in train_photos for wanted in _entries(entry, names)}
        train = [name for name in names if name in named]
        return train, _without(held_out, train) or _without(names, train)
    if num_views is None:
        return train, held_out
    if not 1 <= num_views <= len(train):
        beside = f", beside {len(held_out)} held out" if held_out else ""
        raise FsnerfError(
            f"--num-views is {num_views}, but {capture.root} has {len(train)} photos to train on{beside}. "
            f"Give a number from 2 to {len(train)}, or use --train-on-all."
        )
    if capture.layout == "LLFF":
        chosen = [round(position) for position in np.linspace(0, len(train) - 1, num_views)]
    elif capture.layout == "Blender" and (num_views, len(train)) == (len(BLENDER_8_VIEWS), BLENDER_TRAINING_VIEWS):
        chosen = list(BLENDER_8_VIEWS)
    else:
        by_name = {view.name: view for view in capture.views}
        chosen = _spread([by_name[name] for name in train], num_views)
    return [train[index] for index in chosen], held_out


def _without(names: list[str], others: list[str]) -> list[str]:
    unwanted = set(others)
    return [name for name in names if name not in unwanted]


def _spread(views: list[Shot], count: int) -> list[int]:
    """Choose views far apart in where they stand and where they look."""
    poses = np.stack([view.pose for view in views])
    offsets = poses[:, :, 3] - poses[:, :, 3].mean(axis=0)
    radius = np.sqrt((offsets**2).sum(axis=1).mean())
    places = np.hstack([offsets / (radius or 1), poses[:, :, 2]])
    outermost = int(first_least(-np.linalg.norm(places - places.mean(axis=0), axis=1)))
    chosen = farthest_points(places, count, outermost, NEAR_TIE)
    # The outermost views enclose the rest, which is best as long as they still have much in common.
    cosines = poses[chosen, :, 2] @ poses[chosen, :, 2].T - 2 * np.eye(count)
    if cosines.max(axis=1).min() < np.cos(_MAX_ANGLE_TO_NEIGHBOUR):
        chosen = _cluster_centres(places, chosen)
    return sorted(chosen)


def _cluster_centres(places: Places, chosen: list[int]) -> list[int]:
    """Move each chosen view to the middle of the views that are nearest to it."""
    for _ in range(10):
        owners = first_least(cdist(places, places[chosen]))
        owners[chosen] = range(len(chosen))
        clusters = [np.flatnonzero(owners == owner) for owner in range(len(chosen))]
        chosen = [int(c[first_least(np.linalg.norm(places[c] - places[c].mean(axis=0), axis=1))]) for c in clusters]
    return chosen


def _entries(entry: str, names: list[str]) -> list[str]:
    """Split an entry at its commas, unless it names a photo as it is."""
    return [entry] if _matches(entry, names) else [part for part in entry.split(",") if part.strip()] or [entry]


def _matches(wanted: str, names: list[str]) -> list[str]:
    if wanted in names:
        return [wanted]
    tail = "/" + fold(PurePosixPath(wanted.strip().replace("\\", "/")).as_posix())

    def is_meant(name: str) -> bool:
        path = PurePosixPath("/" + fold(name))
        return str(path).endswith(tail) or str(path.with_suffix("")).endswith(tail) or tail.endswith(str(path))

    return list(filter(is_meant, names))


def _photo_called(wanted: str, names: list[str]) -> str:
    matches = _matches(wanted, names)
    if not matches:
        raise FsnerfError(f"--train-photos names {wanted}, which is not a posed photo. Choose from {some_of(names)}.")
    if len(matches) > 1:
        raise FsnerfError(f"--train-photos names {wanted}, which could be {some_of(matches)}. Give the longer name.")
    return matches[0]
