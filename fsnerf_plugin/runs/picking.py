"""What lies under a click or a rectangle. Rays and results are in the run's world, even if the scene is levelled."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.fitting import plane_through
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.edits import Erase, Point
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import pinhole_at, pixel_rays

Vector = Float[ndarray, "3"]

# In pixels of the photos: a point's depth is the median over a square with this side.
_PATCH = 3
# The floor is looked for in a picture with this side, which takes in 90 degrees.
_FLOOR_SIDE = 241
# As shares of the distance to the click: how far around it the plane is fitted, and how rough a floor may be.
_FLOOR_REACH, _FLOOR_ROUGHNESS = 0.7, 0.012
_FLOOR_TRIALS, _FEWEST_FLOOR_POINTS = 400, 30
# What floats is nearer than this share of the way to most of what surrounds the rectangle.
_IN_FRONT, _MOST_AROUND = 0.93, 0.8
_POINTS_A_SIDE = 6
# The shares of photos that have in their frame a floater before the subject, at most, and the subject, at least.
_FEW_PHOTOS, _MOST_PHOTOS = 0.5, 0.7


def surface_point(scene: Scene, eye: Vector, direction: Vector) -> Point:
    direction = direction / np.linalg.norm(direction)
    if not np.isfinite(distance := _distance(scene, eye, direction)):
        raise FsnerfError("there is no surface at that place. Choose one on the scene.")
    return _point(eye + distance * direction)


def floor_up(scene: Scene, eye: Vector, direction: Vector) -> Point:
    """Find by RANSAC the plane that most of the surface lies on. What is near the clicked point counts most."""
    point = np.array(surface_point(scene, eye, direction))
    camera = _looking_along(eye, direction, _FLOOR_SIDE / 2, _FLOOR_SIDE)
    depths, steps = scene.drawable.surface_depth(scene.placed(camera)).numpy(), pixel_rays(camera)[1].numpy()
    points = eye + steps[np.isfinite(depths)] * depths[np.isfinite(depths), None]
    # From here on, the click is at the origin and the eye is 1 away.
    points = (points - point) / np.linalg.norm(point - eye)
    points = points[np.linalg.norm(points, axis=1) < _FLOOR_REACH]
    if len(points) < _FEWEST_FLOOR_POINTS:
        raise FsnerfError("there is too little surface at that place to level by. Choose a wide, flat one.")
    rng, weights = np.random.default_rng(0), 1 / (np.linalg.norm(points, axis=1) + 0.1)
    samples = rng.choice(points, (_FLOOR_TRIALS, 3), p=weights**3 / (weights**3).sum())

    def support(plane: Float[ndarray, "4"]) -> Float[ndarray, " n"]:
        closeness = 1 - np.abs(points @ plane[:3] + plane[3]) / _FLOOR_ROUGHNESS
        return weights * closeness.clip(min=0)

    plane = max((plane_through(sample, -direction) for sample in samples), key=lambda one: support(one).sum())
    for _ in range(5):
        if (on_it := support(plane) > 0).sum() >= 3:
            plane = plane_through(points[on_it], -direction)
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
    camera = scene.placed(_looking_along(eye, direction, focal, _PATCH))
    first = scene.drawable.clicked_depth(camera, 0.0)
    if scene.kind != "around" or not np.isfinite(first):
        return first

    def framed(distances: Float[ndarray, " n"]) -> Float[ndarray, " n"]:
        return _share_in_frame(scene, (eye + distances[:, None] * direction) @ scene.turn.T)

    # Before a plain backdrop, training hides a subject's ragged outline behind floaters of the backdrop's colour.
    onwards = first + np.linspace(0, np.linalg.norm(eye) + 1, 200)
    if (shares := framed(onwards))[0] > _FEW_PHOTOS or shares.max() < _MOST_PHOTOS:
        return first
    second = scene.drawable.clicked_depth(camera, onwards[(shares >= _MOST_PHOTOS).argmax()])
    return second if np.isfinite(second) and framed(np.array([second]))[0] >= _MOST_PHOTOS else first


def _share_in_frame(scene: Scene, points: Float[ndarray, "n 3"]) -> Float[ndarray, " n"]:
    counts = np.zeros(len(points))
    for camera in scene.cameras:
        x, y, z = (camera.intrinsics @ camera.viewmat[:3]).numpy() @ np.vstack([points.T, np.ones(len(points))])
        counts += (x > 0) & (x < camera.width * z) & (y > 0) & (y < camera.height * z)
    return counts / len(scene.cameras)


def _looking_along(eye: Vector, direction: Vector, focal: float, side: int) -> Pinhole:
    axes = Rotation.align_vectors([direction], [(0, 0, -1)])[0].as_matrix()
    return pinhole_at(
        torch.from_numpy(np.column_stack([axes, eye])).float(), focal, focal, side / 2, side / 2, side, side
    )
