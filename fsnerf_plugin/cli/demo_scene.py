"""A small still life, ray-traced in numpy. It shares no code with our renderers, so it can judge them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from PIL import Image
from scipy.ndimage import map_coordinates

FIELD_OF_VIEW = np.radians(48)
ARC = np.radians(50)
LOOK_AT = np.array([0.0, 0.0, 0.35])
CAMERA_DISTANCE = 3.3
SAMPLES_PER_SIDE = 2
TO_LIGHT = np.array([-0.45, -0.5, 0.74], np.float32)

# RandomState's stream is frozen, so the scene is the same under every numpy.
_NOISE = np.random.RandomState(7).rand(32, 32, 32).astype(np.float32)

# One row per axis: numpy is several times faster on long rows than on triples.
Vectors = Float[ndarray, "3 rays"]
Values = Float[ndarray, "rays"]
Triple = tuple[float, float, float]


def _column(values: Triple) -> Float[ndarray, "3 1"]:
    return np.array(values, np.float32)[:, None]


@dataclass(frozen=True)
class Ball:
    centre: Triple
    radius: float

    def distance(self, origins: Vectors, directions: Vectors) -> Values:
        offsets = origins - _column(self.centre)
        along = -(offsets * directions).sum(0)
        half_chord_squared = along**2 - (offsets**2).sum(0) + self.radius**2
        entry = along - np.sqrt(np.abs(half_chord_squared))
        return np.where((half_chord_squared > 0) & (entry > 0), entry, np.inf)

    def normals(self, points: Vectors) -> Vectors:
        return (points - _column(self.centre)) / self.radius


@dataclass(frozen=True)
class Block:
    centre: Triple
    half_sides: Triple
    turn_degrees: float = 0.0

    @property
    def axes(self) -> Float[ndarray, "3 3"]:
        cos, sin = np.cos(np.radians(self.turn_degrees)), np.sin(np.radians(self.turn_degrees))
        return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], np.float32)

    def distance(self, origins: Vectors, directions: Vectors) -> Values:
        inverse = 1 / (self.axes @ directions + 1e-12)
        middle = -(self.axes @ (origins - _column(self.centre))) * inverse
        half_width = _column(self.half_sides) * np.abs(inverse)
        entry, leave = (middle - half_width).max(0), (middle + half_width).min(0)
        return np.where((entry < leave) & (entry > 0), entry, np.inf)

    def normals(self, points: Vectors) -> Vectors:
        local = self.axes @ (points - _column(self.centre))
        beyond = np.abs(local) - _column(self.half_sides)
        return self.axes.T @ (np.sign(local) * (beyond == beyond.max(0)))


@dataclass(frozen=True)
class Paint:
    """Two colours swirled together and broken into chips of differing brightness."""

    dark: Triple
    light: Triple
    chips_per_unit: float

    def colours(self, points: Vectors) -> Vectors:
        cells = points * self.chips_per_unit + 64.37
        swirl, warp = _noise(cells * 0.45), _noise(cells * 0.9 + 11)
        chip = np.floor(cells + 1.2 * np.stack([swirl, warp, swirl - warp])).astype(int) % len(_NOISE)
        blend = np.clip(1.5 * swirl + 0.7 * _NOISE[chip[0], chip[1], chip[2]] - 0.6, 0, 1)
        brightness = 0.62 + 0.28 * _NOISE[chip[2], chip[0], chip[1]] + 0.25 * _noise(cells * 2.3 + 5)
        return (_column(self.dark) * (1 - blend) + _column(self.light) * blend) * brightness


Surfaces = list[tuple[Ball | Block, Paint]]

_PLASTER = Paint((0.30, 0.50, 0.62), (0.86, 0.92, 0.90), 4.5)
_OBJECTS: Surfaces = [
    (Ball((-0.05, 0.1, 0.45), 0.45), Paint((0.80, 0.10, 0.08), (1.0, 0.82, 0.25), 9)),
    (Block((-0.85, 0.35, 0.45), (0.22, 0.22, 0.45), 30), Paint((0.10, 0.20, 0.70), (0.55, 0.85, 1.0), 9)),
    (Block((0.78, 0.05, 0.22), (0.28, 0.28, 0.22), -25), Paint((0.08, 0.42, 0.20), (0.75, 0.95, 0.40), 9)),
    (Ball((0.78, 0.05, 0.64), 0.2), Paint((0.45, 0.15, 0.60), (1.0, 0.72, 0.88), 12)),
    (Ball((-0.5, -0.6, 0.18), 0.18), Paint((0.0, 0.45, 0.48), (0.90, 1.0, 0.95), 13)),
    (Block((0.3, -0.65, 0.1), (0.16, 0.11, 0.1), 40), Paint((0.90, 0.38, 0.05), (1.0, 0.95, 0.75), 13)),
]
_ROOM: Surfaces = [
    (Block((0, 0, -1), (30, 30, 1)), Paint((0.52, 0.36, 0.24), (0.98, 0.90, 0.74), 6)),
    (Block((0, 2.3, 0), (30, 1, 30)), _PLASTER),
    (Block((-3.3, 0, 0), (1, 30, 30)), _PLASTER),
    (Block((3.3, 0, 0), (1, 30, 30)), _PLASTER),
]


def _noise(points: Vectors) -> Values:
    return map_coordinates(_NOISE, points % (len(_NOISE) - 1), order=1)


def demo_focal_length(width: int) -> float:
    return float(width / 2 / np.tan(FIELD_OF_VIEW / 2))


def demo_poses(num_photos: int) -> Float[ndarray, "photos 4 4"]:
    """Camera-to-world matrices from left to right, with OpenGL axes in a world whose +z is up."""
    poses = np.tile(np.eye(4), (num_photos, 1, 1))
    for pose, along in zip(poses, np.linspace(-0.5, 0.5, num_photos)):
        azimuth, elevation = ARC * along, np.radians(21 + 4 * np.sin(11 * along))
        back = np.array([np.sin(azimuth), -np.cos(azimuth), np.tan(elevation)]) * np.cos(elevation)
        right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
        pose[:3] = np.stack([right, np.cross(back, right), back, LOOK_AT + CAMERA_DISTANCE * back], axis=1)
    return poses


def _pixel_directions(width: int, height: int) -> Vectors:
    x, y = np.meshgrid(np.arange(width) + 0.5 - width / 2, np.arange(height) + 0.5 - height / 2)
    directions = np.stack([x.ravel(), -y.ravel(), np.full(x.size, -demo_focal_length(width))])
    return (directions / np.linalg.norm(directions, axis=0)).astype(np.float32)


def demo_colours(
    origin: Float[ndarray, "3"], directions: Vectors, room: Surfaces = _ROOM, objects: Surfaces = _OBJECTS
) -> Vectors:
    """What is seen from `origin` along unit directions in the world, from 0 to 1."""
    origins, directions = origin.astype(np.float32)[:, None], directions.astype(np.float32)
    distances = np.stack([shape.distance(origins, directions) for shape, _ in objects + room])
    nearest, points = distances.argmin(0), origins + directions * distances.min(0)
    colours, normals = np.empty_like(points), np.empty_like(points)
    for index, (shape, paint) in enumerate(objects + room):
        hits = np.flatnonzero(nearest == index)
        on_surface = points.take(hits, axis=1)
        colours[:, hits], normals[:, hits] = paint.colours(on_surface), shape.normals(on_surface)
    lifted = points + 1e-3 * normals
    lit = np.all([np.isinf(shape.distance(lifted, TO_LIGHT[:, None])) for shape, _ in objects], axis=0)
    light = 0.58 + 0.1 * normals[2] + 0.5 * lit * np.maximum(TO_LIGHT @ normals, 0)
    return np.clip(colours * light, 0, 1)


def demo_photo(
    pose: Float[ndarray, "4 4"], width: int, height: int, room: Surfaces = _ROOM, objects: Surfaces = _OBJECTS
) -> UInt8[ndarray, "height width 3"]:
    directions = pose[:3, :3] @ _pixel_directions(width * SAMPLES_PER_SIDE, height * SAMPLES_PER_SIDE)
    colours = demo_colours(pose[:3, 3], directions, room, objects)
    samples = colours.reshape(3, height, SAMPLES_PER_SIDE, width, SAMPLES_PER_SIDE)
    return np.round(255 * samples.mean((2, 4))).astype(np.uint8).transpose(1, 2, 0).copy()


def demo_depth(
    pose: Float[ndarray, "4 4"], width: int, height: int, room: Surfaces = _ROOM, objects: Surfaces = _OBJECTS
) -> Float[ndarray, "height width"]:
    """True camera z at each pixel's centre, in the capture's units: multiply by `dataparser_scale` for a run's."""
    local = _pixel_directions(width, height)
    distances = np.min([shape.distance(pose[:3, 3:], pose[:3, :3] @ local) for shape, _ in objects + room], axis=0)
    return (distances * -local[2]).reshape(height, width).astype(np.float32)


def write_demo_capture(folder: Path, num_photos: int = 10, width: int = 160, height: int = 120) -> None:
    """Write `transforms.json` and `images/`. Photo i is taken from `demo_poses(num_photos)[i]`."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    frames = []
    for index, pose in enumerate(demo_poses(num_photos)):
        name = f"images/{index:03d}.png"
        Image.fromarray(demo_photo(pose, width, height)).save(folder / name)
        frames.append({"file_path": name, "transform_matrix": pose.tolist()})
    focal = demo_focal_length(width)
    camera = {"fl_x": focal, "fl_y": focal, "cx": width / 2, "cy": height / 2, "w": width, "h": height}
    (folder / "transforms.json").write_text(json.dumps({**camera, "frames": frames}, indent=2), encoding="utf-8")
