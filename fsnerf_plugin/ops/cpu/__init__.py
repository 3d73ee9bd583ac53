"""The CPU back end: numba kernels with hand-written backward passes."""

from collections.abc import Sequence
from typing import cast

from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import Formula
from fsnerf_plugin.ops.cpu.compositing import composite
from fsnerf_plugin.ops.cpu.decoding import decode
from fsnerf_plugin.ops.cpu.hashgrid import hash_encode
from fsnerf_plugin.ops.cpu.locating import locate
from fsnerf_plugin.ops.cpu.marching import march
from fsnerf_plugin.ops.cpu.pixelwise import color_sums, depth_or_far, grid_of_pixels, undo_gains
from fsnerf_plugin.ops.cpu.priors import steps_in_depth
from fsnerf_plugin.ops.cpu.probing import blend_weights, surface_depth
from fsnerf_plugin.ops.cpu.samplewise import evidence_in_cells, in_cells, surfaces_shown
from fsnerf_plugin.ops.cpu.similarity import l1_and_ssim
from fsnerf_plugin.ops.cpu.splatting import rasterize, rasterize_parameters
from fsnerf_plugin.ops.cpu.tracing import draw, trace
from fsnerf_plugin.ops.cpu.updates import add_view, lazy_adam, lower_odds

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


def checksums(tensors: Sequence[Float[Tensor, "..."]]) -> list[Float[Tensor, ""]]:
    return [(tensor._values() if tensor.is_sparse else tensor.detach()).sum() for tensor in tensors]


TWINS = {
    twin.__name__: twin
    for twin in (
        *(add_view, color_sums, depth_or_far, grid_of_pixels, lazy_adam, lower_odds, steps_in_depth, undo_gains),
        *(evidence_in_cells, in_cells, surfaces_shown),
    )
}


def fused(formula: Formula) -> Formula:
    """Return the formula's twin, or itself. With no launch to save, only those over many numbers have twins."""
    return cast(Formula, TWINS.get(formula.__name__, formula))
