"""The rays of a NeRF's training step: from the photos, from beyond their borders, and into the field's frame."""

import torch
import triton.language as tl
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from fsnerf_plugin.ops.cuda.kernels.launch import (
    at_least,
    floats,
    kernel,
    launch,
    load3,
    longs,
    normalized,
    own_rows,
    store3,
)


@kernel
def _rays_through(
    count: tl.int32,
    views: tl.tensor,
    pixels: tl.tensor,
    sizes: tl.tensor,
    pixel_to_world: tl.tensor,
    directions: tl.tensor,
    places: tl.tensor,
) -> None:
    rows, live = own_rows(count)
    view, pixel = tl.load(views + rows, live, 0), tl.load(pixels + rows, live, 0)
    width, height = tl.load(sizes + 2 * view, live, 1), tl.load(sizes + 2 * view + 1, live, 1)
    u, v = (pixel % width).to(tl.float32) + 0.5, (pixel // width).to(tl.float32) + 0.5
    a, b, c = load3(pixel_to_world + 9 * view, live)
    d, e, f = load3(pixel_to_world + 9 * view + 3, live)
    g, h, i = load3(pixel_to_world + 9 * view + 6, live)
    x, y, z = normalized(a * u + b * v + c, d * u + e * v + f, g * u + h * v + i)
    store3(directions + 3 * rows, x, y, z, live)
    tl.store(places + 2 * rows, u / width.to(tl.float32), live)
    tl.store(places + 2 * rows + 1, v / height.to(tl.float32), live)


def rays_through(
    views: Int[Tensor, " rays"],
    pixels: Int[Tensor, " rays"],
    sizes: Int[Tensor, "views 2"],
    pixel_to_world: Float[Tensor, "views 3 3"],
) -> tuple[Float[Tensor, "rays 3"], Float[Tensor, "rays 2"]]:
    matrices = floats(pixel_to_world)
    found = matrices.new_empty(len(views), 3), matrices.new_empty(len(views), 2)
    launch(_rays_through, len(views), *map(longs, (views, pixels, sizes)), matrices, *found)
    return found


@kernel
def _look_up_depth(
    count: tl.int32,
    views: tl.tensor,
    places: tl.tensor,
    layout: tl.tensor,
    distances: tl.tensor,
    trust: tl.tensor,
    found_distances: tl.tensor,
    found_trust: tl.tensor,
    entries: tl.int32,
) -> None:
    rows, live = own_rows(count)
    start, width, height = load3(layout + 3 * tl.load(views + rows, live, 0), live)
    column = (tl.load(places + 2 * rows, live, 0.0) * width.to(tl.float32)).to(tl.int64)
    row = (tl.load(places + 2 * rows + 1, live, 0.0) * height.to(tl.float32)).to(tl.int64)
    at = start + row * width + column
    at = tl.minimum(tl.where(at < 0, at + entries, at), entries - 1)
    tl.store(found_distances + rows, tl.load(distances + at, live), live)
    tl.store(found_trust + rows, tl.load(trust + at, live).to(tl.float32), live)


def look_up_depth(
    views: Int[Tensor, " rays"],
    places: Float[Tensor, "rays 2"],
    layout: Int[Tensor, "views 3"],
    distances: Float[Tensor, " pixels"],
    trust: Float[Tensor, " pixels"],
) -> tuple[Float[Tensor, " rays"], Float[Tensor, " rays"]]:
    maps = longs(layout), floats(distances), trust.contiguous()
    found = maps[1].new_empty(len(views)), maps[1].new_empty(len(views))
    launch(_look_up_depth, len(views), longs(views), floats(places), *maps, *found, len(distances))
    return found


@kernel
def _jittered_rays(
    count: tl.int32,
    chosen: tl.tensor,
    noise: tl.tensor,
    views: tl.tensor,
    cameras: tl.tensor,
    targets: tl.tensor,
    found_views: tl.tensor,
    origins: tl.tensor,
    ends: tl.tensor,
    colors: tl.tensor,
) -> None:
    rows, live = own_rows(count)
    row = tl.load(chosen + rows, live, 0)
    view, spread = tl.load(views + row, live, 0), 1.5 * tl.load(targets + 7 * row + 6, live, 0.0)
    x, y, z = load3(targets + 7 * row, live)
    from_x, from_y, from_z = load3(cameras + 3 * view, live)
    dx, dy, dz = normalized(x - from_x, y - from_y, z - from_z)
    u, v, w = load3(noise + 3 * rows, live)
    u, v, w = (u - 0.5) * spread, (v - 0.5) * spread, (w - 0.5) * spread
    along = u * dx + v * dy + w * dz
    red, green, blue = load3(targets + 7 * row + 3, live)
    tl.store(found_views + rows, view, live)
    store3(origins + 3 * rows, from_x, from_y, from_z, live)
    store3(ends + 3 * rows, x + u - dx * along, y + v - dy * along, z + w - dz * along, live)
    store3(colors + 3 * rows, red, green, blue, live)


def jittered_rays(
    rows: Int[Tensor, " rays"],
    noise: Float[Tensor, "rays 3"],
    views: Int[Tensor, " n"],
    cameras: Float[Tensor, "views 3"],
    targets: Float[Tensor, "n 7"],
) -> tuple[Tensor, ...]:
    given = longs(rows), floats(noise), longs(views), floats(cameras), floats(targets)
    found = tuple(torch.empty_like(given[index]) for index in (0, 1, 1, 1))
    launch(_jittered_rays, len(rows), *given, *found)
    return found


@kernel
def _with_borders(
    count: tl.int32,
    origins: tl.tensor,
    directions: tl.tensor,
    views: tl.tensor,
    image: tl.tensor,
    distances: tl.tensor,
    trust: tl.tensor,
    border_views: tl.tensor,
    cameras: tl.tensor,
    ends: tl.tensor,
    colors: tl.tensor,
    all_origins: tl.tensor,
    all_directions: tl.tensor,
    all_views: tl.tensor,
    all_image: tl.tensor,
    all_distances: tl.tensor,
    all_trust: tl.tensor,
    nears: tl.tensor,
    fars: tl.tensor,
    first_border: tl.int32,
    channels: tl.int32,
    start: tl.float32,
    border_trust: tl.float32,
) -> None:
    rows, live = own_rows(count)
    own, made_up, extra = rows < first_border, live & (rows >= first_border), rows - first_border
    x, y, z = load3(cameras + 3 * extra, made_up)
    dx, dy, dz = load3(ends + 3 * extra, made_up)
    dx, dy, dz = dx - x, dy - y, dz - z
    length = tl.sqrt(dx * dx + dy * dy + dz * dz)
    store3(all_origins + 3 * rows, x, y, z, made_up)
    store3(all_directions + 3 * rows, dx / length, dy / length, dz / length, made_up)
    for axis in tl.static_range(3):
        tl.store(all_origins + 3 * rows + axis, tl.load(origins + 3 * rows + axis, own), own)
        tl.store(all_directions + 3 * rows + axis, tl.load(directions + 3 * rows + axis, own), own)
    for channel in range(channels):
        at, color = channels * rows + channel, tl.load(colors + 3 * extra + channel, made_up & (channel < 3), 1.0)
        tl.store(all_image + at, tl.where(own, tl.load(image + at, own), color), live)
    tl.store(all_views + rows, tl.load(views + rows, own, 0) + tl.load(border_views + extra, made_up, 0), live)
    tl.store(all_distances + rows, tl.load(distances + rows, own, 0.0) + length, live)
    tl.store(all_trust + rows, tl.where(own, tl.load(trust + rows, own), border_trust), live)
    tl.store(nears + rows, start * length, live)
    tl.store(fars + rows, 1e10, live)


def with_borders(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    views: Int[Tensor, " rays"],
    image: Float[Tensor, "rays channels"],
    distances: Float[Tensor, " rays"],
    trust: Float[Tensor, " rays"],
    borders: tuple[Int[Tensor, " n"], Float[Tensor, "n 3"], Float[Tensor, "n 3"], Float[Tensor, "n 3"]],
    limits: tuple[float, float],
) -> tuple[Tensor, ...]:
    photos = floats(origins), floats(directions), longs(views), floats(image), floats(distances), floats(trust)
    count, made_up = len(views) + len(borders[0]), (longs(borders[0]), *map(floats, borders[1:]))
    found = tuple(like.new_empty(count, *like.shape[1:]) for like in (*photos, *photos[-2:]))
    launch(_with_borders, count, *photos, *made_up, *found, *image.shape, *limits)
    return found


@kernel
def _into_frame(
    count: tl.int32,
    origins: tl.tensor,
    directions: tl.tensor,
    nears: tl.tensor,
    fars: tl.tensor,
    centre: tl.tensor,
    new_origins: tl.tensor,
    new_nears: tl.tensor,
    new_fars: tl.tensor,
    unit: tl.float32,
    least_near: tl.float32,
    probe_length: tl.float32,
    probe_margin: tl.float32,
) -> None:
    rows, live = own_rows(count)
    near, far = tl.load(nears + rows, live, 0.0) / unit, tl.load(fars + rows, live, 0.0) / unit
    probing = tl.where((near == 0) & (far > 0) & (far < probe_length), 1.0, 0.0)
    back = probing * (least_near + probe_margin) * unit
    for axis in tl.static_range(3):
        at = 3 * rows + axis
        origin = tl.load(origins + at, live, 0.0) - tl.load(directions + at, live, 0.0) * back
        tl.store(new_origins + at, (origin - tl.load(centre + axis)) / unit, live)
    tl.store(new_nears + rows, at_least(near, least_near), live)
    tl.store(new_fars + rows, far + probing * (least_near + 2 * probe_margin), live)


def into_frame(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    centre: Float[Tensor, "3"],
    unit: Float[Tensor, ""] | float,
    limits: tuple[float, float, float],
) -> tuple[Tensor, ...]:
    given = [floats(tensor) for tensor in (origins, directions, nears, fars, centre)]
    found = tuple(torch.empty_like(given[index]) for index in (0, 2, 3))
    launch(_into_frame, len(origins), *given, *found, float(unit), *limits)
    return found


@kernel
def _grid_of_pixels(
    count: tl.int32,
    image: tl.tensor,
    taken: tl.tensor,
    start: tl.int32,
    row_gap: tl.int32,
    column_gap: tl.int32,
    columns: tl.int32,
    channels: tl.int32,
) -> None:
    at, live = own_rows(count)
    pixel = at // channels
    source = start + pixel // columns * row_gap + pixel % columns * column_gap + at % channels
    tl.store(taken + at, tl.load(image + source, live, 0).to(tl.float32) / 255, live)


def grid_of_pixels(
    image: UInt8[Tensor, "h w channels"], grid: tuple[int, int, int]
) -> Float[Tensor, "rows columns channels"]:
    (top, left, stride), (_, width, channels) = grid, image.shape
    taken = image.new_empty(image[top::stride, left::stride].shape, dtype=torch.float32)
    places = (top * width + left) * channels, stride * width * channels, stride * channels
    launch(_grid_of_pixels, taken.numel(), image.contiguous(), taken, *places, *taken.shape[1:])
    return taken
