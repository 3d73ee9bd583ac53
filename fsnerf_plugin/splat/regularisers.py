"""What keeps splats from fitting a few photos in ways that no other view bears out."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import FACTORS_MULTIPLE, TrainingRaster
from fsnerf_plugin.scene.devices import is_shared, merge

# Smoothness is judged at about this many pixels a side, whatever the size of the photos.
SMOOTHNESS_SIDE = 240
# A step in colour of this size makes a step in depth cost 1/e as much.
COLOR_EDGE = 0.1
# Beyond this share of the depth, a step is likelier to be an object's edge, and costs ever less.
DEPTH_EDGE = 0.02
# Neighbours drop out together, or the next one would cover for each. In spatial order, they are neighbouring rows.
# The same luck comes round again after this many clusters, which seldom overlap.
CLUSTER_SIZE, DROPOUT_CLUSTERS = 8, 1024


def dropout_factors(probability: float, device: torch.device) -> Float[Tensor, " period"]:
    """Hide Gaussians at random and strengthen the rest, so that none can rely on another to cover for it."""
    if probability <= 0:
        return torch.ones(FACTORS_MULTIPLE, device=device)
    lucky = torch.rand(DROPOUT_CLUSTERS, 1, device=device).ge_(probability)
    return (lucky.expand(-1, CLUSTER_SIZE) / (1 - probability)).flatten()


@torch.no_grad()
def fade(logits: Float[Tensor, "n 1"], raster: TrainingRaster, decay: float) -> None:
    """Scale opacity by 1 - decay, so that only what the photos keep asking for stays. What is out of view is spared."""
    if decay > 0:
        rows, radii = raster.rows, raster.radii
        if is_shared():
            radii = radii.new_zeros(len(logits)).index_copy_(0, rows, radii)
            rows = torch.arange(len(logits), device=rows.device)
            merge(radii, "MAX")
        # In odds, o (1 - d) / (1 - o (1 - d)) is the old odds divided by 1 + d (1 + odds) / (1 - d).
        lower_odds(logits, rows, radii, decay / (1 - decay))


@ops.fusable
def lower_odds(
    logits: Float[Tensor, "n 1"], rows: Int[Tensor, " rows"], radii: Int[Tensor, " rows"], rate: float
) -> None:
    logits[rows] -= logits[rows].clamp(max=20).exp_().add_(1).mul_(rate).log1p_().mul_(radii[:, None] > 0)


def depth_smoothness_loss(
    depth: Float[Tensor, "h w 1"], solid: Bool[Tensor, "h w 1"], photo: Float[Tensor, "h w 3"]
) -> Float[Tensor, ""]:
    """Penalise relative depth steps between neighbouring solid pixels of like colour, on a randomly shifted grid."""
    stride = max(round(max(depth.shape) / SMOOTHNESS_SIDE), 1)
    top, left = (int(torch.randint(min(stride, side), ())) for side in depth.shape[:2])
    return steps_in_depth(depth, solid, photo, (top, left, stride), (COLOR_EDGE, DEPTH_EDGE))


@ops.fusable
def steps_in_depth(
    depth: Float[Tensor, "h w 1"],
    solid: Bool[Tensor, "h w 1"],
    photo: Float[Tensor, "h w 3"],
    grid: tuple[int, int, int],
    edges: tuple[float, float],
) -> Float[Tensor, ""]:
    (top, left, stride), (color_edge, depth_edge) = grid, edges
    depth, solid, photo = (
        image[top::stride, left::stride].permute(2, 0, 1).contiguous() for image in (depth, solid, photo)
    )
    log_depth, costs = depth.log(), []
    for axis in (1, 2):
        pairs = solid.shape[axis] - 1
        similarity = photo.diff(dim=axis).abs_().sum(dim=0).div_(-3 * color_edge).exp_()
        similarity = similarity * (solid.narrow(axis, 0, pairs) & solid.narrow(axis, 1, pairs))
        costs.append((similarity * (log_depth.diff(dim=axis).abs() / depth_edge).log1p()).sum())
    return (costs[0] + costs[1]) * (depth_edge / depth.numel())
