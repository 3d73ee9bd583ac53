"""The world that a run lives in: +z up, and the subject inside [-1, 1]^3."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from fsnerf_plugin.capture.features import MIN_MATCHES
from fsnerf_plugin.capture.lens import Lens
from fsnerf_plugin.capture.records import FLIP_Y_AND_Z, Pose
from fsnerf_plugin.fitting import where_lines_cross

Positions = Float[ndarray, "points 3"]
Poses = Float[ndarray, "views 3 4"]
Vector = Float[ndarray, "3"]

# Cameras whose axes scatter by less than this about their mean may cross anywhere.
_MIN_CONVERGENCE = np.radians(9)
_MIN_SHARE_AROUND_FOCUS = 0.2
_MAX_POINTS_TO_FIT = 20_000


@dataclass(frozen=True, eq=False)
class World:
    """A position x in the pose file becomes `scale * rotation @ (x - centre)`."""

    rotation: Float[ndarray, "3 3"]
    centre: Vector
    scale: float

    def positions(self, xyz: Positions) -> Positions:
        return self.scale * (xyz - self.centre) @ self.rotation.T

    def pose(self, pose: Pose) -> Pose:
        return np.column_stack([self.rotation @ pose[:, :3], self.positions(pose[:, 3])])


def fit_world(
    poses: Poses,
    lenses: Sequence[Lens],
    rotation: Float[ndarray, "3 3"],
    bounds: Sequence[tuple[float, float]] | None,
    points: Positions | None,
    find_landmarks: Callable[[], Positions],
) -> World:
    """Centre and scale the world on the subject, from the training photos alone."""
    aimed_at = _aimed_at(poses, lenses, rotation)
    if aimed_at is not None and _is_aimed_closely(poses, aimed_at.centre):
        return aimed_at
    surface = _surface(poses, lenses, bounds, points, find_landmarks)
    # In a room, the axes of a panning camera cross in mid-air.
    if aimed_at is not None and (surface is None or _share_inside(aimed_at, surface) > _MIN_SHARE_AROUND_FOCUS):
        return aimed_at
    surface = _guessed_surface(poses, lenses) if surface is None else surface
    low, high = np.percentile((surface - poses[0, :, 3]) @ rotation.T, [3, 97], axis=0)
    return World(rotation, poses[0, :, 3] + (low + high) / 2 @ rotation, float(1.8 / ((high - low).max() or 1.8)))


def sees(pose: Pose, lens: Lens, points: Positions) -> Bool[ndarray, "points"]:
    x, y, z = ((points - pose[:, 3]) @ pose[:, :3] * FLIP_Y_AND_Z).T
    u, v = x * lens.fx + z * lens.cx, y * lens.fy + z * lens.cy
    return (z > 0) & (u >= 0) & (u <= z * lens.width) & (v >= 0) & (v <= z * lens.height)


def frustum_points(pose: Pose, lens: Lens, depths: Float[ndarray, "depths"]) -> Positions:
    fractions = np.linspace(0.05, 0.95, 7)
    u, v = np.meshgrid(fractions * lens.width, fractions * lens.height)
    rays = lens.to_rays(u.ravel(), v.ravel()) * FLIP_Y_AND_Z @ pose[:, :3].T
    return pose[:, 3] + (depths[:, None, None] * rays).reshape(-1, 3)


def common_focus(poses: Poses, lenses: Sequence[Lens]) -> Vector | None:
    """Return the point where the cameras' axes cross, if they do so in view."""
    focus, scatter = where_lines_cross(poses[:, :, 3], -poses[:, :, 2])
    if scatter < np.sin(_MIN_CONVERGENCE) ** 2:
        return None
    return focus if np.mean([sees(pose, lens, focus[None]) for pose, lens in zip(poses, lenses)]) >= 0.8 else None


def _aimed_at(poses: Poses, lenses: Sequence[Lens], rotation: Float[ndarray, "3 3"]) -> World | None:
    focus = common_focus(poses, lenses)
    if focus is None:
        return None
    # What people frame is the subject, so its size is the size of a frame at that distance.
    half_frames = [max(lens.width / lens.fx, lens.height / lens.fy) / 2 for lens in lenses]
    radius = np.median(np.linalg.norm(poses[:, :, 3] - focus, axis=1) * np.minimum(half_frames, 0.75))
    return World(rotation, focus, float(1 / radius))


def _is_aimed_closely(poses: Poses, focus: Vector) -> bool:
    """Tell whether the axes meet too well for chance, as in a render or on a turntable. Any two can meet."""
    to_focus = focus - poses[:, :, 3]
    misses = np.linalg.norm(np.cross(to_focus, poses[:, :, 2]), axis=1)
    return len(poses) > 2 and bool((misses < np.radians(1) * np.linalg.norm(to_focus, axis=1)).all())


def _share_inside(world: World, points: Positions) -> float:
    return float((np.abs(world.positions(points)).max(axis=1) <= 1).mean())


def _surface(
    poses: Poses,
    lenses: Sequence[Lens],
    bounds: Sequence[tuple[float, float]] | None,
    shipped: Positions | None,
    find_landmarks: Callable[[], Positions],
) -> Positions | None:
    """Return points on what the photos show, from the best evidence that there is."""
    cameras = list(zip(poses, lenses))
    if bounds:
        # Even in inverse depth, as what a photo shows tends to be.
        depths = [1 / np.linspace(1 / near, 1 / far, 9)[:-1] for near, far in bounds]
        return np.concatenate([frustum_points(*camera, depth) for camera, depth in zip(cameras, depths)])
    points = np.zeros((0, 3)) if shipped is None else shipped[:: len(shipped) // _MAX_POINTS_TO_FIT + 1]
    points = points[np.any([sees(*camera, points) for camera in cameras[:: len(cameras) // 100 + 1]], axis=0)]
    if len(np.unique(points, axis=0)) < MIN_MATCHES:
        points = find_landmarks()
    if len(points) < MIN_MATCHES:
        return None
    distances = np.linalg.norm(points - poses[:, :, 3].mean(axis=0), axis=1)
    return points[distances <= 3 * np.median(distances)]


def _guessed_surface(poses: Poses, lenses: Sequence[Lens]) -> Positions:
    """Guess the surface from the baseline, since people move by a fraction of the subject's distance."""
    extent = np.linalg.norm(np.ptp(poses[:, :, 3], axis=0)) or 1.0
    return np.concatenate([frustum_points(pose, lens, extent * np.arange(1, 4)) for pose, lens in zip(poses, lenses)])
