"""Which way is up and how large a unit is, from gimbal tags, GPS and the ground. The cameras check each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from fsnerf_plugin.console import say, warn
from fsnerf_plugin.fitting import plane_through
from fsnerf_plugin.prepare.exif import Hints

Poses = Float[ndarray, "photos 4 4"]
Vector = Float[ndarray, "3"]

_EARTH_METRES = 6_371_000
# GPS errs alike in photos taken moments apart, so its fit looks better than it is. It counts as off by this at least.
_GPS_METRES = 1.0
# A scale is used if GPS's error is under this share of the cameras' spread, and a vertical if it is in two directions.
_WELL_FIXED = 0.08
_FEWEST_FIXES = 5
_AGREEING = np.radians(6)


class World(NamedTuple):
    """A position x becomes `scale * rotation @ x + shift`."""

    rotation: Float[ndarray, "3 3"]
    scale: float
    shift: Vector
    is_level: bool = False
    """Whether evidence has made +z up. Otherwise training goes by how the cameras were held."""
    in_metres: bool = False


def find_world(poses: Poses, points: Float[ndarray, "n 3"], hints: Sequence[Hints]) -> World:
    """The origin is among the points and the heading is arbitrary, so nothing tells where the photos were taken."""
    scale, by_gps = _by_gps(poses, hints)
    ups = {"the gimbal's tags": _by_gimbal(poses, hints), "GPS": by_gps, "the ground": _by_ground(poses, points)}
    source = next((name for name, up in ups.items() if up is not None), None)
    if source is None and scale is None:
        return World(np.eye(3), 1.0, np.zeros(3))
    rotation = np.eye(3) if source is None else Rotation.align_vectors([0, 0, 1], ups[source])[0].as_matrix()
    say(" and ".join([f"up is from {source}"] * bool(source) + ["GPS gives the size, in metres"] * bool(scale)))
    shift = -(scale or 1.0) * rotation @ np.median(points, axis=0)
    return World(rotation, scale or 1.0, shift, source is not None, scale is not None)


def aligned(poses: Poses, earlier: Poses) -> World:
    """Find the world in which these cameras lie nearest to where they were before."""
    rotation = Rotation.from_matrix(earlier[:, :3, :3] @ poses[:, :3, :3].transpose(0, 2, 1)).mean().as_matrix()
    ours, theirs = poses[:, :3, 3] @ rotation.T, earlier[:, :3, 3]
    scale = float(np.sqrt(theirs.var(axis=0).sum() / ours.var(axis=0).sum()))
    return World(rotation, scale, theirs.mean(axis=0) - scale * ours.mean(axis=0))


def _by_gimbal(poses: Poses, hints: Sequence[Hints]) -> Vector | None:
    ups = np.array([pose[:3, :3] @ hint.up for pose, hint in zip(poses, hints) if hint.up is not None])
    if len(ups) < max(len(poses) / 2, 2):
        return None
    up = np.median(ups, axis=0)
    if np.median(ups @ up) < np.cos(_AGREEING) * np.linalg.norm(up) or not up.any():
        warn("the gimbal's tags do not fit the cameras; going on without them")
        return None
    return up / np.linalg.norm(up)


def _by_gps(poses: Poses, hints: Sequence[Hints]) -> tuple[float | None, Vector | None]:
    """Return the metres in a unit, and the vertical, as far as GPS fixes them."""
    tagged = [index for index, hint in enumerate(hints) if hint.position is not None]
    if len(tagged) < _FEWEST_FIXES:
        return None, None
    latitudes, longitudes, heights = np.array([hints[index].position for index in tagged]).T
    east = np.unwrap(np.radians(longitudes)) * np.cos(np.radians(latitudes.mean())) * _EARTH_METRES
    fixes, centres = np.column_stack([east, np.radians(latitudes) * _EARTH_METRES, heights]), poses[tagged, :3, 3]
    kept = np.ones(len(tagged), bool)
    # A phone's first fixes can be far off.
    for _ in range(3):
        theirs, ours = (places - places[kept].mean(axis=0) for places in (fixes, centres))
        left, strengths, right = np.linalg.svd(theirs[kept].T @ ours[kept])
        signs = np.array([1, 1, np.linalg.det(left @ right)])
        rotation, scale = left * signs @ right, float(strengths @ signs / np.square(ours[kept]).sum())
        misses = np.linalg.norm(scale * ours @ rotation.T - theirs, axis=1)
        kept = misses <= 3 * np.median(misses)
    error = max(float(np.sqrt(np.square(misses[kept]).mean())), _GPS_METRES)
    fixed = error < _WELL_FIXED * scale * np.linalg.svd(ours[kept], compute_uv=False) / np.sqrt(kept.sum())
    return scale if fixed[0] else None, rotation[2] if fixed[1] else None


def _by_ground(poses: Poses, points: Float[ndarray, "n 3"]) -> Vector | None:
    """Know the ground by photos that all face it, but are turned any way round. Before a wall, they are upright."""
    back, top = poses[:, :3, 2].mean(axis=0), poses[:, :3, 1]
    if np.linalg.norm(back) < np.cos(np.radians(20)) or np.linalg.norm(top.mean(axis=0)) > 0.6:
        return None
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    normal = plane_through(points[distances <= np.percentile(distances, 90)], back)[:3]
    return normal if normal @ back > np.cos(np.radians(25)) else None
