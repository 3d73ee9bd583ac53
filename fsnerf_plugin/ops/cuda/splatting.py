"""Rasterising through gsplat."""

import math

import gsplat
import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import NEAR_PLANE, Pinhole, Raster, Splats


def rasterize(
    splats: Splats, camera: Pinhole, background: Float[Tensor, " 3"], antialiased: bool, absgrad: bool
) -> Raster:
    count = len(splats.means)
    if count == 0:
        # gsplat does not promise to take no Gaussians. A transparent one draws nothing and keeps the graph.
        splats = Splats(*(torch.cat([field, field.new_ones(1, *field.shape[1:])]) for field in splats))
        splats = splats._replace(opacities=splats.opacities * 0.0)
    with torch.autocast(splats.means.device.type, enabled=False):
        coefficients = torch.cat([splats.sh_base[:, None], splats.sh_rest], dim=1).float()
        colors, alphas, info = gsplat.rasterization(
            means=splats.means.float(),
            quats=splats.quats.float(),
            scales=splats.scales.float(),
            opacities=splats.opacities.float(),
            colors=coefficients,
            viewmats=camera.viewmat.float()[None],
            Ks=camera.intrinsics.float()[None],
            width=camera.width,
            height=camera.height,
            near_plane=NEAR_PLANE,
            sh_degree=math.isqrt(coefficients.shape[1]) - 1,
            packed=False,
            backgrounds=background.float()[None],
            render_mode="RGB+D",
            absgrad=absgrad,
            rasterize_mode="antialiased" if antialiased else "classic",
        )
    means2d = info["means2d"] if count else info["means2d"][:, :0]
    return Raster(colors[0, ..., :3], colors[0, ..., 3:], alphas[0], means2d, info["radii"][0, :count])
