"""Slow, readable splatting in float64: gsplat's own torch projection and harmonics, and a plain blending loop."""

import math

import torch
from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci, _spherical_harmonics

from fsnerf_plugin.ops.contracts import Pinhole, Raster, Splats


def project(means, quats, scales, viewmat, intrinsics, width, height):
    """Radii, means2d, depths, conics and compensations of one camera."""
    covars, _ = _quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    outputs = _fully_fused_projection(
        means, covars, viewmat[None], intrinsics[None], width, height, calc_compensations=True
    )
    return [output[0] for output in outputs]


def shade(means, eye, base, rest):
    coefficients = torch.cat([base[:, None], rest], dim=1)
    degree = math.isqrt(coefficients.shape[1]) - 1
    return (_spherical_harmonics(degree, means - eye, coefficients) + 0.5).clamp(min=0)


def blend(means2d, conics, opacities, values, depths, radii, width, height, nudges=None):
    """The blended values and alpha. `nudges` [n, h, w, 2] moves each mean for each pixel, which exposes absgrad."""
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    pixels = torch.stack([columns, rows], dim=-1)
    # Zeros that depend on every input, so that autograd has a gradient for each even when nothing is drawn.
    nothing = sum(tensor[:0].sum() for tensor in (means2d, conics, opacities, values))
    image = values.new_zeros(height, width, values.shape[1]) + nothing
    light = values.new_ones(height, width) + nothing
    stopped = torch.zeros(height, width, dtype=torch.bool)
    for i in torch.argsort(depths, stable=True).tolist():
        if radii[i] <= 0:
            continue
        first_tile, end_tile = ((means2d[i] - radii[i]) / 16).floor(), ((means2d[i] + radii[i]) / 16).ceil()
        on_its_tiles = ((pixels // 16 >= first_tile) & (pixels // 16 < end_tile)).all(dim=-1)
        dx, dy = (means2d[i] + (0 if nudges is None else nudges[i]) - (pixels + 0.5)).unbind(-1)
        sigma = 0.5 * (conics[i, 0] * dx * dx + conics[i, 2] * dy * dy) + conics[i, 1] * dx * dy
        alpha = (opacities[i] * torch.exp(-sigma)).clamp(max=0.999)
        counts = on_its_tiles & (sigma >= 0) & (alpha >= 1 / 255)
        stopped = stopped | (counts & (light * (1 - alpha) <= 1e-4))
        alpha = torch.where(counts & ~stopped, alpha, 0)
        image = image + (alpha * light)[..., None] * values[i]
        light = light * (1 - alpha)
    return image, 1 - light[..., None]


def rasterize(splats, camera, background, antialiased, nudges=None):
    means, quats, scales, opacities, base, rest = (field.double() for field in splats)
    viewmat = camera.viewmat.double()
    radii, means2d, depths, conics, compensations = project(
        means, quats, scales, viewmat, camera.intrinsics.double(), camera.width, camera.height
    )
    colors = shade(means, -viewmat[:3, :3].T @ viewmat[:3, 3], base, rest)
    values = torch.cat([colors, depths[:, None]], dim=1)
    opacities = opacities * compensations if antialiased else opacities
    image, alpha = blend(means2d, conics, opacities, values, depths, radii, camera.width, camera.height, nudges)
    return Raster(image[..., :3] + (1 - alpha) * background, image[..., 3:], alpha, means2d[None], radii)


def random_splats(count, seed, degree=1, size=0.12):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    return Splats(
        means=normal(count, 3) * 0.8,
        quats=normal(count, 4),
        scales=size * torch.exp(0.6 * normal(count, 3)),
        opacities=torch.sigmoid(2 * normal(count)),
        sh_base=normal(count, 3),
        sh_rest=0.3 * normal(count, (degree + 1) ** 2 - 1, 3),
    )


def tilted_camera(width=45, height=37):
    viewmat = torch.eye(4)
    viewmat[:3, :3] = torch.matrix_exp(torch.tensor([[0, -0.3, 0.2], [0.3, 0, -0.1], [-0.2, 0.1, 0]]))
    viewmat[:3, 3] = torch.tensor([0.1, -0.2, 2.5])
    intrinsics = torch.tensor([[1.1 * width, 0, 0.47 * width], [0, 1.2 * width, 0.55 * height], [0, 0, 1]])
    return Pinhole(viewmat, intrinsics, width, height)
