"""Moves Gaussians from a run's world into the coordinates of a file."""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from scipy.special import lpmv

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops.contracts import Splats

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
    # A Gaussian is its own mirror image through its centre.
    turn = Rotation.from_matrix(frame.axes * np.sign(np.linalg.det(frame.axes)))
    xyzw = (turn * Rotation.from_quat(splats.quats.roll(-1, dims=1).numpy())).as_quat()
    mixing = _harmonics_mixing(frame.axes, splats.sh_rest.shape[1])
    return splats._replace(
        means=torch.from_numpy(frame.scale * splats.means.numpy() @ frame.axes.T + frame.origin),
        quats=torch.from_numpy(xyzw).float().roll(1, dims=1),
        scales=splats.scales * frame.scale,
        sh_rest=torch.from_numpy(mixing).float() @ splats.sh_rest,
    )


def sh_degree(splats: Splats) -> int:
    return math.isqrt(splats.sh_rest.shape[1] + 1) - 1


def _harmonics_mixing(axes: Float[np.ndarray, "3 3"], count: int) -> Float[np.ndarray, "bases bases"]:
    """Fit M such that Y(axes @ d) M = Y(d) for every direction d. It exists, so any few directions give it exactly."""
    directions = np.random.default_rng(0).normal(size=(64, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.linalg.lstsq(_harmonics(directions @ axes.T), _harmonics(directions), rcond=None)[0][:count, :count]


def _harmonics(directions: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 15"]:
    """Evaluate the real spherical harmonics of degrees 1 to 3, in the order and with the signs that 3DGS uses."""
    x, y, z = directions.T
    columns = []
    for degree in (1, 2, 3):
        for order in range(-degree, degree + 1):
            m = abs(order)
            square = (2 * degree + 1) / (4 * np.pi) * math.factorial(degree - m) / math.factorial(degree + m)
            around = (np.sin if order < 0 else np.cos)(m * np.arctan2(y, x))
            columns.append(np.sqrt(square * (2 if m else 1)) * lpmv(m, degree, z) * around)
    return np.stack(columns, axis=1)
