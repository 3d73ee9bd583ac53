"""The calls into gsplat 1.4.0's extension that our adapter reaches, for one pinhole camera.

Projection and harmonics are its own kernels. Tiling and blending, whose threads work together, have stand-ins.
Memory that a kernel leaves unwritten holds NaN here.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from gsplat.cuda import _torch_impl
from jaxtyping import Bool, Float, Int
from torch import Tensor

from tests.upstream.host_build import run_kernel
from tests.upstream.launch import compiled

# gsplat looks both up on the extension itself.
CameraModelType, PINHOLE = int, 0


def _leaves(*tensors: Tensor) -> list[Tensor]:
    return [tensor.detach().requires_grad_() for tensor in tensors]


@compiled(launches=1)
def fully_fused_projection_fwd(means: Float[Tensor, "n 3"], *given: Any) -> tuple[Tensor | None, ...]:
    *tensors, width, height, blur, near, far, radius_clip, compensate, model = given
    count = len(means)
    if count == 0 or len(tensors[3]) != 1:
        raise RuntimeError("expected one camera and at least one Gaussian")
    unwritten = (torch.full((1, count, *shape), torch.nan) for shape in ((2,), (), (3,)))
    found = torch.empty(1, count, dtype=torch.int32), *unwritten, torch.zeros(1, count) if compensate else None
    settings = width, height, *map(float, (blur, near, far, radius_clip)), model
    run_kernel("fully_fused_projection_fwd", count, 1, count, means, *tensors, *settings, *found)
    return found


@compiled(launches=4)
def fully_fused_projection_bwd(*given: Any) -> tuple[Tensor | None, ...]:
    means, _, quats, scales, viewmats, *_, wants_view = given
    v_means, v_quats, v_scales, v_view = map(torch.zeros_like, (means, quats, scales, viewmats))
    found = v_means, None, v_quats, v_scales, v_view if wants_view else None
    run_kernel("fully_fused_projection_bwd", len(means), 1, len(means), *given[:-1], *found)
    return found


@compiled(launches=1)
def compute_sh_fwd(
    degree: int, directions: Float[Tensor, "1 n 3"], coefficients: Float[Tensor, "1 n k 3"], seen: Bool[Tensor, "1 n"]
) -> Float[Tensor, "1 n 3"]:
    colors, (_, count, bases, _) = torch.full_like(directions, torch.nan), coefficients.shape
    run_kernel("compute_sh_fwd", 3 * count, count, bases, degree, directions, coefficients, seen, colors)
    return colors


@compiled(launches=3)
def compute_sh_bwd(
    bases: int,
    degree: int,
    directions: Float[Tensor, "1 n 3"],
    coefficients: Float[Tensor, "1 n k 3"],
    seen: Bool[Tensor, "1 n"],
    v_colors: Float[Tensor, "1 n 3"],
    wants_directions: bool,
) -> tuple[Tensor, Tensor | None]:
    count, given = seen.numel(), (directions, coefficients, seen, v_colors)
    found = torch.zeros_like(coefficients), torch.zeros_like(directions) if wants_directions else None
    run_kernel("compute_sh_bwd", 3 * count, count, bases, degree, *given, *found)
    return found


@compiled(launches=4, syncs=1)
def isect_tiles(
    means2d: Float[Tensor, "1 n 2"],
    radii: Int[Tensor, "1 n"],
    depths: Float[Tensor, "1 n"],
    camera_ids: None,
    gaussian_ids: None,
    cameras: int,
    tile_size: int,
    across: int,
    down: int,
    sort: bool,
    double_buffer: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """gsplat's own torch twin of this loops in Python, which is too slow to train with."""
    centres, reach = means2d[0].nan_to_num(0.0) / tile_size, radii[0, :, None] / tile_size
    tiles = torch.cartesian_prod(torch.arange(down), torch.arange(across)).flip(1)[:, None]
    touches = ((tiles >= (centres - reach).floor()) & (tiles < (centres + reach).ceil())).all(-1) & (radii > 0)
    tile, gaussian = touches.nonzero().unbind(1)
    keys, order = (tile << 32 | depths[0, gaussian].view(torch.int32).long() & 0xFFFFFFFF).sort(stable=True)
    return touches.sum(0).int()[None], keys, gaussian[order].int()


isect_offset_encode = compiled(launches=1)(_torch_impl._isect_offset_encode)


def _tiles(
    width: int, height: int, tile_size: int, offsets: Int[Tensor, "1 down across"], gaussians: Int[Tensor, " pairs"]
) -> Iterator[tuple[tuple[Any, ...], Float[Tensor, "h w 1 2"], Int[Tensor, " k"]]]:
    """Each tile's window into an image, its pixel centres, and its Gaussians from front to back."""
    centres = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1) + 0.5
    corners = itertools.product(range(0, height, tile_size), range(0, width, tile_size))
    for (top, left), listed in zip(corners, gaussians.long().tensor_split(offsets.flatten()[1:].tolist()), strict=True):
        window = slice(top, top + tile_size), slice(left, left + tile_size)
        yield (0, *window), centres[window][:, :, None], listed


def _blend(
    offsets: Float[Tensor, "h w k 2"],
    conics: Float[Tensor, "k 3"],
    colors: Float[Tensor, "k channels"],
    opacities: Float[Tensor, " k"],
    background: Float[Tensor, "1 channels"] | None,
) -> tuple[Float[Tensor, "h w channels"], Float[Tensor, "h w 1"]]:
    (dx, dy), (a, b, c) = offsets.unbind(-1), conics.unbind(-1)
    sigma = 0.5 * (a * dx * dx + c * dy * dy) + b * dx * dy
    alpha = (opacities * torch.exp(-sigma.clamp(0, 60))).clamp(max=0.999)
    alpha = torch.where((sigma < 0) | (alpha < 1 / 255), 0.0, alpha)
    light = torch.nn.functional.pad(1 - alpha, (1, 0), value=1.0).cumprod(-1)
    weights = torch.where(light[..., 1:] <= 1e-4, 0.0, alpha * light[..., :-1])
    coverage = weights.sum(-1, keepdim=True)
    return weights @ colors + (0.0 if background is None else (1 - coverage) * background), coverage


@compiled(launches=1)
def rasterize_to_pixels_fwd(
    means2d: Float[Tensor, "1 n 2"],
    conics: Float[Tensor, "1 n 3"],
    colors: Float[Tensor, "1 n channels"],
    opacities: Float[Tensor, "1 n"],
    background: Float[Tensor, "1 channels"] | None,
    masks: None,
    width: int,
    height: int,
    *tiling: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    image, coverage = torch.empty(1, height, width, colors.shape[-1]), torch.empty(1, height, width, 1)
    for window, pixels, listed in _tiles(width, height, *tiling):
        fields = (field[0, listed] for field in (conics, colors, opacities))
        image[window], coverage[window] = _blend(means2d[0, listed] - pixels, *fields, background)
    return image, coverage, torch.zeros(1, height, width, dtype=torch.int32)


@compiled(launches=6)
def rasterize_to_pixels_bwd(
    means2d: Float[Tensor, "1 n 2"],
    conics: Float[Tensor, "1 n 3"],
    colors: Float[Tensor, "1 n channels"],
    opacities: Float[Tensor, "1 n"],
    background: Float[Tensor, "1 channels"] | None,
    masks: None,
    width: int,
    height: int,
    tile_size: int,
    offsets: Int[Tensor, "1 down across"],
    gaussians: Int[Tensor, " pairs"],
    coverage: Float[Tensor, "1 h w 1"],
    last_ids: Int[Tensor, "1 h w"],
    v_image: Float[Tensor, "1 h w channels"],
    v_coverage: Float[Tensor, "1 h w 1"],
    absgrad: bool,
) -> tuple[Tensor | None, ...]:
    sums = [torch.zeros_like(field) for field in (means2d, means2d, conics, colors, opacities)]
    for window, pixels, listed in _tiles(width, height, tile_size, offsets, gaussians):
        with torch.enable_grad():
            leaves = _leaves(means2d[0, listed] - pixels, *(field[0, listed] for field in (conics, colors, opacities)))
            gradients, *rest = torch.autograd.grad(
                _blend(*leaves, background), leaves, (v_image[window], v_coverage[window])
            )
        for total, part in zip(sums, (gradients.abs().sum((0, 1)), gradients.sum((0, 1)), *rest)):
            total[0, listed] += part
    return sums[0] if absgrad else None, *sums[1:]
