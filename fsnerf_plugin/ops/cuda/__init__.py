"""The CUDA back end: nerfacc and gsplat, and plain torch for the ops that they lack."""

from fsnerf_plugin.ops.cuda.drawing import draw
from fsnerf_plugin.ops.cuda.splatting import rasterize
from fsnerf_plugin.ops.cuda.volume import composite, march
from fsnerf_plugin.ops.plain import hash_encode, l1_and_ssim, locate

__all__ = ["composite", "draw", "hash_encode", "l1_and_ssim", "locate", "march", "rasterize"]
