"""The photos' features, and the matches between them that some pair of cameras can explain."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np
from jaxtyping import Float
from PIL import Image

from fsnerf_plugin.console import progress
from fsnerf_plugin.prepare.chains import extend_tracks
from fsnerf_plugin.prepare.copies import first_is_copy
from fsnerf_plugin.prepare.epipolar import Chosen, Places, find_inliers
from fsnerf_plugin.prepare.features import Grey, find_features, with_tilted_copies
from fsnerf_plugin.prepare.matching import Matches, find_twins, match_keypoints
from fsnerf_plugin.prepare.pairs import Pair, choose_pairs, measure_similarity, most_alike, ordered
from fsnerf_plugin.prepare.photos import StagedPhoto
from fsnerf_plugin.prepare.repeats import Marks, find_repeats

_STILL_PIXELS = 1.0
_GRID = 8
# As a share of that grid's cells: more than a rug covers.
_WHOLE_VIEW = 0.7
_MORE_PARTNERS, _TILTED_PARTNERS, _FEWEST_TILTED_PAIRS = 16, 4, 24
# Tilted copies add nothing to a pair that has this many.
_PLENTY = 400


class MatchGraph:
    """Photos are known by their place in the list."""

    def __init__(self, photos: Sequence[StagedPhoto]) -> None:
        self.photos = list(photos)
        self.features, self._twins = [], []
        for photo in progress(range(len(photos)), "finding features"):
            self.features.append(find_features(*self._grey(photo)))
            self._twins.append(find_twins(self.features[photo]))
        self.matches: dict[Pair, Matches] = {}
        """For each pair that was tried."""
        self.on_patterns: set[Pair] = set()
        """The pairs that are linked by nothing but a repeating pattern, and so count as not linked."""
        self._putative: dict[Pair, Matches] = {}
        self._repeats: list[Marks] = []
        self.copies: dict[int, int] = {}
        """For each photo that is a cropped or scaled copy, its original. Copies have no matches."""
        self._similarity = measure_similarity(self.features)
        pairs = choose_pairs(self._similarity, {i for i, photo in enumerate(photos) if not photo.camera.identity})
        self._match(pairs, f"matching {len(pairs)} pairs")

    def shared(self, first: int, second: int) -> int:
        return len(self.matches.get(ordered(first, second), ()))

    def best_link(self, photo: int) -> int:
        return max(self.shared(photo, other) for other in range(len(self.photos)))

    def places(self, pair: Pair, matches: Matches | None = None) -> Places:
        matches = self.matches[pair] if matches is None else matches
        return np.stack([self.features[photo].keypoints[keypoints] for photo, keypoints in zip(pair, matches.T)])

    def try_harder(self, left_over: Collection[int]) -> bool:
        """Give these photos more partners, tilted copies and guided matches. Return whether that found anything."""
        before = sum(map(len, self.matches.values()))
        alike = {photo: most_alike(self._similarity, photo) for photo in left_over}
        more = {ordered(photo, other) for photo in left_over for other in alike[photo][:_MORE_PARTNERS]}
        self._match(sorted(more - self.matches.keys()), "trying more pairs")

        ranks: dict[Pair, int] = {}
        for photo in left_over:
            partners = [other for other in alike[photo] if self.shared(photo, other) < _PLENTY]
            partners.sort(key=lambda other: -self.shared(photo, other))
            for rank, other in enumerate(partners[:_TILTED_PARTNERS]):
                ranks[ordered(photo, other)] = min(rank, ranks.get(ordered(photo, other), rank))
        pairs = sorted(ranks, key=ranks.__getitem__)[
            : max(_FEWEST_TILTED_PAIRS, min(len(self.photos), 3 * len(left_over)))
        ]
        for photo in progress(sorted({photo for pair in pairs for photo in pair}), "looking again, at tilted copies"):
            self.features[photo] = with_tilted_copies(self.features[photo], *self._grey(photo))
        self._match(pairs, f"matching {len(pairs)} pairs again")
        extend_tracks(self.features, self._repeats, self.matches, left_over)
        return sum(map(len, self.matches.values())) > before

    def _grey(self, photo: int) -> tuple[Grey, Grey | None]:
        """Return the small copy, blank where it is masked, and where keypoints may lie."""
        with Image.open(self.photos[photo].small) as image:
            grey, usable = np.asarray(image.convert("L")), self.photos[photo].usable()
        if usable is None:
            # A cut-out's outline slides over the subject as that turns.
            inner = cv2.erode((grey > 0).astype(np.uint8), np.ones((15, 15), np.uint8))
            return grey, inner if self.photos[photo].has_alpha else None
        return np.where(usable, grey, np.uint8(128)), cv2.erode(usable.astype(np.uint8), np.ones((9, 9), np.uint8))

    def _match(self, pairs: Sequence[Pair], description: str) -> None:
        if not pairs:
            return
        for pair in progress(pairs, description):
            matches = match_keypoints(self.features[pair[0]], self.features[pair[1]])
            here, there = places = self.places(pair, matches)
            if (which := first_is_copy(self.photos[pair[0]], self.photos[pair[1]], places)) is not None:
                self.copies[pair[not which]] = pair[which]
            # What stays in place is a stamp, dirt on the lens or a turntable's background, and would pin the cameras.
            moves = np.linalg.norm(here - there, axis=1) > _STILL_PIXELS
            self._putative[pair] = matches[moves]
        repeats = self._repeats = find_repeats(self.features, self._twins, self._putative)
        for pair in pairs:
            matches = self._putative[pair]
            verified = self._verified(pair, repeats[pair[0]][matches[:, 0]] | repeats[pair[1]][matches[:, 1]])
            if len(verified) >= self.shared(*pair):
                self.matches[pair] = verified
        self.matches |= {pair: found[:0] for pair, found in self.matches.items() if self.copies.keys() & pair}

    def _verified(self, pair: Pair, on_pattern: Chosen) -> Matches:
        matches = self._putative[pair]
        places = self.places(pair, matches)
        chosen = find_inliers(places, on_pattern)
        if chosen.any() or not on_pattern.any():
            return matches[chosen]
        # Where the pattern is all there is, and the photos match all over, nothing speaks against the match.
        chosen = find_inliers(places, np.zeros_like(on_pattern))
        for photo, matched in zip(pair, places[:, chosen]):
            with_detail = self._cells(photo, self.features[photo].keypoints)
            if 0 < self._cells(photo, matched) < _WHOLE_VIEW * with_detail:
                self.on_patterns.add(pair)
                return matches[:0]
        return matches[chosen]

    def _cells(self, photo: int, places: Float[np.ndarray, "places 2"]) -> int:
        return len(np.unique((places / self.photos[photo].small_size * _GRID).astype(int), axis=0))
