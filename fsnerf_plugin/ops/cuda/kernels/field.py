"""The small steps on either side of the hash grid and its layers."""

from typing import Any

import torch
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import MAX_LOG_DENSITY, Samples
from fsnerf_plugin.ops.cuda.kernels.launch import (
    at_most,
    differentiable,
    floats,
    kernel,
    launch,
    load3,
    own_rows,
    store3,
)

_MAX_LOG_DENSITY = tl.constexpr(MAX_LOG_DENSITY)


@kernel
def _locate(
    count: tl.int32,
    origins: tl.tensor,
    directions: tl.tensor,
    ray_indices: tl.tensor,
    t_starts: tl.tensor,
    t_ends: tl.tensor,
    points: tl.tensor,
) -> None:
    rows, live = own_rows(count)
    rays = tl.load(ray_indices + rows, live, 0)
    t = (tl.load(t_starts + rows, live, 0.0) + tl.load(t_ends + rows, live, 0.0)) * 0.5
    x, y, z = load3(origins + 3 * rays, live)
    dx, dy, dz = load3(directions + 3 * rays, live)
    x, y, z = x + dx * t, y + dy * t, z + dz * t
    reach = tl.maximum(tl.maximum(tl.abs(x), tl.abs(y)), tl.maximum(tl.abs(z), 1.0))
    scale = (2 - 1 / reach) / reach * 0.25
    store3(points + 3 * rows, x * scale + 0.5, y * scale + 0.5, z * scale + 0.5, live)


def locate(
    origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples
) -> Float[Tensor, "samples 3"]:
    points = origins.new_empty(len(samples.t_starts), 3, dtype=torch.float32)
    intervals = samples.ray_indices.contiguous(), floats(samples.t_starts), floats(samples.t_ends)
    launch(_locate, len(points), floats(origins), floats(directions), *intervals, points)
    return points


@kernel
def _activate(
    count: tl.int32,
    raw: tl.tensor,
    directions: tl.tensor,
    densities: tl.tensor,
    colors: tl.tensor,
    view_dependence: tl.float32,
) -> None:
    rows, live = own_rows(count)
    tl.store(densities + rows, tl.exp(at_most(tl.load(raw + rows, live, 0.0), _MAX_LOG_DENSITY)), live)
    facing = rows * 0.0
    for axis in tl.static_range(3):
        heading = tl.load(directions + axis * count + rows, live, 0.0)
        facing += tl.load(raw + (4 + axis) * count + rows, live, 0.0) * heading
    for channel in tl.static_range(3):
        logit = tl.load(raw + (1 + channel) * count + rows, live, 0.0) + view_dependence * facing
        tl.store(colors + 3 * rows + channel, 1 / (1 + tl.exp(-logit)), live)


@kernel
def _activate_backward(
    count: tl.int32,
    raw: tl.tensor,
    directions: tl.tensor,
    densities: tl.tensor,
    colors: tl.tensor,
    g_densities: tl.tensor,
    g_colors: tl.tensor,
    g_raw: tl.tensor,
    g_directions: tl.tensor,
    view_dependence: tl.float32,
) -> None:
    rows, live = own_rows(count)
    slope = tl.load(g_densities + rows, live, 0.0) * tl.load(densities + rows, live, 0.0)
    tl.store(g_raw + rows, tl.where(tl.load(raw + rows, live, 0.0) <= _MAX_LOG_DENSITY, slope, 0.0), live)
    g_facing = rows * 0.0
    for channel in tl.static_range(3):
        color = tl.load(colors + 3 * rows + channel, live, 0.0)
        g_logit = tl.load(g_colors + 3 * rows + channel, live, 0.0) * color * (1 - color)
        tl.store(g_raw + (1 + channel) * count + rows, g_logit, live)
        g_facing += view_dependence * g_logit
    for axis in tl.static_range(3):
        at = axis * count + rows
        tl.store(g_raw + 4 * count + at, g_facing * tl.load(directions + at, live, 0.0), live)
        tl.store(g_directions + at, g_facing * tl.load(raw + 4 * count + at, live, 0.0), live)


class FusedActivate(torch.autograd.Function):
    """Gives densities and colours. Differentiable in the head's outputs and the directions."""

    @staticmethod
    def forward(
        ctx: Any, raw: Float[Tensor, "7 n"], directions: Float[Tensor, "n 3"], view_dependence: float
    ) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
        raw, count = floats(raw), len(directions)
        tensors = raw, floats(directions.T), raw.new_empty(count), raw.new_empty(count, 3)
        launch(_activate, count, *tensors, view_dependence)
        ctx.save_for_backward(*tensors)
        ctx.view_dependence = view_dependence
        return tensors[2:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        g_raw, g_directions = torch.empty_like(saved[0]), torch.empty_like(saved[1])
        launch(
            _activate_backward,
            len(incoming[0]),
            *saved,
            *map(floats, incoming),
            g_raw,
            g_directions,
            ctx.view_dependence,
        )
        return g_raw, g_directions.T, None


@differentiable
def activate(
    raw: Float[Tensor, "7 n"], directions: Float[Tensor, "n 3"], view_dependence: float
) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
    return FusedActivate.apply(raw, directions, view_dependence)
