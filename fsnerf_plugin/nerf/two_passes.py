"""A large picture in two passes, so that most rays take only the few samples at their surface.

A coarse pass finds where the surfaces begin. It also supplies the haze before them, and the little light from behind.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from fsnerf_plugin.nerf.dithering import checkerboard
from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.rays import Rays
from fsnerf_plugin.nerf.renderer import draw, in_chunks, shade
from fsnerf_plugin.ops.contracts import Sampler, Sums

# The coarse pass takes one pixel in this many, each way.
STRIDE = 4
# Shares of a ray's light: the most that the coarse pass supplies from before the surface, and from behind it.
BEFORE, BEHIND = 0.1, 0.15
# A smaller picture is soon drawn in one pass, and too much of it could lie between the coarse rays.
FEWEST_PIXELS = 100_000


@torch.no_grad()
def draw_picture(
    field: HashField, rays: Rays, shape: tuple[int, int], sampler: Sampler, rays_per_chunk: int, is_hazy: bool
) -> Sums:
    """Draw the rays of a picture, row by row, with neighbours sampling half a step apart."""
    late = checkerboard(*shape, rays.origins.device).view(-1)

    def drawn(nears: Float[Tensor, " rays"], cutoff: float) -> Float[Tensor, "rays 5"]:
        nears = nears + late * (nears * sampler.cone_angle).clamp(min=sampler.step_size) / 2
        chunks, own = in_chunks(rays._replace(nears=nears), rays_per_chunk), sampler._replace(cutoff=cutoff)
        return torch.cat([torch.column_stack(draw(field, chunk, own)) for chunk in chunks])

    if len(late) < FEWEST_PIXELS or min(shape) < STRIDE or not is_hazy:
        sums = drawn(rays.nears, sampler.cutoff)
    else:
        starts, before, behind = _coarse_pass(field, rays, shape, sampler, rays_per_chunk)
        sums = drawn(torch.maximum(rays.nears, starts), BEHIND)
        left = 1 - sums[:, 4:]
        sums = before + (1 - before[:, 4:]) * (sums + left * (left < BEHIND) * behind)
    return Sums(sums[:, :3], sums[:, 3], sums[:, 4])


def _coarse_pass(
    field: HashField, rays: Rays, shape: tuple[int, int], sampler: Sampler, rays_per_chunk: int
) -> tuple[Float[Tensor, " rays"], Float[Tensor, "rays 5"], Float[Tensor, "rays 5"]]:
    """Return where each pixel's ray may start, the sums before that, and those behind for each unit of light left."""
    picked = torch.arange(len(rays.origins), device=rays.origins.device).view(shape)
    picked = picked[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    shading, samples = shade(field, Rays(*(values[picked.flatten()] for values in rays)), sampler, rays_per_chunk)
    own, weights = samples.ray_indices, shading.weights.nan_to_num(0.0)
    running = nn.functional.pad(weights.double().cumsum(0), (1, 0))
    blocked = (running[1:] - running[samples.offsets[own]]).float()
    starts = torch.where(blocked > BEFORE, samples.t_starts, torch.inf)
    starts = starts.new_full((picked.numel(),), torch.inf).scatter_reduce_(0, own, starts, "amin")
    # The nearest start around counts. Beside a ray that met nothing, rays start at their own beginning.
    starts = -nn.functional.max_pool2d(-starts.nan_to_num(posinf=0.0).view(1, *picked.shape), 3, 1, 1)
    values = torch.column_stack([shading.colors.nan_to_num(0.0), samples.midpoints(), torch.ones_like(weights)])
    is_before = samples.midpoints() < starts.flatten()[own]
    # A ray that ends at once has nothing behind, so a little of all its samples stands in.
    shares = is_before, (blocked - weights > 1 - BEHIND) + 0.01
    parts = (values * (weights * share)[:, None] for share in shares)
    coarse = values.new_zeros(picked.numel(), 10).index_add_(0, own, torch.cat(list(parts), dim=1))
    fine = nn.functional.interpolate(coarse.view(1, *picked.shape, 10).permute(0, 3, 1, 2), shape, mode="bilinear")
    before, behind = fine.permute(0, 2, 3, 1).reshape(-1, 10).split(5, dim=1)
    starts = nn.functional.interpolate(starts[None], shape, mode="nearest-exact").flatten()
    return starts, before, behind / behind[:, 4:].clamp(min=1e-6)
