"""The CPU back end: numba kernels with hand-written backward passes."""

from collections.abc import Sequence
from typing import cast

from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import Formula
from fsnerf_plugin.ops.cpu.compositing import composite
from fsnerf_plugin.ops.cpu.decoding import decode
from fsnerf_plugin.ops.cpu.drawing import draw
from fsnerf_plugin.ops.cpu.hashgrid import hash_encode
from fsnerf_plugin.ops.cpu.locating import locate
from fsnerf_plugin.ops.cpu.marching import march
from fsnerf_plugin.ops.cpu.pixelwise import depth_or_far, undo_gains
from fsnerf_plugin.ops.cpu.priors import axes_in_pixels, lower_odds, steps_in_depth
from fsnerf_plugin.ops.cpu.probing import blend_weights, surface_depth
from fsnerf_plugin.ops.cpu.samplewise import evidence_in_cells, in_cells, surfaces_shown
from fsnerf_plugin.ops.cpu.similarity import l1_and_ssim
from fsnerf_plugin.ops.cpu.splatting import rasterize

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
    "surface_depth",
]


def checksums(tensors: Sequence[Float[Tensor, "..."]]) -> list[Float[Tensor, ""]]:
    return [tensor.detach().sum() for tensor in tensors]


TWINS = {
    twin.__name__: twin
    for twin in (
        *(axes_in_pixels, depth_or_far, lower_odds, steps_in_depth, undo_gains),
        *(evidence_in_cells, in_cells, surfaces_shown),
    )
}


def fused(formula: Formula) -> Formula:
    """Return the formula's twin, or itself. With no launch to save, only those over many numbers have twins."""
    return cast(Formula, TWINS.get(formula.__name__, formula))
