"""Volume rendering of rays in the field's frame. Marching is outside autograd; all that follows it is inside."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fsnerf_plugin import ops
from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.rays import Rays
from fsnerf_plugin.ops.contracts import Samples, offsets_from_counts

# A picture's rays advance by this many samples at a time, until less than this share of their light is left.
_SAMPLES_PER_WAVE = 6
_MIN_LIGHT = 2e-3
# What is shaded at once in a picture. On a CPU it should fit the cache.
_SAMPLES_PER_CHUNK = {"cpu": 2**16, "cuda": 2**20}


class Sums(NamedTuple):
    """Along each ray, without a background."""

    rgb: Float[Tensor, "rays 3"]
    depth: Float[Tensor, " rays"]
    accumulation: Float[Tensor, " rays"]


class Shading(NamedTuple):
    """The sums, and what each sample gave."""

    rgb: Float[Tensor, "rays 3"]
    depth: Float[Tensor, " rays"]
    accumulation: Float[Tensor, " rays"]
    weights: Float[Tensor, " samples"]
    densities: Float[Tensor, " samples"]


def march(rays: Rays, occupied: Bool[Tensor, "levels res res res"], step_size: float, cone_angle: float) -> Samples:
    if len(occupied) == 0:
        occupied = occupied.new_zeros(1, 1, 1, 1)
    return ops.backend_for(rays.origins).march(
        *Rays(*(field.detach() for field in rays)), occupied, step_size, cone_angle
    )


def shade(field: HashField, rays: Rays, samples: Samples, rays_per_chunk: int | None = None) -> Shading:
    """With `rays_per_chunk`, each chunk is computed again in the backward pass instead of being stored.

    There is no shortcut for no samples. They go through the field like any others, which is what keeps every result
    connected to its parameters.
    """
    if rays_per_chunk is None or samples.num_rays == 0:
        return _shade(field, rays, samples)
    chunks = []
    for start in range(0, samples.num_rays, rays_per_chunk):
        end = min(start + rays_per_chunk, samples.num_rays)
        chunk = rays.rows(start, end), _rows(samples, start, end)
        chunks.append(checkpoint(_shade, field, *chunk, use_reentrant=False))
    return Shading(*map(torch.cat, zip(*chunks)))


@torch.no_grad()
def draw(field: HashField, rays: Rays, samples: Samples) -> Sums:
    """`shade` for a picture: the field is not asked about what lies hidden behind a surface."""
    cursors, ends = samples.offsets[:-1].clone(), samples.offsets[1:]
    sums, wave = rays.origins.new_zeros(samples.num_rays, 5), _SAMPLES_PER_WAVE
    limit = _SAMPLES_PER_CHUNK.get(rays.origins.device.type, 2**16)
    while len(unfinished := ((cursors < ends) & (sums[:, 4] < 1 - _MIN_LIGHT)).nonzero()[:, 0]):
        # The last few rays go in longer strides, since a round has a cost of its own.
        wave = max(wave, limit // 4 // len(unfinished))
        for chosen in unfinished.split(max(limit // wave, 1)):
            firsts = cursors.index_select(0, chosen)
            counts = (ends.index_select(0, chosen) - firsts).clamp(max=wave)
            own_rays = Rays(*(column.index_select(0, chosen) for column in rays))
            found = torch.column_stack(_shade(field, own_rays, _stretches(samples, firsts, counts))[:3])
            before = sums.index_select(0, chosen)
            sums.index_copy_(0, chosen, before + (1 - before[:, 4:]) * found)
            cursors.index_copy_(0, chosen, firsts + counts)
    return Sums(sums[:, :3], sums[:, 3], sums[:, 4])


def _stretches(samples: Samples, firsts: Int[Tensor, " rays"], counts: Int[Tensor, " rays"]) -> Samples:
    """Runs of the samples, each as a ray of its own."""
    offsets, ray_indices = offsets_from_counts(counts), torch.repeat_interleave(counts)
    rows = (firsts - offsets[:-1]).index_select(0, ray_indices) + torch.arange(len(ray_indices), device=counts.device)
    return Samples(ray_indices, samples.t_starts.index_select(0, rows), samples.t_ends.index_select(0, rows), offsets)


def _rows(samples: Samples, start: int, end: int) -> Samples:
    first, last = int(samples.offsets[start]), int(samples.offsets[end])
    own = slice(first, last)
    offsets = samples.offsets[start : end + 1] - first
    return Samples(samples.ray_indices[own] - start, samples.t_starts[own], samples.t_ends[own], offsets)


def _shade(field: HashField, rays: Rays, samples: Samples) -> Shading:
    backend = ops.backend_for(rays.origins)
    points = backend.locate(rays.origins, rays.directions, samples)
    directions = rays.directions.T.contiguous().gather(1, samples.ray_indices.expand(3, -1)).T
    densities, colors = field(points, directions)
    return Shading(*backend.composite(densities, colors, samples), densities)
