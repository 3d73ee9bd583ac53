"""Between nerfstudio's cameras, in OpenGL axes, and the pinholes that the ops take."""

from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import Pinhole

if TYPE_CHECKING:
    from nerfstudio.cameras.cameras import Cameras


def is_pinhole(camera: "Cameras") -> bool:
    from nerfstudio.cameras.cameras import CameraType

    distorted = camera.distortion_params is not None and bool(camera.distortion_params.any())
    return int(camera.camera_type) == CameraType.PERSPECTIVE.value and not distorted


def to_viewmat(pose: Float[Tensor, "3 4"]) -> Float[Tensor, "4 4"]:
    rotation = (pose[:, :3] * pose.new_tensor([1.0, -1.0, -1.0])).T
    top = torch.cat([rotation, -(rotation * pose[:, 3]).sum(dim=1, keepdim=True)], dim=1)
    return torch.cat([top, pose.new_tensor([[0.0, 0.0, 0.0, 1.0]])])


def to_pose(viewmat: Float[Tensor, "4 4"]) -> Float[Tensor, "3 4"]:
    rotation = viewmat[:3, :3].T
    return torch.cat([rotation * viewmat.new_tensor([1.0, -1.0, -1.0]), -rotation @ viewmat[:3, 3:]], dim=1)


def pinhole_at(
    pose: Float[Tensor, "3 4"], fx: float, fy: float, cx: float, cy: float, width: int, height: int
) -> Pinhole:
    return Pinhole(to_viewmat(pose), torch.tensor([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]]).float(), width, height)


def to_pinhole(camera: "Cameras", device: torch.device, pose: Float[Tensor, "3 4"] | None = None) -> Pinhole:
    """Convert one camera, optionally at another pose."""
    pose = camera.camera_to_worlds.reshape(-1, 4)[:3] if pose is None else pose
    fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    pinhole = pinhole_at(pose, fx, fy, cx, cy, int(camera.width), int(camera.height))
    # A camera on the host is sent without waiting for the GPU. The other way, the copy would be read too soon.
    viewmat, intrinsics = (matrix.to(device, non_blocking=matrix.is_cpu) for matrix in pinhole[:2])
    return pinhole._replace(viewmat=viewmat, intrinsics=intrinsics)


def resized(camera: Pinhole, width: int, height: int) -> Pinhole:
    scales = camera.intrinsics.new_tensor([[width / camera.width], [height / camera.height], [1.0]])
    return Pinhole(camera.viewmat, camera.intrinsics * scales, width, height)


def pixel_rays(camera: Pinhole) -> tuple[Float[Tensor, "3"], Float[Tensor, "h w 3"]]:
    """Return the camera's position, and the world step through each pixel that adds 1 to camera z."""
    rotation, intrinsics, device = camera.viewmat[:3, :3], camera.intrinsics, camera.viewmat.device
    x = (torch.arange(camera.width, device=device) + 0.5 - intrinsics[0, 2]) / intrinsics[0, 0]
    y = (torch.arange(camera.height, device=device) + 0.5 - intrinsics[1, 2]) / intrinsics[1, 1]
    rays = (x[:, None] * rotation[0] + rotation[2])[None] + (y[:, None] * rotation[1])[:, None]
    return -camera.viewmat[:3, 3] @ rotation, rays
