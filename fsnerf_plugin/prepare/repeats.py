"""Find the spots that lie on a repeating pattern, such as a rug, tiles or wallpaper.

Two photos of different parts of a pattern match as well as two of the same part, and some pair of cameras explains
those matches perfectly. Only the pattern itself gives them away.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.spatial import KDTree

from fsnerf_plugin.prepare.features import PhotoFeatures
from fsnerf_plugin.prepare.matching import SpotPairs
from fsnerf_plugin.prepare.pairs import Pair

_NEIGHBOURS = 16
# Few of a pattern's spots find their twin, since it is seen from another angle.
_SHARE_WITH_TWINS = 0.15

Marks = Bool[ndarray, "spots"]


def find_repeats(
    features: Sequence[PhotoFeatures], twins: Sequence[Marks], matches: Mapping[Pair, SpotPairs]
) -> list[Marks]:
    """For each photo, the spots where it matches itself, or matches such a place in another photo.

    `twins` marks those that have a twin, among the spots that the photo had before any tilted copy added more.
    """
    own = [_near_twins(found.spots, has_twin) for found, has_twin in zip(features, twins)]
    matched, marks = [np.zeros_like(spots) for spots in own], [spots.copy() for spots in own]
    for (first, second), pairs in matches.items():
        for here, there, (ours, theirs) in ((first, second, pairs.T), (second, first, pairs.T[::-1])):
            matched[here][ours] = True
            marks[here][ours] |= own[there][theirs]
    for found, result, among, marked in zip(features, own, matched, marks):
        if among.sum() >= _NEIGHBOURS:
            spots = found.spots[among]
            result[among] |= marked[among][KDTree(spots).query(spots, _NEIGHBOURS)[1]].mean(axis=1) > 0.5
    return own


def _near_twins(spots: Float[ndarray, "spots 2"], has_twin: Bool[ndarray, "first_spots"]) -> Marks:
    if not has_twin.any():
        return np.zeros(len(spots), bool)
    return has_twin[KDTree(spots[: len(has_twin)]).query(spots, _NEIGHBOURS)[1]].mean(axis=1) >= _SHARE_WITH_TWINS
