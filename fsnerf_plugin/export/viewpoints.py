"""Where the training photos were taken from, in the terms of a camera that orbits what it looks at."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras

from fsnerf_plugin.export.run import FinishedRun
from fsnerf_plugin.scene.model import SceneModel
from fsnerf_plugin.training.comparison import evenly_spread

Vector = Float[np.ndarray, "3"]

_MOST_VIEWPOINTS = 100
_WIDEST_GAP_IN_A_TURN = math.radians(115)
_AIMED_WITHIN = math.radians(30)
# A photo that leans further is stored on its side, or its horizon means nothing.
_MOST_ROLL = math.radians(45)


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
        """The same camera, with its pivot moved along its axis."""
        return replace(self, distance=distance, pivot=tuple((self.position + distance * self.forward).tolist()))

    def resized(self, factor: float) -> "Viewpoint":
        """Sides are made even, as video needs them."""
        width, height = (2 * max(round(factor * side / 2), 1) for side in (self.width, self.height))
        cx, cy = self.cx * width / self.width, self.cy * height / self.height
        return replace(self, fx=factor * self.fx, fy=factor * self.fy, cx=cx, cy=cy, width=width, height=height)

    def camera(self) -> Cameras:
        level_right, level_down = _level_axes(self.forward, self.yaw)
        right = math.cos(self.roll) * level_right + math.sin(self.roll) * level_down
        pose = np.column_stack([right, np.cross(right, self.forward), -self.forward, self.position])
        lens = float(self.fx), float(self.fy), float(self.cx), float(self.cy)
        return Cameras(torch.from_numpy(pose).float()[None], *lens, width=self.width, height=self.height)


@dataclass(frozen=True)
class Tour:
    viewpoints: list[Viewpoint]
    opening: int
    """The index of the one to show first."""
    walks_around: bool
    """Whether the photos look at one subject from all sides."""


def tour_of(run: FinishedRun) -> Tour:
    dataset = run.pipeline.datamanager.train_dataset
    chosen = evenly_spread(len(dataset), _MOST_VIEWPOINTS)
    viewpoints = [viewpoint_of(dataset.cameras[i], dataset.image_filenames[i].name) for i in chosen]
    return plan_tour(viewpoints, partial(_surface_depth, run.model))


def viewpoint_of(camera: Cameras, name: str) -> Viewpoint:
    """With its pivot 1 ahead."""
    right, _, back, position = camera.camera_to_worlds.reshape(3, 4).double().cpu().numpy().T
    forward = -back / np.linalg.norm(back)
    yaw, pitch = math.atan2(forward[0], forward[1]), math.atan2(forward[2], math.hypot(*forward[:2]))
    level_right, level_down = _level_axes(forward, yaw)
    roll = math.atan2(right @ level_down, right @ level_right)
    fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    width, height = int(camera.width), int(camera.height)
    return Viewpoint(name, tuple((position + forward).tolist()), 1.0, yaw, pitch, roll, fx, fy, cx, cy, width, height)


def plan_tour(viewpoints: Sequence[Viewpoint], surface_depth: Callable[[Viewpoint], float]) -> Tour:
    """Pivots go to the middle of a subject that was walked around, and otherwise onto what each photo shows."""
    positions, forwards = np.array([v.position for v in viewpoints]), np.array([v.forward for v in viewpoints])
    crossing = where_axes_cross(positions, forwards)
    depths = ((crossing - positions) * forwards).sum(axis=1)
    aimed = depths > math.cos(_AIMED_WITHIN) * np.linalg.norm(crossing - positions, axis=1) + 1e-3
    gap = widest_gap(np.array([v.yaw for v in viewpoints]))
    walks_around = bool(aimed.mean() >= 0.7 and gap < _WIDEST_GAP_IN_A_TURN)
    placed = [
        viewpoint.with_distance(float(depth) if walks_around and is_aimed else surface_depth(viewpoint))
        for viewpoint, depth, is_aimed in zip(viewpoints, depths, aimed)
    ]
    return Tour([_stood_up(viewpoint) for viewpoint in placed], _best_supported(placed), walks_around)


def where_axes_cross(positions: Float[np.ndarray, "n 3"], forwards: Float[np.ndarray, "n 3"]) -> Vector:
    """The point nearest to all the cameras' axes, by least squares."""
    across = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    return np.linalg.lstsq(across.sum(axis=0), np.einsum("nij,nj->i", across, positions), rcond=None)[0]


def widest_gap(angles: Float[np.ndarray, " n"]) -> float:
    """Between neighbours around a circle."""
    return float(np.diff(np.sort(angles), append=angles.min() + 2 * math.pi).max())


def _level_axes(forward: Vector, yaw: float) -> tuple[Vector, Vector]:
    right = np.array([math.cos(yaw), -math.sin(yaw), 0.0])
    return right, np.cross(forward, right)


def _stood_up(view: Viewpoint) -> Viewpoint:
    if abs(view.roll) <= _MOST_ROLL:
        return view
    if abs(view.roll) < math.pi - _MOST_ROLL:
        view = replace(view, fx=view.fy, fy=view.fx, width=view.height, height=view.width)
    return replace(view, roll=0.0, cx=view.width / 2, cy=view.height / 2)


def _surface_depth(model: SceneModel, viewpoint: Viewpoint) -> float:
    """Of the middle third of the picture."""
    width, height = viewpoint.width // 3 + 1, viewpoint.height // 3 + 1
    middle = replace(viewpoint, cx=width / 2, cy=height / 2, width=width, height=height)
    outputs = model.get_outputs_for_camera(middle.camera().to(model.device))
    depths = outputs["depth"][outputs["accumulation"] > 0.5]
    return float(depths.median()) if len(depths) else max(float(np.linalg.norm(viewpoint.position)), 1.0)


def _best_supported(viewpoints: Sequence[Viewpoint]) -> int:
    """A scene looks best among many photos. Of those, prefer one that is level and is no close-up."""
    positions, forwards = np.array([v.position for v in viewpoints]), np.array([v.forward for v in viewpoints])
    distances, pitches, rolls = np.array([(v.distance, v.pitch, v.roll) for v in viewpoints]).T
    apart = np.linalg.norm(positions[:, None] - positions, axis=2) / np.median(distances)
    support = (np.exp(-(apart**2)) * (forwards @ forwards.T).clip(min=0)).sum(axis=1)
    level = np.cos(pitches) / (1 + (rolls / math.radians(15)) ** 2)
    return int((support * level * (distances / np.median(distances)).clip(max=1)).argmax())
