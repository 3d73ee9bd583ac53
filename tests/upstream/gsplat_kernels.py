"""Stand-ins for the calls into gsplat 1.4.0's extension that our adapter reaches, for one pinhole camera.

Memory that the real kernels leave unwritten holds NaN here, and what is not finite passes the culls.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from gsplat.cuda import _torch_impl
from jaxtyping import Bool, Float, Int
from torch import Tensor

from tests.upstream.launch import compiled

# gsplat looks both up on the extension itself.
CameraModelType, PINHOLE = str, "pinhole"
_MAX_INT32 = 2**31 - 1


def _leaves(*tensors: Tensor) -> list[Tensor]:
    return [tensor.detach().requires_grad_() for tensor in tensors]


def _spread(rows: Tensor, mask: Bool[Tensor, "*n"]) -> Tensor:
    """Gradients for all Gaussians, from those of the ones in `mask`."""
    spread = torch.zeros(*mask.shape, *rows.shape[1:])
    spread[mask] = rows.float()
    return spread


def _project(
    means: Float[Tensor, "n 3"],
    quats: Float[Tensor, "n 4"],
    scales: Float[Tensor, "n 3"],
    viewmats: Float[Tensor, "1 4 4"],
    intrinsics: Float[Tensor, "1 3 3"],
    *settings: float,
) -> tuple[Tensor, ...]:
    """Radii, means2d, depths, conics, and the squares of the compensations. Settings start: width, height, blur."""
    covars, _ = _torch_impl._quat_scale_to_covar_preci(quats.double(), scales.double(), compute_preci=False)
    radii, means2d, depths, conics, _ = _torch_impl._fully_fused_projection(
        means.double(), covars, viewmats.double(), intrinsics.double(), *settings
    )
    a, b, c = (conics * settings[2]).unbind(-1)
    return radii, means2d, depths, conics, (1 - a) * (1 - c) - b * b


@compiled
def fully_fused_projection_fwd(
    means: Float[Tensor, "n 3"],
    covars: None,
    quats: Float[Tensor, "n 4"],
    scales: Float[Tensor, "n 3"],
    viewmats: Float[Tensor, "1 4 4"],
    intrinsics: Float[Tensor, "1 3 3"],
    width: int,
    height: int,
    blur: float,
    near: float,
    far: float,
    radius_clip: float,
    compensate: bool,
    camera_model: str,
) -> tuple[Tensor | None, ...]:
    if len(means) == 0 or len(viewmats) != 1 or covars is not None or radius_clip != 0:
        raise RuntimeError("expected one camera, at least one Gaussian, quaternions and no radius clip")
    radii, *outputs, shrinkage = _project(means, quats, scales, viewmats, intrinsics, width, height, blur, near, far)
    means2d, depths, conics = (output.float() for output in outputs)
    too_wide = (radii == _MAX_INT32) | (radii < 0)
    overflows = (too_wide | ~(means2d.sum(-1) + conics.sum(-1)).isfinite()) & ~((depths < near) | (depths > far))
    radii[overflows], conics[overflows] = _MAX_INT32, torch.nan
    for output in (means2d, depths, conics):
        output[radii == 0] = torch.nan
    compensations = torch.where(radii > 0, shrinkage.clamp(min=0).sqrt().float(), 0.0) if compensate else None
    return radii.contiguous(), means2d.contiguous(), depths.contiguous(), conics.contiguous(), compensations


@compiled
def fully_fused_projection_bwd(
    means: Float[Tensor, "n 3"],
    covars: None,
    quats: Float[Tensor, "n 4"],
    scales: Float[Tensor, "n 3"],
    viewmats: Float[Tensor, "1 4 4"],
    intrinsics: Float[Tensor, "1 3 3"],
    width: int,
    height: int,
    blur: float,
    camera_model: str,
    radii: Int[Tensor, "1 n"],
    conics: Float[Tensor, "1 n 3"],
    compensations: Float[Tensor, "1 n"] | None,
    v_means2d: Float[Tensor, "1 n 2"],
    v_depths: Float[Tensor, "1 n"],
    v_conics: Float[Tensor, "1 n 3"],
    v_compensations: Float[Tensor, "1 n"] | None,
    wants_view: bool,
) -> tuple[Tensor | None, ...]:
    seen = radii[0] > 0
    v_shrinkage = torch.zeros_like(v_depths) if compensations is None else v_compensations / (2 * compensations + 2e-6)
    incoming = [v[:, seen].double() for v in (v_means2d, v_depths, v_conics, v_shrinkage)]
    with torch.enable_grad():
        leaves = _leaves(means[seen], quats[seen], scales[seen], viewmats)
        *rows, v_view = torch.autograd.grad(_project(*leaves, intrinsics, width, height, blur)[1:], leaves, incoming)
    v_means, v_quats, v_scales = (_spread(row, seen) for row in rows)
    return v_means, None, v_quats, v_scales, v_view if wants_view else None


@compiled
def compute_sh_fwd(
    degree: int, directions: Float[Tensor, "1 n 3"], coefficients: Float[Tensor, "1 n k 3"], seen: Bool[Tensor, "1 n"]
) -> Float[Tensor, "1 n 3"]:
    return torch.where(seen[..., None], _torch_impl._spherical_harmonics(degree, directions, coefficients), torch.nan)


@compiled
def compute_sh_bwd(
    bases: int,
    degree: int,
    directions: Float[Tensor, "1 n 3"],
    coefficients: Float[Tensor, "1 n k 3"],
    seen: Bool[Tensor, "1 n"],
    v_colors: Float[Tensor, "1 n 3"],
    wants_directions: bool,
) -> tuple[Tensor, Tensor | None]:
    with torch.enable_grad():
        leaves = _leaves(directions[seen], coefficients[seen])
        colors = _torch_impl._spherical_harmonics(degree, *leaves)
        v_directions, v_coefficients = torch.autograd.grad(colors, leaves, v_colors[seen], materialize_grads=True)
    return _spread(v_coefficients, seen), _spread(v_directions, seen) if wants_directions else None


@compiled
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


isect_offset_encode = compiled(_torch_impl._isect_offset_encode)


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


@compiled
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


@compiled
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
            pulls, *rest = torch.autograd.grad(
                _blend(*leaves, background), leaves, (v_image[window], v_coverage[window])
            )
        for total, part in zip(sums, (pulls.abs().sum((0, 1)), pulls.sum((0, 1)), *rest)):
            total[0, listed] += part
    return sums[0] if absgrad else None, *sums[1:]
