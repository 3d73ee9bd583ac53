"""What measured surface lies in each direction from where a photo was taken, also outside its frame."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from fsnerf_plugin.geometry.records import View

SIDE = 48
# The frame is widened this many times.
WIDENING = 2.2
# A point nearer than this share of a surface's depth stands in front of it.
IN_FRONT = 0.9


class Sightlines:
    def __init__(self, surface: Float[ndarray, "n 3"], views: Sequence[View]) -> None:
        self._maps = []
        for view in views:
            focal = view.focal * SIDE / max(view.size) / WIDENING
            intrinsics = np.array([[focal, 0, SIDE / 2], [0, focal, SIDE / 2], [0, 0, 1]])
            wide = View(np.zeros((SIDE, SIDE, 3), np.uint8), None, None, intrinsics, view.viewmat)
            there, nearest = wide.project(surface), np.full((SIDE, SIDE), np.inf)
            columns, rows = there.pixels[there.inside].astype(np.intp).T
            np.minimum.at(nearest, (rows, columns), there.depths[there.inside])
            self._maps.append((wide, np.where(np.isinf(nearest), 0, nearest)))

    def blocked_by(self, points: Float[ndarray, "n 3"]) -> Bool[ndarray, "n"]:
        blocking = np.zeros(len(points), bool)
        for view, nearest in self._maps:
            there = view.project(points)
            blocking |= there.inside & (there.depths < IN_FRONT * there.look_up(nearest))
        return blocking
