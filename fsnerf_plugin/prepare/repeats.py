"""Find the keypoints that lie on a repeating pattern, such as a rug, tiles or wallpaper.

Two photos of different parts of a pattern match as well as two of the same part, and some pair of cameras explains
those matches perfectly. Only the pattern itself gives them away.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.spatial import KDTree

from fsnerf_plugin.prepare.features import PhotoFeatures
from fsnerf_plugin.prepare.matching import Matches
from fsnerf_plugin.prepare.pairs import Pair

_NEIGHBOURS = 16
# Few of a pattern's keypoints find their twin, since it is seen from another angle.
_SHARE_WITH_TWINS = 0.15

Marks = Bool[ndarray, "keypoints"]


def find_repeats(
    features: Sequence[PhotoFeatures], twins: Sequence[Marks], matches: Mapping[Pair, Matches]
) -> list[Marks]:
    """Mark the keypoints where each photo matches itself, or matches such a place in another photo.

    `twins` marks those that have a twin, among the keypoints that the photo had before any tilted copy added more.
    """
    own = [_near_twins(found.keypoints, has_twin) for found, has_twin in zip(features, twins)]
    matched, marks = [np.zeros_like(keypoints) for keypoints in own], [keypoints.copy() for keypoints in own]
    for (first, second), pairs in matches.items():
        for here, there, (ours, theirs) in ((first, second, pairs.T), (second, first, pairs.T[::-1])):
            matched[here][ours] = True
            marks[here][ours] |= own[there][theirs]
    for found, result, among, marked in zip(features, own, matched, marks):
        if among.sum() >= _NEIGHBOURS:
            keypoints = found.keypoints[among]
            result[among] |= marked[among][KDTree(keypoints).query(keypoints, _NEIGHBOURS)[1]].mean(axis=1) > 0.5
    return own


def _near_twins(keypoints: Float[ndarray, "keypoints 2"], has_twin: Bool[ndarray, "first_keypoints"]) -> Marks:
    if not has_twin.any():
        return np.zeros(len(keypoints), bool)
    return (
        has_twin[KDTree(keypoints[: len(has_twin)]).query(keypoints, _NEIGHBOURS)[1]].mean(axis=1) >= _SHARE_WITH_TWINS
    )
