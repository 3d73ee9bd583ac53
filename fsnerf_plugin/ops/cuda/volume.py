"""Marching and compositing through nerfacc."""

from functools import cache

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import MAX_OPTICAL_DEPTH, Composite, Samples, offsets_from_counts
from fsnerf_plugin.ops.cuda.fusion import fused
from fsnerf_plugin.ops.cuda.libraries import nerfacc_grid, nerfacc_volrend
from fsnerf_plugin.ops.cuda.limits import MAX_DIRECTION, MAX_STEPS, MIN_COMPONENT, MIN_DIRECTION, MIN_STRETCH


@fused
def screen_rays(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    horizon: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Replace each ray that nerfacc cannot traverse with an empty stretch of a harmless one."""
    nears, fars = torch.where(nears.isfinite(), nears.clamp(min=-horizon), horizon), fars.clamp(max=horizon)
    lengths = directions.norm(dim=-1)
    usable = origins.norm(dim=-1).isfinite() & (lengths > MIN_DIRECTION) & (lengths < MAX_DIRECTION)
    usable &= fars - nears > MIN_STRETCH
    directions = torch.where(directions.abs() < MIN_COMPONENT, MIN_COMPONENT, directions)
    return (
        torch.where(usable[:, None], origins, 0.0),
        torch.where(usable[:, None], directions, 1.0),
        torch.where(usable, nears, 0.0),
        torch.where(usable, fars, 0.0),
    )


@fused
def intervals_between(
    edges: Float[Tensor, " edges"], is_end: Bool[Tensor, " edges"], count: int
) -> tuple[Float[Tensor, " samples"], Float[Tensor, " samples"]]:
    """Pair each end with the edge before it, its start. Picking those by their masks would wait for the GPU twice."""
    starts = torch.searchsorted(is_end[1:].cumsum(0), torch.arange(1, count + 1, device=edges.device))
    return edges[starts], edges[1:][starts]


@cache
def _boxes(levels: int, device: torch.device) -> Float[Tensor, "levels 6"]:
    return torch.tensor([[-(2.0**level)] * 3 + [2.0**level] * 3 for level in range(levels)], device=device)


@torch.no_grad()
def march(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    occupied: Bool[Tensor, "levels res res res"],
    step_size: float,
    cone_angle: float,
) -> Samples:
    if not (step_size > 0 and cone_angle >= 0):
        raise ValueError(f"marching needs step_size > 0 and cone_angle >= 0; got {step_size} and {cone_angle}")
    origins, directions, nears, fars = origins.float(), directions.float(), nears.float(), fars.float()
    if len(origins) == 0:  # nerfacc's launch divides by the number of rays
        none = nears.new_zeros(0, dtype=torch.long)
        return Samples(none, nears, fars, offsets_from_counts(none))
    origins, directions, nears, fars = screen_rays(origins, directions, nears, fars, step_size * MAX_STEPS)
    boxes = _boxes(len(occupied), occupied.device)
    edges, samples = nerfacc_grid.traverse_grids(
        origins, directions, occupied, boxes, nears, fars, step_size, cone_angle
    )
    count = len(samples.vals)
    firsts = samples.packed_info[:, 0]
    offsets = torch.cat([firsts, firsts.new_full((1,), count)])
    t_starts, t_ends = intervals_between(edges.vals, edges.is_right, count)
    return Samples(samples.ray_indices, t_starts, t_ends, offsets)


@fused
def composite(densities: Float[Tensor, " samples"], colors: Float[Tensor, "samples 3"], samples: Samples) -> Composite:
    """Volume-render through nerfacc. With backward that is dozens of launches, so Triton does it where it can."""
    weights = densities.float()
    if len(weights) > 0:  # with no samples there is nothing to scan, and the empty densities carry the graph
        ceiling = MAX_OPTICAL_DEPTH / (samples.t_ends - samples.t_starts).clamp(min=1e-20)
        packed_info = torch.stack([samples.offsets[:-1], samples.offsets.diff()], dim=-1)
        weights, _, _ = nerfacc_volrend.render_weight_from_density(
            samples.t_starts, samples.t_ends, weights.clamp(max=ceiling), packed_info=packed_info
        )
    midpoints = samples.midpoints()[:, None]
    values = torch.cat([colors.float(), midpoints, torch.ones_like(midpoints)], dim=1)
    sums = nerfacc_volrend.accumulate_along_rays(weights, values, samples.ray_indices, samples.num_rays)
    return Composite(sums[:, :3], sums[:, 3], sums[:, 4], weights)
