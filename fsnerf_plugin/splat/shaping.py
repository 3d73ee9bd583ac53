"""Turns trained Gaussians, and cuts them at the faces of a region."""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation
from scipy.special import lpmv

from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.scene.convex import Planes, inside

# In standard deviations: where a Gaussian has all but faded.
_REACH = 2.5


def turned(splats: Splats, axes: Float[np.ndarray, "3 3"]) -> Splats:
    """Apply a rotation, or one with a mirror, about the origin. Positions come back as float64."""
    # A Gaussian is its own mirror image through its centre.
    turn = Rotation.from_matrix(axes * np.sign(np.linalg.det(axes)))
    return splats._replace(
        means=torch.from_numpy(splats.means.numpy() @ axes.T),
        quats=_quats(turn * _rotations(splats.quats)),
        sh_rest=torch.from_numpy(_harmonics_mixing(axes, splats.sh_rest.shape[1])).float() @ splats.sh_rest,
    )


def kept_inside(splats: Splats, region: Planes) -> Splats:
    """Keep the Gaussians whose centres are in the region, and squeeze those that reach out of it."""
    splats = splats.rows(torch.from_numpy(inside(region, splats.means.numpy())))
    rows = _near_border(splats, region)
    # Squeezing from one side can push a slanted Gaussian a little out at another.
    return _squeezed(splats, rows, np.tile(region, (2, 1))[:, None])


def kept_outside(splats: Splats, region: Planes) -> Splats:
    """Keep the others, and squeeze those that reach into it, behind the face that costs each the least."""
    splats = splats.rows(torch.from_numpy(~inside(region, splats.means.numpy())))
    rows = _near_border(splats, region)
    near = splats.rows(rows)
    sigmas = np.linalg.norm(region[:, :3] @ _axes(near), axis=2).clip(min=1e-30)
    faces = ((near.means.numpy() @ region[:, :3].T + region[:, 3]) / sigmas).argmax(axis=1)
    return _squeezed(splats, rows, -region[faces][None])


def _near_border(splats: Splats, region: Planes) -> Int[torch.Tensor, " near"]:
    beyond = (splats.means.numpy() @ region[:, :3].T + region[:, 3]).max(axis=1)
    return torch.from_numpy(np.flatnonzero(np.abs(beyond) < _REACH * splats.scales.amax(dim=1).numpy()))


def _squeezed(splats: Splats, rows: Int[torch.Tensor, " near"], planes: Float[np.ndarray, "turns #near 4"]) -> Splats:
    """Shrink these Gaussians towards their far ends, until they lie behind each plane in turn."""
    if len(rows) == 0:
        return splats
    means, axes = splats.means[rows].double().numpy(), _axes(splats.rows(rows))
    for plane in planes:
        across = (plane[:, :3, None] * axes).sum(axis=1)
        sigmas = np.linalg.norm(across, axis=1, keepdims=True).clip(min=1e-30)
        heights = (means * plane[:, :3]).sum(axis=1, keepdims=True) + plane[:, 3:]
        lost = ((1 + heights / (_REACH * sigmas)) / 2).clip(0, 0.99)
        outwards = lost * (axes @ (across / sigmas)[..., None])[..., 0]
        means, axes = means - _REACH * outwards, axes - outwards[..., None] * (across / sigmas)[:, None]
    frames, scales, _ = np.linalg.svd(axes)
    quats = _quats(Rotation.from_matrix(frames * np.linalg.det(frames)[:, None, None]))
    return splats._replace(
        means=splats.means.index_copy(0, rows, torch.from_numpy(means).float()),
        quats=splats.quats.index_copy(0, rows, quats),
        scales=splats.scales.index_copy(0, rows, torch.from_numpy(scales).float()),
    )


def _axes(splats: Splats) -> Float[np.ndarray, "n 3 3"]:
    """Give each Gaussian's axes as columns, one standard deviation long."""
    turns = _rotations(splats.quats).as_matrix() if len(splats.quats) else np.zeros((0, 3, 3))
    return turns * splats.scales.numpy()[:, None]


def _rotations(quats: Float[torch.Tensor, "n 4"]) -> Rotation:
    return Rotation.from_quat(quats.roll(-1, dims=1).numpy())


def _quats(rotations: Rotation) -> Float[torch.Tensor, "n 4"]:
    return torch.from_numpy(rotations.as_quat()).float().roll(1, dims=1)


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
