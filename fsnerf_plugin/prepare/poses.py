"""From matches to the largest group of cameras that can be trusted, trying harder while photos are left over."""

from pathlib import Path

import pycolmap

from fsnerf_plugin.console import say, while_slow
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.mapping import map_groups
from fsnerf_plugin.prepare.trust import Doubt, Placement, vet

# As multiples of the long side: a phone's main camera, then its telephoto and its wide one.
_USUAL_FOCAL, _OTHER_FOCALS = 0.8, (2.0, 0.45)
# Among this many, a stray photo is not worth placing all of them again, and the focal length is never in doubt.
_MANY_PHOTOS = 30


class Search:
    """The best placement so far, and why photos were taken out of the ones that were tried."""

    def __init__(self, graph: MatchGraph, work: Path) -> None:
        self.best: Placement | None = None
        self.doubts: dict[int, Doubt] = {}
        self._graph, self._work = graph, work

    @property
    def left_over(self) -> list[int]:
        return sorted(set(range(len(self._graph.photos))) - set(self.best.photos if self.best else ()))

    def attempt(self, focal: float, hold_focal: bool) -> None:
        with while_slow("still placing the cameras"):
            for scene in map_groups(self._graph, focal, hold_focal, self._work):
                if self.best is None or scene.num_reg_images() >= len(self.best.photos):
                    placement, doubts = vet(scene, self._graph)
                    self.doubts |= doubts
                    self.best = max(self.best, placement, key=_merit)


def place_photos(graph: MatchGraph, work: Path) -> Search:
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    search, count = Search(graph, work), len(graph.photos)
    say("placing the cameras ...")
    search.attempt(_USUAL_FOCAL, hold_focal=False)
    if len(search.left_over) > count // _MANY_PHOTOS and graph.try_harder(search.left_over):
        search.attempt(_USUAL_FOCAL, hold_focal=False)
    for focal in _OTHER_FOCALS:
        if search.left_over and count - len(search.left_over) < 5:
            search.attempt(focal, hold_focal=True)
    return search


def _merit(placement: Placement | None) -> tuple[int, int]:
    return (len(placement.photos), placement.fit.scene.compute_num_observations()) if placement else (0, 0)
