"""Moves Gaussians from a run's world into the coordinates of a file."""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.splat.shaping import turned

# In a run's unit: about half a pixel of a photo.
LARGEST_UNSEEN_ERROR = 2e-3


class FileFrame(NamedTuple):
    """A position x of the run becomes `scale * axes @ x + origin`. `axes` is a rotation, or one with a mirror."""

    axes: Float[np.ndarray, "3 3"]
    origin: Float[np.ndarray, "3"] = np.zeros(3)
    scale: float = 1.0


# A run has x right, y ahead and z up.
RIGHT_DOWN_FORWARD = FileFrame(np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]))
RIGHT_UP_BACK = FileFrame(np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]))


def capture_frame(to_run: Float[np.ndarray, "3 4"]) -> FileFrame:
    """Undo the map from the capture to the run."""
    linear = np.linalg.inv(to_run[:, :3])
    scale = abs(float(np.linalg.det(linear))) ** (1 / 3)
    if not np.allclose(linear @ linear.T / scale**2, np.eye(3), atol=1e-3):
        raise FsnerfError('the capture\'s "applied_transform" stretches the scene. Leave out --frame capture.')
    return FileFrame(linear / scale, -linear @ to_run[:, 3], scale)


def in_frame(splats: Splats, frame: FileFrame) -> Splats:
    """Move the splats into the frame, so that cameras moved likewise see the same. Positions come back as float64."""
    splats = turned(splats, frame.axes)
    means = frame.scale * splats.means + torch.from_numpy(frame.origin)
    return splats._replace(means=means, scales=splats.scales * frame.scale)


def sh_degree(splats: Splats) -> int:
    return math.isqrt(splats.sh_rest.shape[1] + 1) - 1
