"""The multiresolution hash encoding: each level blends the features of the 8 hashed corners around a point."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt32
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import FEATURES_PER_LEVEL, HASH_PRIMES, check_tables
from fsnerf_plugin.ops.cpu.jit import allocator, array, empty, inline, kernel, share, subroutine
from fsnerf_plugin.ops.cpu.simd import Vec, clear, load4, prefetch, store, total
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

# Points go through one level at a time, in runs: first all their hashes, in vectors, and then all their lookups.
RUN = 256
_SINK = 1024
_POINTS_AHEAD = 12
Corners = tuple[int, ...]  # flat indices into one level's table; x changes fastest, then y, then z
Run = tuple[Float[np.ndarray, " 3*run"], UInt32[np.ndarray, " 8*run"], Float[np.ndarray, " 3*run"]]


@allocator
def new_run() -> Run:
    """Allocate room for coordinates, corners and fractions, each with the points along rows."""
    return np.zeros(3 * RUN, np.float32), np.zeros(8 * RUN, np.uint32), np.zeros(3 * RUN, np.float32)


@inline
def _take_points(points: Float[np.ndarray, "n 3"], start: int, count: int, run: Run) -> None:
    """Copy points into `run`, clamping whatever lies outside [0, 1], NaN included."""
    for axis in range(3):
        for i in range(count):
            value = points[np.uint64(start + i), axis]
            value = value if value > np.float32(0) else np.float32(0)
            run[0][axis * RUN + i] = value if value < np.float32(1) else np.float32(1)


@subroutine
def _find_corners(run: Run, resolution: float, entries: int) -> None:
    """Hash each point's corners, in 32 bits and without branches, so that the compiler vectorises the loop."""
    coordinates, corners, fractions = run
    mask = np.uint32(entries - 1)
    for i in range(RUN):
        x, y, z = (
            coordinates[i] * resolution,
            coordinates[RUN + i] * resolution,
            coordinates[2 * RUN + i] * resolution,
        )
        cell_x, cell_y, cell_z = np.int32(x), np.int32(y), np.int32(z)
        fractions[i], fractions[RUN + i] = x - np.float32(cell_x), y - np.float32(cell_y)
        fractions[2 * RUN + i] = z - np.float32(cell_z)
        for corner in range(8):
            hash_x = np.uint32(cell_x + (corner & 1))
            hash_y = np.uint32((cell_y + (corner >> 1 & 1)) * HASH_PRIMES[1])
            hash_z = np.uint32((cell_z + (corner >> 2)) * HASH_PRIMES[2])
            corners[corner * RUN + i] = ((hash_x ^ hash_y ^ hash_z) & mask) * FEATURES_PER_LEVEL


@inline
def _corners(run: Run, i: int) -> tuple[Corners, float, float, float]:
    _, k, fractions = run
    near, far = (
        (k[i], k[RUN + i], k[2 * RUN + i], k[3 * RUN + i]),
        (k[4 * RUN + i], k[5 * RUN + i], k[6 * RUN + i], k[7 * RUN + i]),
    )
    return near + far, fractions[i], fractions[RUN + i], fractions[2 * RUN + i]


@inline
def _mix(low: Vec, high: Vec, fraction: float) -> Vec:
    return low + (high - low) * fraction


@inline
def _face(table: Float[np.ndarray, "entries 4"], a: int, b: int, c: int, d: int, u: float, v: float) -> Vec:
    """Interpolate features bilinearly on one face of a cell."""
    return _mix(_mix(load4(table, a), load4(table, b), u), _mix(load4(table, c), load4(table, d), u), v)


@subroutine
def encode_run(
    tables: Float[np.ndarray, "levels entries 4"],
    resolutions: Float[np.ndarray, " levels"],
    features: Float[np.ndarray, "n levels*4"],
    start: int,
    count: int,
    run: Run,
) -> None:
    """Encode the points that `run` holds into `features`, from row `start` on."""
    levels, entries, _ = tables.shape
    for level in range(levels):
        _find_corners(run, resolutions[level], entries)
        table = tables[level]
        for i in range(count):
            # Corners that differ only in x mostly share a cache line.
            for corner in range(0, 8, 2):
                prefetch(table, run[1][corner * RUN + (i + _POINTS_AHEAD & RUN - 1)])
            k, fx, fy, fz = _corners(run, i)
            near, far = _face(table, k[0], k[1], k[2], k[3], fx, fy), _face(table, k[4], k[5], k[6], k[7], fx, fy)
            store(features, (start + i) * features.shape[1] + level * FEATURES_PER_LEVEL, _mix(near, far, fz))


@kernel
def _encode(
    points: Float[np.ndarray, "n 3"],
    tables: Float[np.ndarray, "levels entries 4"],
    resolutions: Float[np.ndarray, " levels"],
    features: Float[np.ndarray, "n levels*4"],
    part: int,
    parts: int,
) -> None:
    (first, last), run = share(len(points), part, parts), new_run()
    for start in range(first, last, RUN):
        _take_points(points, start, min(RUN, last - start), run)
        encode_run(tables, resolutions, features, start, min(RUN, last - start), run)


@inline
def _add_to_edge(g_table: Float[np.ndarray, "entries 4"], low: int, high: int, g: Vec, fx: float) -> None:
    store(g_table, low, load4(g_table, low) + (g - g * fx))
    store(g_table, high, load4(g_table, high) + g * fx)


@kernel
def _tables_gradient(
    points: Float[np.ndarray, "n 3"],
    resolutions: Float[np.ndarray, " levels"],
    g_features: Float[np.ndarray, "n levels*4"],
    entries: int,
    g_tables: Float[np.ndarray, " levels*entries*4+parts*sink"],
    part: int,
    parts: int,
) -> None:
    """Sum the tables' gradient. A thread owns whole levels, or a piece of one, so none adds to another's entries.

    What belongs to another piece goes to the thread's sink, past the tables' end, which costs no branch and no miss.
    """
    levels, size, run = len(resolutions), entries * FEATURES_PER_LEVEL, new_run()
    pieces = max(parts // levels, 1)
    for job in range(part, levels * pieces, parts):
        level, (low, high) = job // pieces, share(entries, job % pieces, pieces)
        low, high, sink = low * FEATURES_PER_LEVEL, high * FEATURES_PER_LEVEL, (levels - level) * size + part * _SINK
        g_table, corners = g_tables[level * size :], run[1]
        clear(g_table[low:high])
        for start in range(0, len(points), RUN):
            count = min(RUN, len(points) - start)
            _take_points(points, start, count, run)
            _find_corners(run, resolutions[level], entries)
            for i in range(8 * RUN if pieces > 1 else 0):
                corners[i] = corners[i] if low <= corners[i] < high else sink + corners[i] % _SINK
            for i in range(count):
                k, fx, fy, fz = _corners(run, i)
                g = load4(g_features, ((start + i) * levels + level) * FEATURES_PER_LEVEL)
                near, far = g - g * fz, g * fz
                _add_to_edge(g_table, k[0], k[1], near - near * fy, fx)
                _add_to_edge(g_table, k[2], k[3], near * fy, fx)
                _add_to_edge(g_table, k[4], k[5], far - far * fy, fx)
                _add_to_edge(g_table, k[6], k[7], far * fy, fx)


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
    (levels, entries, _), run = tables.shape, new_run()
    first, last = share(len(points), part, parts)
    for start in range(first, last, RUN):
        count = min(RUN, last - start)
        _take_points(points, start, count, run)
        for level in range(levels):
            _find_corners(run, resolutions[level], entries)
            table = tables[level]
            for i in range(count):
                k, fx, fy, fz = _corners(run, i)
                g = load4(g_features, ((start + i) * levels + level) * FEATURES_PER_LEVEL) * resolutions[level]
                across_x = _face(table, k[1], k[3], k[5], k[7], fy, fz) - _face(table, k[0], k[2], k[4], k[6], fy, fz)
                across_y = _face(table, k[2], k[3], k[6], k[7], fx, fz) - _face(table, k[0], k[1], k[4], k[5], fx, fz)
                across_z = _face(table, k[4], k[5], k[6], k[7], fx, fy) - _face(table, k[0], k[1], k[2], k[3], fx, fy)
                for axis, across in enumerate((across_x, across_y, across_z)):
                    if 0.0 <= points[start + i, axis] <= 1.0:
                        g_points[start + i, axis] += total(g * across)


class HashEncode(torch.autograd.Function):
    """Hash-encodes points. Differentiable in the points and the tables."""

    @staticmethod
    def forward(
        ctx: Any,
        points: Float[Tensor, "n 3"],
        tables: Float[Tensor, "levels entries 4"],
        resolutions: Float[Tensor, " levels"],
        known: Float[np.ndarray, "n levels*4"] | None,
    ) -> Float[Tensor, "n levels*4"]:
        """`known` is the result, if tracing has found it already."""
        ctx.save_for_backward(points, tables, resolutions)
        if known is not None:
            return torch.from_numpy(known)
        features = empty(len(points), len(tables) * FEATURES_PER_LEVEL)
        run_parallel(_encode, thread_count(len(points)), *map(array, (points, tables, resolutions, features)))
        return features

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_features: Float[Tensor, "n levels*4"]) -> tuple[Tensor | None, ...]:
        points, tables, resolutions = map(array, ctx.saved_tensors)
        parts, incoming, g_points, g_tables = thread_count(len(points)), array(g_features), None, None
        if ctx.needs_input_grad[0]:
            g_points = empty(*points.shape).zero_()
            run_parallel(_points_gradient, parts, points, tables, resolutions, incoming, array(g_points))
        if ctx.needs_input_grad[1]:
            with_sinks = empty(tables.size + parts * _SINK)
            with_sinks[tables.size :] = 0
            run_parallel(_tables_gradient, parts, points, resolutions, incoming, tables.shape[1], array(with_sinks))
            g_tables = with_sinks[: tables.size].view(tables.shape)
        return g_points, g_tables, None, None


def hash_encode(
    points: Float[Tensor, "n 3"], tables: Float[Tensor, "levels entries 4"], resolutions: Float[Tensor, " levels"]
) -> Float[Tensor, "n levels*4"]:
    check_tables(tables, resolutions)
    return HashEncode.apply(points, tables, resolutions, None)
