"""The CPU rasteriser: projection, shading, binning and blending, joined by autograd."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import Pinhole, Raster, Splats
from fsnerf_plugin.ops.cpu import blending
from fsnerf_plugin.ops.cpu.binning import Bins, bin_gaussians
from fsnerf_plugin.ops.cpu.harmonics import Shade
from fsnerf_plugin.ops.cpu.jit import array, empty
from fsnerf_plugin.ops.cpu.projection import Project
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count
from fsnerf_plugin.ops.cpu.tiles import Images


class Blend(torch.autograd.Function):
    """Gives rgb, depth and accumulation. Differentiable in means2d, conics, opacities, colours and depths."""

    @staticmethod
    def forward(
        ctx: Any,
        means2d: Float[Tensor, "1 n 2"],
        conics: Float[Tensor, "n 3"],
        opacities: Float[Tensor, " n"],
        colors: Float[Tensor, "n 3"],
        depths: Float[Tensor, "n 1"],
        radii: Float[Tensor, "n 1"],
        background: Float[Tensor, " 3"],
        size: tuple[int, int],
        absgrad: bool,
    ) -> tuple[Tensor, ...]:
        width, height = size
        gaussians = [array(tensor) for tensor in (means2d[0], conics, opacities, colors, depths, radii)]
        bins = bin_gaussians(*gaussians, width, height)  # type: ignore[call-arg, arg-type]
        images = empty(height, width, 3), empty(height, width, 1), empty(height, width, 1)
        parts = thread_count(len(bins.gaussians) + width * height // 16)
        run_parallel(blending.draw, parts, bins, array(background), Images(*map(array, images)), np.zeros(1, np.int64))
        # As tensors, the bins are freed with the graph.
        ctx.save_for_backward(means2d, opacities, *images, *map(torch.from_numpy, bins))
        ctx.absgrad, ctx.parts = absgrad, parts
        return images

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any,
        g_rgb: Float[Tensor, "h w 3"],
        g_depth: Float[Tensor, "h w 1"],
        g_accumulation: Float[Tensor, "h w 1"],
    ) -> tuple[Tensor | None, ...]:
        means2d, opacities, rgb, depth, accumulation, *stored_bins = ctx.saved_tensors
        bins, count = Bins(*(tensor.numpy() for tensor in stored_bins)), means2d.shape[1]
        g_pairs = array(empty(len(bins.gaussians), blending.GRADIENT_SIZE))
        images = Images(*map(array, (rgb, depth, accumulation))), Images(*map(array, (g_rgb, g_depth, g_accumulation)))
        run_parallel(blending.draw_backward, ctx.parts, bins, *images, g_pairs, ctx.absgrad, np.zeros(1, np.int64))

        g_means2d, absgrad = empty(1, count, 2), empty(1, count, 2)
        others = empty(count, 3), empty(count), empty(count, 3), empty(count, 1)
        sums = map(array, (opacities, g_means2d[0], absgrad[0], *others))
        run_parallel(blending.sum_pairs, thread_count(count), g_pairs, bins.first_pairs, *sums)
        if ctx.absgrad:
            means2d.absgrad = absgrad
        return g_means2d, *others, None, None, None, None


def rasterize(
    splats: Splats, camera: Pinhole, background: Float[Tensor, " 3"], antialiased: bool, absgrad: bool
) -> Raster:
    count = len(splats.means)
    shapes = [(count, 3), (count, 4), (count, 3), (count,), (count, 3), (count, splats.sh_rest.shape[1], 3)]
    for name, field, shape in zip(Splats._fields, splats, shapes):
        if field.shape != shape:
            raise ValueError(f"{name} has shape {tuple(field.shape)}; {count} Gaussians need {shape}")
    if camera.width < 1 or camera.height < 1:
        raise ValueError(f"cannot draw an image of {camera.width}x{camera.height} pixels")
    means2d, conics, opacities, depths, radii = project(splats, camera, antialiased)
    viewmat, size = camera.viewmat.float(), (int(camera.width), int(camera.height))
    eye = -(viewmat[:3, :3] * viewmat[:3, 3:]).sum(dim=0)
    colors = Shade.apply(splats.means, eye, splats.sh_base, splats.sh_rest)
    rgb, depth, accumulation = Blend.apply(means2d, conics, opacities, colors, depths, radii, background, size, absgrad)
    return Raster(rgb, depth, accumulation, means2d, radii[:, 0].int())


def project(splats: Splats, camera: Pinhole, antialiased: bool) -> tuple[Tensor, ...]:
    """Return the means, conics, opacities, depths and radii on the screen."""
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics.float().tolist()
    lens = fx, fy, cx, cy, float(camera.width), float(camera.height), float(camera.blur)
    means2d, depths, conics, compensations, radii = Project.apply(*splats[:3], camera.viewmat.float(), lens)
    return means2d, conics, splats.opacities * compensations[:, 0] if antialiased else splats.opacities, depths, radii
