"""Draws fisheye, equirectangular and distorted cameras from the six faces of a cube around them."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras, CameraType
from torch import Tensor

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.scene.cameras import pixel_rays

Images = dict[str, Float[Tensor, "h w channels"]]

_FROM_ONE_POINT = (CameraType.PERSPECTIVE, CameraType.FISHEYE, CameraType.EQUIRECTANGULAR, CameraType.FISHEYE624)
_MAX_FACE_SIDE = 2048
# A little past 90 degrees, so that interpolation never reads a face's edge.
_FACE_EXTENT = 1.05


def draw_panorama(camera: Cameras, device: torch.device, draw: Callable[[Pinhole], Images]) -> Images:
    """Resample the camera's images from cube faces. Depth is distance along the ray, as there is no one z axis."""
    kind = CameraType(int(camera.camera_type))
    if kind not in _FROM_ONE_POINT:
        raise FsnerfError(
            f"fsnerf-splat cannot draw {kind.name} cameras, whose rays do not start from one point. "
            "Use a perspective, fisheye or equirectangular camera, or train with ns-train fsnerf."
        )
    rays = camera.generate_rays(camera_indices=0, keep_shape=True).to(device)
    directions = rays.directions.nan_to_num(1.0)
    pose = camera.camera_to_worlds.reshape(-1, 4)[:3].to(device)
    side = min(math.ceil(2 * _FACE_EXTENT * float(camera.fx)), _MAX_FACE_SIDE)
    focal = side / 2 / _FACE_EXTENT
    intrinsics = pose.new_tensor([[focal, 0, side / 2], [0, focal, side / 2], [0, 0, 1]])
    axes = pose[:, :3].T
    rotations = [torch.stack([sign * axes[i - 2], axes[i - 1], sign * axes[i]]) for i in range(3) for sign in (1, -1)]
    faces = torch.stack([directions @ rotation[2] for rotation in rotations]).argmax(dim=0)
    images: Images = {}
    for index in faces.unique().tolist():
        viewmat = torch.eye(4, device=device)
        viewmat[:3, :3], viewmat[:3, 3] = rotations[index], -rotations[index] @ pose[:, 3]
        face = Pinhole(viewmat, intrinsics, side, side)
        drawn = draw(face)
        drawn["depth"] = drawn["depth"] * pixel_rays(face)[1].norm(dim=-1, keepdim=True)
        local = directions[faces == index] @ rotations[index].T
        places = (local[:, :2] / local[:, 2:] / _FACE_EXTENT)[None, None]
        for name, image in drawn.items():
            sampled = torch.nn.functional.grid_sample(image.permute(2, 0, 1)[None], places, align_corners=False)
            images.setdefault(name, image.new_zeros(*faces.shape, image.shape[-1]))[faces == index] = sampled[0, :, 0].T
    return images
