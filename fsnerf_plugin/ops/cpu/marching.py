"""Marches rays through nested occupancy grids, placing samples where nerfacc 0.5.2 places them.

The step is max(step_size, t * cone_angle). As in nerfacc, it is taken afresh for each sample but only once for each
empty cell, which is why this walks the cells and does not just look midpoints up. A vector holds LANES rays.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import Samples, offsets_from_counts
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    ceil,
    entries_at,
    floor,
    full,
    lane_bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
)
from fsnerf_plugin.ops.cpu.tables import column, columns3
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count
from fsnerf_plugin.ops.cpu.triples import Triple

MAX_SAMPLES_PER_RAY = 8192
_MAX_DISTANCE = 1e30  # a ray that hardly moves would otherwise reach distances beyond float32
Steps = tuple[float, float]


class Found(NamedTuple):
    """The samples of LANES rays, in the order that they were met."""

    lanes: Int[np.ndarray, " samples"]
    starts: Float[np.ndarray, " samples"]
    vector: Float[np.ndarray, " lanes"]


@inline
def cross_cube(origin: Triple, direction: Triple, half_size: float) -> tuple[Vec, Vec]:
    """Return where the ray enters and leaves [-half_size, half_size]^3. On a miss both are infinite."""
    enter, leave = full(-np.inf), full(np.inf)
    for axis in range(3):
        low, high = (-half_size - origin[axis]) / direction[axis], (half_size - origin[axis]) / direction[axis]
        is_still, never = direction[axis] == 0.0, where(abs(origin[axis]) > half_size, np.inf, -np.inf)
        enter = maximum(enter, where(is_still, never, minimum(low, high)))
        leave = minimum(leave, where(is_still, np.inf, maximum(low, high)))
    return where(enter < leave, enter, np.inf), where(enter < leave, leave, np.inf)


@inline
def _skip(t: Vec, target: Vec, steps: Steps) -> Vec:
    """Advance t by whole steps, until the next interval's midpoint is at or past the target."""
    step = maximum(t * steps[1], steps[0])
    return t + maximum(ceil((target - t) / step - 0.5), 0.0) * step


@inline
def _start_axis(origin: Vec, direction: Vec, t: Vec, half_size: float, resolution: int) -> tuple[Vec, ...]:
    """Return one axis's cell at t, way to the next, gap and offset. A cell's far wall is at cell * gap + offset."""
    cell_size = 2.0 * half_size / resolution
    cell = floor(minimum(maximum((origin + direction * (t + 1e-6) + half_size) / cell_size, 0.0), resolution - 1.0))
    is_still, first_wall = abs(direction) < 1e-25, where(direction > 0.0, cell_size - half_size, -half_size)
    gap, offset = (
        where(is_still, 0.0, cell_size / direction),
        where(is_still, np.inf, (first_wall - origin) / direction),
    )
    return cell, where(direction > 0.0, 1.0, -1.0), gap, offset


@inline
def _walk(
    origin: Triple,
    direction: Triple,
    stretch: tuple[Vec, Vec],
    occupied: Bool[np.ndarray, "res*res res"],
    half_size: float,
    steps: Steps,
    progress: tuple[Vec, Vec, Vec, int],
    found: Found,
) -> tuple[Vec, Vec, Vec, int]:
    """Sample one stretch in one level. Progress is t, 1 if the last cell was occupied, the counts, and their sum."""
    (start, end), (t, sampling, counts, count), resolution = stretch, progress, occupied.shape[1]
    going = start < end
    if not lane_bits(going):
        return progress
    t = where(going & (sampling == 0.0), _skip(t, start, steps), t)
    x, way_x, gap_x, offset_x = _start_axis(origin[0], direction[0], start, half_size, resolution)
    y, way_y, gap_y, offset_y = _start_axis(origin[1], direction[1], start, half_size, resolution)
    z, way_z, gap_z, offset_z = _start_axis(origin[2], direction[2], start, half_size, resolution)
    while lane_bits(going):
        wall_x, wall_y, wall_z = x * gap_x + offset_x, y * gap_y + offset_y, z * gap_z + offset_z
        wall = minimum(minimum(wall_x, wall_y), minimum(wall_z, end))
        is_occupied = entries_at(occupied, where(going, x * resolution + y, 0.0), where(going, z, 0.0)) > 0.0
        t = where(going & ~is_occupied, _skip(t, wall, steps), t)
        sampling, taking = where(going, where(is_occupied, 1.0, 0.0), sampling), going & is_occupied
        while lane_bits(taking):
            step = maximum(t * steps[1], steps[0])
            taking = taking & (t + 0.5 * step < wall) & (counts < MAX_SAMPLES_PER_RAY)
            store(found.vector, 0, t)
            lanes = lane_bits(taking)
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & lanes - 1
                found.lanes[np.uint64(count)], found.starts[np.uint64(count)] = lane, found.vector[np.uint64(lane)]
                count += 1
            t, counts = where(taking, t + step, t), where(taking, counts + 1.0, counts)
        along_x = (wall_x < wall_y) & (wall_x < wall_z)
        along_y = ~along_x & (wall_y < wall_z)
        x, y, z = where(along_x, x + way_x, x), where(along_y, y + way_y, y), where(~along_x & ~along_y, z + way_z, z)
        going = going & (wall < end) & (minimum(minimum(x, y), z) >= 0.0) & (maximum(maximum(x, y), z) < resolution)
    return t, sampling, counts, count


@kernel
def _march(
    origins: Float[np.ndarray, "rays 3"],
    directions: Float[np.ndarray, "rays 3"],
    nears: Float[np.ndarray, " rays"],
    fars: Float[np.ndarray, " rays"],
    occupied: Bool[np.ndarray, "levels res*res res"],
    steps: Steps,
    counts: Int[np.ndarray, " rays"],
    part: int,
    parts: int,
) -> Float[np.ndarray, " samples"]:
    """March this part's rays, and return where their samples start."""
    (first, last), levels = share((len(origins) + LANES - 1) // LANES, part, parts), len(occupied)
    most = LANES * MAX_SAMPLES_PER_RAY
    found = Found(np.empty(most, np.uint8), np.empty(most, np.float32), np.empty(LANES, np.float32))
    starts, filled, cursors = np.empty(32 * LANES * (last - first), np.float32), 0, np.empty(LANES, np.uint64)
    # Row 0 is a cube that every ray misses, inside the finest level.
    enters, leaves = np.full((levels + 1, LANES), np.inf, np.float32), np.full((levels + 1, LANES), np.inf, np.float32)
    for row in range(first * LANES, last * LANES, LANES):
        origin, direction, near = columns3(origins, row), columns3(directions, row), column(nears, row)
        length = abs(direction[0]) + abs(direction[1]) + abs(direction[2])
        is_sound = (abs(origin[0] + origin[1] + origin[2] + length + near) < np.inf) & (length > 0.0)
        far = where(is_sound & (column(fars, row) > near), minimum(column(fars, row), _MAX_DISTANCE), -np.inf)
        for level in range(levels):
            enter, leave = cross_cube(origin, direction, float(1 << level))
            store(enters, (level + 1) * LANES, enter)
            store(leaves, (level + 1) * LANES, leave)
        # In through the coarser levels, across the finest one that the ray meets, and out again.
        progress = near, full(0.0), full(0.0), np.int64(0)
        for leg in range(1 - levels, levels):
            level = abs(leg)
            enter, leave = load(enters, (level + 1) * LANES), load(leaves, (level + 1) * LANES)
            start = load(leaves, level * LANES) if leg > 0 else enter
            end = leave if leg > 0 else minimum(load(enters, level * LANES), leave)
            stretch = maximum(start, near), minimum(end, far)
            progress = _walk(origin, direction, stretch, occupied[level], float(1 << level), steps, progress, found)

        if filled + progress[3] > len(starts):
            larger = np.empty(2 * (filled + progress[3]), np.float32)
            for k in range(filled):
                larger[k] = starts[k]
            starts = larger
        store(found.vector, 0, progress[2])
        for lane in range(min(LANES, len(counts) - row)):
            cursors[lane], counts[row + lane] = filled, int(found.vector[lane])
            filled += counts[row + lane]
        for k in range(progress[3]):
            starts[cursors[found.lanes[k]]] = found.starts[k]
            cursors[found.lanes[k]] += 1
    return starts[:filled]


@kernel
def _pack(
    starts: Float[np.ndarray, " own_samples"],
    steps: Steps,
    offsets: Int[np.ndarray, " rays_plus_1"],
    ray_indices: Int[np.ndarray, " samples"],
    t_starts: Float[np.ndarray, " samples"],
    t_ends: Float[np.ndarray, " samples"],
    part: int,
    parts: int,
) -> None:
    rays, step_size, cone_angle = len(offsets) - 1, np.float32(steps[0]), np.float32(steps[1])
    first, last = share((rays + LANES - 1) // LANES, part, parts)
    before = offsets[min(first * LANES, rays)]
    for k, t in enumerate(starts):
        t_starts[np.uint64(before + k)], t_ends[np.uint64(before + k)] = t, t + max(t * cone_angle, step_size)
    for ray in range(first * LANES, min(last * LANES, rays)):
        for i in range(np.uint64(offsets[ray]), np.uint64(offsets[ray + 1])):
            ray_indices[i] = ray


def march(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    occupied: Bool[Tensor, "levels res res res"],
    step_size: float,
    cone_angle: float,
) -> Samples:
    if not (step_size > 0 and cone_angle >= 0):
        raise ValueError(f"marching needs step_size > 0 and cone_angle >= 0; got {step_size} and {cone_angle}")
    counts, steps = np.empty(len(origins), np.int64), (float(step_size), float(cone_angle))
    rays, parts = map(array, (origins, directions, nears, fars)), thread_count(len(counts))
    pieces = run_parallel(_march, parts, *rays, array(occupied.flatten(1, 2), torch.bool), steps, counts)
    offsets, count = offsets_from_counts(torch.from_numpy(counts)), sum(map(len, pieces))
    samples = Samples(offsets.new_empty(count), empty(count), empty(count), offsets)
    packed = offsets.numpy(), *(values.numpy() for values in samples[:3])
    run_parallel(lambda part, parts: _pack(pieces[part], steps, *packed, part, parts), parts)
    return samples
