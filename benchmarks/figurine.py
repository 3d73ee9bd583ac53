"""A generated object on a table in a hall, photographed from all sides. Its true surface is known exactly."""

import json
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from PIL import Image

from fsnerf_plugin.cli.demo_scene import Ball, Block, Paint, Surfaces, demo_focal_length, demo_photo

Points = Float[ndarray, "n 3"]

# Two legs on a plinth, with a gap between them, under a body with a head and a nose.
FIGURINE: Surfaces = [
    (Block((0, 0, 0.08), (0.42, 0.3, 0.08), 20), Paint((0.08, 0.42, 0.20), (0.75, 0.95, 0.40), 22)),
    (Block((-0.22, -0.08, 0.33), (0.08, 0.1, 0.19), 20), Paint((0.10, 0.20, 0.70), (0.55, 0.85, 1.0), 22)),
    (Block((0.22, 0.08, 0.33), (0.08, 0.1, 0.19), 20), Paint((0.10, 0.20, 0.70), (0.55, 0.85, 1.0), 22)),
    (Block((0, 0, 0.62), (0.34, 0.16, 0.12), 20), Paint((0.45, 0.15, 0.60), (1.0, 0.72, 0.88), 22)),
    (Ball((0, 0, 0.92), 0.28), Paint((0.80, 0.10, 0.08), (1.0, 0.82, 0.25), 22)),
    (Ball((0.09, -0.25, 0.97), 0.09), Paint((0.0, 0.45, 0.48), (0.90, 1.0, 0.95), 30)),
]
SIZE = 1.2
"""Its longest side, which is its height."""
_BLANK = Paint((0.85, 0.85, 0.8), (0.85, 0.85, 0.8), 0.02)
HALL: Surfaces = [
    (Block((0, 0, -0.1), (1.3, 1.3, 0.1)), Paint((0.52, 0.36, 0.24), (0.98, 0.90, 0.74), 9)),
    (Block((0, 0, -2.5), (30, 30, 1)), Paint((0.25, 0.25, 0.3), (0.8, 0.8, 0.75), 1.6)),
    (Block((0, 8, 0), (30, 1, 30)), Paint((0.1, 0.3, 0.5), (0.8, 0.9, 0.9), 1)),
    (Block((8, 0, 0), (1, 30, 30)), Paint((0.5, 0.2, 0.1), (0.9, 0.8, 0.5), 1)),
    (Block((0, -8, 0), (30, 1, 30)), _BLANK),
    (Block((-8, 0, 0), (1, 30, 30)), _BLANK),
]


def poses_around(count: int) -> Float[ndarray, "photos 4 4"]:
    """As a hand holds a phone: now higher, now nearer. OpenGL axes, in a world with +z up."""
    poses = np.tile(np.eye(4), (count, 1, 1))
    for index, pose in enumerate(poses):
        azimuth, elevation = 2 * np.pi * index / count, np.radians(24 + 16 * np.sin(2.4 * index))
        back = np.array([np.sin(azimuth), -np.cos(azimuth), np.tan(elevation)]) * np.cos(elevation)
        right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
        position = np.array([0, 0, 0.52]) + (2.5 + 0.15 * np.cos(1.7 * index)) * back
        pose[:3] = np.stack([right, np.cross(back, right), back, position], axis=1)
    return poses


def write_figurine_capture(folder: Path, count: int = 24, width: int = 640) -> Path:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    frames, height = [], width * 3 // 4
    for index, pose in enumerate(poses_around(count)):
        frames.append({"file_path": f"images/{index:02d}.png", "transform_matrix": pose.tolist()})
        Image.fromarray(demo_photo(pose, width, height, HALL, FIGURINE)).save(folder / frames[-1]["file_path"])
    camera = {"fl_x": demo_focal_length(width), "w": width, "h": height}
    (folder / "transforms.json").write_text(json.dumps(camera | {"frames": frames}))
    return folder


def true_surface(points_per_area: float) -> Points:
    """Evenly scattered over the whole of it, with the underside."""
    rng, parts = np.random.default_rng(0), []
    for shape, _ in FIGURINE:
        points = _scattered_on(shape, points_per_area, rng)
        parts.append(points[~np.any([_holds(other, points) for other, _ in FIGURINE if other != shape], axis=0)])
    return np.concatenate(parts)


def photos_that_see(points: Points, count: int) -> Float[ndarray, " n"]:
    """How many of `count` photos show each point of the true surface. All have the whole figurine in their frame."""
    seen = np.zeros(len(points))
    for pose in poses_around(count):
        offsets = (points - pose[:3, 3]).T
        distances = np.linalg.norm(offsets, axis=0)
        hits = np.min([shape.distance(pose[:3, 3:], offsets / distances) for shape, _ in FIGURINE], axis=0)
        seen += hits > distances - 1e-4
    return seen


def _scattered_on(shape: Ball | Block, points_per_area: float, rng: np.random.Generator) -> Points:
    if isinstance(shape, Ball):
        directions = rng.normal(size=(round(4 * np.pi * shape.radius**2 * points_per_area), 3))
        return shape.centre + shape.radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    half, faces = np.array(shape.half_sides), []
    for axis in range(3):
        faces.append(rng.uniform(-1, 1, (round(8 * half.prod() / half[axis] * points_per_area), 3)))
        faces[-1][:, axis] = np.sign(faces[-1][:, axis])
    return shape.centre + (np.concatenate(faces) * half) @ shape.axes


def _holds(shape: Ball | Block, points: Points) -> Bool[ndarray, " n"]:
    if isinstance(shape, Ball):
        return np.linalg.norm(points - shape.centre, axis=1) < shape.radius
    return (np.abs((points - shape.centre) @ shape.axes.T) < shape.half_sides).all(axis=1)
