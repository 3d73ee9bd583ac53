"""Roughly where the subject is, so that a view can be framed on it. It takes a second, and needs no photos."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import resized

Outline = Float[np.ndarray, "corners 3"]

_PHOTOS, _SIDE = 16, 240
_DIRECTIONS = np.random.default_rng(0).normal(size=(256, 3))
# Where no ground was found, what the subject stands on is told from it by the photos that cut it off.
_FRAMED_BY = 0.85


def outline_of(points: Float[np.ndarray, "n 3"]) -> Outline:
    """Keep the points that lie furthest out in some direction."""
    return points[np.unique([(points @ direction).argmax() for direction in _DIRECTIONS.astype(points.dtype)])]


def subject_outline(scene: Scene) -> Outline | None:
    """Find the outline of what the photos circle, if they circle anything."""
    if scene.kind in ("walk", "above"):
        return None
    # Imported here so that files of splats do not wait for OpenCV.
    from fsnerf_plugin.surface.ground import heights_above
    from fsnerf_plugin.surface.observations import observe, spread_photos
    from fsnerf_plugin.surface.region import find_region, share_of_photos, where_to_look

    cameras = []
    for index in evenly_spread(len(scene.cameras), _PHOTOS):
        camera = scene.cameras[index]
        factor = min(_SIDE / max(camera.width, camera.height), scene.drawable.enlargement)
        cameras.append(resized(camera, *(max(round(factor * side), 1) for side in (camera.width, camera.height))))
    views = spread_photos(replace(scene, cameras=cameras), None)
    try:
        # This refuses photos that circle nothing, before the slower search.
        where_to_look(views, None, None)
        observations = observe(scene.drawable, views)
        region = find_region(observations)
    except FsnerfError:
        return None
    if region.ground is not None:
        # Photos from above miss a subject's foot, so its lowest points are carried down to the ground.
        heights = heights_above(region.ground, region.points)
        is_low = heights <= np.quantile(heights, 0.05)
        foot = region.points[is_low] - heights[is_low, None] * region.ground[:3]
        return outline_of(np.concatenate([region.points, foot]))
    shares = share_of_photos(region.points, observations, of_those_in_view=False)
    return outline_of(region.points[shares >= _FRAMED_BY * shares.max()])
