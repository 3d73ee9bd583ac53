"""L1 with SSIM, and their gradient, each in one pass. Rows are flat, so the next pixel of a channel is 3 floats on."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops import plain
from fsnerf_plugin.ops.contracts import SSIM_C1, SSIM_C2, SSIM_WINDOW, check_images
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import LANE_INDEX, LANES, Vec, full, load, store, total, where
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

_BORDER = SSIM_WINDOW - 1
_MIN_WIDTH = _BORDER + -(-LANES // 3)  # so that a row of windows fills a vector
_WINDOW = plain.gaussian_window(SSIM_WINDOW).numpy()


@inline
def _blur_row(rows: Float[np.ndarray, "maps floats"], which: int, at: int) -> Vec:
    blurred = full(0.0)
    for tap in range(SSIM_WINDOW):
        blurred += load(rows, which * rows.shape[1] + at + 3 * tap) * _WINDOW[tap]
    return blurred


@kernel
def _compare(
    image: Float[np.ndarray, "h floats"],
    target: Float[np.ndarray, "h floats"],
    slopes: Float[np.ndarray, "inner_h 3 inner_floats"],
    row_errors: Float[np.ndarray, " h"],
    row_sums: Float[np.ndarray, " inner_h"],
    part: int,
    parts: int,
) -> None:
    """Sum L1 and SSIM by rows, and keep SSIM's slope in each window's mean of x, of x^2 + y^2 and of xy."""
    floats, inner = image.shape[1], slopes.shape[2]
    moments = np.empty((4, floats), np.float32)
    first, last = share(len(row_errors), part, parts)
    for row in range(first, last):
        row_sum = full(0.0)
        for start in range(0, floats, LANES):
            at = min(start, floats - LANES)  # the last vector overlaps the one before
            error = abs(load(image, row * floats + at) - load(target, row * floats + at))
            row_sum += where(load(LANE_INDEX, 0) >= start - at, error, 0.0)
        row_errors[row] = total(row_sum)
    first, last = share(len(row_sums), part, parts)
    for row in range(first, last):
        for start in range(0, floats, LANES):
            at = min(start, floats - LANES)
            mean_x = mean_y = squares = cross = full(0.0)
            for tap in range(SSIM_WINDOW):
                x, y = load(image, (row + tap) * floats + at), load(target, (row + tap) * floats + at)
                weighted_x, weighted_y = x * _WINDOW[tap], y * _WINDOW[tap]
                mean_x, mean_y = mean_x + weighted_x, mean_y + weighted_y
                squares, cross = squares + (weighted_x * x + weighted_y * y), cross + weighted_x * y
            for which, moment in enumerate((mean_x, mean_y, squares, cross)):
                store(moments, which * floats + at, moment)
        row_sum = full(0.0)
        for start in range(0, inner, LANES):
            at = min(start, inner - LANES)
            mean_x, mean_y = _blur_row(moments, 0, at), _blur_row(moments, 1, at)
            means_cross, means_squared = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
            over_brightness = 1.0 / (means_squared + SSIM_C1)
            over_contrast = 1.0 / (_blur_row(moments, 2, at) - means_squared + SSIM_C2)
            luminance = (2.0 * means_cross + SSIM_C1) * over_brightness
            structure = (2.0 * (_blur_row(moments, 3, at) - means_cross) + SSIM_C2) * over_contrast
            row_sum += where(load(LANE_INDEX, 0) >= start - at, luminance * structure, 0.0)
            by_cross = 2.0 * luminance * over_contrast
            by_luminance = 2.0 * structure * over_brightness * (mean_y - mean_x * luminance)
            store(slopes, (3 * row) * inner + at, by_luminance + by_cross * (mean_x * structure - mean_y))
            store(slopes, (3 * row + 1) * inner + at, -0.5 * by_cross * structure)
            store(slopes, (3 * row + 2) * inner + at, by_cross)
        row_sums[row] = total(row_sum)


@kernel
def _compare_backward(
    image: Float[np.ndarray, "h floats"],
    target: Float[np.ndarray, "h floats"],
    slopes: Float[np.ndarray, "inner_h 3 inner_floats"],
    g_error: float,
    g_window: float,
    g_image: Float[np.ndarray, "h floats"],
    part: int,
    parts: int,
) -> None:
    floats, inner = image.shape[1], slopes.shape[2]
    padded = np.zeros((3, floats + 3 * _BORDER), np.float32)
    first, last = share(len(image), part, parts)
    for row in range(first, last):
        for start in range(0, inner, LANES):
            at = min(start, inner - LANES)
            by_mean = by_squares = by_cross = full(0.0)
            for window in range(max(row - _BORDER, 0), min(row + 1, len(slopes))):
                weight = _WINDOW[np.uint64(row - window)]
                by_mean += load(slopes, (3 * window) * inner + at) * weight
                by_squares += load(slopes, (3 * window + 1) * inner + at) * weight
                by_cross += load(slopes, (3 * window + 2) * inner + at) * weight
            for which, slope in enumerate((by_mean, by_squares, by_cross)):
                store(padded, which * padded.shape[1] + 3 * _BORDER + at, slope)
        for start in range(0, floats, LANES):
            at = min(start, floats - LANES)
            x, y = load(image, row * floats + at), load(target, row * floats + at)
            slope = _blur_row(padded, 0, at) + 2.0 * x * _blur_row(padded, 1, at) + y * _blur_row(padded, 2, at)
            store(g_image, row * floats + at, slope * g_window + where(x > y, g_error, where(x < y, -g_error, 0.0)))


class Similarity(torch.autograd.Function):
    """Mean absolute error and mean SSIM. Differentiable in the image alone."""

    @staticmethod
    def forward(ctx: Any, image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> Float[Tensor, " 2"]:
        height, width, _ = image.shape
        slopes, sums = empty(height - _BORDER, 3, 3 * (width - _BORDER)), (empty(height), empty(height - _BORDER))
        ctx.parts, ctx.windows = thread_count(height * width // 16), slopes.numel() // 3
        run_parallel(_compare, ctx.parts, *map(array, (image.flatten(1), target.flatten(1), slopes, *sums)))
        ctx.save_for_backward(image, target, slopes)
        return torch.stack([sums[0].sum() / image.numel(), sums[1].sum() / ctx.windows])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_means: Float[Tensor, " 2"]) -> tuple[Tensor | None, ...]:
        image, target, slopes = ctx.saved_tensors
        g_image = empty(*image.shape)
        inputs = map(array, (image.flatten(1), target.flatten(1), slopes))
        shares = float(g_means[0]) / image.numel(), float(g_means[1]) / ctx.windows
        run_parallel(_compare_backward, ctx.parts, *inputs, *shares, array(g_image.flatten(1)))
        return g_image, None


def l1_and_ssim(image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> Float[Tensor, " 2"]:
    check_images(image, target)
    if image.shape[0] < SSIM_WINDOW or image.shape[1] < _MIN_WIDTH:
        return plain.l1_and_ssim(image, target)
    return Similarity.apply(image, target.detach())
