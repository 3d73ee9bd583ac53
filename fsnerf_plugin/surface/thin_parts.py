"""Pipes, handles and leaves, which fusion blurs away."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool
from numpy import ndarray
from scipy import ndimage
from scipy.spatial import KDTree

from fsnerf_plugin.surface.fusion import Solid, Volume
from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.observations import Observation
from fsnerf_plugin.surface.region import Positions, Region

# In cells: what reaches this far out of the solid is a thin part, and no mere roughness.
THIN_REACH = 6
_FEWEST_THIN = 10
# The share of the photos that must show such a point, and how many may contradict it for each that does.
_LEAST_BESIDE, _MOST_CLEARED = 0.5, 0.2


def with_thin_parts(solid: Solid, region: Region, observations: Sequence[Observation], softness: float) -> Volume:
    """Add to the solid's field what the model has beside it, and the photos have within their outlines."""
    grid, gaps = solid.grid, solid.distances(region.points) / solid.grid.cell
    apart = (gaps > 0) & np.isfinite(gaps)
    is_thin = apart & (gaps > THIN_REACH * softness)
    if is_thin.sum() >= _FEWEST_THIN:
        is_thin[is_thin] = _borne_out(region.points[is_thin], solid.surface(), observations)
    if is_thin.sum() < _FEWEST_THIN:
        return solid.field
    tips, reach = KDTree(region.points[is_thin]), THIN_REACH * softness * grid.cell
    spacing = float(np.clip(np.median(tips.query(tips.data, 2)[0][:, 1]), grid.cell, 4 * grid.cell))
    # The points between those and the solid join the two.
    places = grid.places(region.points[apart & np.isfinite(tips.query(region.points, distance_upper_bound=reach)[0])])
    counts = np.histogramdd(places + 0.5, grid.shape, [(0, side) for side in grid.shape])[0].astype(np.float32)
    sigma = spacing / grid.cell
    # A lone point blurs to 1 at its centre.
    density = ndimage.gaussian_filter(counts, sigma, truncate=3) * (2 * np.pi * sigma**2) ** 1.5
    return np.where(density > 0.1, np.minimum(solid.field, 0.5 * (1 - density).clip(min=-1)), solid.field)


def _borne_out(points: Positions, mesh: Mesh, observations: Sequence[Observation]) -> Bool[ndarray, " n"]:
    """Judge each point by the photos that have it beside the mesh. Before it, a floater is within the outline too."""
    shown, cleared = np.zeros((2, len(points)))
    for one in observations:
        if one.clear is not None:
            seen, clear = one.drawn.view.project(points), one.photo.project(points).look_up(one.clear)
            beside = seen.inside & seen.look_up(np.isinf(mesh.depths(one.drawn.view)))
            shown, cleared = shown + (beside & ~clear), cleared + (beside & clear)
    return (shown > _LEAST_BESIDE * len(observations)) & (cleared < _MOST_CLEARED * shown)
