"""L1 with SSIM. The window is applied down the columns and then along the rows, and the other way round in backward.

Rows are flat, so the next pixel of a channel is 3 floats on.
"""

from functools import cache
from typing import Any

import torch
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import SSIM_C1, SSIM_C2, SSIM_WINDOW, check_images
from fsnerf_plugin.ops.cuda.kernels.launch import BLOCK, add_total, differentiable, floats, kernel, launch, own_rows
from fsnerf_plugin.ops.plain import gaussian_window

_C1, _C2 = tl.constexpr(SSIM_C1), tl.constexpr(SSIM_C2)


@kernel
def _down_columns(
    count: tl.int32,
    image: tl.tensor,
    target: tl.tensor,
    window: tl.tensor,
    moments: tl.tensor,
    means: tl.tensor,
    taps: tl.int32,
    width: tl.int32,
) -> None:
    """Sum L1, and blur x, y, x^2 + y^2 and xy."""
    at, live = own_rows(count)
    add_total(means, tl.abs(tl.load(image + at, live, 0.0) - tl.load(target + at, live, 0.0)) / count, live)
    plane = count - (taps - 1) * width
    inside = at < plane
    mean_x = tl.full((BLOCK,), 0.0, tl.float32)
    mean_y, squares, cross = mean_x, mean_x, mean_x
    for tap in range(taps):
        weight = tl.load(window + tap)
        x, y = tl.load(image + at + tap * width, inside, 0.0), tl.load(target + at + tap * width, inside, 0.0)
        mean_x += weight * x
        mean_y += weight * y
        squares += weight * (x * x + y * y)
        cross += weight * (x * y)
    tl.store(moments + at, mean_x, inside)
    tl.store(moments + plane + at, mean_y, inside)
    tl.store(moments + 2 * plane + at, squares, inside)
    tl.store(moments + 3 * plane + at, cross, inside)


@kernel
def _along_rows(
    plane: tl.int32,
    moments: tl.tensor,
    window: tl.tensor,
    slopes: tl.tensor,
    means: tl.tensor,
    taps: tl.int32,
    width: tl.int32,
    share: tl.float32,
) -> None:
    """Sum SSIM, and keep its slope in each window's mean of x, of x^2 + y^2 and of xy. `share` is one window's."""
    at, live = own_rows(plane)
    inside = live & (at % width < width - 3 * (taps - 1))
    mean_x = tl.full((BLOCK,), 0.0, tl.float32)
    mean_y, squares, cross = mean_x, mean_x, mean_x
    for tap in range(taps):
        weight, source = tl.load(window + tap), moments + at + 3 * tap
        mean_x += weight * tl.load(source, inside, 0.0)
        mean_y += weight * tl.load(source + plane, inside, 0.0)
        squares += weight * tl.load(source + 2 * plane, inside, 0.0)
        cross += weight * tl.load(source + 3 * plane, inside, 0.0)
    means_cross, means_squared = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    brightness, contrast = means_squared + _C1, squares - means_squared + _C2
    luminance, structure = (2 * means_cross + _C1) / brightness, (2 * (cross - means_cross) + _C2) / contrast
    add_total(means + 1, luminance * structure * share, inside)
    by_cross = 2 * luminance / contrast
    by_mean = 2 * structure / brightness * (mean_y - mean_x * luminance) + by_cross * (mean_x * structure - mean_y)
    tl.store(slopes + at, tl.where(inside, by_mean * share, 0.0), live)
    tl.store(slopes + plane + at, tl.where(inside, -0.5 * by_cross * structure * share, 0.0), live)
    tl.store(slopes + 2 * plane + at, tl.where(inside, by_cross * share, 0.0), live)


@kernel
def _back_along_rows(count: tl.int32, slopes: tl.tensor, window: tl.tensor, spread: tl.tensor, taps: tl.int32) -> None:
    """Blur the slopes along rows. Each ends in zeros, where no window fits, so a tap may reach into the row before."""
    at, live = own_rows(count)
    total = tl.full((BLOCK,), 0.0, tl.float32)
    for tap in range(taps):
        total += tl.load(window + tap) * tl.load(slopes + at - 3 * tap, live & (at >= 3 * tap), 0.0)
    tl.store(spread + at, total, live)


@kernel
def _back_down_columns(
    count: tl.int32,
    image: tl.tensor,
    target: tl.tensor,
    spread: tl.tensor,
    window: tl.tensor,
    g_means: tl.tensor,
    g_image: tl.tensor,
    taps: tl.int32,
    width: tl.int32,
) -> None:
    at, live = own_rows(count)
    plane = count - (taps - 1) * width
    x, y = tl.load(image + at, live, 0.0), tl.load(target + at, live, 0.0)
    total = tl.full((BLOCK,), 0.0, tl.float32)
    for tap in range(taps):
        above = at - tap * width
        source, inside = spread + above, (above >= 0) & (above < plane)
        slope = tl.load(source, inside, 0.0) + 2 * x * tl.load(source + plane, inside, 0.0)
        total += tl.load(window + tap) * (slope + y * tl.load(source + 2 * plane, inside, 0.0))
    sign = tl.where(x > y, 1.0, 0.0) - tl.where(x < y, 1.0, 0.0)
    tl.store(g_image + at, sign * (tl.load(g_means) / count) + total * tl.load(g_means + 1), live)


@cache
def _window(taps: int, device: torch.device) -> Float[Tensor, " taps"]:
    return gaussian_window(taps).to(device)


class FusedSimilarity(torch.autograd.Function):
    """Mean absolute error and mean SSIM. Differentiable in the image alone."""

    @staticmethod
    def forward(ctx: Any, image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> Float[Tensor, " 2"]:
        image, target, (height, width, _) = floats(image), floats(target), image.shape
        taps = min(SSIM_WINDOW, height, width)
        window, rows = _window(taps, image.device), height - taps + 1
        moments, slopes, means = (
            image.new_empty(4, rows, width, 3),
            image.new_empty(3, rows, width, 3),
            image.new_zeros(2),
        )
        ctx.sizes, share = (taps, 3 * width), 1 / max(3 * rows * (width - taps + 1), 1)
        launch(_down_columns, image.numel(), image, target, window, moments, means, *ctx.sizes)
        launch(_along_rows, 3 * rows * width, moments, window, slopes, means, *ctx.sizes, share)
        ctx.save_for_backward(image, target, slopes)
        return means

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_means: Float[Tensor, " 2"]) -> tuple[Tensor | None, ...]:
        image, target, slopes = ctx.saved_tensors
        window, spread, g_image = _window(ctx.sizes[0], image.device), torch.empty_like(slopes), torch.empty_like(image)
        launch(_back_along_rows, slopes.numel(), slopes, window, spread, len(window))
        launch(_back_down_columns, image.numel(), image, target, spread, window, floats(g_means), g_image, *ctx.sizes)
        return g_image, None


@differentiable
def l1_and_ssim(image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> Float[Tensor, " 2"]:
    check_images(image, target)
    return FusedSimilarity.apply(image, target.detach())
