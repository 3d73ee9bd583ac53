"""Which photos to match with which: a fixed number for each, so that time grows in proportion to the photos."""

import itertools
import warnings
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float
from scipy.cluster.vq import kmeans2
from scipy.sparse.csgraph import minimum_spanning_tree

from fsnerf_plugin.prepare.features import PhotoFeatures

_MATCH_ALL_UP_TO = 16
_NEXT_IN_ORDER, _MOST_ALIKE, _LOOP_CLOSERS = 2, 6, 2
# The frames of a video are most like those just before and after, which closes no loop.
_LOOP_GAP = 8
# Where a video turns on the spot, only frames that are further apart have any parallax.
_LATER_FRAMES = (4, 7)
_WORDS, _SAMPLES = 64, 20_000

Pair = tuple[int, int]
Similarity = Float[np.ndarray, "photos photos"]


def measure_similarity(features: Sequence[PhotoFeatures]) -> Similarity:
    """Score each pair from -1 to 1 by VLAD (Jégou et al., 2010), with a vocabulary learned from these photos."""
    step = sum(len(found.descriptors) for found in features) // _SAMPLES + 1
    samples = np.concatenate([found.unit_descriptors()[::step].copy() for found in features])
    if len(samples) < _WORDS:
        return np.zeros((len(features), len(features)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A word that nothing is nearest to does no harm.
        words = kmeans2(samples, samples[:: len(samples) // _WORDS][:_WORDS], iter=6, minit="matrix")[0]
    summaries = []
    for found in features:
        descriptors = found.unit_descriptors()
        nearest = np.eye(_WORDS, dtype=np.float32)[(descriptors @ words.T - (words**2).sum(axis=1) / 2).argmax(axis=1)]
        summaries.append(_unit(nearest.T @ descriptors - nearest.sum(axis=0)[:, None] * words).ravel())
    centred = _unit(np.stack(summaries) - np.mean(summaries, axis=0))
    return centred @ centred.T


def choose_pairs(similarity: Similarity, frames: Collection[int] = ()) -> list[Pair]:
    """`frames` are the photos that come from a video."""
    count = len(similarity)
    if count <= _MATCH_ALL_UP_TO:
        return list(itertools.combinations(range(count), 2))
    # The tree joins up bursts of photos that are all most like each other.
    pairs = set(zip(*(ends.tolist() for ends in minimum_spanning_tree(2 - similarity).nonzero())))
    for photo in range(count):
        alike = most_alike(similarity, photo)
        far = [other for other in alike[_MOST_ALIKE:] if abs(other - photo) > _LOOP_GAP]
        following = [(photo + step + 1) % count for step in range(_NEXT_IN_ORDER)]
        following += [photo + step for step in _LATER_FRAMES if photo in frames and photo + step < count]
        pairs |= {(photo, other) for other in (*following, *alike[:_MOST_ALIKE], *far[:_LOOP_CLOSERS])}
    return sorted({ordered(*pair) for pair in pairs})


def most_alike(similarity: Similarity, photo: int) -> list[int]:
    return [other for other in np.argsort(-similarity[photo], kind="stable").tolist() if other != photo]


def ordered(first: int, second: int) -> Pair:
    return min(first, second), max(first, second)


def _unit(rows: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
