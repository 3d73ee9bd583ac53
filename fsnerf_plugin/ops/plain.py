"""Ops in plain torch, for any device. They serve wherever a back end has no kernel, or one that it cannot use."""

import itertools

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import (
    FEATURES_PER_LEVEL,
    HASH_PRIMES,
    MAX_LOG_DENSITY,
    SSIM_C1,
    SSIM_C2,
    SSIM_SIGMA,
    SSIM_WINDOW,
    Field,
    Samples,
)


def contract(points: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
    """Map space into the unit cube: [-1, 1]^3 fills its middle half, and the rest is spaced by inverse distance."""
    reach = points.abs().amax(dim=-1, keepdim=True).clamp(min=1.0)
    return points * ((2.0 - 1.0 / reach) / reach * 0.25) + 0.5


def locate(
    origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples
) -> Float[Tensor, "samples 3"]:
    starts = origins.index_select(0, samples.ray_indices)
    headings = directions.index_select(0, samples.ray_indices)
    return contract(starts + headings * samples.midpoints()[:, None])


def hash_encode(
    points: Float[Tensor, "n 3"], tables: Float[Tensor, "levels entries 4"], resolutions: Float[Tensor, " levels"]
) -> Float[Tensor, "n levels*4"]:
    levels, entries, _ = tables.shape
    scaled = points.float().nan_to_num(0.0).clamp(0.0, 1.0)[:, None, :] * resolutions[:, None]
    cells = scaled.detach().floor()
    fractions = (scaled - cells).unbind(-1)
    hashes = [(cell * prime, (cell + 1) * prime) for cell, prime in zip(cells.long().unbind(-1), HASH_PRIMES)]
    shares = [(1.0 - fraction, fraction) for fraction in fractions]
    corners = list(itertools.product((0, 1), repeat=3))
    slots = torch.stack([hashes[0][x] ^ hashes[1][y] ^ hashes[2][z] for x, y, z in corners], -1) & (entries - 1)
    weights = torch.stack([shares[0][x] * shares[1][y] * shares[2][z] for x, y, z in corners], -1)
    rows = slots + torch.arange(levels, device=tables.device)[:, None] * entries
    features = tables.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, FEATURES_PER_LEVEL)
    return (features * weights[..., None]).sum(dim=2).flatten(1)


def layers(features: Float[Tensor, "n levels*4"], field: Field) -> Float[Tensor, "7 n"]:
    hidden = torch.nn.functional.linear(features, field.hidden_weight, field.hidden_bias).relu_()
    # With the points along rows, every operation from here on runs over contiguous memory.
    return torch.addmm(field.head_bias[:, None], field.head_weight, hidden.T).float()


def activate(
    raw: Float[Tensor, "7 n"], directions: Float[Tensor, "n 3"], view_dependence: float
) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
    """Return density and colour. The head also gives the direction from which a point looks brightest."""
    log_densities, colors, brightest = raw.split([1, 3, 3])
    colors = colors + view_dependence * (brightest * directions.T).sum(dim=0)
    return log_densities[0].clamp(max=MAX_LOG_DENSITY).exp(), colors.sigmoid().T


def decode(
    features: Float[Tensor, "n levels*4"], directions: Float[Tensor, "n 3"], field: Field
) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
    return activate(layers(features, field), directions, field.view_dependence)


def gaussian_window(size: int) -> Float[Tensor, " size"]:
    taps = torch.exp(-0.5 * ((torch.arange(size) - (size - 1) / 2) / SSIM_SIGMA) ** 2)
    return taps / taps.sum()


def ssim_map(image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> Float[Tensor, "inner_h inner_w 3"]:
    """Return the SSIM of each window that lies inside the image. The window shrinks to fit a smaller image."""
    size = min(SSIM_WINDOW, *image.shape[:2])
    with torch.autocast(image.device.type, enabled=False):
        window = gaussian_window(size).to(image.device)
        x, y = image.float().permute(2, 0, 1), target.float().permute(2, 0, 1)
        moments = torch.cat([x, y, x * x + y * y, x * y])[None]
        channels = moments.shape[1]
        for shape in ((size, 1), (1, size)):
            moments = torch.nn.functional.conv2d(moments, window.view(shape).repeat(channels, 1, 1, 1), groups=channels)
    mean_x, mean_y, squares, cross = moments[0].chunk(4)
    means_cross, means_squared = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    luminance = (2.0 * means_cross + SSIM_C1) / (means_squared + SSIM_C1)
    structure = (2.0 * (cross - means_cross) + SSIM_C2) / (squares - means_squared + SSIM_C2)
    return (luminance * structure).permute(1, 2, 0)


def l1_and_ssim(image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> Float[Tensor, " 2"]:
    image, target = image.float(), target.detach().float()
    return torch.stack([(image - target).abs().mean(), ssim_map(image, target).mean()])
