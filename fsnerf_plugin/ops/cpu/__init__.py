"""The CPU back end: numba kernels with hand-written backward passes."""

from fsnerf_plugin.ops.cpu.compositing import composite
from fsnerf_plugin.ops.cpu.drawing import draw
from fsnerf_plugin.ops.cpu.hashgrid import hash_encode
from fsnerf_plugin.ops.cpu.marching import locate, march
from fsnerf_plugin.ops.cpu.similarity import l1_and_ssim
from fsnerf_plugin.ops.cpu.splatting import rasterize

__all__ = ["composite", "draw", "hash_encode", "l1_and_ssim", "locate", "march", "rasterize"]
