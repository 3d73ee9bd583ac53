"""Tracing, put together from a back end's other ops. It serves a GPU, and says what the CPU's one kernel computes."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import (
    MAX_OPTICAL_DEPTH,
    Backend,
    Field,
    Sampler,
    Samples,
    Sums,
    Traced,
    offsets_from_counts,
)

_SAMPLES_PER_WAVE = 6
_SAMPLES_PER_CHUNK = 2**20


def trace(
    backend: Backend,
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    sampler: Sampler,
    field: Field,
) -> Traced:
    def encoded(samples: Samples) -> Float[Tensor, "samples levels*4"]:
        return backend.hash_encode(backend.locate(origins, directions, samples), field.tables, field.resolutions)

    with torch.no_grad():
        samples = backend.march(origins, directions, nears, fars, *sampler[:3])
        densities, _ = backend.decode(encoded(samples), directions[samples.ray_indices], field)
        kept = (_transmittances(samples, densities) >= sampler.cutoff).nonzero()[:, 0]
        offsets = torch.searchsorted(kept, samples.offsets)
        samples = Samples(samples.ray_indices[kept], samples.t_starts[kept], samples.t_ends[kept], offsets)
    return Traced(samples, encoded(samples))


def _transmittances(samples: Samples, densities: Float[Tensor, " samples"]) -> Float[Tensor, " samples"]:
    """Return the light that reaches each sample. A NaN hides nothing, so that the loss shows it."""
    depths = (densities * (samples.t_ends - samples.t_starts)).nan_to_num(0.0).clamp(max=MAX_OPTICAL_DEPTH)
    # One sum runs over all rays, so it needs more digits than each ray's own would.
    before = torch.nn.functional.pad(depths.double().cumsum(0), (1, 0))
    return (before[samples.offsets[samples.ray_indices]] - before[:-1]).exp()


@torch.no_grad()
def draw(
    backend: Backend,
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    sampler: Sampler,
    field: Field,
) -> Sums:
    """Draw in waves of a few samples a ray, so that rays can stop at the first surface."""
    samples = backend.march(origins, directions, nears, fars, *sampler[:3])
    cursors, ends = samples.offsets[:-1].clone(), samples.offsets[1:]
    sums, wave = origins.new_zeros(samples.num_rays, 5, dtype=torch.float32), _SAMPLES_PER_WAVE
    while len(unfinished := ((cursors < ends) & (1 - sums[:, 4] >= sampler.cutoff)).nonzero()[:, 0]):
        # The last few rays go in longer strides, since a wave has a cost of its own.
        wave = max(wave, _SAMPLES_PER_CHUNK // 16 // len(unfinished))
        for chosen in unfinished.split(max(_SAMPLES_PER_CHUNK // wave, 1)):
            firsts, headings, before = cursors[chosen], directions[chosen], sums[chosen]
            counts, light = (ends[chosen] - firsts).clamp(max=wave), 1 - before[:, 4]
            stretches = _stretches(samples, firsts, counts)
            points, own = backend.locate(origins[chosen], headings, stretches), stretches.ray_indices
            features = backend.hash_encode(points, field.tables, field.resolutions)
            densities, colors = backend.decode(features, headings[own], field)
            reached = light[own] * _transmittances(stretches, densities) >= sampler.cutoff
            found = backend.composite(torch.where(reached, densities, 0.0), colors, stretches)
            sums[chosen] = before + light[:, None] * torch.column_stack(found[:3])
            cursors[chosen] = firsts + counts
    return Sums(sums[:, :3], sums[:, 3], sums[:, 4])


def _stretches(samples: Samples, firsts: Int[Tensor, " rays"], counts: Int[Tensor, " rays"]) -> Samples:
    """Gather runs of the samples, each as a ray of its own."""
    offsets, ray_indices = offsets_from_counts(counts), torch.repeat_interleave(counts)
    rows = (firsts - offsets[:-1])[ray_indices] + torch.arange(len(ray_indices), device=counts.device)
    return Samples(ray_indices, samples.t_starts[rows], samples.t_ends[rows], offsets)
