"""Volume rendering of rays in the field's frame. Marching is outside autograd; all that follows it is inside."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fsnerf_plugin import ops
from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.ops.contracts import Samples

# What is shaded at once when no gradient is kept. On a CPU it should fit the cache.
_SAMPLES_PER_CHUNK = {"cpu": 2**15, "cuda": 2**19}


class Rays(NamedTuple):
    origins: Float[Tensor, "rays 3"]
    directions: Float[Tensor, "rays 3"]
    nears: Float[Tensor, " rays"]
    fars: Float[Tensor, " rays"]

    def rows(self, start: int, end: int) -> "Rays":
        return Rays(*(field[start:end] for field in self))


class Shading(NamedTuple):
    """Sums along each ray, without a background, and what each sample gave."""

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
    count = samples.num_rays
    if torch.is_grad_enabled():
        if rays_per_chunk is None or count == 0:
            return _shade(field, rays, samples)
        starts = list(range(0, count, rays_per_chunk))
    else:
        limit = _SAMPLES_PER_CHUNK.get(rays.origins.device.type, 2**15)
        starts = sorted({0, *samples.ray_indices[::limit].tolist()})
    chunks = []
    for start, end in zip(starts, [*starts[1:], count]):
        arguments = field, rays.rows(start, end), _rows(samples, start, end)
        chunks.append(
            checkpoint(_shade, *arguments, use_reentrant=False) if torch.is_grad_enabled() else _shade(*arguments)
        )
    return Shading(*map(torch.cat, zip(*chunks)))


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
