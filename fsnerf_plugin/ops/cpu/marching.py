"""Marches rays through nested occupancy grids, placing samples where nerfacc 0.5.2 places them.

The step is max(step_size, t * cone_angle). As in nerfacc, it is taken afresh for each sample but only once for each
empty cell, which is why this walks the cells and does not just look midpoints up.
"""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops import plain
from fsnerf_plugin.ops.contracts import Samples, offsets_from_counts
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

MAX_SAMPLES_PER_RAY = 8192
_MAX_DISTANCE = 1e30  # a ray that hardly moves would otherwise reach distances beyond float32
Point = tuple[float, float, float]


@inline
def _cross_cube(origin: Point, direction: Point, half_size: float) -> tuple[float, float]:
    """Where the ray enters and leaves [-half_size, half_size]^3. On a miss it leaves before it enters."""
    enter, leave = -np.inf, np.inf
    for axis in range(3):
        if direction[axis] != 0.0:
            low, high = (-half_size - origin[axis]) / direction[axis], (half_size - origin[axis]) / direction[axis]
            enter, leave = max(enter, min(low, high)), min(leave, max(low, high))
        elif abs(origin[axis]) > half_size:
            return np.inf, -np.inf
    return enter, leave


@inline
def _skip(t: float, target: float, step: float) -> float:
    """Whole steps from t, until the next interval's midpoint is at or past the target."""
    return t + max(np.ceil((target - t) / step - 0.5), 0.0) * step


@inline
def _catch_up(t: float, walls: Float[np.ndarray, " capacity"], passed: int, steps: tuple[float, float]) -> float:
    """Skip the empty cells that ended at these walls. While the step is constant, one skip does for many."""
    step_size, cone_angle = steps
    for k in range(passed):
        if k == passed - 1 or (max(walls[k], t) + step_size) * cone_angle > step_size:
            t = _skip(t, walls[k], max(step_size, t * cone_angle))
    return t


@inline
def _start_axis(
    origin: float, direction: float, t: float, half_size: float, resolution: int
) -> tuple[int, int, float, float]:
    """Along one axis: the cell at t, the cells left before the edge, the t of the next wall, and t between walls."""
    cell_size = 2.0 * half_size / resolution
    cell = int(min(max((origin + direction * (t + 1e-6) + half_size) / cell_size, 0.0), resolution - 1.0))
    if direction == 0.0:
        return cell, 0, np.inf, np.inf
    wall = (cell + (direction > 0.0)) * cell_size - half_size
    left = resolution - 1 - cell if direction > 0.0 else cell
    return cell, left, (wall - origin) / direction, cell_size / abs(direction)


@inline
def _walk(
    origin: Point,
    direction: Point,
    stretch: tuple[float, float],
    occupied: Bool[np.ndarray, " cells"],
    level: int,
    resolution: int,
    steps: tuple[float, float],
    progress: tuple[float, int, int],
    walls: Float[np.ndarray, " capacity"],
    intervals: Float[np.ndarray, "2 capacity"],
    limit: int,
) -> tuple[float, int, int]:
    """Sample one stretch of a ray in one level. Progress is t, the empty cells passed since, and the count.

    Those cells wait in `walls`, since most have no sample after them that would need their t.
    """
    (start, end), (step_size, cone_angle), (t, passed, count) = stretch, steps, progress
    if passed:
        walls[passed], passed = start, passed + 1
    half_size = float(1 << level)
    x, left_x, wall_x, gap_x = _start_axis(origin[0], direction[0], start, half_size, resolution)
    y, left_y, wall_y, gap_y = _start_axis(origin[1], direction[1], start, half_size, resolution)
    z, left_z, wall_z, gap_z = _start_axis(origin[2], direction[2], start, half_size, resolution)
    stride_x = resolution * resolution if direction[0] > 0.0 else -resolution * resolution
    stride_y, stride_z = resolution if direction[1] > 0.0 else -resolution, 1 if direction[2] > 0.0 else -1
    cell = ((level * resolution + x) * resolution + y) * resolution + z
    while True:
        wall = min(wall_x, wall_y, wall_z, end)
        if occupied[np.uint64(cell)]:
            t, passed = _catch_up(t, walls, passed, steps), 0
            step = max(step_size, t * cone_angle)
            while t + 0.5 * step < wall and count < limit:
                intervals[0, count], intervals[1, count] = t, t + step
                t, count = t + step, count + 1
                step = max(step_size, t * cone_angle)
        else:
            walls[np.uint64(passed)], passed = wall, passed + 1
        if wall_x < wall_y and wall_x < wall_z:
            cell, wall_x, left_x = cell + stride_x, wall_x + gap_x, left_x - 1
        elif wall_y < wall_z:
            cell, wall_y, left_y = cell + stride_y, wall_y + gap_y, left_y - 1
        else:
            cell, wall_z, left_z = cell + stride_z, wall_z + gap_z, left_z - 1
        if wall >= end or (left_x | left_y | left_z) < 0:
            return t, passed, count


@kernel
def _march(
    origins: Float[np.ndarray, "rays 3"],
    directions: Float[np.ndarray, "rays 3"],
    nears: Float[np.ndarray, " rays"],
    fars: Float[np.ndarray, " rays"],
    occupied: Bool[np.ndarray, " cells"],
    levels: int,
    resolution: int,
    steps: tuple[float, float],
    counts: Int[np.ndarray, " rays"],
    part: int,
    parts: int,
) -> Float[np.ndarray, "2 samples"]:
    first, last = share(len(origins), part, parts)
    intervals, count = np.empty((2, 32 * (last - first) + MAX_SAMPLES_PER_RAY), np.float32), 0
    enters, leaves, walls = np.empty(levels), np.empty(levels), np.empty(2 * levels * (3 * resolution + 1))
    for ray in range(first, last):
        origin = np.float64(origins[ray, 0]), np.float64(origins[ray, 1]), np.float64(origins[ray, 2])
        direction = np.float64(directions[ray, 0]), np.float64(directions[ray, 1]), np.float64(directions[ray, 2])
        near, far, counts[ray] = np.float64(nears[ray]), np.float64(fars[ray]), 0
        length = abs(direction[0]) + abs(direction[1]) + abs(direction[2])
        if not (math.isfinite(origin[0] + origin[1] + origin[2] + length + near) and length > 0.0 and far > near):
            continue
        limit = count + MAX_SAMPLES_PER_RAY
        if limit > intervals.shape[1]:
            larger = np.empty((2, 2 * limit), np.float32)
            for k in range(count):
                larger[0, k], larger[1, k] = intervals[0, k], intervals[1, k]
            intervals = larger
        finest = levels
        for level in range(levels - 1, -1, -1):
            enters[level], leaves[level] = _cross_cube(origin, direction, float(1 << level))
            if enters[level] < leaves[level]:
                finest = level
        # In through the coarser levels, across the finest one that the ray meets, and out again.
        progress, walls[0] = (near, 1, count), near
        for leg in range(finest - levels + 1, levels - finest):
            level = finest + abs(leg)
            start = max(leaves[level - 1] if leg > 0 else enters[level], near)
            end = min(enters[level - 1] if leg < 0 else leaves[level], far, _MAX_DISTANCE)
            if start < end:
                ray_part, grid = (origin, direction, (start, end)), (occupied, level, resolution)
                progress = _walk(*ray_part, *grid, steps, progress, walls, intervals, limit)
        counts[ray], count = progress[2] - count, progress[2]
    return intervals[:, :count]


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
    counts = np.empty(len(origins), np.int64)
    rays = map(array, (origins, directions, nears, fars))
    grid = array(occupied.flatten(), torch.bool), len(occupied), occupied.shape[1]
    pieces = run_parallel(
        _march, thread_count(len(counts)), *rays, *grid, (float(step_size), float(cone_angle)), counts
    )
    t_starts, t_ends = torch.from_numpy(np.concatenate(pieces, axis=1))
    ray_indices = torch.from_numpy(np.repeat(np.arange(len(counts), dtype=np.int64), counts))
    return Samples(ray_indices, t_starts, t_ends, offsets_from_counts(torch.from_numpy(counts)))


@inline
def contracted(
    origins: Float[np.ndarray, "rays 3"], directions: Float[np.ndarray, "rays 3"], ray: int, t: float
) -> Point:
    half, one = np.float32(0.5), np.float32(1)
    x, y = origins[ray, 0] + directions[ray, 0] * t, origins[ray, 1] + directions[ray, 1] * t
    z = origins[ray, 2] + directions[ray, 2] * t
    nearness = one / max(abs(x), abs(y), abs(z), one)
    scale = (one - half * nearness) * nearness * half
    return x * scale + half, y * scale + half, z * scale + half


@kernel
def _locate(
    origins: Float[np.ndarray, "rays 3"],
    directions: Float[np.ndarray, "rays 3"],
    t_starts: Float[np.ndarray, " samples"],
    t_ends: Float[np.ndarray, " samples"],
    offsets: Int[np.ndarray, " rays_plus_1"],
    points: Float[np.ndarray, "samples 3"],
    part: int,
    parts: int,
) -> None:
    first, last = share(len(origins), part, parts)
    for ray in range(first, last):
        for i in range(np.uint64(offsets[ray]), np.uint64(offsets[ray + 1])):
            midpoint = (t_starts[i] + t_ends[i]) * np.float32(0.5)
            points[i, 0], points[i, 1], points[i, 2] = contracted(origins, directions, ray, midpoint)


def locate(
    origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples
) -> Float[Tensor, "samples 3"]:
    if torch.is_grad_enabled() and (origins.requires_grad or directions.requires_grad):
        return plain.locate(origins, directions, samples)
    points = empty(len(samples.t_starts), 3)
    inputs = map(array, (origins, directions, samples.t_starts, samples.t_ends))
    run_parallel(_locate, thread_count(len(origins)), *inputs, array(samples.offsets, torch.int64), array(points))
    return points
