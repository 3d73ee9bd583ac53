"""Rasterising through gsplat.

These are the stages of its `rasterization`, which also inverts the view matrix and so waits for the GPU once more.
"""

import math

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import NEAR_PLANE, Parameters, Pinhole, Raster, Splats, TrainingRaster
from fsnerf_plugin.ops.cuda.fusion import fused
from fsnerf_plugin.ops.cuda.libraries import gsplat
from fsnerf_plugin.ops.cuda.limits import MAX_SCREEN_SCALE, MIN_SQUARED_QUATERNION

_TILE = 16


@fused
@torch.no_grad()
def cull_broken(
    radii: Int[Tensor, " n"], depths: Float[Tensor, " n"], splats: Splats, intrinsics: Float[Tensor, "3 3"]
) -> Bool[Tensor, " n"]:
    """Return which Gaussians are drawn. Those that would give NaN get radius 0: gsplat's culls let them through."""
    quat_lengths = splats.quats.square().sum(-1)
    checksums = splats.means.square().sum(-1) + quat_lengths + splats.opacities
    checksums += splats.sh_base.sum(-1) + splats.sh_rest.sum((1, 2))
    focal = intrinsics.diagonal()[:2].abs().amax()
    fits = splats.scales.abs().amax(-1) * focal < MAX_SCREEN_SCALE * depths
    visible = (radii > 0) & checksums.isfinite() & (quat_lengths > MIN_SQUARED_QUATERNION) & fits
    radii *= visible
    return visible


def rasterize(
    splats: Splats, camera: Pinhole, background: Float[Tensor, " 3"], antialiased: bool, absgrad: bool
) -> Raster:
    if camera.width < 1 or camera.height < 1:
        raise ValueError(f"cannot draw an image of {camera.width}x{camera.height} pixels")
    splats, count = Splats(*(field.float() for field in splats)), len(splats.means)
    if count == 0:
        # gsplat does not promise to take no Gaussians. A transparent one draws nothing and keeps the graph.
        splats = Splats(*(torch.cat([field, field.new_ones(1, *field.shape[1:])]) for field in splats))
        splats = splats._replace(opacities=splats.opacities * 0.0)
    with torch.autocast(splats.means.device.type, enabled=False):
        image, alphas, means2d, radii = _stages(splats, camera, background.detach().float(), antialiased, absgrad)
    if count == 0:
        # Densification reads the gradients of what we return, so the empty slice has to lie on backward's path.
        means2d = means2d[:, :0]
        image = image + means2d.sum()
        if absgrad:
            means2d.absgrad = torch.zeros_like(means2d)  # type: ignore[attr-defined]
    rgb, depth = image.squeeze(0).split([3, 1], dim=-1)
    return Raster(rgb.contiguous(), depth, alphas.squeeze(0), means2d, radii[0, :count])


def rasterize_parameters(
    parameters: Parameters,
    factors: Float[Tensor, " period"],
    camera: Pinhole,
    background: Float[Tensor, " 3"],
    antialiased: bool,
    absgrad: bool,
) -> TrainingRaster:
    """Keep every row. gsplat's kernels skip what is out of view, and counting the rest would wait for the GPU."""
    splats, count = parameters.activated(), len(parameters.means)
    splats = splats._replace(opacities=splats.opacities * factors.repeat(count // len(factors) + 1)[:count])
    raster = rasterize(splats, camera, background, antialiased, absgrad)
    size = axes_in_pixels(
        parameters.log_scales, raster.radii, raster.means2d.detach()[0], (camera.height, camera.width)
    )
    return TrainingRaster(*raster, torch.arange(count, device=factors.device), size)


@fused
def axes_in_pixels(
    log_scales: Float[Tensor, "n 3"], radii: Int[Tensor, " n"], centres: Float[Tensor, "n 2"], size: tuple[int, int]
) -> Float[Tensor, ""]:
    (height, width), (x, y) = size, centres.unbind(dim=1)
    first, second, third = log_scales.detach().unbind(dim=1)
    longest = torch.maximum(torch.maximum(first, second), third)
    # A radius is about three times the longest axis.
    pixels = radii * (radii > 2) * ((x > 0) & (x < width) & (y > 0) & (y < height)) / (3 * height * width)
    return torch.dot(pixels, (log_scales - longest[:, None]).exp().sum(dim=1))


def _stages(
    splats: Splats, camera: Pinhole, background: Float[Tensor, " 3"], antialiased: bool, absgrad: bool
) -> tuple[Float[Tensor, "1 h w 4"], Float[Tensor, "1 h w 1"], Float[Tensor, "1 n 2"], Int[Tensor, "1 n"]]:
    viewmat, intrinsics, size = camera.viewmat.float(), camera.intrinsics.float(), (camera.width, camera.height)
    radii, means2d, depths, conics, compensations = gsplat.fully_fused_projection(
        splats.means,
        None,
        splats.quats,
        splats.scales,
        viewmat[None],
        intrinsics[None],
        *size,
        eps2d=camera.blur,
        near_plane=NEAR_PLANE,
        calc_compensations=antialiased,
    )
    # Through `.data`, so that the projection's backward pass reads the new radii, and skips the same Gaussians.
    visible = cull_broken(radii.data[0], depths.detach()[0], splats, intrinsics)[None]
    opacities = splats.opacities[None]
    if antialiased:
        opacities = opacities * torch.where(visible, compensations, 0.0)

    coefficients = torch.cat([splats.sh_base[:, None], splats.sh_rest], dim=1)[None]
    from_eye = (splats.means + viewmat[:3, 3] @ viewmat[:3, :3])[None]
    colors = gsplat.spherical_harmonics(math.isqrt(coefficients.shape[2]) - 1, from_eye, coefficients, visible)
    channels = torch.cat([(colors + 0.5).relu_(), depths[..., None]], dim=-1)

    tiles = [math.ceil(side / _TILE) for side in size]
    _, keys, order = gsplat.isect_tiles(means2d, radii, depths, _TILE, *tiles)
    offsets = gsplat.isect_offset_encode(keys, 1, *tiles)
    behind = torch.nn.functional.pad(background, (0, 1))[None]
    image, alphas = gsplat.rasterize_to_pixels(
        means2d, conics, channels, opacities, *size, _TILE, offsets, order, behind, absgrad=absgrad
    )
    return image, alphas, means2d, radii
