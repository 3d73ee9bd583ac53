"""Corrects the training photos' poses and focal length, if their keypoints show that these are off."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.capture.features import Features
from fsnerf_plugin.capture.records import FLIP_Y_AND_Z
from fsnerf_plugin.capture.tracks import find_tracks
from fsnerf_plugin.console import progress
from fsnerf_plugin.geometry.bundle import Bundle, adjusted, triangulated, with_best_points
from fsnerf_plugin.geometry.planning import nearest_views, spread_views
from fsnerf_plugin.geometry.records import View

# Of a larger capture, this many groups of neighbours are checked first. If their poses are good, all are taken to be.
GROUPS, GROUP_SIZE = 4, 6
# Each photo is matched with these of its neighbours, counted from the nearest. The far ones stiffen a long chain.

NEIGHBOURS = (0, 1, 2, 3, 4, 5, 7, 9, 12)
ROUNDS = 10
MIN_OBSERVATIONS = 40
# A pose is off if adjusting moves it by this many pixels, and its keypoints' errors were this many times what is left.
MIN_MOVE, OFF_BY = 0.4, 1.5
# The focal length is off if freeing it leaves less than this share of the error.
LEFT_BY_ZOOM = 0.9


class Cameras(NamedTuple):
    poses: Float[ndarray, "photos 3 4"]
    zoom: float
    """The factor on all focal lengths."""


def corrected_cameras(
    views: Sequence[View], poses: Float[ndarray, "photos 3 4"], features_of: Callable[[int], Features]
) -> Cameras | None:
    """Return None if the given cameras fit the photos, or if too few keypoints match to tell."""
    nearest = nearest_views(views)
    pairs = _pairs((i, nearest[i][rank]) for i in range(len(views)) for rank in NEIGHBOURS if rank < len(views) - 1)
    if len(views) > GROUPS * GROUP_SIZE:
        groups = [[first, *nearest[first][: GROUP_SIZE - 1]] for first in spread_views(views, GROUPS)]
        if not _corrected(poses, features_of, _pairs((i, j) for group in groups for i in group for j in group)):
            return None
        for index in progress(range(len(views)), "correcting the poses"):
            features_of(index)
    return _corrected(poses, features_of, pairs)


def _pairs(pairs: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    return sorted({(min(i, j), max(i, j)) for i, j in pairs if i != j})


def _corrected(
    poses: Float[ndarray, "photos 3 4"], features_of: Callable[[int], Features], pairs: Sequence[tuple[int, int]]
) -> Cameras | None:
    tracks = find_tracks(features_of, list(poses), pairs)
    if len(tracks.photos) < 2 * MIN_OBSERVATIONS:
        return None
    unmoved = np.zeros((len(poses), 2, 3))
    given = triangulated(Bundle(poses[:, :, :3] * FLIP_Y_AND_Z, poses[:, :, 3], *tracks, np.zeros((0, 3)), unmoved))
    if len(given.photos) < 2 * MIN_OBSERVATIONS:
        return None
    given = with_best_points(given)
    best = adjusted(given, ROUNDS)
    zoomed, zoom = adjusted(best, ROUNDS // 2, free_zoom=True), 1.0
    if np.median(zoomed.errors()) < LEFT_BY_ZOOM * np.median(best.errors()):
        best, zoom = zoomed, float(np.exp(zoomed.log_zoom))
    if not _some_are_off(given, best):
        return None
    return Cameras(np.dstack([best.rotations * FLIP_Y_AND_Z, best.positions]), zoom)


def _some_are_off(given: Bundle, best: Bundle) -> bool:
    before, after = given.errors(), best.errors()
    angles = np.linalg.norm(best.moves, axis=2) @ [1, 1 / best.distance()] + abs(best.log_zoom) / 2
    moved = angles * np.median(given.focals) > MIN_MOVE
    judged = np.flatnonzero(moved & (np.bincount(given.photos, minlength=len(moved)) >= MIN_OBSERVATIONS))
    return any(np.median(before[given.photos == i]) > OFF_BY * np.median(after[given.photos == i]) for i in judged)
