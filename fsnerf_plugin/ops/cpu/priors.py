"""Twins of the splats' priors in splat/regularisers.py, whose plain torch says what they compute."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import LANES, Vec, exp, full, lane_bits, log2, maximum, minimum, total, where
from fsnerf_plugin.ops.cpu.tables import column, columns2, columns3, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count


def _with_gradient(value: float, of: Float[Tensor, "*shape"], gradient: Float[Tensor, "*shape"]) -> Float[Tensor, ""]:
    """Return `value` as a loss, with the gradient that the kernel has found along with it."""
    linear = torch.dot(of.flatten(), gradient.flatten())
    return linear - linear.detach() + value


@inline
def _log(x: Vec) -> Vec:
    return log2(x) * math.log(2)


@kernel
def _lower_odds(
    logits: Float[np.ndarray, "n 1"], visible: Float[np.ndarray, " n"], rate: float, part: int, parts: int
) -> None:
    first, last = share((len(logits) + LANES - 1) // LANES, part, parts)
    for row in range(first * LANES, last * LANES, LANES):
        logit = column(logits, row)
        put(logits, row, logit - _log(1.0 + (exp(minimum(logit, 20.0)) + 1.0) * rate) * column(visible, row))


def lower_odds(logits: Float[Tensor, "n 1"], visible: Bool[Tensor, " n"], rate: float) -> None:
    run_parallel(_lower_odds, thread_count(len(logits) // LANES), logits.detach().numpy(), array(visible), rate)


@kernel
def _axes_in_pixels(
    log_scales: Float[np.ndarray, "n 3"],
    radii: Float[np.ndarray, " n"],
    centres: Float[np.ndarray, "n 2"],
    size: tuple[int, int],
    gradient: Float[np.ndarray, "n 3"],
    part: int,
    parts: int,
) -> float:
    (height, width), sums = size, full(0.0)
    first, last = share((len(radii) + LANES - 1) // LANES, part, parts)
    for row in range(first * LANES, last * LANES, LANES):
        radius, (x, y), axes = column(radii, row), columns2(centres, row), (full(0.0), full(0.0), full(0.0))
        counts = (radius > 2.0) & (x > 0.0) & (x < width) & (y > 0.0) & (y < height)
        if lane_bits(counts):
            a, b, c = columns3(log_scales, row)
            longest, pixels = maximum(maximum(a, b), c), where(counts, radius * (1 / (3 * height * width)), 0.0)
            axes = pixels * exp(a - longest), pixels * exp(b - longest), pixels * exp(c - longest)
            sums += axes[0] + axes[1] + axes[2]
        put(gradient, row, axes)
    return total(sums)


def axes_in_pixels(
    log_scales: Float[Tensor, "n 3"], radii: Int[Tensor, " n"], centres: Float[Tensor, "n 2"], size: tuple[int, int]
) -> Float[Tensor, ""]:
    inputs, gradient = map(array, (log_scales, radii, centres)), empty(*log_scales.shape)
    sums = run_parallel(_axes_in_pixels, thread_count(len(radii) // LANES), *inputs, size, array(gradient))
    return _with_gradient(sum(sums), log_scales, gradient)


@kernel
def _steps_in_depth(
    depth: Float[np.ndarray, "h w 1"],
    solid: Bool[np.ndarray, "h w 1"],
    photo: Float[np.ndarray, "h w 3"],
    grid: tuple[int, int, int],
    edges: tuple[float, float],
    gradient: Float[np.ndarray, "h w 1"],
) -> float:
    (top, left, stride), (color_edge, depth_edge) = grid, edges
    rows, columns = len(range(top, depth.shape[0], stride)), len(range(left, depth.shape[1], stride))
    # The grid as one line, with a pixel that is not solid after each row, and a row of them at the end.
    line, count = columns + 1, rows * (columns + 1)
    colors = np.zeros((count + line, 3), np.float32)
    depths, weights, slopes = (
        np.ones(len(colors), np.float32),
        np.zeros(len(colors), np.float32),
        np.zeros(len(colors), np.float32),
    )
    for row in range(rows):
        for k in range(columns):
            at, y, x = np.uint64(row * line + k), np.uint64(top + row * stride), np.uint64(left + k * stride)
            depths[at], weights[at] = depth[y, x, 0], solid[y, x, 0]
            colors[at, 0], colors[at, 1], colors[at, 2] = photo[y, x, 0], photo[y, x, 1], photo[y, x, 2]
    sums, steps = full(0.0), np.zeros(count, np.float32)
    for gap in (1, line):
        for first in range(0, count, LANES):
            (r, g, b), (next_r, next_g, next_b) = columns3(colors, first), columns3(colors, first + gap)
            similarity = exp((abs(r - next_r) + abs(g - next_g) + abs(b - next_b)) * (-1 / (3 * color_edge)))
            similarity *= column(weights, first) * column(weights, first + gap)
            step = _log(column(depths, first + gap) / column(depths, first))
            size = 1.0 + abs(step) * (1 / depth_edge)
            sums += similarity * _log(size)
            put(steps, first, where(step > 0.0, similarity, where(step < 0.0, -similarity, 0.0)) / size)
        slopes[gap : gap + count] += steps
        slopes[:count] -= steps
    for row in range(rows):
        for k in range(columns):
            at, y, x = np.uint64(row * line + k), np.uint64(top + row * stride), np.uint64(left + k * stride)
            gradient[y, x, 0] = slopes[at] / (depths[at] * np.float32(rows * columns))
    return total(sums) * depth_edge / (rows * columns)


def steps_in_depth(
    depth: Float[Tensor, "h w 1"],
    solid: Bool[Tensor, "h w 1"],
    photo: Float[Tensor, "h w 3"],
    grid: tuple[int, int, int],
    edges: tuple[float, float],
) -> Float[Tensor, ""]:
    gradient = empty(*depth.shape).zero_()
    value = _steps_in_depth(array(depth), array(solid, torch.bool), array(photo), grid, edges, array(gradient))
    return _with_gradient(value, depth, gradient)
