"""Volume rendering of rays in the field's frame. Marching is outside autograd; all that follows it is inside."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fsnerf_plugin import ops
from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.rays import Rays
from fsnerf_plugin.ops.contracts import Samples, Sums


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
    """Render the samples differentiably. With `rays_per_chunk`, backward recomputes each chunk to save memory.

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
    """Render as `shade` does, but for a picture: what lies hidden behind a surface is not evaluated."""
    return ops.backend_for(rays.origins).draw(rays.origins, rays.directions, samples, field.weights())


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
