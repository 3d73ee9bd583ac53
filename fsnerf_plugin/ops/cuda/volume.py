"""Marching and compositing through nerfacc."""

import nerfacc
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import MAX_OPTICAL_DEPTH, Composite, Samples, offsets_from_counts

# nerfacc adds up its steps in float32. Much further out than this, a step adds nothing and the GPU hangs.
_MAX_STEPS = 2**22
# It has no limit on a ray's samples either, and a ray that hardly moves would take millions.
_MIN_DIRECTION = 1e-3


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
    horizon = step_size * _MAX_STEPS
    nears, fars = torch.where(nears.isfinite(), nears.clamp(min=-horizon), horizon), fars.clamp(max=horizon)
    # nerfacc's walk never ends on a ray that is not finite, so such rays get an empty stretch of a harmless one.
    lengths = directions.norm(dim=-1)
    usable = (origins.norm(dim=-1) + lengths).isfinite() & (lengths > _MIN_DIRECTION) & (fars > nears)
    half_sizes = 2.0 ** torch.arange(len(occupied), device=occupied.device, dtype=torch.float32)[:, None]
    intervals, samples = nerfacc.traverse_grids(
        torch.where(usable[:, None], origins, 0.0),
        torch.where(usable[:, None], directions, 1.0),
        occupied,
        torch.cat([-half_sizes.expand(-1, 3), half_sizes.expand(-1, 3)], dim=1),
        near_planes=torch.where(usable, nears, 0.0),
        far_planes=torch.where(usable, fars, 0.0),
        step_size=step_size,
        cone_angle=cone_angle,
    )
    t_starts, t_ends = intervals.vals[intervals.is_left], intervals.vals[intervals.is_right]
    return Samples(samples.ray_indices, t_starts, t_ends, offsets_from_counts(samples.packed_info[:, 1]))


def composite(densities: Float[Tensor, " samples"], colors: Float[Tensor, "samples 3"], samples: Samples) -> Composite:
    weights = densities.float()
    if len(weights) > 0:  # with no samples there is nothing to scan, and the empty densities carry the graph
        ceiling = MAX_OPTICAL_DEPTH / (samples.t_ends - samples.t_starts).clamp(min=1e-20)
        packed_info = torch.stack([samples.offsets[:-1], samples.offsets.diff()], dim=-1)
        weights, _, _ = nerfacc.render_weight_from_density(
            samples.t_starts, samples.t_ends, weights.clamp(max=ceiling), packed_info=packed_info
        )
    midpoints = samples.midpoints()[:, None]
    values = torch.cat([colors.float(), midpoints, torch.ones_like(midpoints)], dim=1)
    sums = nerfacc.accumulate_along_rays(weights, values, samples.ray_indices, samples.num_rays)
    return Composite(sums[:, :3], sums[:, 3], sums[:, 4], weights)
