"""The path that a walk was filmed along, which its page and its video both follow."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

# Rows of travel, position (3), yaw and pitch, which viewer/walk.js reads too. Two rows with one travel are a cut.
FilmedPath = Float[np.ndarray, "rows 6"]
Position = Float[np.ndarray, "3"]

# Travel is measured in the usual distance to what the photos show, and a turn of one radian counts as 1.
_ROW_SPACING, _MOST_ROWS = 0.05, 3000
_SMOOTHING = 0.15
_LONG_STEP = 0.5
# The travel in a second at which people walk and turn.
PACE = 1.0


def path_through(
    poses: Float[np.ndarray, "photos 5"], distance: float, is_clear: Callable[[Position, Position], bool]
) -> FilmedPath:
    """Join positions, yaws and pitches in their order. A long step through a wall, as between two clips, is a cut."""
    units = np.array([distance, distance, distance, 1, 1])
    poses = np.column_stack([poses[:, :3], np.unwrap(poses[:, 3]), poses[:, 4]])
    steps = np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1) / distance
    cuts = [i + 1 for i in np.flatnonzero(steps > _LONG_STEP) if not is_clear(poses[i, :3], poses[i + 1, :3])]
    spacing = max(_ROW_SPACING, _travel(poses / units)[-1] / _MOST_ROWS)
    stretches, done = [], 0.0
    for stretch in np.split(poses / units, cuts):
        smooth = _smoothed(stretch, spacing)
        travel = done + _travel(smooth)
        stretches.append(np.column_stack([travel, smooth * units]))
        done = travel[-1]
    return np.concatenate(stretches)


def along(path: FilmedPath, shares: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n 5"]:
    """Return the position, yaw and pitch at each share of the way."""
    return _at(shares * path[-1, 0], path[:, 0], path[:, 1:])


def _travel(poses: Float[np.ndarray, "n 5"]) -> Float[np.ndarray, " n"]:
    return np.append(0, np.linalg.norm(np.diff(poses, axis=0), axis=1).cumsum())


def _at(
    wanted: Float[np.ndarray, " n"], travel: Float[np.ndarray, " rows"], poses: Float[np.ndarray, "rows 5"]
) -> Float[np.ndarray, "n 5"]:
    return np.column_stack([np.interp(wanted, travel, column) for column in poses.T])


def _smoothed(poses: Float[np.ndarray, "photos 5"], spacing: float) -> Float[np.ndarray, "rows 5"]:
    """Even out the walker's sway, over a length too short to cut a corner."""
    travel = _travel(poses)
    even = _at(np.linspace(0, travel[-1], int(travel[-1] / spacing) + 2), travel, poses)
    return gaussian_filter1d(even, _SMOOTHING / spacing, axis=0, mode="nearest")
