"""Guided matching. A photo joins the others only through tracks of three views, and wide steps leave few."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Int

from fsnerf_plugin.prepare.epipolar import MIN_MATCHES, fundamental_matrix
from fsnerf_plugin.prepare.features import PhotoFeatures
from fsnerf_plugin.prepare.matching import Matches, match_along_lines
from fsnerf_plugin.prepare.pairs import Pair, ordered
from fsnerf_plugin.prepare.repeats import Marks

_PARTNERS = 4
_MATCHES_TO_GUIDE = 2 * MIN_MATCHES


def extend_tracks(
    features: Sequence[PhotoFeatures],
    repeats: Sequence[Marks],
    matches: dict[Pair, Matches],
    left_over: Collection[int],
) -> None:
    """Where a photo matches two others, look in each for the keypoints that it shares with the other one.

    That is done only if one of the three is left over. `matches` gains what is found.
    """
    links: dict[int, dict[int, Matches]] = defaultdict(dict)
    for (first, second), pairs in matches.items():
        if len(pairs):
            links[first][second], links[second][first] = pairs, pairs[:, ::-1]
    for photo, linked in links.items():
        partners = sorted(linked, key=lambda other: -len(linked[other]))[:_PARTNERS]
        for other in partners + [other for other in linked if other in left_over and other not in partners]:
            thirds = [third for third in linked if any(one in left_over for one in (photo, other, third))]
            wanted = np.setdiff1d(np.concatenate([linked[one][:, 0] for one in (other, *thirds)]), linked[other][:, 0])
            wanted = wanted[~repeats[photo][wanted]]
            if len(linked[other]) >= _MATCHES_TO_GUIDE and len(wanted) >= MIN_MATCHES:
                found = _guided(features[photo], features[other], linked[other], wanted)
                pair = ordered(photo, other)
                matches[pair] = _joined(matches[pair], found if photo < other else found[:, ::-1])


def _guided(first: PhotoFeatures, second: PhotoFeatures, known: Matches, wanted: Int[np.ndarray, "some"]) -> Matches:
    matrix = fundamental_matrix(np.stack([first.keypoints[known[:, 0]], second.keypoints[known[:, 1]]]))
    return known[:0] if matrix is None else match_along_lines(first.at(wanted), second, matrix)


def _joined(known: Matches, found: Matches) -> Matches:
    is_new = ~np.isin(found[:, 0], known[:, 0]) & ~np.isin(found[:, 1], known[:, 1])
    return np.concatenate([known, found[is_new]])
