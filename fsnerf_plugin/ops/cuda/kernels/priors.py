"""The priors on depth, size and opacity. Where one is a single number, its slope is found along with it."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import Samples
from fsnerf_plugin.ops.cuda.kernels.launch import (
    add_total,
    at_least,
    at_most,
    differentiable,
    floats,
    kernel,
    launch,
    load3,
    longs,
    own_rows,
    store3,
)


class WithSlope(torch.autograd.Function):
    """A number, given with its gradient in `learned`."""

    @staticmethod
    def forward(ctx: Any, learned: Float[Tensor, "*shape"], find: Any) -> Float[Tensor, ""]:
        value, slope = find(floats(learned))
        ctx.save_for_backward(slope)
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_value: Float[Tensor, ""]) -> tuple[Tensor | None, ...]:
        return g_value * ctx.saved_tensors[0], None


@triton.jit
def _squash(distances: tl.tensor) -> tl.tensor:
    return at_most(distances, 1.0) + 1 - 1 / at_least(distances, 1.0)


@kernel
def _costs_of_depth(
    count: tl.int32,
    priors: tl.tensor,
    trust: tl.tensor,
    t_starts: tl.tensor,
    t_ends: tl.tensor,
    ray_indices: tl.tensor,
    costs: tl.tensor,
    tolerance: tl.float32,
) -> None:
    rows, live = own_rows(count)
    rays = tl.load(ray_indices + rows, live, 0)
    t = (tl.load(t_starts + rows, live, 0.0) + tl.load(t_ends + rows, live, 0.0)) * 0.5
    error = (_squash(t) - _squash(tl.load(priors + rays, live, 0.0))) / tolerance
    tl.store(costs + rows, at_most(error * error, 1.0) * tl.load(trust + rays, live, 0.0), live)


def costs_of_depth(
    priors: Float[Tensor, " rays"], trust: Float[Tensor, " rays"], samples: Samples, tolerance: float
) -> Float[Tensor, " samples"]:
    given = [floats(tensor) for tensor in (priors, trust, samples.t_starts, samples.t_ends)]
    costs = torch.empty_like(given[2])
    launch(_costs_of_depth, len(costs), *given, longs(samples.ray_indices), costs, tolerance)
    return costs


@triton.jit
def _step_to(
    depth: tl.tensor,
    solid: tl.tensor,
    photo: tl.tensor,
    at: tl.tensor,
    other: tl.tensor,
    paired: tl.tensor,
    color_edge: tl.tensor,
    depth_edge: tl.tensor,
) -> tuple:
    """Return the cost of the step in depth between two pixels, and its slope in the first one's log depth."""
    red, green, blue = load3(photo + 3 * at, paired)
    x, y, z = load3(photo + 3 * other, paired)
    similarity = tl.exp((tl.abs(red - x) + tl.abs(green - y) + tl.abs(blue - z)) / (-3 * color_edge))
    similarity *= tl.where((tl.load(solid + at, paired, 0) != 0) & (tl.load(solid + other, paired, 0) != 0), 1.0, 0.0)
    step = tl.log(tl.load(depth + at, paired, 1.0)) - tl.log(tl.load(depth + other, paired, 1.0))
    sign = tl.where(step > 0, 1.0, 0.0) - tl.where(step < 0, 1.0, 0.0)
    return similarity * tl.log(1 + tl.abs(step) / depth_edge), similarity * sign / (depth_edge + tl.abs(step))


@kernel
def _steps_in_depth(
    count: tl.int32,
    depth: tl.tensor,
    solid: tl.tensor,
    photo: tl.tensor,
    total: tl.tensor,
    slope: tl.tensor,
    first: tl.int32,
    across: tl.int32,
    down: tl.int32,
    columns: tl.int32,
    color_edge: tl.float32,
    depth_edge: tl.float32,
) -> None:
    points, live = own_rows(count)
    column, share = points % columns, depth_edge / count
    at = first + points // columns * down + column * across
    right, by_right = _step_to(
        depth, solid, photo, at, at + across, live & (column + 1 < columns), color_edge, depth_edge
    )
    below, by_below = _step_to(depth, solid, photo, at, at + down, points + columns < count, color_edge, depth_edge)
    _, by_left = _step_to(depth, solid, photo, at, at - across, live & (column > 0), color_edge, depth_edge)
    _, by_above = _step_to(depth, solid, photo, at, at - down, live & (points >= columns), color_edge, depth_edge)
    add_total(total, (right + below) * share, live)
    tl.store(slope + at, (by_right + by_below + by_left + by_above) * share / tl.load(depth + at, live, 1.0), live)


@differentiable
def steps_in_depth(
    depth: Float[Tensor, "h w 1"],
    solid: Bool[Tensor, "h w 1"],
    photo: Float[Tensor, "h w 3"],
    grid: tuple[int, int, int],
    edges: tuple[float, float],
) -> Float[Tensor, ""]:
    (height, width, _), (top, left, stride) = depth.shape, grid
    rows, columns = math.ceil((height - top) / stride), math.ceil((width - left) / stride)

    def find(depth: Float[Tensor, "h w 1"]) -> tuple[Tensor, Tensor]:
        found, sizes = (depth.new_zeros(()), torch.zeros_like(depth)), (top * width + left, stride, stride * width)
        launch(
            _steps_in_depth, rows * columns, depth, solid.contiguous(), floats(photo), *found, *sizes, columns, *edges
        )
        return found

    return WithSlope.apply(depth, find)


@kernel
def _axes_in_pixels(
    count: tl.int32,
    log_scales: tl.tensor,
    radii: tl.tensor,
    centres: tl.tensor,
    total: tl.tensor,
    slope: tl.tensor,
    height: tl.float32,
    width: tl.float32,
) -> None:
    rows, live = own_rows(count)
    radius = tl.load(radii + rows, live, 0)
    u, v = tl.load(centres + 2 * rows, live, 0.0), tl.load(centres + 2 * rows + 1, live, 0.0)
    counted = (radius > 2) & (u > 0) & (u < width) & (v > 0) & (v < height)
    pixels = tl.where(counted, radius.to(tl.float32), 0.0) / (3 * height * width)
    x, y, z = load3(log_scales + 3 * rows, live)
    longest = tl.maximum(tl.maximum(x, y), z)
    x, y, z = pixels * tl.exp(x - longest), pixels * tl.exp(y - longest), pixels * tl.exp(z - longest)
    add_total(total, x + y + z, live)
    store3(slope + 3 * rows, x, y, z, live)


@differentiable
def axes_in_pixels(
    log_scales: Float[Tensor, "n 3"], radii: Int[Tensor, " n"], centres: Float[Tensor, "n 2"], size: tuple[int, int]
) -> Float[Tensor, ""]:
    def find(log_scales: Float[Tensor, "n 3"]) -> tuple[Tensor, Tensor]:
        found = log_scales.new_zeros(()), torch.empty_like(log_scales)
        launch(_axes_in_pixels, len(radii), log_scales, radii.contiguous(), floats(centres), *found, *map(float, size))
        return found

    return WithSlope.apply(log_scales, find)
