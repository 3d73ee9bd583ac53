"""What a step tells the occupancy grid, or densification."""

import torch
import triton
import triton.language as tl
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from fsnerf_plugin.ops.contracts import Samples
from fsnerf_plugin.ops.cuda.kernels.launch import floats, kernel, launch, load3, longs, own_rows, store3


@triton.jit
def _between(values: tl.tensor, most: tl.tensor) -> tl.tensor:
    """Clamp to [0, most]. NaN gives 0."""
    return tl.where(values > 0, tl.minimum(values, most), 0.0)


@triton.jit
def _zero_for_nan(values: tl.tensor) -> tl.tensor:
    return tl.where(values == values, values, 0.0)


@kernel
def _surfaces_shown(
    count: tl.int32,
    origins: tl.tensor,
    directions: tl.tensor,
    ray_indices: tl.tensor,
    t_starts: tl.tensor,
    t_ends: tl.tensor,
    densities: tl.tensor,
    weights: tl.tensor,
    points: tl.tensor,
    showing: tl.tensor,
) -> None:
    rows, live = own_rows(count)
    rays = tl.load(ray_indices + rows, live, 0)
    start, end = tl.load(t_starts + rows, live, 0.0), tl.load(t_ends + rows, live, 0.0)
    x, y, z = load3(origins + 3 * rays, live)
    dx, dy, dz = load3(directions + 3 * rays, live)
    t = (start + end) * 0.5
    store3(points + 3 * rows, x + dx * t, y + dy * t, z + dz * t, live)
    alpha = 1 - tl.exp(tl.load(densities + rows, live, 0.0) * (start - end))
    tl.store(showing + rows, tl.minimum(alpha, 10 * tl.load(weights + rows, live, 0.0)), live)


def surfaces_shown(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    samples: Samples,
    densities: Float[Tensor, " samples"],
    weights: Float[Tensor, " samples"],
) -> tuple[Float[Tensor, "samples 3"], Float[Tensor, " samples"]]:
    rays, rest = (floats(origins), floats(directions)), (samples.t_starts, samples.t_ends, densities, weights)
    found = rays[0].new_empty(len(weights), 3), rays[0].new_empty(len(weights))
    launch(_surfaces_shown, len(weights), *rays, longs(samples.ray_indices), *map(floats, rest), *found)
    return found


@kernel
def _in_cells(
    count: tl.int32,
    points: tl.tensor,
    cells: tl.tensor,
    shape: tl.tensor,
    corner: tl.tensor,
    found: tl.tensor,
    cell_size: tl.float32,
) -> None:
    rows, live = own_rows(count)
    at = rows.to(tl.int64) * 0
    for axis in tl.static_range(3):
        side = tl.load(shape + axis)
        place = (tl.load(points + 3 * rows + axis, live, 0.0) - tl.load(corner + axis)) / cell_size
        at = at * side + _between(place, side.to(tl.float32) - 1).to(tl.int64)
    tl.store(found + rows, tl.load(cells + at, live), live)


def in_cells(
    points: Float[Tensor, "n 3"],
    cells: Bool[Tensor, " cells"],
    shape: Int[Tensor, "3"],
    corner: Float[Tensor, "3"],
    cell_size: float,
) -> Bool[Tensor, " n"]:
    found, grid = cells.new_empty(len(points)), (cells.contiguous(), longs(shape), floats(corner))
    launch(_in_cells, len(points), floats(points), *grid, found, cell_size)
    return found


@kernel
def _evidence_in_cells(
    count: tl.int32,
    points: tl.tensor,
    showing: tl.tensor,
    cells: tl.tensor,
    values: tl.tensor,
    levels: tl.int32,
    resolution: tl.int32,
) -> None:
    rows, live = own_rows(count)
    x, y, z = load3(points + 3 * rows, live)
    x, y, z = _zero_for_nan(x), _zero_for_nan(y), _zero_for_nan(z)
    reach = tl.maximum(tl.maximum(tl.abs(x), tl.abs(y)), tl.abs(z))
    level = _between(tl.ceil(tl.log2(reach)), levels - 1.0)
    side, half, last = tl.exp2(level), resolution * 0.5, resolution - 1.0
    at = level.to(tl.int64) * resolution + _between((x / side + 1) * half, last).to(tl.int64)
    at = at * resolution + _between((y / side + 1) * half, last).to(tl.int64)
    tl.store(cells + rows, at * resolution + _between((z / side + 1) * half, last).to(tl.int64), live)
    value = _between(tl.load(showing + rows, live, 0.0), 1.0) * 254 + 1
    tl.store(values + rows, value.to(tl.int32).to(tl.uint8), live)


def evidence_in_cells(
    points: Float[Tensor, "n 3"], showing: Float[Tensor, " n"], levels: int, resolution: int
) -> tuple[Int[Tensor, " n"], UInt8[Tensor, " n"]]:
    cells, values = (points.new_empty(len(points), dtype=kind) for kind in (torch.long, torch.uint8))
    launch(_evidence_in_cells, len(points), floats(points), floats(showing), cells, values, levels, resolution)
    return cells, values
