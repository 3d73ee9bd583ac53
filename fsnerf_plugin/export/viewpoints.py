"""Where the training photos were taken from, in the terms of a camera that orbits what it looks at."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Float

from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.kinds import Kind, aimed_at
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import pinhole_at, to_pose

Vector = Float[np.ndarray, "3"]

_MOST_VIEWPOINTS = 100
# A photo that leans further is stored on its side, or its horizon means nothing.
_MOST_ROLL = math.radians(45)
_STRAIGHT_DOWN = math.radians(85)


@dataclass(frozen=True)
class Viewpoint:
    """A pinhole camera, `distance` before its `pivot`. Angles are in radians, and viewer/camera.js reads the same."""

    name: str
    pivot: tuple[float, ...]
    distance: float
    yaw: float
    """From +y towards +x."""
    pitch: float
    """Above the horizon."""
    roll: float
    """Clockwise, as seen from behind."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    @property
    def forward(self) -> Vector:
        level = math.cos(self.pitch)
        return np.array([level * math.sin(self.yaw), level * math.cos(self.yaw), math.sin(self.pitch)])

    @property
    def position(self) -> Vector:
        return np.array(self.pivot) - self.distance * self.forward

    def with_distance(self, distance: float) -> "Viewpoint":
        """Move the pivot along the camera's axis, and leave the camera where it is."""
        return replace(self, distance=distance, pivot=tuple((self.position + distance * self.forward).tolist()))

    def resized(self, factor: float) -> "Viewpoint":
        """Scale the picture, and make its sides even, as video needs them."""
        width, height = (2 * max(round(factor * side / 2), 1) for side in (self.width, self.height))
        cx, cy = self.cx * width / self.width, self.cy * height / self.height
        return replace(self, fx=factor * self.fx, fy=factor * self.fy, cx=cx, cy=cy, width=width, height=height)

    def camera(self) -> Pinhole:
        level_right, level_down = _level_axes(self.forward, self.yaw)
        right = math.cos(self.roll) * level_right + math.sin(self.roll) * level_down
        pose = np.column_stack([right, np.cross(right, self.forward), -self.forward, self.position])
        lens = float(self.fx), float(self.fy), float(self.cx), float(self.cy)
        return pinhole_at(torch.from_numpy(pose).float(), *lens, self.width, self.height)


@dataclass(frozen=True)
class Tour:
    viewpoints: list[Viewpoint]
    opening: int
    """The index of the one to show first."""
    kind: Kind


def tour_of(scene: Scene) -> Tour:
    chosen = evenly_spread(len(scene.cameras), _MOST_VIEWPOINTS)
    viewpoints = [viewpoint_of(scene.cameras[i], scene.photo_names[i]) for i in chosen]
    return plan_tour(viewpoints, partial(_surface_depth, scene), scene.kind)


def viewpoint_of(camera: Pinhole, name: str) -> Viewpoint:
    """Describe the camera with its pivot 1 ahead."""
    right, _, back, position = to_pose(camera.viewmat.double()).numpy().T
    forward = -back / np.linalg.norm(back)
    yaw, pitch = math.atan2(forward[0], forward[1]), math.atan2(forward[2], math.hypot(*forward[:2]))
    level_right, level_down = _level_axes(forward, yaw)
    roll = math.atan2(right @ level_down, right @ level_right)
    ((fx, _, cx), (_, fy, cy), _), width, height = camera.intrinsics.tolist(), camera.width, camera.height
    return Viewpoint(name, tuple((position + forward).tolist()), 1.0, yaw, pitch, roll, fx, fy, cx, cy, width, height)


def plan_tour(viewpoints: Sequence[Viewpoint], surface_depth: Callable[[Viewpoint], float], kind: Kind) -> Tour:
    """Put the pivots in the middle of a subject that was walked around, and otherwise on what each photo shows."""
    depths = aimed_at(np.array([v.position for v in viewpoints]), np.array([v.forward for v in viewpoints]))
    placed = [
        viewpoint.with_distance(float(depth) if kind == "around" and depth else surface_depth(viewpoint))
        for viewpoint, depth in zip(viewpoints, depths)
    ]
    # Seen from above, a photo has no horizon to stand on.
    shown = [_headed(view) if kind == "above" else _stood_up(view) for view in placed]
    return Tour(shown, 0 if kind == "walk" else _best_supported(shown if kind == "above" else placed), kind)


def _headed(view: Viewpoint) -> Viewpoint:
    """Turn the roll of a camera that looks straight down into a heading, which is nearly the same picture."""
    return replace(view, yaw=view.yaw + view.roll, roll=0.0) if view.pitch < -_STRAIGHT_DOWN else _stood_up(view)


def _level_axes(forward: Vector, yaw: float) -> tuple[Vector, Vector]:
    right = np.array([math.cos(yaw), -math.sin(yaw), 0.0])
    return right, np.cross(forward, right)


def _stood_up(view: Viewpoint) -> Viewpoint:
    if abs(view.roll) <= _MOST_ROLL:
        return view
    if abs(view.roll) < math.pi - _MOST_ROLL:
        view = replace(view, fx=view.fy, fy=view.fx, width=view.height, height=view.width)
    return replace(view, roll=0.0, cx=view.width / 2, cy=view.height / 2)


def _surface_depth(scene: Scene, viewpoint: Viewpoint) -> float:
    """Find the median depth in the middle third of the picture."""
    width, height = viewpoint.width // 3 + 1, viewpoint.height // 3 + 1
    middle = replace(viewpoint, cx=width / 2, cy=height / 2, width=width, height=height)
    render = scene.render(middle.camera())
    depths = render.z[render.accumulation > 0.5]
    return float(depths.median()) if len(depths) else max(float(np.linalg.norm(viewpoint.position)), 1.0)


def _best_supported(viewpoints: Sequence[Viewpoint]) -> int:
    """Choose a viewpoint among many photos, where a scene looks best, preferring one that is level and no close-up."""
    positions, forwards = np.array([v.position for v in viewpoints]), np.array([v.forward for v in viewpoints])
    distances, pitches, rolls = np.array([(v.distance, v.pitch, v.roll) for v in viewpoints]).T
    apart = np.linalg.norm(positions[:, None] - positions, axis=2) / np.median(distances)
    support = (np.exp(-(apart**2)) * (forwards @ forwards.T).clip(min=0)).sum(axis=1)
    level = np.maximum(np.cos(pitches), 0.1) / (1 + (rolls / math.radians(15)) ** 2)
    return int((support * level * (distances / np.median(distances)).clip(max=1)).argmax())
