"""Points to start from: on the depth maps, from a capture's own cloud, or guessed."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.spatial import KDTree

from fsnerf_plugin.geometry.planning import depth_range, spread_views
from fsnerf_plugin.geometry.records import DepthMap, Points, View

STRIDE = 3
# A surface that many maps show gets the points of this many.
LAYERS = 3
MAX_SHIPPED_POINTS = 100_000
GUESSED_POINTS = 20_000
_SAME_SURFACE = 0.05


def surface_points(maps: dict[int, DepthMap], rng: np.random.Generator) -> Points:
    parts = []
    for index, own in maps.items():
        stride = STRIDE if min(own.view.size) > 32 * STRIDE else 2
        picked = np.zeros_like(own.confirmed)
        picked[stride // 2 :: stride, stride // 2 :: stride] = True
        picked &= own.view.solid()
        positions, colors = own.positions()[picked], cv2.blur(own.view.rgb, (3, 3))[picked] / 255
        agreeing, contradicted = _consistency(positions, [other for other in maps.values() if other is not own])
        kept = (own.confirmed[picked] | ~contradicted) & (rng.random(len(positions)) * (1 + agreeing) < LAYERS)
        spacings = own.depths[picked] * stride / own.view.focal
        parts.append(Points(positions, colors, spacings, np.full(len(positions), index))[kept])
    return Points.joined(parts)


def _consistency(
    positions: Float[ndarray, "n 3"], maps: Sequence[DepthMap]
) -> tuple[Int[ndarray, "n"], Bool[ndarray, "n"]]:
    """Count the maps that have a surface at each point, and tell whether one saw clear through it."""
    agreeing, contradicted = np.zeros(len(positions), int), np.zeros(len(positions), bool)
    for other in maps:
        there = other.view.project(positions)
        ratios = there.depths / there.look_up(other.depths)
        agreeing += there.inside & (np.abs(ratios - 1) < _SAME_SURFACE)
        contradicted |= there.inside & there.look_up(other.confirmed) & (ratios < 1 - 2 * _SAME_SURFACE)
    return agreeing, contradicted


def shipped_points(positions: Float[ndarray, "n 3"], colors: Float[ndarray, "n 3"], views: Sequence[View]) -> Points:
    """Take the capture's own cloud, without repeats, strays far from the rest, and what masks hide in every photo."""
    rows = np.flatnonzero(np.isfinite(positions).all(axis=1))
    rows = rows[:: len(rows) // MAX_SHIPPED_POINTS + 1]
    rows = rows[np.unique(positions[rows], axis=0, return_index=True)[1]]
    rows = rows[~_always_masked(positions[rows], views)]
    if len(rows) < 4:
        return Points()
    positions, colors = positions[rows], colors[rows]
    distances, nearest = KDTree(np.stack([view.position for view in views])).query(positions)
    spacings = KDTree(positions).query(positions, k=4)[0][:, 1:].mean(axis=1)
    points = Points(positions, colors, np.minimum(spacings, 0.02 * distances), nearest)
    return points[(distances > 0) & (distances < 10 * np.median(distances))]


def _always_masked(positions: Float[ndarray, "n 3"], views: Sequence[View]) -> Bool[ndarray, "n"]:
    """Find the points that no loss would ever change, so that they would show in every export."""
    hidden, shown = np.zeros((2, len(positions)), bool)
    for view in views if any(view.mask is not None for view in views) else ():
        there = view.project(positions)
        hidden |= there.inside
        shown |= there.inside if view.mask is None else there.inside & there.look_up(view.mask)
    return hidden & ~shown


def guessed_points(views: Sequence[View], landmarks: Float[ndarray, "n 3"], rng: np.random.Generator) -> Points:
    """Place pixels of the photos at random depths."""
    indices, parts = spread_views(views, 24), []
    for index in indices:
        view = views[index]
        solid = np.argwhere(view.solid() if view.solid().any() else ~view.solid())
        count = min(GUESSED_POINTS // len(indices), len(solid))
        rows, columns = solid[rng.choice(len(solid), count, replace=False)].T
        near, far = depth_range(view, views, landmarks)
        depths = 1 / rng.uniform(1 / far, 1 / near, count)
        positions = view.unproject(np.column_stack([columns, rows]) + 0.5, depths)
        spacings = depths * np.sqrt(len(solid) / count) / view.focal
        parts.append(Points(positions, view.rgb[rows, columns] / 255, spacings, np.full(count, index)))
    return Points.joined(parts)
