"""Volume rendering of rays in the field's frame. Sampling is outside autograd; all that follows it is inside."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fsnerf_plugin import ops
from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.rays import Rays
from fsnerf_plugin.ops.contracts import Sampler, Samples, Sums, offsets_from_counts


class Shading(NamedTuple):
    """The sums, and what each sample gave."""

    rgb: Float[Tensor, "rays 3"]
    depth: Float[Tensor, " rays"]
    accumulation: Float[Tensor, " rays"]
    weights: Float[Tensor, " samples"]
    densities: Float[Tensor, " samples"]
    colors: Float[Tensor, "samples 3"]


def shade(field: HashField, rays: Rays, sampler: Sampler, rays_per_chunk: int | None = None) -> tuple[Shading, Samples]:
    """Render the rays differentiably. With `rays_per_chunk`, backward recomputes each chunk to save memory.

    There is no shortcut for no samples. They go through the field like any others, which is what keeps every result
    connected to its parameters.
    """
    if rays_per_chunk is None or len(rays.origins) == 0:
        return _shade(field, rays, sampler)
    starts = range(0, len(rays.origins), rays_per_chunk)
    chunks = in_chunks(rays, rays_per_chunk)
    shadings, parts = zip(*(checkpoint(_shade, field, chunk, sampler, use_reentrant=False) for chunk in chunks))
    columns = zip(*((part.ray_indices + start, *part[1:3], part.offsets.diff()) for start, part in zip(starts, parts)))
    ray_indices, t_starts, t_ends, counts = map(torch.cat, columns)
    return Shading(*map(torch.cat, zip(*shadings))), Samples(ray_indices, t_starts, t_ends, offsets_from_counts(counts))


@torch.no_grad()
def draw(field: HashField, rays: Rays, sampler: Sampler) -> Sums:
    """Render as `shade` does, but for a picture."""
    return ops.backend_for(rays.origins).draw(*rays, sampler, field.weights())


def in_chunks(rays: Rays, size: int) -> list[Rays]:
    """Split the rays. No rays give one empty chunk."""
    return [rays.rows(start, start + size) for start in range(0, max(len(rays.origins), 1), size)]


def _shade(field: HashField, rays: Rays, sampler: Sampler) -> tuple[Shading, Samples]:
    backend = ops.backend_for(rays.origins)
    samples, features = backend.trace(*rays, sampler, field.weights())
    densities, colors = field(features, rays.directions.index_select(0, samples.ray_indices))
    return Shading(*backend.composite(densities, colors, samples), densities, colors), samples
