"""Rasterising through gsplat."""

import math

import gsplat
import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import NEAR_PLANE, Pinhole, Raster, Splats

# In pixels. gsplat takes the fourth power of this in float32, and three times it must fit an int32.
_MAX_SCREEN_SCALE = 1e8


def _hide_broken(splats: Splats, camera: Pinhole) -> Float[Tensor, "n 3"]:
    """The means, with every Gaussian that would give NaN moved behind the camera.

    NaN passes gsplat's culls, and one such Gaussian would cover the whole picture.
    """
    with torch.no_grad():
        rotation, shift = camera.viewmat[:3, :3].float(), camera.viewmat[:3, 3].float()
        depths = (splats.means * rotation[2]).sum(-1) + shift[2]
        quat_lengths = splats.quats.square().sum(-1)
        checksums = splats.means.square().sum(-1) + quat_lengths + splats.opacities
        checksums += splats.sh_base.sum(-1) + splats.sh_rest.sum((1, 2))
        fits = splats.scales.abs().amax(-1) * camera.intrinsics[:2, :2].abs().amax() < _MAX_SCREEN_SCALE * depths
        sound = checksums.isfinite() & (quat_lengths > 1e-30) & fits
        eye = -(rotation * shift[:, None]).sum(0)
        behind = eye - rotation[2] * (1.0 + eye.norm())
    return torch.where(sound[:, None], splats.means, behind)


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
        coefficients = torch.cat([splats.sh_base[:, None], splats.sh_rest], dim=1)
        colors, alphas, info = gsplat.rasterization(
            means=_hide_broken(splats, camera),
            quats=splats.quats,
            scales=splats.scales,
            opacities=splats.opacities,
            colors=coefficients,
            viewmats=camera.viewmat.float()[None],
            Ks=camera.intrinsics.float()[None],
            width=camera.width,
            height=camera.height,
            near_plane=NEAR_PLANE,
            eps2d=camera.blur,
            sh_degree=math.isqrt(coefficients.shape[1]) - 1,
            packed=False,
            backgrounds=background.detach().float()[None],
            render_mode="RGB+D",
            absgrad=absgrad,
            rasterize_mode="antialiased" if antialiased else "classic",
        )
    means2d = info["means2d"]
    if count == 0:
        # Densification reads the gradients of what we return, so the empty slice has to lie on backward's path.
        means2d = means2d[:, :0]
        colors = colors + means2d.sum()
        if absgrad:
            means2d.absgrad = torch.zeros_like(means2d)
    return Raster(colors[0, ..., :3], colors[0, ..., 3:], alphas[0], means2d, info["radii"][0, :count])
