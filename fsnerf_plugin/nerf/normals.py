"""Surface normals from the depth of neighbouring rays. A hash field's own gradient is too noisy to mesh with."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor, nn

from fsnerf_plugin.nerf.rays import Rays

_ANGLE = 0.006


def _turned(directions: Float[Tensor, "rays 3"]) -> Float[Tensor, "2 rays 3"]:
    """Each direction turned by a small angle, in two ways at right angles."""
    least_aligned = nn.functional.one_hot(directions.abs().argmin(dim=1), 3).to(directions)
    across = nn.functional.normalize(torch.linalg.cross(directions, least_aligned), dim=1)
    return nn.functional.normalize(directions + _ANGLE * torch.stack([across, directions.cross(across, dim=1)]), dim=-1)


def _from_tangents(
    first: Float[Tensor, "3 *batch"], second: Float[Tensor, "3 *batch"], directions: Float[Tensor, "3 *batch"]
) -> Float[Tensor, "*batch 3"]:
    """Facing the camera, and mapped from [-1, 1] to [0, 1] as nerfstudio has them."""
    normals = torch.stack([first[i - 2] * second[i - 1] - first[i - 1] * second[i - 2] for i in range(3)])
    scale = -0.5 * (normals * directions).sum(dim=0).sign() * normals.square().sum(dim=0).clamp(min=1e-36).rsqrt()
    return (normals * scale + 0.5).nan_to_num(0.5).clamp(0, 1).movedim(0, -1).contiguous()


@torch.no_grad()
def ray_normals(rays: Rays, depth_along: Callable[[Rays], Float[Tensor, "rays 1"]]) -> Float[Tensor, "rays 3"]:
    """For rays that have no neighbours in a picture."""
    here, first, second = (
        (directions * depth_along(rays._replace(directions=directions))).T
        for directions in (rays.directions, *_turned(rays.directions))
    )
    return _from_tangents(first - here, second - here, rays.directions.T)


def image_normals(directions: Float[Tensor, "h w 3"], depth: Float[Tensor, "h w 1"]) -> Float[Tensor, "h w 3"]:
    headings = directions.permute(2, 0, 1).contiguous()
    points = nn.functional.pad(headings * depth[..., 0], (1, 1, 1, 1), mode="replicate")
    across, down = points[:, 1:-1, 2:] - points[:, 1:-1, :-2], points[:, 2:, 1:-1] - points[:, :-2, 1:-1]
    return _from_tangents(across, down, headings)
