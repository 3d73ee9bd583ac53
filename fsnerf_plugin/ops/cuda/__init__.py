"""The CUDA back end: nerfacc and gsplat, and Triton kernels for the rest.

gsplat has nothing for `blend_weights` and `surface_depth`. Only exports need those, so the CPU's kernels serve,
and numba is imported only then.
"""

import sys
from collections.abc import Sequence
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops import plain, tracing
from fsnerf_plugin.ops.contracts import Pinhole, Splats
from fsnerf_plugin.ops.cuda.field import decode, hash_encode, locate
from fsnerf_plugin.ops.cuda.fusion import fused
from fsnerf_plugin.ops.cuda.splatting import rasterize, rasterize_parameters
from fsnerf_plugin.ops.cuda.volume import composite, march

__all__ = [
    "blend_weights",
    "checksums",
    "composite",
    "decode",
    "draw",
    "fused",
    "hash_encode",
    "l1_and_ssim",
    "locate",
    "march",
    "rasterize",
    "rasterize_parameters",
    "surface_depth",
    "trace",
]

l1_and_ssim = fused(plain.l1_and_ssim)
trace, draw = partial(tracing.trace, sys.modules[__name__]), partial(tracing.draw, sys.modules[__name__])


@torch.no_grad()
def checksums(tensors: Sequence[Float[Tensor, "..."]]) -> list[Float[Tensor, ""]]:
    """Take all the norms in one call, as torch's own gradient clipping does."""
    return list(torch._foreach_norm(list(tensors), 1))


def blend_weights(
    splats: Splats, camera: Pinhole, antialiased: bool, values: Float[Tensor, "h w"]
) -> Float[Tensor, " n"]:
    from fsnerf_plugin.ops import cpu

    return cpu.blend_weights(splats, camera, antialiased, values)


def surface_depth(splats: Splats, camera: Pinhole, antialiased: bool, threshold: float) -> Float[Tensor, "h w"]:
    from fsnerf_plugin.ops import cpu

    return cpu.surface_depth(splats, camera, antialiased, threshold)
