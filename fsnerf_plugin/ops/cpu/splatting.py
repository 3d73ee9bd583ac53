"""The CPU rasteriser: culling, projection, binning and blending, joined by autograd."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import FACTORS_MULTIPLE, Parameters, Pinhole, Raster, Splats, TrainingRaster
from fsnerf_plugin.ops.cpu import blending
from fsnerf_plugin.ops.cpu.binning import Bins, bin_gaussians
from fsnerf_plugin.ops.cpu.culling import rows_in_view
from fsnerf_plugin.ops.cpu.footprints import Lens
from fsnerf_plugin.ops.cpu.jit import array, empty
from fsnerf_plugin.ops.cpu.projection import Job, Project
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
        radii: Float[Tensor, " n"],
        background: Float[Tensor, " 3"],
        size: tuple[int, int],
        tolerance: float,
        absgrad: bool,
    ) -> tuple[Tensor, ...]:
        width, height = size
        gaussians = [array(tensor) for tensor in (means2d[0], conics, opacities, colors, depths, radii)]
        bins = bin_gaussians(*gaussians, width, height, tolerance)  # type: ignore[call-arg, arg-type]
        images = empty(height, width, 3), empty(height, width, 1), empty(height, width, 1)
        parts = thread_count(len(bins.gaussians) + width * height // 16)
        drawn = Images(*map(array, images))
        run_parallel(blending.draw, parts, bins, array(background), drawn, tolerance, np.zeros(1, np.int64))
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
        return g_means2d, *others, None, None, None, None, None


def rasterize(
    splats: Splats, camera: Pinhole, background: Float[Tensor, " 3"], antialiased: bool, absgrad: bool
) -> Raster:
    return _blended(project(splats, camera, antialiased), camera, background, absgrad)


def rasterize_parameters(
    parameters: Parameters,
    factors: Float[Tensor, " period"],
    camera: Pinhole,
    background: Float[Tensor, " 3"],
    antialiased: bool,
    absgrad: bool,
) -> TrainingRaster:
    _check_shapes(parameters, (len(parameters.means), 1))
    if not len(factors) or len(factors) % FACTORS_MULTIPLE:
        raise ValueError(f"the opacities' factors must come in multiples of {FACTORS_MULTIPLE}; got {len(factors)}")
    lens = _lens(camera)
    rows = rows_in_view(parameters.means, parameters.log_scales, camera.viewmat, lens)
    job = Job(lens, antialiased, rows.numpy(), array(factors))
    *screen, size = _projected(job, camera, parameters)
    return TrainingRaster(*_blended(screen, camera, background, absgrad), rows, size)


def project(splats: Splats, camera: Pinhole, antialiased: bool) -> list[Tensor]:
    """Return every Gaussian's mean, conic, opacity, colour, depth and radius on the screen."""
    _check_shapes(splats, (len(splats.means),))
    job = Job(_lens(camera), antialiased, np.arange(len(splats.means), dtype=np.int64), np.zeros(0, np.float32))
    return _projected(job, camera, splats)[:6]


def _projected(job: Job, camera: Pinhole, gaussians: Splats | Parameters) -> list[Tensor]:
    means2d, *others = Project.apply(job, camera.viewmat.float(), *gaussians)
    # As in gsplat, the means on the screen want no gradient while only colours and opacities are learned.
    moves = any(tensor.requires_grad for tensor in (camera.viewmat, *gaussians[:3]))
    return [means2d if moves else means2d.detach(), *others]


def _blended(screen: list[Tensor], camera: Pinhole, background: Float[Tensor, " 3"], absgrad: bool) -> Raster:
    size = int(camera.width), int(camera.height)
    rgb, depth, accumulation = Blend.apply(*screen, background, size, float(camera.tolerance), absgrad)
    return Raster(rgb, depth, accumulation, screen[0], screen[-1].int())


def _check_shapes(gaussians: Splats | Parameters, of_opacities: tuple[int, ...]) -> None:
    count, bases = len(gaussians.means), gaussians.sh_rest.shape[1]
    shapes = [(count, 3), (count, 4), (count, 3), of_opacities, (count, 3), (count, bases, 3)]
    for name, field, shape in zip(gaussians._fields, gaussians, shapes):
        if field.shape != shape:
            raise ValueError(f"{name} has shape {tuple(field.shape)}; {count} Gaussians need {shape}")
    if bases not in (0, 3, 8, 15):
        raise ValueError(f"spherical harmonics go up to degree 3, with 0, 3, 8 or 15 bases; got {bases}")


def _lens(camera: Pinhole) -> Lens:
    if camera.width < 1 or camera.height < 1:
        raise ValueError(f"cannot draw an image of {camera.width}x{camera.height} pixels")
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics.float().tolist()
    return fx, fy, cx, cy, float(camera.width), float(camera.height), float(camera.blur)
