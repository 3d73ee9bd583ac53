"""On either side of nerfacc and gsplat: what they cannot take is kept from them, and what they give is unpacked."""

import torch
import triton
import triton.language as tl
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.ops.cuda import limits
from fsnerf_plugin.ops.cuda.kernels.launch import at_most, floats, is_finite, kernel, launch, load3, own_rows, store3

_MIN_DIRECTION, _MAX_DIRECTION = tl.constexpr(limits.MIN_DIRECTION), tl.constexpr(limits.MAX_DIRECTION)
_MIN_STRETCH, _MIN_COMPONENT = tl.constexpr(limits.MIN_STRETCH), tl.constexpr(limits.MIN_COMPONENT)
_MAX_SCREEN_SCALE = tl.constexpr(limits.MAX_SCREEN_SCALE)
_MIN_SQUARED_QUATERNION = tl.constexpr(limits.MIN_SQUARED_QUATERNION)


@triton.jit
def _component(value: tl.tensor, usable: tl.tensor) -> tl.tensor:
    return tl.where(usable, tl.where(tl.abs(value) < _MIN_COMPONENT, _MIN_COMPONENT, value), 1.0)


@kernel
def _screen_rays(
    count: tl.int32,
    origins: tl.tensor,
    directions: tl.tensor,
    nears: tl.tensor,
    fars: tl.tensor,
    safe_origins: tl.tensor,
    safe_directions: tl.tensor,
    safe_nears: tl.tensor,
    safe_fars: tl.tensor,
    horizon: tl.float32,
) -> None:
    rows, live = own_rows(count)
    x, y, z = load3(origins + 3 * rows, live)
    dx, dy, dz = load3(directions + 3 * rows, live)
    near, far = tl.load(nears + rows, live, 0.0), at_most(tl.load(fars + rows, live, 0.0), horizon)
    near = tl.where(is_finite(near), tl.maximum(near, -horizon), horizon)
    length = tl.sqrt(dx * dx + dy * dy + dz * dz)
    usable = is_finite(x * x + y * y + z * z) & (length > _MIN_DIRECTION) & (length < _MAX_DIRECTION)
    usable &= far - near > _MIN_STRETCH
    store3(safe_origins + 3 * rows, tl.where(usable, x, 0.0), tl.where(usable, y, 0.0), tl.where(usable, z, 0.0), live)
    store3(safe_directions + 3 * rows, _component(dx, usable), _component(dy, usable), _component(dz, usable), live)
    tl.store(safe_nears + rows, tl.where(usable, near, 0.0), live)
    tl.store(safe_fars + rows, tl.where(usable, far, 0.0), live)


def screen_rays(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    horizon: float,
) -> tuple[Tensor, ...]:
    rays = [floats(tensor) for tensor in (origins, directions, nears, fars)]
    safe = tuple(map(torch.empty_like, rays))
    launch(_screen_rays, len(origins), *rays, *safe, float(horizon))
    return safe


@kernel
def _cull_broken(
    count: tl.int32,
    radii: tl.tensor,
    depths: tl.tensor,
    means: tl.tensor,
    quats: tl.tensor,
    scales: tl.tensor,
    opacities: tl.tensor,
    sh_base: tl.tensor,
    sh_rest: tl.tensor,
    intrinsics: tl.tensor,
    visible: tl.tensor,
    coefficients: tl.int32,
) -> None:
    rows, live = own_rows(count)
    radius = tl.load(radii + rows, live, 0)
    seen = radius > 0
    x, y, z = load3(quats + 4 * rows, seen)
    w = tl.load(quats + 4 * rows + 3, seen, 0.0)
    quat_length = x * x + y * y + z * z + w * w
    x, y, z = load3(means + 3 * rows, seen)
    red, green, blue = load3(sh_base + 3 * rows, seen)
    checksum = x * x + y * y + z * z + quat_length + tl.load(opacities + rows, seen, 0.0) + red + green + blue
    for column in range(coefficients):
        checksum += tl.load(sh_rest + coefficients * rows + column, seen, 0.0)
    x, y, z = load3(scales + 3 * rows, seen)
    focal = tl.maximum(tl.abs(tl.load(intrinsics)), tl.abs(tl.load(intrinsics + 4)))
    longest = tl.load(depths + rows, seen, 0.0) * _MAX_SCREEN_SCALE / focal
    fits = (tl.abs(x) < longest) & (tl.abs(y) < longest) & (tl.abs(z) < longest)
    drawn = seen & is_finite(checksum) & (quat_length > _MIN_SQUARED_QUATERNION) & fits
    tl.store(radii + rows, tl.where(drawn, radius, 0), live)
    tl.store(visible + rows, drawn, live)


def cull_broken(
    radii: Int[Tensor, " n"], depths: Float[Tensor, " n"], splats: Splats, intrinsics: Float[Tensor, "3 3"]
) -> Bool[Tensor, " n"]:
    visible, tensors = torch.empty_like(radii, dtype=torch.bool), map(floats, (depths, *splats, intrinsics))
    launch(_cull_broken, len(radii), radii, *tensors, visible, 3 * splats.sh_rest.shape[1])
    return visible


@kernel
def _intervals_between(
    count: tl.int32,
    edges: tl.tensor,
    is_end: tl.tensor,
    ends_so_far: tl.tensor,
    t_starts: tl.tensor,
    t_ends: tl.tensor,
) -> None:
    rows, live = own_rows(count)
    taken = tl.load(is_end + rows, live, 0) != 0
    at = tl.load(ends_so_far + rows, taken, 0) - 1
    tl.store(t_starts + at, tl.load(edges + rows - 1, taken), taken)
    tl.store(t_ends + at, tl.load(edges + rows, taken), taken)


def intervals_between(
    edges: Float[Tensor, " edges"], is_end: Bool[Tensor, " edges"], count: int
) -> tuple[Float[Tensor, " samples"], Float[Tensor, " samples"]]:
    found = edges.new_empty(count), edges.new_empty(count)
    launch(_intervals_between, len(edges), edges.contiguous(), is_end.contiguous(), is_end.cumsum(0), *found)
    return found
