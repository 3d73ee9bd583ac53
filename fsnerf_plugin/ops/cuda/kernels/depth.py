"""From a weighted sum of depths to their mean."""

from typing import Any

import torch
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.cuda.kernels.launch import differentiable, floats, kernel, launch, own_rows


@kernel
def _depth_or_far(
    count: tl.int32, summed: tl.tensor, accumulation: tl.tensor, depth: tl.tensor, least: tl.float32, far: tl.float32
) -> None:
    at, live = own_rows(count)
    opacity = tl.load(accumulation + at, live, 0.0)
    tl.store(depth + at, tl.where(opacity > least, tl.load(summed + at, live, 0.0) / opacity, far), live)


@kernel
def _depth_or_far_backward(
    count: tl.int32,
    accumulation: tl.tensor,
    depth: tl.tensor,
    g_depth: tl.tensor,
    g_summed: tl.tensor,
    g_accumulation: tl.tensor,
    least: tl.float32,
) -> None:
    at, live = own_rows(count)
    opacity = tl.load(accumulation + at, live, 0.0)
    slope = tl.where(opacity > least, tl.load(g_depth + at, live, 0.0) / opacity, 0.0)
    tl.store(g_summed + at, slope, live)
    tl.store(g_accumulation + at, -slope * tl.load(depth + at, live, 0.0), live)


class FusedDepth(torch.autograd.Function):
    """Gives the mean depth. Differentiable in the sum and the accumulation."""

    @staticmethod
    def forward(
        ctx: Any, summed: Float[Tensor, "*batch 1"], accumulation: Float[Tensor, "*batch 1"], least: float, far: float
    ) -> Float[Tensor, "*batch 1"]:
        summed, accumulation, ctx.least = floats(summed), floats(accumulation), least
        depth = torch.empty_like(summed)
        launch(_depth_or_far, depth.numel(), summed, accumulation, depth, least, far)
        ctx.save_for_backward(accumulation, depth)
        return depth

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_depth: Float[Tensor, "*batch 1"]) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(tensor) for tensor in ctx.saved_tensors]
        launch(_depth_or_far_backward, g_depth.numel(), *ctx.saved_tensors, floats(g_depth), *gradients, ctx.least)
        return *gradients, None, None


@differentiable
def depth_or_far(
    summed: Float[Tensor, "*batch 1"], accumulation: Float[Tensor, "*batch 1"], least: float, far: float
) -> Float[Tensor, "*batch 1"]:
    return FusedDepth.apply(summed, accumulation, least, far)
