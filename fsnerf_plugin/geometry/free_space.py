"""The space that the cameras moved and looked through, where anything that training puts is a floater."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial import KDTree

from fsnerf_plugin.geometry.planning import spread_views
from fsnerf_plugin.geometry.records import FreeSpace, View

CELLS = 56**3
MAX_CAMERAS = 64
NEIGHBOURS = 3
# Free space reaches this far from the cameras' path, as a share of the usual distance to what the photos show.
REACH = 0.7
# It keeps this far from confirmed surfaces, as a share of its distance from the path.
CLEARANCE = 0.5
# Where more photos than this look, training can tell for itself, and may find things that stereo missed.
FEW_PHOTOS, FEW_PHOTOS_SHARE = 2, 0.2
# Within this share of the reach, space is free however many look.
CORE = 0.5


def find_free_space(surface: Float[ndarray, "n 3"], distance: float, views: Sequence[View]) -> FreeSpace:
    """Find empty cells near the cameras, from the `surface` that stereo confirmed and its usual `distance`."""
    views = [views[index] for index in spread_views(views, MAX_CAMERAS)]
    path, reach = _path(np.stack([view.position for view in views])), REACH * distance
    corner = path.min(axis=0) - reach
    sides = path.max(axis=0) + reach - corner
    cell_size = float(np.cbrt(sides.prod() / CELLS))
    shape = np.ceil(sides / cell_size).astype(int)
    centres = corner + (np.indices(shape).reshape(3, -1).T + 0.5) * cell_size
    to_path = KDTree(path).query(centres, distance_upper_bound=reach)[0]
    near = np.flatnonzero(to_path < reach)
    framed = np.sum([view.project(centres[near]).inside for view in views], axis=0)
    near = near[(framed <= max(FEW_PHOTOS, FEW_PHOTOS_SHARE * len(views))) | (to_path[near] < CORE * reach)]
    cells = np.unique(np.floor((surface - corner) / cell_size * 2), axis=0)
    to_surface = KDTree(corner + (cells + 0.5) * cell_size / 2).query(
        centres[near], eps=0.05, distance_upper_bound=reach
    )[0]
    free = np.zeros(len(centres), bool)
    free[near] = to_surface > CLEARANCE * to_path[near] + cell_size
    return FreeSpace(free.reshape(shape), corner, cell_size, path)


def _path(cameras: Float[ndarray, "cameras 3"]) -> Float[ndarray, "n 3"]:
    """Return points on the way from each camera to its nearest few, since photos need not be in the order taken."""
    neighbours = cameras[KDTree(cameras).query(cameras, k=range(1, min(NEIGHBOURS + 1, len(cameras)) + 1))[1]]
    shares = np.linspace(0, 1, 5)[:, None, None, None]
    return np.unique((cameras[:, None] * (1 - shares) + neighbours * shares).reshape(-1, 3), axis=0)
