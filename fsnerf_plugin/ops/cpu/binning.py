"""Lists, for each tile of the image, the Gaussians that reach it, from front to back."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fsnerf_plugin.ops.cpu.jit import inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import claim
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

TILE = 32  # a tile's pixels stay in the first-level cache
GSPLAT_TILE = 16  # gsplat draws a Gaussian only on the tiles of this size that its radius touches
MIN_ALPHA = 1 / 255
# The columns of a record: all that drawing one Gaussian needs, in one cache line. The box is in pixels, inclusive.
X, Y, CONIC_A, CONIC_B, CONIC_C, LOG2_OPACITY, RED, GREEN, BLUE, DEPTH, LEFT, RIGHT, TOP, BOTTOM = range(14)
# The ellipse where alpha meets the cut: half its width through the centre, and half its height.
WAIST, REACH_Y = 14, 15
RECORD_SIZE = 16


class Bins(NamedTuple):
    """A pair is one Gaussian on one tile. `order` lists them by tile; `first_pairs` numbers them by Gaussian."""

    records: Float[np.ndarray, "n 16"]
    first_pairs: Int[np.ndarray, " n_plus_1"]
    tile_starts: Int[np.ndarray, " tiles_plus_1"]
    order: Int[np.ndarray, " pairs"]


@inline
def tiles_across(pixels: int) -> int:
    return (pixels + TILE - 1) // TILE


@inline
def tile_box(records: Float[np.ndarray, "n 16"], i: int) -> tuple[int, int, int, int]:
    """Left, right, top and bottom tile, inclusive."""
    left, right = int(records[i, LEFT]) // TILE, int(records[i, RIGHT]) // TILE
    return left, right, int(records[i, TOP]) // TILE, int(records[i, BOTTOM]) // TILE


@inline
def _span(center: float, reach: float, radius: float, pixels: int) -> tuple[float, float]:
    """The first and last pixel along one axis where alpha can pass the cut, within gsplat's tiles."""
    first = max(np.ceil(center - reach - 0.5), np.floor((center - radius) / GSPLAT_TILE) * GSPLAT_TILE, 0.0)
    last = min(np.floor(center + reach - 0.5), np.ceil((center + radius) / GSPLAT_TILE) * GSPLAT_TILE - 1, pixels - 1.0)
    return first, last


@kernel
def _measure(
    means2d: Float[np.ndarray, "n 2"],
    conics: Float[np.ndarray, "n 3"],
    opacities: Float[np.ndarray, " n"],
    colors: Float[np.ndarray, "n 3"],
    depths: Float[np.ndarray, "n 1"],
    radii: Float[np.ndarray, "n 1"],
    width: int,
    height: int,
    records: Float[np.ndarray, "n 16"],
    pair_counts: Int[np.ndarray, " n"],
    tile_counts: Int[np.ndarray, "parts tiles"],
    part: int,
    parts: int,
) -> None:
    first, last = share(len(radii), part, parts)
    for i in range(np.uint64(first), np.uint64(last)):
        pair_counts[i] = 0
        opacity, radius = opacities[i], radii[i, 0]
        if not (radius > 0 and opacity >= MIN_ALPHA):
            continue
        x, y, a, b, c = means2d[i, 0], means2d[i, 1], conics[i, 0], conics[i, 1], conics[i, 2]
        if not math.isfinite(x + y + a + b + c + opacity + colors[i, 0] + colors[i, 1] + colors[i, 2] + depths[i, 0]):
            continue
        # Alpha falls to the cut on the ellipse d' conic d = 2 ln(255 opacity).
        determinant = max(np.float64(a) * c - np.float64(b) * b, 1e-30)
        log2_opacity = math.log2(opacity)
        level = 2.0 * math.log(2) * (log2_opacity - math.log2(MIN_ALPHA)) + 1e-3
        reach_y = math.sqrt(abs(level * a / determinant))
        left, right = _span(x, math.sqrt(abs(level * c / determinant)), radius, width)
        top, bottom = _span(y, reach_y, radius, height)
        if not (left <= right and top <= bottom):
            continue
        records[i, X], records[i, Y], records[i, LOG2_OPACITY], records[i, DEPTH] = x, y, log2_opacity, depths[i, 0]
        records[i, CONIC_A], records[i, CONIC_B], records[i, CONIC_C] = a, b, c
        records[i, RED], records[i, GREEN], records[i, BLUE] = colors[i, 0], colors[i, 1], colors[i, 2]
        records[i, LEFT], records[i, RIGHT], records[i, TOP], records[i, BOTTOM] = left, right, top, bottom
        records[i, WAIST], records[i, REACH_Y] = math.sqrt(abs(level / a)), reach_y
        tile_left, tile_right, tile_top, tile_bottom = tile_box(records, i)
        pair_counts[i] = (tile_right - tile_left + 1) * (tile_bottom - tile_top + 1)
        for row in range(tile_top, tile_bottom + 1):
            for column in range(tile_left, tile_right + 1):
                tile_counts[part, row * tiles_across(width) + column] += 1


@kernel
def _deal(
    records: Float[np.ndarray, "n 16"],
    depth_bits: Int[np.ndarray, "n 1"],
    pair_counts: Int[np.ndarray, " n"],
    width: int,
    cursors: Int[np.ndarray, "parts tiles"],
    keys: Int[np.ndarray, " pairs"],
    part: int,
    parts: int,
) -> None:
    """Write each pair into its tile's list, as depth in the high half of a key and the Gaussian in the low half."""
    first, last = share(len(records), part, parts)
    for i in range(first, last):
        if pair_counts[i] == 0:
            continue
        left, right, top, bottom = tile_box(records, i)
        for row in range(top, bottom + 1):
            for tile in range(row * tiles_across(width) + left, row * tiles_across(width) + right + 1):
                keys[cursors[part, tile]] = np.int64(depth_bits[i, 0]) << 32 | i
                cursors[part, tile] += 1


@kernel
def _sort_tiles(
    keys: Int[np.ndarray, " pairs"],
    tile_starts: Int[np.ndarray, " tiles_plus_1"],
    longest: int,
    order: Int[np.ndarray, " pairs"],
    next_tile: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    """A stable radix sort: positive floats order as their bits do, and ties stay in index order, as in gsplat."""
    spare, slots = np.empty(longest, np.int64), np.empty(256, np.int64)
    while True:
        tile = claim(next_tile)
        if tile >= len(tile_starts) - 1:
            return
        start, count = tile_starts[tile], tile_starts[tile + 1] - tile_starts[tile]
        source, target = keys[start : start + count], spare[:count]
        for shift in range(32, 64 if count > 1 else 32, 8):
            slots[:] = 0
            for key in source:
                slots[key >> shift & 255] += 1
            taken = 0
            for digit in range(256):
                slots[digit], taken = taken, taken + slots[digit]
            for key in source:
                digit = key >> shift & 255
                target[np.uint64(slots[digit])] = key
                slots[digit] += 1
            source, target = target, source
        for k in range(count):
            order[start + k] = source[k] & 0x7FFFFFFF


def bin_gaussians(
    means2d: Float[np.ndarray, "n 2"],
    conics: Float[np.ndarray, "n 3"],
    opacities: Float[np.ndarray, " n"],
    colors: Float[np.ndarray, "n 3"],
    depths: Float[np.ndarray, "n 1"],
    radii: Float[np.ndarray, "n 1"],
    width: int,
    height: int,
) -> Bins:
    count, parts = len(radii), thread_count(len(radii))
    records, first_pairs = np.empty((count, RECORD_SIZE), np.float32), np.zeros(count + 1, np.int64)
    pair_counts = np.empty(count, np.int64)
    tile_counts = np.zeros((parts, -(-width // TILE) * -(-height // TILE)), np.int64)
    gaussians = means2d, conics, opacities, colors, depths, radii
    run_parallel(_measure, parts, *gaussians, width, height, records, pair_counts, tile_counts)

    np.cumsum(pair_counts, out=first_pairs[1:])
    lengths = tile_counts.sum(axis=0)
    tile_starts = np.concatenate([[0], lengths.cumsum()])
    cursors = tile_starts[:-1] + tile_counts.cumsum(axis=0) - tile_counts
    keys, order = np.empty(tile_starts[-1], np.int64), np.empty(tile_starts[-1], np.int32)
    run_parallel(_deal, parts, records, depths.view(np.int32), pair_counts, width, cursors, keys)
    run_parallel(_sort_tiles, parts, keys, tile_starts, int(lengths.max()), order, np.zeros(1, np.int64))
    return Bins(records, first_pairs, tile_starts, order)
