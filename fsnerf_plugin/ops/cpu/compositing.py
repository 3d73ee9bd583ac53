"""The packed volume renderer, fused: weight = T * (1 - exp(-density * length)), with T the transmittance before it.

Each ray is summed on its own, so whatever one holds cannot reach another.
"""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import MAX_OPTICAL_DEPTH, Composite, Samples
from fsnerf_plugin.ops.cpu.jit import array, empty, kernel, share
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

# Light below this counts as none: subnormal numbers would slow every later op a hundredfold.
_DARK = np.float32(1e-12)


@kernel
def _composite(
    offsets: Int[np.ndarray, " rays_plus_1"],
    t_starts: Float[np.ndarray, " samples"],
    t_ends: Float[np.ndarray, " samples"],
    densities: Float[np.ndarray, " samples"],
    colors: Float[np.ndarray, "samples 3"],
    rgb: Float[np.ndarray, "rays 3"],
    depth: Float[np.ndarray, " rays"],
    accumulation: Float[np.ndarray, " rays"],
    weights: Float[np.ndarray, " samples"],
    slopes: Float[np.ndarray, " samples"],
    part: int,
    parts: int,
) -> None:
    """Composite rays. `slopes` gets the transmittance after each sample: its weight's slope in its optical depth."""
    first, last = share(len(depth), part, parts)
    for ray in range(first, last):
        transmittance = np.float32(1)
        red = green = blue = distance = opacity = np.float32(0)
        for i in range(np.uint64(offsets[ray]), np.uint64(offsets[ray + 1])):
            length = t_ends[i] - t_starts[i]
            optical_depth = densities[i] * length if length > 0 else np.float32(0)
            after = np.float32(0) if optical_depth > MAX_OPTICAL_DEPTH else transmittance * math.exp(-optical_depth)
            weight = transmittance - after
            transmittance = np.float32(0) if after < _DARK else after
            weights[i], slopes[i] = weight, transmittance
            red, green, blue = red + weight * colors[i, 0], green + weight * colors[i, 1], blue + weight * colors[i, 2]
            distance, opacity = distance + weight * (t_starts[i] + t_ends[i]) * np.float32(0.5), opacity + weight
        rgb[ray, 0], rgb[ray, 1], rgb[ray, 2], depth[ray], accumulation[ray] = red, green, blue, distance, opacity


@kernel
def _composite_backward(
    offsets: Int[np.ndarray, " rays_plus_1"],
    t_starts: Float[np.ndarray, " samples"],
    t_ends: Float[np.ndarray, " samples"],
    colors: Float[np.ndarray, "samples 3"],
    weights: Float[np.ndarray, " samples"],
    slopes: Float[np.ndarray, " samples"],
    g_rgb: Float[np.ndarray, "rays 3"],
    g_depth: Float[np.ndarray, " rays"],
    g_accumulation: Float[np.ndarray, " rays"],
    g_weights: Float[np.ndarray, " samples"],
    g_densities: Float[np.ndarray, " samples"],
    g_colors: Float[np.ndarray, "samples 3"],
    part: int,
    parts: int,
) -> None:
    first, last = share(len(g_depth), part, parts)
    for ray in range(first, last):
        behind = np.float32(0)
        for i in range(offsets[ray + 1] - 1, offsets[ray] - 1, -1):
            midpoint = (t_starts[i] + t_ends[i]) * np.float32(0.5)
            g_weight = g_weights[i] + g_accumulation[ray] + g_depth[ray] * midpoint
            for channel in range(3):
                g_weight += g_rgb[ray, channel] * colors[i, channel]
                g_colors[i, channel] = g_rgb[ray, channel] * weights[i]
            g_densities[i] = (g_weight * slopes[i] - behind) * (t_ends[i] - t_starts[i])
            behind += g_weight * weights[i]


class VolumeRender(torch.autograd.Function):
    """Gives colour, depth, accumulation and weights, all differentiable in the densities and colours."""

    @staticmethod
    def forward(
        ctx: Any,
        densities: Float[Tensor, " samples"],
        colors: Float[Tensor, "samples 3"],
        offsets: Int[Tensor, " rays_plus_1"],
        t_starts: Float[Tensor, " samples"],
        t_ends: Float[Tensor, " samples"],
    ) -> tuple[Tensor, ...]:
        rays, weights, slopes = len(offsets) - 1, empty(len(densities)), empty(len(densities))
        sums = empty(rays, 3), empty(rays), empty(rays)
        floats = map(array, (t_starts, t_ends, densities, colors, *sums, weights, slopes))
        run_parallel(_composite, thread_count(rays), array(offsets, torch.int64), *floats)
        ctx.save_for_backward(offsets, t_starts, t_ends, colors, weights, slopes)
        return *sums, weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *g_outputs: Float[Tensor, "*shape"]) -> tuple[Tensor | None, ...]:
        offsets, *saved = ctx.saved_tensors
        gradients = empty(len(saved[0])), empty(len(saved[0]), 3)
        floats = map(array, (*saved, *g_outputs, *gradients))
        run_parallel(_composite_backward, thread_count(len(offsets)), array(offsets, torch.int64), *floats)
        return *gradients, None, None, None


def composite(densities: Float[Tensor, " samples"], colors: Float[Tensor, "samples 3"], samples: Samples) -> Composite:
    lengths = [len(values) for values in (densities, colors, samples.t_starts, samples.t_ends)]
    if any(length != samples.offsets[-1] for length in lengths):
        raise ValueError(f"the rays hold {int(samples.offsets[-1])} samples, but the tensors have {lengths} rows")
    return Composite(*VolumeRender.apply(densities, colors, samples.offsets, samples.t_starts, samples.t_ends))
