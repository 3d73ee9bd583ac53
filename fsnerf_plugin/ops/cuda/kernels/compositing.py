"""Volume rendering. A program takes a few rays, and a stretch of each at a time."""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import MAX_OPTICAL_DEPTH, Composite, Samples
from fsnerf_plugin.ops.cuda.kernels.launch import at_most, differentiable, floats, kernel, launch, load3, store3

_RAYS, _STRETCH = tl.constexpr(32), tl.constexpr(16)
_MAX_OPTICAL_DEPTH = tl.constexpr(MAX_OPTICAL_DEPTH)


@triton.jit
def _interval(t_starts: tl.tensor, t_ends: tl.tensor, at: tl.tensor, taken: tl.tensor) -> tuple:
    """Return an interval's length, its midpoint, and the density at which it is opaque."""
    start, end = tl.load(t_starts + at, taken, 0.0), tl.load(t_ends + at, taken, 0.0)
    return end - start, (start + end) * 0.5, 1 / tl.maximum(end - start, 1e-20) * _MAX_OPTICAL_DEPTH


@kernel
def _composite(
    count: tl.int32,
    densities: tl.tensor,
    colors: tl.tensor,
    t_starts: tl.tensor,
    t_ends: tl.tensor,
    offsets: tl.tensor,
    rgb: tl.tensor,
    depth: tl.tensor,
    accumulation: tl.tensor,
    weights: tl.tensor,
    transmittance: tl.tensor,
) -> None:
    rays = tl.program_id(0) * _RAYS + tl.arange(0, _RAYS)
    live = rays < count
    firsts, ends = tl.load(offsets + rays, live, 0).to(tl.int32), tl.load(offsets + rays + 1, live, 0).to(tl.int32)
    passed = tl.full((_RAYS,), 0.0, tl.float32)
    reds, greens, blues, distances, opacities = passed, passed, passed, passed, passed
    for done in range(0, tl.max(ends - firsts), _STRETCH):
        at = firsts[:, None] + done + tl.arange(0, _STRETCH)[None, :]
        taken = at < ends[:, None]
        length, midpoint, ceiling = _interval(t_starts, t_ends, at, taken)
        optical_depth = at_most(tl.load(densities + at, taken, 0.0), ceiling) * length
        through = passed[:, None] + tl.cumsum(optical_depth, 1)
        weight = tl.exp(optical_depth - through) * (1 - tl.exp(-optical_depth))
        tl.store(weights + at, weight, taken)
        tl.store(transmittance + at, tl.exp(-through), taken)
        red, green, blue = load3(colors + 3 * at, taken)
        reds += tl.sum(weight * red, 1)
        greens += tl.sum(weight * green, 1)
        blues += tl.sum(weight * blue, 1)
        distances += tl.sum(weight * midpoint, 1)
        opacities += tl.sum(weight, 1)
        passed += tl.sum(optical_depth, 1)
    store3(rgb + 3 * rays, reds, greens, blues, live)
    tl.store(depth + rays, distances, live)
    tl.store(accumulation + rays, opacities, live)


@kernel
def _composite_backward(
    count: tl.int32,
    densities: tl.tensor,
    colors: tl.tensor,
    t_starts: tl.tensor,
    t_ends: tl.tensor,
    offsets: tl.tensor,
    weights: tl.tensor,
    transmittance: tl.tensor,
    g_rgb: tl.tensor,
    g_depth: tl.tensor,
    g_accumulation: tl.tensor,
    g_weights: tl.tensor,
    g_densities: tl.tensor,
    g_colors: tl.tensor,
) -> None:
    """Backpropagate from back to front: a denser sample gains the transmittance after it, and dims all behind."""
    rays = tl.program_id(0) * _RAYS + tl.arange(0, _RAYS)
    live = rays < count
    firsts, ends = tl.load(offsets + rays, live, 0).to(tl.int32), tl.load(offsets + rays + 1, live, 0).to(tl.int32)
    g_red, g_green, g_blue = load3(g_rgb + 3 * rays[:, None], live[:, None])
    g_distance = tl.load(g_depth + rays[:, None], live[:, None], 0.0)
    g_opacity = tl.load(g_accumulation + rays[:, None], live[:, None], 0.0)
    passed = tl.full((_RAYS,), 0.0, tl.float32)
    for done in range(0, tl.max(ends - firsts), _STRETCH):
        at = ends[:, None] - 1 - done - tl.arange(0, _STRETCH)[None, :]
        taken = at >= firsts[:, None]
        length, midpoint, ceiling = _interval(t_starts, t_ends, at, taken)
        red, green, blue = load3(colors + 3 * at, taken)
        weight = tl.load(weights + at, taken, 0.0)
        g_weight = tl.load(g_weights + at, taken, 0.0) + g_opacity + g_distance * midpoint
        g_weight += g_red * red + g_green * green + g_blue * blue
        behind = passed[:, None] + (tl.cumsum(g_weight * weight, 1) - g_weight * weight)
        slope = (g_weight * tl.load(transmittance + at, taken, 0.0) - behind) * length
        tl.store(g_densities + at, tl.where(tl.load(densities + at, taken, 0.0) > ceiling, 0.0, slope), taken)
        store3(g_colors + 3 * at, weight * g_red, weight * g_green, weight * g_blue, taken)
        passed += tl.sum(g_weight * weight, 1)


class FusedComposite(torch.autograd.Function):
    """Volume-renders samples. Differentiable in densities and colours."""

    @staticmethod
    def forward(
        ctx: Any, densities: Float[Tensor, " samples"], colors: Float[Tensor, "samples 3"], samples: Samples
    ) -> tuple[Tensor, ...]:
        inputs = *map(floats, (densities, colors, samples.t_starts, samples.t_ends)), samples.offsets.contiguous()
        rays, new = samples.num_rays, inputs[0].new_empty
        sums, weights, transmittance = (new(rays, 3), new(rays), new(rays)), new(len(densities)), new(len(densities))
        launch(_composite, rays, *inputs, *sums, weights, transmittance, block=_RAYS.value)
        ctx.save_for_backward(*inputs, weights, transmittance)
        return *sums, weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        gradients = torch.empty_like(saved[0]), torch.empty_like(saved[1])
        launch(_composite_backward, len(incoming[0]), *saved, *map(floats, incoming), *gradients, block=_RAYS.value)
        return *gradients, None


@differentiable
def composite(densities: Float[Tensor, " samples"], colors: Float[Tensor, "samples 3"], samples: Samples) -> Composite:
    return Composite(*FusedComposite.apply(densities, colors, samples))
