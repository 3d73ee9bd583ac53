"""Twins of the splats' priors in splat/regularisers.py, whose plain torch says what they compute."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel
from fsnerf_plugin.ops.cpu.simd import LANES, Vec, exp, full, log2, total, where
from fsnerf_plugin.ops.cpu.tables import column, columns3, put


def _with_gradient(value: float, of: Float[Tensor, "*shape"], gradient: Float[Tensor, "*shape"]) -> Float[Tensor, ""]:
    """Return `value` as a loss, with the gradient that the kernel has found along with it."""
    linear = torch.dot(of.flatten(), gradient.flatten())
    return linear - linear.detach() + value


@inline
def _log(x: Vec) -> Vec:
    return log2(x) * math.log(2)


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
