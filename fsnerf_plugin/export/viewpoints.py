"""Where the training photos were taken from, in the terms of a camera that orbits what it looks at."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Float

from fsnerf_plugin.export.outline import Outline, subject_outline
from fsnerf_plugin.export.walk import FilmedPath, path_through
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.kinds import Kind, aimed_at
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import pinhole_at, to_pose

Vector = Float[np.ndarray, "3"]
Span = Float[np.ndarray, "2"]

_MOST_VIEWPOINTS = 100
# A photo that leans further is stored on its side, or its horizon means nothing.
_MOST_ROLL = math.radians(45)
_STRAIGHT_DOWN = math.radians(85)
# A subject takes at most this share of a picture's width and height, as in viewer/lens.js.
_MOST_FILL = 0.9
# The lens closes in on one that takes less than this, as far as the photo has detail for.
_LEAST_FILL, _MOST_ZOOM = 0.5, 2.0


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

    @property
    def field(self) -> tuple[float, float]:
        """The picture's width and height at a depth of 1."""
        return self.width / self.fx, self.height / self.fy

    def span(self, outline: Outline) -> Span:
        """Return the least field that holds the outline, all through a turn about the pivot."""
        x, y, z = (outline - self.pivot).T
        radii, turns = np.hypot(x, y), np.linspace(0, 2 * math.pi, 48)[:, None]
        across, away = radii * np.sin(turns), radii * np.cos(turns)
        sin, cos = math.sin(self.pitch), math.cos(self.pitch)
        depths = (self.distance + cos * away + sin * z).clip(min=0.1 * self.distance)
        return (2 * np.abs([across / depths, (sin * away - cos * z) / depths]).max(axis=(1, 2))).clip(min=1e-6)

    def looking_at(self, target: Vector) -> "Viewpoint":
        """Turn the camera where it stands, and level it."""
        x, y, z = offset = target - self.position
        yaw, pitch, distance = math.atan2(x, y), math.atan2(z, math.hypot(x, y)), float(np.linalg.norm(offset))
        turned = replace(self, pivot=tuple(target.tolist()), distance=distance, yaw=yaw, pitch=pitch, roll=0.0)
        return replace(turned, cx=self.width / 2, cy=self.height / 2)

    def in_frame(self, width: int, height: int, span: Span | None = None) -> "Viewpoint":
        """Fill a picture of another shape with this one's middle, or widen the lens until `span` fits."""
        factor = max(width / self.width, height / self.height)
        if span is not None:
            factor = min(factor, _MOST_FILL / float((span * [self.fx / width, self.fy / height]).max()))
        cx, cy = width / 2 + factor * (self.cx - self.width / 2), height / 2 + factor * (self.cy - self.height / 2)
        return replace(self, fx=factor * self.fx, fy=factor * self.fy, cx=cx, cy=cy, width=width, height=height)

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


@dataclass(frozen=True, eq=False)
class Tour:
    viewpoints: list[Viewpoint]
    """One for each photo, or for an even sample of many. If there is a subject, they are framed on it."""
    opening: int
    """The index of the one to show first."""
    kind: Kind
    subject: Outline | None = None
    path: FilmedPath | None = None
    """A walk has one."""

    def span(self, *views: Viewpoint) -> Span | None:
        """Return the least field that holds the subject in all these views, if there is a subject."""
        return None if self.subject is None else np.max([view.span(self.subject) for view in views], axis=0)


def tour_of(scene: Scene) -> Tour:
    viewpoints = [viewpoint_of(*photo) for photo in zip(scene.cameras, scene.photo_names)]
    return plan_tour(viewpoints, partial(_surface_depth, scene), scene.kind, subject_outline(scene))


def viewpoint_of(camera: Pinhole, name: str) -> Viewpoint:
    """Describe the camera with its pivot 1 ahead."""
    right, _, back, position = to_pose(camera.viewmat.double()).numpy().T
    forward = -back / np.linalg.norm(back)
    yaw, pitch = math.atan2(forward[0], forward[1]), math.atan2(forward[2], math.hypot(*forward[:2]))
    level_right, level_down = _level_axes(forward, yaw)
    roll = math.atan2(right @ level_down, right @ level_right)
    ((fx, _, cx), (_, fy, cy), _), width, height = camera.intrinsics.tolist(), camera.width, camera.height
    return Viewpoint(name, tuple((position + forward).tolist()), 1.0, yaw, pitch, roll, fx, fy, cx, cy, width, height)


def plan_tour(
    photos: Sequence[Viewpoint], surface_depth: Callable[[Viewpoint], float], kind: Kind, subject: Outline | None = None
) -> Tour:
    """Put the pivots in the middle of a subject that was walked around, and otherwise on what each photo shows."""
    viewpoints = [photos[index] for index in evenly_spread(len(photos), _MOST_VIEWPOINTS)]
    depths = aimed_at(np.array([v.position for v in viewpoints]), np.array([v.forward for v in viewpoints]))
    placed = [
        viewpoint.with_distance(float(depth) if kind == "around" and depth else surface_depth(viewpoint))
        for viewpoint, depth in zip(viewpoints, depths)
    ]
    # Seen from above, a photo has no horizon to stand on.
    shown = [_headed(view) if kind == "above" else _stood_up(view) for view in placed]
    if kind == "walk":
        poses = np.array([(*view.position, view.yaw, view.pitch) for view in photos])
        distance = float(np.median([view.distance for view in placed]))
        return Tour(shown, 0, kind, path=path_through(poses, distance, partial(_is_clear, surface_depth)))
    opening = _best_supported(shown if kind == "above" else placed)
    if subject is not None:
        usual = float(np.median([view.distance for view in placed]))
        shown = [_framed(view, subject, usual) for view in shown]
    return Tour(shown, opening, kind, subject)


def _framed(view: Viewpoint, subject: Outline, usual_distance: float) -> Viewpoint:
    """Aim at the subject, and show it whole. A close-up backs away, but not to where a wall may be."""
    view = view.looking_at((subject.min(axis=0) + subject.max(axis=0)) / 2)

    def fill() -> float:
        return float((view.span(subject) / view.field).max())

    while fill() > _MOST_FILL and view.distance < usual_distance:
        view = replace(view, distance=1.05 * view.distance + 1e-6)
    zoom = min(float(np.clip(fill(), _LEAST_FILL, _MOST_FILL)) / fill(), _MOST_ZOOM)
    return replace(view, fx=zoom * view.fx, fy=zoom * view.fy)


def _is_clear(surface_depth: Callable[[Viewpoint], float], start: Vector, end: Vector) -> bool:
    """Look from each end at the other through a narrow lens. A wall may have been seen from one side only."""
    for here, there in ((start, end), (end, start)):
        narrow = Viewpoint("", tuple(here.tolist()), 0, 0, 0, 0, 40, 40, 6, 6, 12, 12).looking_at(there)
        if surface_depth(narrow) < narrow.distance:
            return False
    return True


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
