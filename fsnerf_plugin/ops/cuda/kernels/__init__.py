"""Triton kernels. Each does the work of the function of plain torch that has its name, and which says what that is."""

from fsnerf_plugin.ops.cuda.kernels.compositing import composite
from fsnerf_plugin.ops.cuda.kernels.field import activate, locate
from fsnerf_plugin.ops.cuda.kernels.hashgrid import hash_encode
from fsnerf_plugin.ops.cuda.kernels.screening import cull_broken, screen_rays
from fsnerf_plugin.ops.cuda.kernels.similarity import l1_and_ssim

__all__ = ["activate", "composite", "cull_broken", "hash_encode", "l1_and_ssim", "locate", "screen_rays"]
