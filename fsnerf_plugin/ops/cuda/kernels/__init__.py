"""Triton kernels. Each does the work of the function of plain torch that has its name, and which says what that is."""

from fsnerf_plugin.ops.cuda.kernels.batches import (
    grid_of_pixels,
    into_frame,
    jittered_rays,
    look_up_depth,
    rays_through,
    with_borders,
)
from fsnerf_plugin.ops.cuda.kernels.compositing import composite
from fsnerf_plugin.ops.cuda.kernels.depth import depth_or_far
from fsnerf_plugin.ops.cuda.kernels.evidence import evidence_in_cells, in_cells, surfaces_shown
from fsnerf_plugin.ops.cuda.kernels.exposure import color_sums, fit_gains, undo_gains
from fsnerf_plugin.ops.cuda.kernels.field import activate, locate
from fsnerf_plugin.ops.cuda.kernels.hashgrid import hash_encode
from fsnerf_plugin.ops.cuda.kernels.priors import axes_in_pixels, costs_of_depth, steps_in_depth
from fsnerf_plugin.ops.cuda.kernels.screening import cull_broken, intervals_between, screen_rays
from fsnerf_plugin.ops.cuda.kernels.similarity import l1_and_ssim
from fsnerf_plugin.ops.cuda.kernels.updates import add_view, lazy_adam, lower_odds

__all__ = [
    "activate",
    "add_view",
    "axes_in_pixels",
    "color_sums",
    "composite",
    "costs_of_depth",
    "cull_broken",
    "depth_or_far",
    "evidence_in_cells",
    "fit_gains",
    "grid_of_pixels",
    "hash_encode",
    "in_cells",
    "intervals_between",
    "into_frame",
    "jittered_rays",
    "l1_and_ssim",
    "lazy_adam",
    "locate",
    "look_up_depth",
    "lower_odds",
    "rays_through",
    "screen_rays",
    "steps_in_depth",
    "surfaces_shown",
    "undo_gains",
    "with_borders",
]
