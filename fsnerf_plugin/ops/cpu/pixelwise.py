"""Twins of the functions in scene/ that pass over a whole picture, whose plain torch says what they compute."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.cpu.jit import array, empty, kernel, share
from fsnerf_plugin.ops.cpu.simd import LANES, maximum, minimum, where
from fsnerf_plugin.ops.cpu.tables import column, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count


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
