"""Twins of what the NeRF works out for each sample after a render. They round as their plain torch does, since a last
bit can move a sample into another cell."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from fsnerf_plugin.ops.contracts import Samples
from fsnerf_plugin.ops.cpu.jit import array, empty, exact_kernel, inline, share
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


@inline
def _clamped(value: np.float32, most: np.float32) -> np.float32:
    """Clamp to [0, most]. NaN gives 0."""
    value = value if value > _ZERO else _ZERO
    return value if value < most else most


@inline
def _number(value: np.float32) -> np.float32:
    return _ZERO if math.isnan(value) else value


@exact_kernel
def _places(
    origins: Float[np.ndarray, "rays 3"],
    directions: Float[np.ndarray, "rays 3"],
    ray_indices: Int[np.ndarray, " samples"],
    midpoints: Float[np.ndarray, " samples"],
    points: Float[np.ndarray, "samples 3"],
    part: int,
    parts: int,
) -> None:
    first, last = share(len(points), part, parts)
    for i in range(np.uint64(first), np.uint64(last)):
        ray = np.uint64(ray_indices[i])
        for axis in range(3):
            points[i, axis] = origins[ray, axis] + directions[ray, axis] * midpoints[i]


def surfaces_shown(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    samples: Samples,
    densities: Float[Tensor, " samples"],
    weights: Float[Tensor, " samples"],
) -> tuple[Float[Tensor, "samples 3"], Float[Tensor, " samples"]]:
    points, rays = empty(len(weights), 3), (array(origins), array(directions), array(samples.ray_indices, torch.int64))
    run_parallel(_places, thread_count(len(points)), *rays, array(samples.midpoints()), array(points))
    return points, torch.minimum(1 - torch.exp(densities * (samples.t_starts - samples.t_ends)), 10 * weights)


@exact_kernel
def _in_cells(
    points: Float[np.ndarray, "n 3"],
    cells: Bool[np.ndarray, " cells"],
    shape: Int[np.ndarray, " 3"],
    corner: Float[np.ndarray, " 3"],
    cell_size: float,
    inside: Bool[np.ndarray, " n"],
    part: int,
    parts: int,
) -> None:
    first, last = share(len(points), part, parts)
    for i in range(np.uint64(first), np.uint64(last)):
        cell = 0
        for axis in range(3):
            place = (points[i, axis] - corner[axis]) / np.float32(cell_size)
            cell = cell * shape[axis] + int(_clamped(place, np.float32(shape[axis] - 1)))
        inside[i] = cells[np.uint64(cell)]


def in_cells(
    points: Float[Tensor, "n 3"],
    cells: Bool[Tensor, " cells"],
    shape: Int[Tensor, "3"],
    corner: Float[Tensor, "3"],
    cell_size: float,
) -> Bool[Tensor, " n"]:
    if shape.prod() != len(cells) or shape.min() < 1:
        raise ValueError(f"{len(cells)} cells do not fill a grid of shape {shape.tolist()}")
    inside, grid = np.empty(len(points), bool), (array(cells, torch.bool), array(shape, torch.int64), array(corner))
    run_parallel(_in_cells, thread_count(len(points)), array(points), *grid, cell_size, inside)
    return torch.from_numpy(inside)


@exact_kernel
def _evidence_in_cells(
    points: Float[np.ndarray, "n 3"],
    showing: Float[np.ndarray, " n"],
    levels: int,
    resolution: int,
    cells: Int[np.ndarray, " n"],
    evidence: UInt8[np.ndarray, " n"],
    part: int,
    parts: int,
) -> None:
    first, last = share(len(points), part, parts)
    middle, edge = np.float32(resolution / 2), np.float32(resolution - 1)
    for i in range(np.uint64(first), np.uint64(last)):
        point = _number(points[i, 0]), _number(points[i, 1]), _number(points[i, 2])
        reach, cell, scale = max(abs(point[0]), abs(point[1]), abs(point[2])), 0, _ONE
        while cell < levels - 1 and reach * scale > _ONE:
            cell, scale = cell + 1, scale * _HALF
        for coordinate in point:
            cell = cell * resolution + int(_clamped((coordinate * scale + _ONE) * middle, edge))
        cells[i], evidence[i] = cell, int(_clamped(showing[i], _ONE) * np.float32(254) + _ONE)


def evidence_in_cells(
    points: Float[Tensor, "n 3"], showing: Float[Tensor, " n"], levels: int, resolution: int
) -> tuple[Int[Tensor, " n"], UInt8[Tensor, " n"]]:
    cells, evidence = np.empty(len(points), np.int64), np.empty(len(points), np.uint8)
    inputs = array(points), array(showing), levels, resolution
    run_parallel(_evidence_in_cells, thread_count(len(points)), *inputs, cells, evidence)
    return torch.from_numpy(cells), torch.from_numpy(evidence)
