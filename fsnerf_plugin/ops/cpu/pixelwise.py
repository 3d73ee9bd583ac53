"""Twins of the functions that pass over a whole picture, whose plain torch says what they compute."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.cpu.jit import array, empty, kernel, share
from fsnerf_plugin.ops.cpu.simd import LANES, maximum, minimum, where
from fsnerf_plugin.ops.cpu.tables import column, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)


def _flat(*tensors: Float[Tensor, "..."]) -> list[Float[np.ndarray, " floats"]]:
    return [array(tensor).reshape(-1) for tensor in tensors]


@kernel
def _undo_gains(
    photo: Float[np.ndarray, " floats"],
    factors: Float[np.ndarray, " period"],
    render: Float[np.ndarray, " floats"],
    evened: Float[np.ndarray, " floats"],
    clipped: float,
    part: int,
    parts: int,
) -> None:
    first, last = share((len(photo) + LANES - 1) // LANES, part, parts)
    place = first * LANES % len(factors)
    for at in range(first * LANES, last * LANES, LANES):
        value = column(photo, at)
        at_least = where(value > clipped, minimum(column(render, at), 1.0), 0.0)
        put(evened, at, maximum(at_least, value * column(factors, place)))
        place = place + LANES if place + LANES < len(factors) else 0


def undo_gains(
    photo: Float[Tensor, "*batch 3"],
    log_gains: Float[Tensor, "*#batch 3"],
    render: Float[Tensor, "*batch 3"],
    clipped: float,
) -> Float[Tensor, "*batch 3"]:
    factors, evened = log_gains.neg().exp(), empty(*photo.shape)
    factors = factors.repeat(LANES) if factors.dim() == 1 else factors.expand_as(photo)
    if evened.numel():
        run_parallel(_undo_gains, thread_count(photo.numel() // 64), *_flat(photo, factors, render, evened), clipped)
    return evened


@kernel
def _mean_depth(
    summed: Float[np.ndarray, " n"],
    accumulation: Float[np.ndarray, " n"],
    depth: Float[np.ndarray, " n"],
    least: float,
    far: float,
) -> None:
    for at in range(0, len(depth), LANES):
        opacity = column(accumulation, at)
        put(depth, at, where(opacity > least, column(summed, at) / opacity, far))


@kernel
def _mean_depth_backward(
    depth: Float[np.ndarray, " n"],
    accumulation: Float[np.ndarray, " n"],
    g_depth: Float[np.ndarray, " n"],
    g_summed: Float[np.ndarray, " n"],
    g_accumulation: Float[np.ndarray, " n"],
    least: float,
) -> None:
    for at in range(0, len(depth), LANES):
        opacity = column(accumulation, at)
        slope = where(opacity > least, column(g_depth, at) / opacity, 0.0)
        put(g_summed, at, slope)
        put(g_accumulation, at, -slope * column(depth, at))


class MeanDepth(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, summed: Float[Tensor, "*batch 1"], accumulation: Float[Tensor, "*batch 1"], least: float, far: float
    ) -> Float[Tensor, "*batch 1"]:
        depth, ctx.least = empty(*summed.shape), least
        _mean_depth(*_flat(summed, accumulation, depth), least, far)
        ctx.save_for_backward(depth, accumulation)
        return depth

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_depth: Float[Tensor, "*batch 1"]) -> tuple[Tensor | None, ...]:
        gradients = empty(*g_depth.shape), empty(*g_depth.shape)
        _mean_depth_backward(*_flat(*ctx.saved_tensors, g_depth, *gradients), ctx.least)
        return *gradients, None, None


def depth_or_far(
    summed: Float[Tensor, "*batch 1"], accumulation: Float[Tensor, "*batch 1"], least: float, far: float
) -> Float[Tensor, "*batch 1"]:
    return MeanDepth.apply(summed, accumulation, least, far)


@kernel
def _grid_of_pixels(
    image: UInt8[np.ndarray, "h w channels"],
    grid: tuple[int, int, int],
    taken: Float[np.ndarray, "rows columns channels"],
    part: int,
    parts: int,
) -> None:
    (top, left, stride), channels = grid, image.shape[2]
    first, last = share(len(taken), part, parts)
    for row in range(first, last):
        source, target = image[top + row * stride].reshape(-1)[left * channels :], taken[row].reshape(-1)
        if stride == 1:
            for at in range(np.uint64(len(target))):
                target[at] = _LEVELS[source[at]]
            continue
        for channel in range(channels):
            for k in range(taken.shape[1]):
                target[np.uint64(k * channels + channel)] = _LEVELS[source[np.uint64(k * stride * channels + channel)]]


def grid_of_pixels(
    image: UInt8[Tensor, "h w channels"], grid: tuple[int, int, int]
) -> Float[Tensor, "rows columns channels"]:
    (top, left, stride), (height, width, channels) = grid, image.shape
    taken = empty(len(range(top, height, stride)), len(range(left, width, stride)), channels)
    run_parallel(_grid_of_pixels, thread_count(taken.numel() // 64), array(image, torch.uint8), grid, array(taken))
    return taken


@kernel
def _color_sums(
    photo: Float[np.ndarray, "n channels"],
    rgb: Float[np.ndarray, "n 3"],
    accumulation: Float[np.ndarray, "n 1"],
    background: Float[np.ndarray, "#n 3"],
    views: Int[np.ndarray, " #n"],
    mask: Bool[np.ndarray, " #n"],
    stride: int,
    limits: tuple[float, float],
    sums: Float[np.ndarray, "photos 7"],
) -> None:
    clipped, opaque = np.float32(limits[0]), np.float32(limits[1])
    for i in range(0, len(photo), stride):
        opacity, behind = accumulation[i, 0], background[min(i, len(background) - 1)]
        usable = mask[min(i, len(mask) - 1)] and opacity > opaque and (photo.shape[1] == 3 or photo[i, 3] == 1)
        for k in range(3):
            usable &= photo[i, k] < clipped and abs((rgb[i, k] - (1 - opacity) * behind[k]) / opacity) < np.inf
        if usable:
            own = sums[views[min(i, len(views) - 1)]]
            for k in range(3):
                own[k] += photo[i, k]
                own[3 + k] += (rgb[i, k] - (1 - opacity) * behind[k]) / opacity
            own[6] += 1


def color_sums(
    photo: Float[Tensor, "n channels"],
    rgb: Float[Tensor, "n 3"],
    accumulation: Float[Tensor, "n 1"],
    background: Float[Tensor, "#n 3"],
    views: Int[Tensor, " #n"],
    mask: Bool[Tensor, " #n"],
    photos: int,
    stride: int,
    limits: tuple[float, float],
) -> Float[Tensor, "photos 7"]:
    sums, images = np.zeros((photos, 7), np.float32), map(array, (photo, rgb, accumulation, background))
    _color_sums(*images, array(views, torch.int64), array(mask, torch.bool), stride, limits, sums)
    return torch.from_numpy(sums)
