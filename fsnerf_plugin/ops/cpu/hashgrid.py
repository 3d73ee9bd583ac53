"""The multiresolution hash encoding: each level blends the features of the 8 hashed corners around a point."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import FEATURES_PER_LEVEL, HASH_PRIMES
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import Vec, load4, store, total
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

# Points go through one level at a time, in runs whose outputs stay in cache.
_RUN = 512
Corners = tuple[int, ...]  # flat indices into the tables; x changes fastest, then y, then z


@inline
def _split(coordinate: float, resolution: float) -> tuple[int, float]:
    """The cell and the fraction within it. Whatever lies outside [0, 1], NaN included, is clamped."""
    inside = coordinate if coordinate > np.float32(0) else np.float32(0)
    scaled = (inside if inside < np.float32(1) else np.float32(1)) * resolution
    cell = int(scaled)
    return cell, scaled - np.float32(cell)  # type: ignore[return-value]


@inline
def _corners(
    points: Float[np.ndarray, "n 3"], i: int, level: int, resolution: float, entries: int
) -> tuple[Corners, float, float, float]:
    x, fx = _split(points[i, 0], resolution)
    y, fy = _split(points[i, 1], resolution)
    z, fz = _split(points[i, 2], resolution)
    # Each term is masked and scaled first, and the level's start has no bit in common with them.
    mask, start, width = entries - 1, level * entries * FEATURES_PER_LEVEL, FEATURES_PER_LEVEL
    x0, x1 = (x & mask) * width | start, (x + 1 & mask) * width | start
    y0, y1 = (y * HASH_PRIMES[1] & mask) * width, ((y + 1) * HASH_PRIMES[1] & mask) * width
    z0, z1 = (z * HASH_PRIMES[2] & mask) * width, ((z + 1) * HASH_PRIMES[2] & mask) * width
    a, b, c, d = y0 ^ z0, y1 ^ z0, y0 ^ z1, y1 ^ z1
    return (x0 ^ a, x1 ^ a, x0 ^ b, x1 ^ b, x0 ^ c, x1 ^ c, x0 ^ d, x1 ^ d), fx, fy, fz


@inline
def _mix(low: Vec, high: Vec, fraction: float) -> Vec:
    return low + (high - low) * fraction


@inline
def _face(tables: Float[np.ndarray, "levels entries 4"], a: int, b: int, c: int, d: int, u: float, v: float) -> Vec:
    """Bilinear features on one face of a cell."""
    return _mix(_mix(load4(tables, a), load4(tables, b), u), _mix(load4(tables, c), load4(tables, d), u), v)


@kernel
def _encode(
    points: Float[np.ndarray, "n 3"],
    tables: Float[np.ndarray, "levels entries 4"],
    resolutions: Float[np.ndarray, " levels"],
    features: Float[np.ndarray, "n levels*4"],
    part: int,
    parts: int,
) -> None:
    levels, entries, _ = tables.shape
    first, last = share(len(points), part, parts)
    for start in range(first, last, _RUN):
        for level in range(levels):
            resolution = resolutions[level]
            for i in range(start, min(start + _RUN, last)):
                k, fx, fy, fz = _corners(points, np.uint64(i), level, resolution, entries)
                near, far = _face(tables, k[0], k[1], k[2], k[3], fx, fy), _face(tables, k[4], k[5], k[6], k[7], fx, fy)
                store(features, (i * levels + level) * FEATURES_PER_LEVEL, _mix(near, far, fz))


@inline
def _add_to_edge(g_tables: Float[np.ndarray, "levels entries 4"], low: int, high: int, g: Vec, fx: float) -> None:
    store(g_tables, low, load4(g_tables, low) + (g - g * fx))
    store(g_tables, high, load4(g_tables, high) + g * fx)


@kernel
def _tables_gradient(
    points: Float[np.ndarray, "n 3"],
    resolutions: Float[np.ndarray, " levels"],
    g_features: Float[np.ndarray, "n levels*4"],
    g_tables: Float[np.ndarray, "levels entries 4"],
    part: int,
    parts: int,
) -> None:
    """Each thread owns whole levels, so none adds to another's entries."""
    levels, entries, _ = g_tables.shape
    for level in range(part, levels, parts):
        flat = g_tables[level].reshape(-1)
        for entry in range(len(flat)):
            flat[entry] = 0.0
        resolution = resolutions[level]
        for i in range(len(points)):
            k, fx, fy, fz = _corners(points, i, level, resolution, entries)
            g = load4(g_features, (i * levels + level) * FEATURES_PER_LEVEL)
            near, far = g - g * fz, g * fz
            _add_to_edge(g_tables, k[0], k[1], near - near * fy, fx)
            _add_to_edge(g_tables, k[2], k[3], near * fy, fx)
            _add_to_edge(g_tables, k[4], k[5], far - far * fy, fx)
            _add_to_edge(g_tables, k[6], k[7], far * fy, fx)


@kernel
def _points_gradient(
    points: Float[np.ndarray, "n 3"],
    tables: Float[np.ndarray, "levels entries 4"],
    resolutions: Float[np.ndarray, " levels"],
    g_features: Float[np.ndarray, "n levels*4"],
    g_points: Float[np.ndarray, "n 3"],
    part: int,
    parts: int,
) -> None:
    levels, entries, _ = tables.shape
    first, last = share(len(points), part, parts)
    for i in range(first, last):
        g_x = g_y = g_z = np.float32(0)
        for level in range(levels):
            k, fx, fy, fz = _corners(points, i, level, resolutions[level], entries)
            g = load4(g_features, (i * levels + level) * FEATURES_PER_LEVEL) * resolutions[level]
            across_x = _face(tables, k[1], k[3], k[5], k[7], fy, fz) - _face(tables, k[0], k[2], k[4], k[6], fy, fz)
            across_y = _face(tables, k[2], k[3], k[6], k[7], fx, fz) - _face(tables, k[0], k[1], k[4], k[5], fx, fz)
            across_z = _face(tables, k[4], k[5], k[6], k[7], fx, fy) - _face(tables, k[0], k[1], k[2], k[3], fx, fy)
            g_x, g_y, g_z = g_x + total(g * across_x), g_y + total(g * across_y), g_z + total(g * across_z)
        for axis, gradient in enumerate((g_x, g_y, g_z)):
            g_points[i, axis] = gradient if 0.0 <= points[i, axis] <= 1.0 else 0.0


class HashEncode(torch.autograd.Function):
    """Differentiable in the points and the tables."""

    @staticmethod
    def forward(
        ctx: Any,
        points: Float[Tensor, "n 3"],
        tables: Float[Tensor, "levels entries 4"],
        resolutions: Float[Tensor, " levels"],
    ) -> Float[Tensor, "n levels*4"]:
        features = empty(len(points), len(tables) * FEATURES_PER_LEVEL)
        run_parallel(_encode, thread_count(len(points)), *map(array, (points, tables, resolutions, features)))
        ctx.save_for_backward(points, tables, resolutions)
        return features

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_features: Float[Tensor, "n levels*4"]) -> tuple[Tensor | None, ...]:
        points, tables, resolutions = map(array, ctx.saved_tensors)
        parts, incoming, g_points, g_tables = thread_count(len(points)), array(g_features), None, None
        if ctx.needs_input_grad[0]:
            g_points = empty(*points.shape)
            run_parallel(_points_gradient, parts, points, tables, resolutions, incoming, array(g_points))
        if ctx.needs_input_grad[1]:
            g_tables = empty(*tables.shape)
            run_parallel(_tables_gradient, parts, points, resolutions, incoming, array(g_tables))
        return g_points, g_tables, None


def hash_encode(
    points: Float[Tensor, "n 3"], tables: Float[Tensor, "levels entries 4"], resolutions: Float[Tensor, " levels"]
) -> Float[Tensor, "n levels*4"]:
    levels, entries, width = tables.shape
    if entries.bit_count() != 1 or width != FEATURES_PER_LEVEL or resolutions.shape != (levels,):
        raise ValueError(f"hash tables must be levels x 2^k x 4, with a resolution a level; got {tuple(tables.shape)}")
    return HashEncode.apply(points, tables, resolutions)
