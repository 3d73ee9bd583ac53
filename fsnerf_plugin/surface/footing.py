"""Parts a subject from what lies about its feet: mounds that only the model has, lumps of a mat, or a plinth."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial import ConvexHull, Delaunay, KDTree

from fsnerf_plugin.surface.ground import heights_above
from fsnerf_plugin.surface.region import Positions, Region, connected_parts

# As shares of the subject's height: what is low, and how high a slab that it stands on may be.
_LOW, _HIGHEST_SLAB = 0.35, 0.2
# A flat top is a slab's, not the subject's own base, if its free area is this share of the footprint of the rest.
_LEAST_SLAB = 0.7


def settled(region: Region, matched: Positions) -> Region:
    """Fit the ground to the points that photos matched, and keep only those low parts that they bear out."""
    region = region.with_ground_through(matched)
    if region.ground is None:
        return region
    ground, region = region.ground, _without_strays(region, region.ground, matched)
    if region.crop is None and (level := _slab_height(region, ground)):
        ground = ground - (0, 0, 0, level)
        region = _without_strays(replace(region, ground=ground), ground, matched).with_ground_through(matched)
    return region


def _without_strays(region: Region, ground: Float[ndarray, "4"], matched: Positions) -> Region:
    heights, clearance = heights_above(ground, region.points), region.clearance
    low = _LOW * heights.max()
    raised = matched[heights_above(ground, matched) > clearance]
    borne_out = np.isfinite(KDTree(raised).query(region.points, distance_upper_bound=clearance / 3)[0])
    kept = (heights >= low) | (borne_out & (heights > clearance))
    parts = connected_parts(region.points[kept], clearance / 2)
    footprint = region.points[kept][np.isin(parts, parts[heights[kept] >= low]), :2]
    hull = footprint[ConvexHull(footprint, qhull_options="QJ").vertices]
    # Within that, a low part is the subject's even if it is too plain or glossy to match.
    within = Delaunay(hull, qhull_options="QJ").find_simplex(region.points[:, :2]) >= 0
    return replace(region, points=region.points[(heights >= low) | (within & (heights > clearance))])


def _slab_height(region: Region, ground: Float[ndarray, "4"]) -> float:
    """Return the height of a low, flat top that spreads well beyond the rest, or 0 if there is none."""
    heights = heights_above(ground, region.points)
    cells = np.floor(region.points[:, :2] / region.clearance * 2).astype(np.int64) @ [1, 2**20]
    columns = np.unique(cells, return_inverse=True)[1]
    tops = np.zeros(columns.max() + 1)
    np.maximum.at(tops, columns, heights)
    if not (is_low := tops < _HIGHEST_SLAB * tops.max()).any():
        return 0.0
    level, play = np.median(tops[is_low]), region.clearance / 2
    if (np.abs(tops - level) < play).sum() < _LEAST_SLAB * (tops >= level + play).sum():
        return 0.0
    return float(np.median(heights[np.abs(tops[columns] - level) < play]))
