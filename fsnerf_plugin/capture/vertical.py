"""Which way is up in a pose file's world.

People tilt a camera freely but keep its horizon level, so up is across the photos' horizontal axes. Some apps store
upright photos on their side with no tag, and then the other axis of those photos is the level one.
"""

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.cameras.camera_utils import auto_orient_and_center_poses
from numpy import ndarray

from fsnerf_plugin.capture.world import Poses, Positions, Vector
from fsnerf_plugin.console import say

# Root mean squares of the sine of the horizons' slope.
LEVEL, NOT_LEVEL = 0.12, 0.2
MIN_SHARE_ON_THEIR_SIDE = 0.25
# People move less up and down than sideways, so a file's vertical must show less movement than this share.
MAX_CLIMB = 0.6
# With fewer, some direction fits by chance.
MIN_PHOTOS_TO_SEARCH = 6
_FILE_VERTICALS = ("+y", "+z")


def upright_rotation(poses: Poses, ups: Positions, axis: str | None, orientation: str | None) -> Float[ndarray, "3 3"]:
    """Find the rotation to +z up from `ups`, each photo's up in camera axes. `axis` and `orientation` overrule it."""
    photo_ups = np.einsum("nij,nj->ni", poses[:, :, :3], ups)
    if axis is None and orientation is not None:
        matrices = torch.from_numpy(np.concatenate([poses, np.broadcast_to(np.eye(4)[3], (len(poses), 1, 4))], axis=1))
        return auto_orient_and_center_poses(matrices.float(), orientation, "none")[1][:, :3].double().numpy()
    up = _unit_along(axis) if axis else _across_horizons(poses, photo_ups)
    if axis is None:
        other = _file_vertical(poses, photo_ups, up)
        other = _searched_vertical(poses, photo_ups, up) if other is None else other
        if other is None:
            return _facing_ahead(poses, photo_ups, up)
        say("the cameras show that photos lie on their side, so the scene is turned upright. --up overrules that.")
        up = other
    return _facing_ahead(poses, _turned_towards(poses, up), up)


def _unit_along(axis: str) -> Vector:
    return np.eye(3)["xyz".index(axis[-1])] * (-1 if axis.startswith("-") else 1)


def _across_horizons(poses: Poses, photo_ups: Positions) -> Vector:
    rights, mean_up = np.cross(photo_ups, poses[:, :, 2]), photo_ups.mean(axis=0)
    # Where the horizons all run one way they leave the tilt open, and the small ridge lets the mean decide it.
    up = np.linalg.solve(rights.T @ rights / len(poses) + 0.003 * np.eye(3), mean_up)
    return up / np.linalg.norm(up) if np.linalg.norm(mean_up) > 1e-3 else photo_ups[0]


def _slopes(poses: Poses, directions: Positions) -> Float[ndarray, "points"]:
    """Measure how far from level the horizons are with each direction as up, if any photo may lie on its side."""
    return np.sqrt(np.minimum((directions @ poses[:, :, 0].T) ** 2, (directions @ poses[:, :, 1].T) ** 2).mean(axis=1))


def _turned_towards(poses: Poses, up: Vector) -> Positions:
    """Return, of the four directions along each photo's edges, the one that is nearest to `up`."""
    edges = np.concatenate([poses[:, :, :2], -poses[:, :, :2]], axis=2)
    return edges[np.arange(len(poses)), :, (up @ edges).argmax(axis=1)]


def _right_way_up(poses: Poses, photo_ups: Positions, vertical: Vector, bias: float) -> Vector:
    """Choose the vertical's sign. Photos not on their side are upright, and people look down more than up."""
    return vertical if (photo_ups + poses[:, :, 2]).mean(axis=0) @ vertical + bias >= 0 else -vertical


def _file_vertical(poses: Poses, photo_ups: Positions, usual: Vector) -> Vector | None:
    """Return the file's axis that is up, if any. Phones that track their motion put gravity along an axis."""
    rights = np.cross(photo_ups, poses[:, :, 2])
    for vertical in map(_unit_along, _FILE_VERTICALS):
        if (
            _slopes(poses, vertical[None])[0] < LEVEL
            and (np.abs(rights @ vertical) > 0.5).mean() >= MIN_SHARE_ON_THEIR_SIDE
            and (poses[:, :, 3] @ vertical).std() < MAX_CLIMB * (poses[:, :, 3] @ usual).std()
        ):
            return _right_way_up(poses, photo_ups, vertical, bias=0.5)
    return None


def _searched_vertical(poses: Poses, photo_ups: Positions, usual: Vector) -> Vector | None:
    """Search all directions for up, but only if none levels the photos as they are stored."""
    slope = np.sqrt(((np.cross(photo_ups, poses[:, :, 2]) @ usual) ** 2).mean())
    if len(poses) < MIN_PHOTOS_TO_SEARCH or slope < NOT_LEVEL:
        return None
    # In the first camera's axes, so that those of the pose file leave no trace.
    directions = np.random.default_rng(0).normal(size=(4000, 3)) @ poses[0, :, :3].T
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    slopes = _slopes(poses[:: len(poses) // 200 + 1], directions)
    if slopes.min() >= LEVEL:
        return None
    roughly = _right_way_up(poses, photo_ups, directions[slopes.argmin()], bias=0.0)
    return _across_horizons(poses, _turned_towards(poses, roughly))


def _facing_ahead(poses: Poses, photo_ups: Positions, up: Vector) -> Float[ndarray, "3 3"]:
    """Build the rotation with a heading from the cameras, so that the axes of the pose file leave no trace."""
    rights = np.cross(photo_ups, poses[:, :, 2])
    headings = (np.cross(up, right) for right in (rights.mean(axis=0), rights[0], photo_ups[0]))
    ahead = next(heading for heading in headings if np.linalg.norm(heading) > 0.3)
    ahead = ahead / np.linalg.norm(ahead)
    return np.stack([np.cross(ahead, up), ahead, up])
