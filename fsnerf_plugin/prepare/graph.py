"""The photos' features, and the matches between them that some pair of cameras can explain."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np
from jaxtyping import Float
from PIL import Image

from fsnerf_plugin.console import progress
from fsnerf_plugin.prepare.features import Grey, find_features, with_tilted_copies
from fsnerf_plugin.prepare.matching import SpotPairs, match_spots
from fsnerf_plugin.prepare.pairs import Pair, choose_pairs, measure_likeness, most_alike, ordered
from fsnerf_plugin.prepare.photos import StagedPhoto

MIN_MATCHES = 12
# Wide enough for a lens whose distortion is not known yet.
_EPIPOLAR_PIXELS = 3.0
_STILL_PIXELS = 1.0
# More than a date stamp or a logo covers, as a share of the cells of a coarse grid.
_STILL_GRID, _STILL_BACKGROUND = 8, 0.25
_MORE_PARTNERS, _TILTED_PARTNERS, _FEWEST_TILTED_PAIRS = 16, 4, 24
# Tilted copies add nothing to a pair that has this many.
_PLENTY = 400


class MatchGraph:
    """Photos are known by their place in the list."""

    def __init__(self, photos: Sequence[StagedPhoto]) -> None:
        self.photos = photos
        self.features = [find_features(self._grey(index)) for index in progress(range(len(photos)), "finding features")]
        self.matches: dict[Pair, SpotPairs] = {}
        """For each pair that was tried."""
        self._still: dict[Pair, bool] = {}
        self._likeness = measure_likeness(self.features)
        pairs = choose_pairs(self._likeness)
        self._match(pairs, f"matching {len(pairs)} pairs")

    def shared(self, first: int, second: int) -> int:
        return len(self.matches.get(ordered(first, second), ()))

    def places(self, pair: Pair, matches: SpotPairs | None = None) -> Float[np.ndarray, "2 matches 2"]:
        matches = self.matches[pair] if matches is None else matches
        return np.stack([self.features[photo].spots[spots] for photo, spots in zip(pair, matches.T)])

    @property
    def has_still_background(self) -> bool:
        """As when the subject turns before a camera that stands still."""
        return len(self._still) > 1 and 2 * sum(self._still.values()) > len(self._still)

    def try_harder(self, left_over: Collection[int]) -> bool:
        """Give these photos more partners, and match them through tilted copies. True if that found anything."""
        before = sum(map(len, self.matches.values()))
        alike = {photo: most_alike(self._likeness, photo) for photo in left_over}
        more = {ordered(photo, other) for photo in left_over for other in alike[photo][:_MORE_PARTNERS]}
        self._match(sorted(more - self.matches.keys()), "trying more pairs")

        ranks: dict[Pair, int] = {}
        for photo in left_over:
            partners = [other for other in alike[photo] if self.shared(photo, other) < _PLENTY]
            partners.sort(key=lambda other: -self.shared(photo, other))
            for rank, other in enumerate(partners[:_TILTED_PARTNERS]):
                ranks[ordered(photo, other)] = min(rank, ranks.get(ordered(photo, other), rank))
        pairs = sorted(ranks, key=ranks.__getitem__)[: max(_FEWEST_TILTED_PAIRS, len(self.photos))]
        for photo in progress(sorted({photo for pair in pairs for photo in pair}), "looking again, at tilted copies"):
            self.features[photo] = with_tilted_copies(self.features[photo], self._grey(photo))
        self._match(pairs, f"matching {len(pairs)} pairs again")
        return sum(map(len, self.matches.values())) > before

    def _grey(self, photo: int) -> Grey:
        with Image.open(self.photos[photo].small) as image:
            return np.asarray(image.convert("L"))

    def _match(self, pairs: Sequence[Pair], description: str) -> None:
        for pair in progress(pairs, description) if pairs else ():
            matches = match_spots(*(self.features[photo] for photo in pair))
            here, there = self.places(pair, matches)
            # What stays in place is a stamp, dirt on the lens or a turntable's background, and would pin the cameras.
            moves = np.linalg.norm(here - there, axis=1) > _STILL_PIXELS
            cells = np.unique((here[~moves] / self.photos[pair[0]].small_size * _STILL_GRID).astype(int), axis=0)
            self._still[pair] = len(cells) > _STILL_BACKGROUND * _STILL_GRID**2
            verified = matches[moves][_on_epipolar_lines(here[moves], there[moves])]
            if len(verified) >= self.shared(*pair):
                self.matches[pair] = verified


def _on_epipolar_lines(here: Float[np.ndarray, "matches 2"], there: Float[np.ndarray, "matches 2"]) -> np.ndarray:
    """The indices of the matches that one fundamental matrix explains, if they are enough to mean something."""
    if len(here) >= MIN_MATCHES:
        inliers = cv2.findFundamentalMat(here, there, cv2.USAC_DEFAULT, _EPIPOLAR_PIXELS, 0.999, 2000)[1]
        if inliers is not None and np.count_nonzero(inliers) >= MIN_MATCHES:
            return np.flatnonzero(inliers)
    return np.zeros(0, int)
