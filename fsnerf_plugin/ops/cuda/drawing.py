"""Draws a field in waves of a few samples a ray, so that rays can stop at the first surface."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import MIN_TRANSMITTANCE, Field, Samples, Sums, offsets_from_counts
from fsnerf_plugin.ops.cuda.field import decode, hash_encode, locate
from fsnerf_plugin.ops.cuda.volume import composite

_SAMPLES_PER_WAVE = 6
_SAMPLES_PER_CHUNK = 2**20


@torch.no_grad()
def draw(origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples, field: Field) -> Sums:
    cursors, ends = samples.offsets[:-1].clone(), samples.offsets[1:]
    sums, wave = origins.new_zeros(samples.num_rays, 5, dtype=torch.float32), _SAMPLES_PER_WAVE
    while len(unfinished := ((cursors < ends) & (sums[:, 4] < 1 - MIN_TRANSMITTANCE)).nonzero()[:, 0]):
        # The last few rays go in longer strides, since a wave has a cost of its own.
        wave = max(wave, _SAMPLES_PER_CHUNK // 16 // len(unfinished))
        for chosen in unfinished.split(max(_SAMPLES_PER_CHUNK // wave, 1)):
            firsts, headings, before = cursors[chosen], directions[chosen], sums[chosen]
            counts = (ends[chosen] - firsts).clamp(max=wave)
            stretches = _stretches(samples, firsts, counts)
            features = hash_encode(locate(origins[chosen], headings, stretches), field.tables, field.resolutions)
            found = composite(*decode(features, headings[stretches.ray_indices], field), stretches)
            sums[chosen] = before + (1 - before[:, 4:]) * torch.column_stack(found[:3])
            cursors[chosen] = firsts + counts
    return Sums(sums[:, :3], sums[:, 3], sums[:, 4])


def _stretches(samples: Samples, firsts: Int[Tensor, " rays"], counts: Int[Tensor, " rays"]) -> Samples:
    """Gather runs of the samples, each as a ray of its own."""
    offsets, ray_indices = offsets_from_counts(counts), torch.repeat_interleave(counts)
    rows = (firsts - offsets[:-1])[ray_indices] + torch.arange(len(ray_indices), device=counts.device)
    return Samples(ray_indices, samples.t_starts[rows], samples.t_ends[rows], offsets)
