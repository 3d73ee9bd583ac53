"""Which keypoints of two photos show the same thing, going by their looks and by their neighbours."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.spatial import KDTree

from fsnerf_plugin.prepare.features import OVERLAP_PIXELS, PhotoFeatures

# Lowe's ratio can be this lenient because the neighbours have a say as well.
_MAX_RATIO = 0.9
_NEIGHBOURS, _MIN_SUPPORT = 24, 3
_ROWS_AT_ONCE = 512
_TWIN_PIXELS, _LINE_PIXELS = 24, 2.5

Matches = Int[ndarray, "matches 2"]
Allowed = Callable[[slice], Bool[ndarray, "rows features"]]


def match_keypoints(first: PhotoFeatures, second: PhotoFeatures, allowed: Allowed | None = None) -> Matches:
    """Match keypoints one to one. `allowed` says which features of the second photo may go with some of the first."""
    if min(len(first.keypoints), len(second.keypoints)) <= _NEIGHBOURS:
        return np.zeros((0, 2), int)
    ours, theirs = _mutual_nearest(first, second, allowed)
    pairs = np.stack([first.keypoint_of[ours], second.keypoint_of[theirs]], axis=1)
    # The most distinct come first, and those are the ones that stay.
    kept = np.arange(len(pairs))
    for side in (0, 1):
        kept = kept[np.sort(np.unique(pairs[kept, side], return_index=True)[1])]
    ours, theirs = ours[kept], theirs[kept]
    warps = second.shapes[theirs] @ np.linalg.inv(first.shapes[ours])
    return pairs[kept][_has_support(first.places[ours], second.places[theirs], warps)]


def find_twins(features: PhotoFeatures) -> Bool[ndarray, "keypoints"]:
    """Mark the keypoints that match another of the same photo."""
    x, y = features.places.T.astype(np.float32)

    def is_elsewhere(rows: slice) -> Bool[ndarray, "rows features"]:
        return (np.abs(x[rows, None] - x) > _TWIN_PIXELS) | (np.abs(y[rows, None] - y) > _TWIN_PIXELS)

    return np.isin(np.arange(len(features.keypoints)), match_keypoints(features, features, is_elsewhere))


def match_along_lines(first: PhotoFeatures, second: PhotoFeatures, matrix: Float[ndarray, "3 3"]) -> Matches:
    """Match along epipolar lines, where a feature has few rivals and a faint similarity is enough."""
    lines = np.insert(first.places, 2, 1, axis=1) @ matrix.T
    lines /= np.maximum(np.linalg.norm(lines[:, :2], axis=1, keepdims=True), 1e-12)
    places = np.insert(second.places, 2, 1, axis=1)
    return match_keypoints(first, second, lambda rows: np.abs(lines[rows] @ places.T) < _LINE_PIXELS)


def _mutual_nearest(
    first: PhotoFeatures, second: PhotoFeatures, allowed: Allowed | None
) -> tuple[Int[ndarray, "matches"], Int[ndarray, "matches"]]:
    """Find mutual nearest neighbours that pass the ratio test against features elsewhere in the second photo."""
    ours, theirs = first.unit_descriptors(), second.unit_descriptors()
    best, (similarity, rival) = np.zeros(len(ours), int), np.zeros((2, len(ours)), np.float32)
    best_for_theirs = np.zeros(len(theirs), np.float32)
    for start in range(0, len(ours), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        table = ours[rows] @ theirs.T
        if allowed is not None:
            table *= allowed(rows)
        np.maximum(best_for_theirs, table.max(axis=0), out=best_for_theirs)
        each, best[rows] = np.arange(len(table)), table.argmax(axis=1)
        similarity[rows] = table[each, best[rows]]
        table[each[:, None], second.overlapping[best[rows]]] = 0
        rival[rows] = table.max(axis=1)
    ratio = np.sqrt(np.maximum(1 - similarity, 0) / np.maximum(1 - rival, 1e-6))
    chosen = np.flatnonzero((ratio < _MAX_RATIO) & (similarity >= best_for_theirs[best]))
    chosen = chosen[ratio[chosen].argsort(kind="stable")]
    return chosen, best[chosen]


def _has_support(
    here: Float[ndarray, "matches 2"], there: Float[ndarray, "matches 2"], warps: Float[ndarray, "matches 2 2"]
) -> Bool[ndarray, "matches"]:
    """Mark the matches whose local affine warp predicts where their neighbours' matches lie."""
    if len(here) <= _MIN_SUPPORT:
        return np.zeros(len(here), bool)
    near = KDTree(here).query(here, min(_NEIGHBOURS + 1, len(here)))[1][:, 1:]
    steps, found = here[near] - here[:, None], there[near] - there[:, None]
    lengths = np.linalg.norm(found, axis=2)
    by_ours, by_theirs = np.einsum("mij,mnj->mni", warps, steps), np.einsum("mnij,mnj->mni", warps[near], steps)
    errors = np.maximum(*(np.linalg.norm(expected - found, axis=2) for expected in (by_ours, by_theirs)))
    return ((errors < 0.5 * lengths) & (lengths > OVERLAP_PIXELS)).sum(axis=1) >= _MIN_SUPPORT
