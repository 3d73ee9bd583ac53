"""Surface normals from the depth of neighbouring rays. A hash field's own gradient is too noisy to mesh with."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor, nn

from fsnerf_plugin.nerf.rays import Rays

_ANGLE = 0.006
# Depth is noisy from pixel to pixel, so a picture's normals come from a grid of at most this many cells a side.
_GRID_SIDE = 72
# A step between cells that is this many times their width is taken for the gap between two surfaces.
_GAP = 8


def _turned(directions: Float[Tensor, "rays 3"]) -> Float[Tensor, "2 rays 3"]:
    """Turn each direction by a small angle, in two ways at right angles."""
    least_aligned = nn.functional.one_hot(directions.abs().argmin(dim=1), 3).to(directions)
    across = nn.functional.normalize(torch.linalg.cross(directions, least_aligned), dim=1)
    return nn.functional.normalize(directions + _ANGLE * torch.stack([across, directions.cross(across, dim=1)]), dim=-1)


def _from_tangents(
    first: Float[Tensor, "3 *batch"], second: Float[Tensor, "3 *batch"], directions: Float[Tensor, "3 *batch"]
) -> Float[Tensor, "*batch 3"]:
    """Return normals that face the camera, mapped from [-1, 1] to [0, 1] as nerfstudio has them."""
    normals = torch.stack([first[i - 2] * second[i - 1] - first[i - 1] * second[i - 2] for i in range(3)])
    scale = -0.5 * (normals * directions).sum(dim=0).sign() * normals.square().sum(dim=0).clamp(min=1e-36).rsqrt()
    return (normals * scale + 0.5).nan_to_num(0.5).clamp(0, 1).movedim(0, -1).contiguous()


@torch.no_grad()
def ray_normals(rays: Rays, depth_along: Callable[[Rays], Float[Tensor, "rays 1"]]) -> Float[Tensor, "rays 3"]:
    """Estimate normals for rays that have no neighbours in a picture."""
    here, first, second = (
        (directions * depth_along(rays._replace(directions=directions))).T
        for directions in (rays.directions, *_turned(rays.directions))
    )
    return _from_tangents(first - here, second - here, rays.directions.T)


def image_normals(
    directions: Float[Tensor, "h w 3"], depth: Float[Tensor, "h w 1"], accumulation: Float[Tensor, "h w 1"]
) -> Float[Tensor, "h w 3"]:
    """Estimate a picture's normals from its depth. Empty pixels get the zero vector, which is grey."""
    height, width = depth.shape[:2]
    cell, solid = -(-max(height, width) // _GRID_SIDE), (accumulation > 0.5).float()

    def in_cells(image: Float[Tensor, "h w channels"]) -> Float[Tensor, "channels rows columns"]:
        size = min(cell, height), min(cell, width)
        return nn.functional.avg_pool2d(image[None].permute(0, 3, 1, 2), size, ceil_mode=True)[0].contiguous()

    rays, filled = in_cells(directions), in_cells(solid)
    distances = filled / in_cells(solid / depth.clamp(min=1e-9)).clamp(min=1e-12)
    across = _tangents(rays, distances, filled)
    down = _tangents(rays.mT, distances.mT, filled.mT).mT
    coarse = _from_tangents(across, down, rays)[None].permute(0, 3, 1, 2)
    fine = nn.functional.interpolate(coarse, (height, width), mode="bilinear")[0].permute(1, 2, 0)
    return (fine - 0.5).mul_(solid).add_(0.5)


def _tangents(
    rays: Float[Tensor, "3 rows columns"],
    distances: Float[Tensor, "1 rows columns"],
    filled: Float[Tensor, "1 rows columns"],
) -> Float[Tensor, "3 rows columns"]:
    """Return the surface's tangents along the rows, averaged over the neighbouring cells."""
    widths = rays.diff().square().sum(dim=0).sqrt() * torch.minimum(distances[..., 1:], distances[..., :-1])
    steps = (rays * distances).diff() / widths.clamp(min=1e-9)
    weights = torch.minimum(filled[..., 1:], filled[..., :-1]) / (1 + (steps.square().sum(dim=0) / _GAP**2).square())
    tangents = nn.functional.pad(steps * weights, (4, 4, 3, 3))
    tangents = tangents[..., 1:] + tangents[..., :-1]
    for _ in range(3):
        tangents = tangents[..., 2:] + tangents[..., 1:-1] + tangents[..., :-2]
        tangents = tangents[:, 2:] + tangents[:, 1:-1] + tangents[:, :-2]
    return tangents
