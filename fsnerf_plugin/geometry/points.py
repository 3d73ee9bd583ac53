"""Points to start from: on the depth maps, past their borders, from a capture's own cloud, or guessed."""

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
# Bands around a photo: how far each reaches and how far apart its points are, as shares of the photo's longer side.
MARGIN_BANDS = ((0.03, 0.008), (0.09, 0.016), (0.2, 0.032), (0.5, 0.064))
_SAME_SURFACE = 0.05


def surface_points(maps: dict[int, DepthMap], rng: np.random.Generator) -> Points:
    parts = []
    for index, own in maps.items():
        stride = STRIDE if min(own.view.size) > 32 * STRIDE else 2
        picked = np.zeros_like(own.confirmed)
        picked[stride // 2 :: stride, stride // 2 :: stride] = True
        picked &= own.view.solid()
        positions, colors = own.positions()[picked], cv2.blur(own.view.rgb, (3, 3))[picked] / 255
        agreeing, contradicted = _opinions(positions, [other for other in maps.values() if other is not own])
        kept = (own.confirmed[picked] | ~contradicted) & (rng.random(len(positions)) * (1 + agreeing) < LAYERS)
        spacings = own.depths[picked] * stride / own.view.focal
        parts.append(Points(positions, colors, spacings, np.full(len(positions), index))[kept])
    return Points.joined(parts)


def _opinions(
    positions: Float[ndarray, "n 3"], maps: Sequence[DepthMap]
) -> tuple[Int[ndarray, "n"], Bool[ndarray, "n"]]:
    """How many maps have a surface at each point, and whether one saw clear through it."""
    agreeing, contradicted = np.zeros(len(positions), int), np.zeros(len(positions), bool)
    for other in maps:
        there = other.view.project(positions)
        ratios = there.depths / there.look_up(other.depths)
        agreeing += there.inside & (np.abs(ratios - 1) < _SAME_SURFACE)
        contradicted |= there.inside & there.look_up(other.confirmed) & (ratios < 1 - 2 * _SAME_SURFACE)
    return agreeing, contradicted


def margin_points(maps: dict[int, DepthMap], views: Sequence[View]) -> Points:
    """Each photo's border carried outwards, ever more blurred, wherever no photo shows that place better."""
    parts, inner = [], 0.0
    for reach, spacing in MARGIN_BANDS:
        for index, own in maps.items():
            band, gaps = _band(own, index, inner, reach, spacing)
            kept = np.ones(len(band), bool)
            for view in views:
                there = view.project(band.positions)
                kept &= (there.depths <= 0) | (_gap_to_frame(there.pixels, view) > 0.7 * gaps)
            parts.append(band[kept])
        inner = reach
    return Points.joined(parts)


def _gap_to_frame(pixels: Float[ndarray, "n 2"], view: View) -> Float[ndarray, "n"]:
    return np.maximum(-pixels, pixels - view.size).max(axis=1) / max(view.size)


def _band(own: DepthMap, index: int, inner: float, outer: float, spacing: float) -> tuple[Points, Float[ndarray, "n"]]:
    view, side = own.view, max(own.view.size)
    step = max(spacing * side, 1.0)
    axes = [np.arange(-outer * side + step / 2, length + outer * side, step) for length in view.size]
    pixels = np.dstack(np.meshgrid(*axes)).reshape(-1, 2)
    gaps = _gap_to_frame(pixels, view)
    pixels, gaps = (values[(gaps > inner) & (gaps <= outer)] for values in (pixels, gaps))
    columns, rows = np.clip(pixels, 0, np.array(view.size) - 1).astype(int).T
    window = (2 * round(0.5 * outer * side) + 1,) * 2
    layers = np.dstack([view.rgb / 255, 1 / own.depths]).astype(np.float32)
    blurred = cv2.blur(cv2.blur(layers, window), window)[rows, columns]
    depths = 1 / blurred[:, 3]
    band = Points(view.unproject(pixels, depths), blurred[:, :3], depths * step / view.focal, np.full(len(gaps), index))
    solid = view.solid()[rows, columns]
    return band[solid], gaps[solid]


def shipped_points(positions: Float[ndarray, "n 3"], colors: Float[ndarray, "n 3"], views: Sequence[View]) -> Points:
    """The capture's own cloud, without repeats and without strays far from the rest."""
    rows = np.flatnonzero(np.isfinite(positions).all(axis=1))
    rows = rows[:: len(rows) // MAX_SHIPPED_POINTS + 1]
    rows = rows[np.unique(positions[rows], axis=0, return_index=True)[1]]
    if len(rows) < 4:
        return Points()
    positions, colors = positions[rows], colors[rows]
    distances, nearest = KDTree(np.stack([view.position for view in views])).query(positions)
    spacings = KDTree(positions).query(positions, k=4)[0][:, 1:].mean(axis=1)
    points = Points(positions, colors, np.minimum(spacings, 0.02 * distances), nearest)
    return points[(distances > 0) & (distances < 10 * np.median(distances))]


def guessed_points(views: Sequence[View], landmarks: Float[ndarray, "n 3"], rng: np.random.Generator) -> Points:
    """Pixels of the photos, each at a random depth."""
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
