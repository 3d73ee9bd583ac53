"""The visual hull: the space that lies inside an object's outline in every photo."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from fsnerf_plugin.fitting import where_lines_cross
from fsnerf_plugin.geometry.planning import spread_views
from fsnerf_plugin.geometry.records import Points, View

RESOLUTION = 128
MAX_VIEWS = 32
# The hull is larger than the object. Few, large Gaussians sink to the surface; many small ones paint the hull.
STARTING_POINTS = 4000
_COARSE_RESOLUTION = 48


def has_outlines(views: Sequence[View]) -> bool:
    """Tell whether alpha or masks cut an object out. A mask that all photos share only hides part of the frame."""
    solids = [views[index].solid() for index in spread_views(views, MAX_VIEWS)]
    borders = [np.concatenate([solid[0], solid[-1], solid[:, 0], solid[:, -1]]).mean() for solid in solids]
    all_alike = all(np.array_equal(solid, solids[0]) for solid in solids)
    return bool(np.mean(np.array(borders) < 0.3) > 0.75) and (views[0].alpha is not None or not all_alike)


def visual_hull(views: Sequence[View], rng: np.random.Generator) -> tuple[Points, Points] | None:
    """Return the hull's cells and points to start from, or None if the outlines do not enclose a bounded space."""
    indices = [index for index in spread_views(views, MAX_VIEWS) if views[index].solid().any()]
    carving = [views[index] for index in indices]
    centre = _where_outlines_meet(carving)
    if centre is None:
        return None
    half_size = 0.7 * float(np.median([np.linalg.norm(view.position - centre) for view in carving]))
    centres, filled = _carve(carving, centre, half_size, _COARSE_RESOLUTION)
    if not filled.any() or filled[1:-1, 1:-1, 1:-1].sum() < filled.sum():
        return None
    low, high = centres[filled].min(axis=0), centres[filled].max(axis=0)
    half_size = (high - low).max() / 2 + half_size / _COARSE_RESOLUTION
    resolution = int(np.clip(max(carving[0].size) / 2, 16, RESOLUTION))
    centres, filled = _carve(carving, (low + high) / 2, half_size, resolution)
    if not filled.any():
        return None
    cell_size, count = 2 * half_size / resolution, int(filled.sum())
    cells = Points(centres[filled], np.full((count, 3), 0.5), np.full(count, cell_size), np.full(count, indices[0]))
    start = cells[rng.choice(count, min(STARTING_POINTS, count), replace=False)]
    spacings = start.spacings * np.cbrt(count / len(start))
    return cells, Points(start.positions, _colors(start.positions, carving), spacings, start.views)


def _where_outlines_meet(views: Sequence[View]) -> Float[ndarray, "3"] | None:
    """Find the point nearest to the rays through the outlines' centres."""
    if len(views) < 2:
        return None
    origins = np.stack([view.position for view in views])
    ahead = np.stack([view.unproject(view.pixel_centres()[view.solid()].mean(axis=0), np.ones(())) for view in views])
    rays = (ahead - origins) / np.linalg.norm(ahead - origins, axis=1, keepdims=True)
    crossing, scatter = where_lines_cross(origins, rays)
    return crossing if scatter >= 0.02 else None


def _carve(
    views: Sequence[View], centre: Float[ndarray, "3"], half_size: float, resolution: int
) -> tuple[Float[ndarray, "r r r 3"], Bool[ndarray, "r r r"]]:
    """Keep the cells that most photos frame, and that touch the outline in every photo that frames them."""
    axis = ((np.arange(resolution) + 0.5) / resolution * 2 - 1) * half_size
    centres = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1) + centre
    alive, times_framed = np.arange(resolution**3), np.zeros(resolution**3, np.int16)
    for view in views:
        outside = ~view.solid() if view.alpha is None else view.alpha < 16
        if view.alpha is not None and view.mask is not None:
            outside &= view.mask
        gaps = cv2.distanceTransform(outside.astype(np.uint8), cv2.DIST_L2, 3)
        there = view.project(centres.reshape(-1, 3)[alive])
        times_framed[alive] += there.inside
        alive = alive[~there.inside | (there.look_up(gaps) * there.depths <= view.focal * half_size / resolution)]
    filled = np.zeros(resolution**3, bool)
    filled[alive] = times_framed[alive] > 0.75 * len(views)
    return centres, filled.reshape(centres.shape[:3])


def _colors(positions: Float[ndarray, "n 3"], views: Sequence[View]) -> Float[ndarray, "n 3"]:
    """Average each point's colour over the photos, favouring those that are on its side of the object."""
    total, weights = np.zeros_like(positions), np.zeros((len(positions), 1))
    for view in views:
        there = view.project(positions)
        nearness = (there.depths.mean() - there.depths) / (there.depths.std() + 1e-12)
        weight = (np.exp(np.clip(2 * nearness, -10, 10)) * (there.inside & there.look_up(view.solid())))[:, None]
        total, weights = total + weight * there.look_up(view.rgb) / 255, weights + weight
    return (total + 0.5e-6) / (weights + 1e-6)
