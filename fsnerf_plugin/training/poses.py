"""Corrects the training photos' poses and focal length, if their keypoints show that these are off."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from fsnerf_plugin.capture.features import Features
from fsnerf_plugin.capture.records import FLIP_Y_AND_Z
from fsnerf_plugin.capture.shutter import shutter_times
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
# Keypoints are no more exact than this many pixels.
MIN_ERROR = 0.3
# The focal length is off if freeing it leaves less than this share of the error, and changes it by this much.
LEFT_BY_ZOOM, MIN_ZOOM = 0.9, 0.015


class Cameras(NamedTuple):
    poses: Float[ndarray, "photos 3 4"]
    zoom: float
    """The factor on all focal lengths."""
    sweeps: dict[int, tuple[float, float, float]]
    """For each photo that a rolling shutter has bent, how the camera turned meanwhile, in its OpenCV axes."""


def corrected_cameras(
    views: Sequence[View], poses: Float[ndarray, "photos 3 4"], features_of: Callable[[int], Features]
) -> Cameras | None:
    """Return None if the given cameras fit the photos, or if too few keypoints match to tell."""
    nearest = nearest_views(views)
    pairs = _pairs((i, nearest[i][rank]) for i in range(len(views)) for rank in NEIGHBOURS if rank < len(views) - 1)
    if len(views) > GROUPS * GROUP_SIZE:
        groups = [[first, *nearest[first][: GROUP_SIZE - 1]] for first in spread_views(views, GROUPS)]
        if not _corrected(views, poses, features_of, _pairs((i, j) for group in groups for i in group for j in group)):
            return None
        for index in progress(range(len(views)), "correcting the poses"):
            features_of(index)
    return _corrected(views, poses, features_of, pairs)


def _pairs(pairs: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    return sorted({(min(i, j), max(i, j)) for i, j in pairs if i != j})


def _corrected(
    views: Sequence[View],
    poses: Float[ndarray, "photos 3 4"],
    features_of: Callable[[int], Features],
    pairs: Sequence[tuple[int, int]],
) -> Cameras | None:
    tracks = find_tracks(features_of, list(poses), pairs)
    if len(tracks.photos) < 2 * MIN_OBSERVATIONS:
        return None
    intrinsics, sizes = (
        np.array([getattr(view, name) for view in views])[tracks.photos] for name in ("intrinsics", "size")
    )
    times = shutter_times(tracks.places * intrinsics[:, (0, 1), (0, 1)] + intrinsics[:, :2, 2], sizes)
    unknowns = np.zeros((0, 3)), np.zeros((len(poses), 3, 3))
    given = triangulated(Bundle(poses[:, :, :3] * FLIP_Y_AND_Z, poses[:, :, 3], *tracks, *unknowns, times))
    if len(given.photos) < 2 * MIN_OBSERVATIONS:
        return None
    given = with_best_points(given)
    best = adjusted(given, ROUNDS)
    zoomed, zoom = adjusted(best, ROUNDS // 2, free_zoom=True), 1.0
    if abs(zoomed.log_zoom) > MIN_ZOOM and np.median(zoomed.errors()) < LEFT_BY_ZOOM * np.median(best.errors()):
        best, zoom = zoomed, float(np.exp(zoomed.log_zoom))
    elif not _some_are_off(given, best):
        return None
    sweeps = np.einsum("nij,ni->nj", best.rotations, best.moves[:, 2])
    bent = np.flatnonzero(np.linalg.norm(sweeps, axis=1) / 2 * np.median(best.focals) > MIN_MOVE).tolist()
    poses = np.dstack([best.rotations * FLIP_Y_AND_Z, best.positions])
    return Cameras(poses, zoom, {photo: tuple(sweeps[photo].tolist()) for photo in bent})


def _some_are_off(given: Bundle, best: Bundle) -> bool:
    """Believe it of most photos, or of any whose points three photos see. Two can match the wrong part of a pattern."""
    before, after, count = given.errors(), best.errors(), len(best.moves)
    angles = np.linalg.norm(best.moves, axis=2) @ [1, 1 / best.distance(), 0.5]
    moved = angles * np.median(given.focals) > MIN_MOVE

    def are_off(counted: Bool[ndarray, " observations"]) -> list[bool]:
        judged = np.flatnonzero(np.bincount(given.photos[counted], minlength=count) >= MIN_OBSERVATIONS)
        usual = {i: [np.median(one[counted & (given.photos == i)]) for one in (before, after)] for i in judged}
        return [moved[i] and old > max(OFF_BY * new, MIN_ERROR) for i, (old, new) in usual.items()]

    by_pairs = are_off(np.ones(len(before), bool))
    return 2 * sum(by_pairs) > len(by_pairs) or any(are_off(np.bincount(given.tracks)[given.tracks] >= 3))
