"""What lies under a click or a rectangle. Rays and results are in the run's world, even if the scene is levelled."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.fitting import plane_through
from fsnerf_plugin.runs.edits import Erase, Point
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import pinhole_at, pixel_rays

Vector = Float[ndarray, "3"]

# In pixels of the photos: a point's depth is the median over a square with this side.
_PATCH = 3
# The floor is looked for in a picture with this side, which takes in 90 degrees.
_FLOOR_SIDE = 241
# As shares of the distance to the click: how far around it the plane is fitted, in turn, and how rough a floor may be.
_FLOOR_REACHES, _FLOOR_ROUGHNESS = (0.04, 0.06, 0.1, 0.15, 0.25, 0.4, 0.6), 0.012
# What floats is nearer than this share of the way to most of what surrounds the rectangle.
_IN_FRONT, _MOST_AROUND = 0.93, 0.8
_POINTS_A_SIDE = 6


def surface_point(scene: Scene, eye: Vector, direction: Vector) -> Point:
    direction = direction / np.linalg.norm(direction)
    if not np.isfinite(distance := _distance(scene, eye, direction)):
        raise FsnerfError("there is no surface at that place. Choose one on the scene.")
    return _point(eye + distance * direction)


def floor_up(scene: Scene, eye: Vector, direction: Vector) -> Point:
    """Fit a plane to the surface around the point, and widen it for as long as it stays on that plane."""
    point = np.array(surface_point(scene, eye, direction))
    depths, steps = _depths_around(scene, eye, direction, _FLOOR_SIDE / 2, _FLOOR_SIDE)
    points = eye + steps[np.isfinite(depths)] * depths[np.isfinite(depths), None]
    unit, plane = np.linalg.norm(point - eye), None
    apart = np.linalg.norm(points - point, axis=1) / unit
    for reach in np.repeat(_FLOOR_REACHES, 2):
        near = apart < reach
        if plane is not None:
            near &= np.abs(points @ plane[:3] + plane[3]) < _FLOOR_ROUGHNESS * unit
        if near.sum() >= 10:
            plane = plane_through(points[near], -direction)
    if plane is None:
        raise FsnerfError("there is too little surface at that place to level by. Choose a wide, flat one.")
    return _point(plane[:3])


def erasure(scene: Scene, eye: Vector, edges: Float[ndarray, "4 3"], floating: bool) -> Erase:
    """Describe what lies between the four rays, right through or only in front of its surroundings."""
    edges = edges / np.linalg.norm(edges, axis=1, keepdims=True)
    ahead = edges.sum(axis=0) / np.linalg.norm(edges.sum(axis=0))
    edges, depth = edges / (edges @ ahead)[:, None], 1.0
    if floating:
        shares = np.linspace(0, 1, _POINTS_A_SIDE, endpoint=False)[:, None, None]
        rim = (edges + shares * (np.roll(edges, 1, axis=0) - edges)).reshape(-1, 3)
        depths = [_distance(scene, eye, step / np.linalg.norm(step)) / np.linalg.norm(step) for step in rim]
        depth = _IN_FRONT * np.quantile(depths, 1 - _MOST_AROUND, method="lower")
    corners: Any = eye + edges * (depth if np.isfinite(depth) else 1.0)
    return Erase(eye=_point(eye), corners=corners.tolist(), endless=not (floating and np.isfinite(depth)))


def _point(vector: Vector) -> Point:
    x, y, z = vector.tolist()
    return x, y, z


def _distance(scene: Scene, eye: Vector, direction: Vector) -> float:
    focal = float(np.median([camera.intrinsics[0, 0] for camera in scene.cameras]))
    depths = _depths_around(scene, eye, direction, focal, _PATCH)[0]
    return float(np.quantile(depths[np.isfinite(depths)], 0.5, method="lower")) if np.isfinite(depths).any() else np.inf


def _depths_around(
    scene: Scene, eye: Vector, direction: Vector, focal: float, side: int
) -> tuple[Float[ndarray, "side side"], Float[ndarray, "side side 3"]]:
    """Look along the ray. Return each pixel's depth, and its step in the world for each unit of depth."""
    axes = Rotation.align_vectors([direction], [(0, 0, -1)])[0].as_matrix()
    pose = torch.from_numpy(np.column_stack([axes, eye])).float()
    camera = pinhole_at(pose, focal, focal, side / 2, side / 2, side, side)
    return scene.drawable.surface_depth(scene.placed(camera)).numpy(), pixel_rays(camera)[1].double().numpy()
