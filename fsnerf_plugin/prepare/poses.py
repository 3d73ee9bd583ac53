"""From matches to the largest group of cameras that can be trusted, trying harder while photos are left over."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap

from fsnerf_plugin.console import say, while_slow
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.prepare.epipolar import MIN_MATCHES
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.lenses import other_lenses
from fsnerf_plugin.prepare.mapping import MANY_PHOTOS, lens_of, map_groups
from fsnerf_plugin.prepare.trust import SAME_FOCAL, Doubt, Placement, better_of, fits_clearly_better, vet

# As multiples of the long side: a phone's main camera, then its telephoto and its wide one.
_USUAL_FOCAL, _LONG_FOCAL, _WIDE_FOCAL = 0.8, 2.0, 0.45
# Fewer photos than this can settle on a wrong lens and fit it well, so the long one gets a try too.
_PHOTOS_TO_BE_SURE = 8
# One stray photo in this many is not worth placing all of them again.
_PHOTOS_PER_STRAY = 30
_SAMPLE = 8
# A later round sees a zoom that an earlier one bent.
_LENS_ROUNDS = 3


class Search:
    """The best placement so far, and why photos were taken out of the ones that were tried."""

    def __init__(self, graph: MatchGraph, work: Path) -> None:
        self.best: Placement | None = None
        self._doubts: dict[int, Doubt] = {}
        self._graph, self._work = graph, work
        self._lacks_exif = [photo.camera.exif_focal is None for photo in graph.photos]

    @property
    def left_over(self) -> list[int]:
        placed = self.best.photos if self.best else ()
        return sorted(set(range(len(self._graph.photos))) - set(placed) - self._graph.copies.keys())

    def doubt_about(self, photo: int) -> Doubt | None:
        """Return why a photo was taken out. A doubt about the focal length lapses once other photos settle its lens."""
        photos, doubt = self._graph.photos, self._doubts.get(photo)
        is_settled = self.best and any(photos[other].camera == photos[photo].camera for other in self.best.photos)
        return None if doubt is Doubt.FOCAL_LENGTH and is_settled else doubt

    def run(self) -> None:
        """Map from several focal lengths, since a start from a wrong one drops good matches and bends the rest."""
        tried = [self._focal()]
        self._attempt(tried[0], hold_focal=self.best is not None)
        if not any(self._lacks_exif):
            if self.left_over and self._num_placed() < MANY_PHOTOS:
                self._attempt(_USUAL_FOCAL, hold_focal=True)
            return
        for other, enough in ((_LONG_FOCAL, _PHOTOS_TO_BE_SURE), (_WIDE_FOCAL, 3), (None, MANY_PHOTOS)):
            focal = other or self._focal()
            is_new = not any(math.isclose(focal, earlier, rel_tol=SAME_FOCAL) for earlier in tried)
            if is_new and self._num_placed() < enough:
                tried.append(focal)
                self._attempt(focal, hold_focal=True)

    def try_other_lenses(self) -> bool:
        """Place the photos again with each lens that their matches suggest. Return whether one fits clearly better."""
        graph, before, photos = self._graph, self.best, list(self._graph.photos)
        if before is None:
            return False
        for cameras in other_lenses(before.fit, graph):
            graph.photos, self.best = [replace(photo, camera=own) for photo, own in zip(photos, cameras)], None
            self._attempt(_USUAL_FOCAL, hold_focal=False)
            if self.best is not None and fits_clearly_better(self.best, before, graph):
                return True
            graph.photos, self.best = photos, before
        return False

    def _num_placed(self) -> int:
        return len(self.best.photos) if self.best else 0

    def _focal(self) -> float:
        """Return the best guess at the focal length of photos without EXIF."""
        placed = [photo for photo in self.best.photos if self._lacks_exif[photo]] if self.best else []
        if self.best is None or not placed:
            return _USUAL_FOCAL
        lens = lens_of(self.best.fit.scene, placed[0])
        return lens.focal_length / lens.width

    def _attempt(self, focal: float, hold_focal: bool) -> None:
        for scene in map_groups(self._graph, focal, hold_focal, self._work):
            if scene.num_reg_images() >= self._num_placed():
                placement, doubts = vet(scene, self._graph)
                self._doubts |= doubts
                if placement:
                    self.best = better_of(self.best, placement, self._graph) if self.best else placement


def place_photos(graph: MatchGraph, work: Path) -> Search:
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    search = Search(graph, work)
    say("placing the cameras ...")
    with while_slow("still placing the cameras"):
        search.run()
    _settle(search)
    left_over = search.left_over
    if len(left_over) > len(graph.photos) // _PHOTOS_PER_STRAY and _more_matches(graph, left_over):
        with while_slow("placing the cameras again"):
            search.run()
        _settle(search)
    return search


def _settle(search: Search) -> None:
    with while_slow("trying other lenses"):
        for _ in range(_LENS_ROUNDS):
            if not search.try_other_lenses():
                return


def _more_matches(graph: MatchGraph, left_over: list[int]) -> bool:
    """Try harder. Where most of many photos are left over, a few show first whether that helps."""
    if len(left_over) > max(len(graph.photos) / 2, 2 * _SAMPLE):
        sample = [left_over[place] for place in evenly_spread(len(left_over), _SAMPLE)]
        before = [graph.best_link(photo) for photo in sample]
        graph.try_harder(sample)
        if np.median([graph.best_link(photo) - links for photo, links in zip(sample, before)]) < MIN_MATCHES:
            return False
    return graph.try_harder(left_over)
