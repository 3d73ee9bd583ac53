"""Lists, for each tile of the image, the Gaussians that reach it, from front to back."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    ceil,
    claim,
    floor,
    lane_bits,
    log2,
    lowest_bit,
    maximum,
    minimum,
    sqrt,
    store,
)
from fsnerf_plugin.ops.cpu.tables import column, columns2, columns3, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

# A vector holds a block of pixels. A tile has 8 by 8 blocks: they fit the first-level cache and a 64-bit mask.
BLOCK_WIDTH, BLOCK_HEIGHT, BLOCKS_A_SIDE = 4, LANES // 4, 8
TILE_WIDTH, TILE_HEIGHT = BLOCKS_A_SIDE * BLOCK_WIDTH, BLOCKS_A_SIDE * BLOCK_HEIGHT
GSPLAT_TILE = 16  # gsplat draws a Gaussian only on the tiles of this size that its radius touches
LOG2_MIN_ALPHA = math.log2(1 / 255)
# The columns of a record: all that drawing one Gaussian needs, in one cache line. The box is in pixels, inclusive.
X, Y, CONIC_A, CONIC_B, CONIC_C, LOG2_OPACITY, RED, GREEN, BLUE, DEPTH, LEFT, RIGHT, TOP, BOTTOM = range(14)
# The ellipse where alpha meets the cut: half its width through the centre, and half its height.
WAIST, REACH_Y = 14, 15
RECORD_SIZE = 16
# A record's conic is multiplied by this, so that d' conic d is a power of two.
CONIC_SCALE = -0.5 / math.log(2)

# The squared distance from the centre, in standard deviations, that no tolerance cuts into.
_CORE = 2.0


class Bins(NamedTuple):
    """A pair is one Gaussian on one tile. Pairs are numbered by Gaussian, and listed by tile."""

    records: Float[np.ndarray, "n 16"]
    first_pairs: Int[np.ndarray, " n_plus_1"]
    tile_starts: Int[np.ndarray, " tiles_plus_1"]
    gaussians: Int[np.ndarray, " pairs"]
    numbers: Int[np.ndarray, " pairs"]
    blocks: Int[np.ndarray, " pairs"]
    """A bit for each block of the tile that the pair was drawn on. Drawing fills it in."""


@inline
def tiles_across(width: int) -> int:
    return (width + TILE_WIDTH - 1) // TILE_WIDTH


@inline
def _span(center: Vec, reach: Vec, radius: Vec, pixels: int) -> tuple[Vec, Vec]:
    """Return the first and last pixel along one axis where alpha can pass the cut, within gsplat's tiles."""
    first = maximum(ceil(center - reach - 0.5), floor((center - radius) * (1 / GSPLAT_TILE)) * GSPLAT_TILE)
    last = minimum(floor(center + reach - 0.5), ceil((center + radius) * (1 / GSPLAT_TILE)) * GSPLAT_TILE - 1.0)
    return maximum(first, 0.0), minimum(last, pixels - 1.0)


@kernel
def _measure(
    means2d: Float[np.ndarray, "n 2"],
    conics: Float[np.ndarray, "n 3"],
    opacities: Float[np.ndarray, " n"],
    colors: Float[np.ndarray, "n 3"],
    depths: Float[np.ndarray, "n 1"],
    radii: Float[np.ndarray, " n"],
    width: int,
    height: int,
    log2_cut: float,
    records: Float[np.ndarray, "n 16"],
    boxes: Int[np.ndarray, "n 3"],
    tile_counts: Int[np.ndarray, "parts tiles"],
    part: int,
    parts: int,
) -> None:
    """Fill in records and tile counts, and each drawn Gaussian's box: its first tile, columns and rows, else 0."""
    first, last = share((len(radii) + LANES - 1) // LANES, part, parts)
    found, counts, across = np.empty((3, LANES), np.float32), tile_counts[part], tiles_across(width)
    for row in range(first * LANES, last * LANES, LANES):
        radius = column(radii, row)
        if not lane_bits(radius > 0.0):
            continue
        (x, y), (a, b, c), (red, green, blue) = columns2(means2d, row), columns3(conics, row), columns3(colors, row)
        opacity, depth = column(opacities, row), column(depths, row)
        finite = abs(x + y + a + b + c + opacity + red + green + blue + depth) < np.inf
        # Alpha falls to the cut on the ellipse d' conic d = 2 ln(opacity / cut). Rounding may only enlarge it.
        determinant, log2_opacity = maximum(a * c * (1 - 4e-7) - b * b, 1e-30), log2(opacity)
        level = (log2_opacity - log2_cut) * (2 * math.log(2)) + 1e-3
        # A faint Gaussian keeps its core, or it could never grow stronger.
        level = maximum(level, minimum(level + (log2_cut - LOG2_MIN_ALPHA) * (2 * math.log(2)), _CORE))
        reach_y = sqrt(abs(level * a / determinant))
        left, right = _span(x, sqrt(abs(level * c / determinant)), radius, width)
        top, bottom = _span(y, reach_y, radius, height)
        shape = x, y, a * CONIC_SCALE, b * CONIC_SCALE, c * CONIC_SCALE, log2_opacity
        put(records, row, shape + (red, green, blue, depth, left, right, top, bottom, sqrt(abs(level / a)), reach_y))  # noqa: RUF005

        drawn = lane_bits(finite & (radius > 0.0) & (opacity >= 1 / 255) & (left <= right) & (top <= bottom))
        left, top = floor(left * (1 / TILE_WIDTH)), floor(top * (1 / TILE_HEIGHT))
        store(found, 0, top * across + left)
        store(found, LANES, floor(right * (1 / TILE_WIDTH)) - left + 1.0)
        store(found, 2 * LANES, floor(bottom * (1 / TILE_HEIGHT)) - top + 1.0)
        while drawn:
            lane, drawn = lowest_bit(drawn), drawn & drawn - 1
            tile, columns, rows, i = (
                int(found[0, lane]),
                int(found[1, lane]),
                int(found[2, lane]),
                np.uint64(row + lane),
            )
            boxes[i, 0], boxes[i, 1], boxes[i, 2] = tile, columns, rows
            x_in_box = 0
            for _ in range(columns * rows):
                counts[np.uint64(tile)] += 1
                tile, x_in_box = _next_tile(tile, x_in_box, columns, across)


@inline
def _next_tile(tile: int, x_in_box: int, columns: int, across: int) -> tuple[int, int]:
    """Step to the box's next tile. One loop over a box has fewer branches to mispredict than two."""
    wraps = x_in_box + 1 == columns
    return tile + 1 + wraps * (across - columns), (x_in_box + 1) * (not wraps)


@kernel
def _deal(
    boxes: Int[np.ndarray, "n 3"],
    depth_bits: Int[np.ndarray, "n 1"],
    width: int,
    pairs_before: Int[np.ndarray, " parts"],
    cursors: Int[np.ndarray, "parts tiles"],
    first_pairs: Int[np.ndarray, " n_plus_1"],
    owners: Int[np.ndarray, " pairs"],
    keys: Int[np.ndarray, " pairs"],
    part: int,
    parts: int,
) -> None:
    """Write each pair into its tile's list, as depth in the high half of a key and its number in the low half."""
    first, last = share((len(boxes) + LANES - 1) // LANES, part, parts)
    pair, cursor, across = pairs_before[part], cursors[part], tiles_across(width)
    for i in range(np.uint64(first * LANES), np.uint64(min(last * LANES, len(boxes)))):
        first_pairs[i], tile, columns, x_in_box = pair, np.int64(boxes[i, 0]), np.int64(boxes[i, 1]), 0
        for _ in range(columns * boxes[i, 2]):
            keys[np.uint64(cursor[np.uint64(tile)])] = np.int64(depth_bits[i, 0]) << 32 | pair
            cursor[np.uint64(tile)] += 1
            owners[np.uint64(pair)], pair = i, pair + 1
            tile, x_in_box = _next_tile(tile, x_in_box, columns, across)


@kernel
def _sort_tiles(
    keys: Int[np.ndarray, " pairs"],
    owners: Int[np.ndarray, " pairs"],
    longest: int,
    bins: Bins,
    next_tile: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    """Radix-sort each tile by depth. Positive floats order as their bits do; ties keep index order, as in gsplat."""
    spare, slots, tile_starts = np.empty(longest, np.int64), np.empty((4, 256), np.uint32), bins.tile_starts
    while True:
        tile = claim(next_tile)
        if tile >= len(tile_starts) - 1:
            return
        start, count = tile_starts[tile], tile_starts[tile + 1] - tile_starts[tile]
        if count == 0:
            continue
        source, target = keys[start : start + count], spare[:count]
        slots.fill(0)
        for key in source:
            for byte in range(4):
                slots[byte, key >> 32 + 8 * byte & 255] += 1
        for byte in range(4):
            shift, places, taken = 32 + 8 * byte, slots[byte], 0
            if places[source[0] >> shift & 255] == count:
                continue
            for digit in range(256):
                places[digit], taken = taken, taken + places[digit]
            for key in source:
                digit = key >> shift & 255
                target[places[digit]] = key
                places[digit] += 1
            source, target = target, source
        for k in range(count):
            at, number = np.uint64(start + k), source[k] & 0x7FFFFFFF
            bins.numbers[at], bins.gaussians[at] = number, owners[number]


def bin_gaussians(
    means2d: Float[np.ndarray, "n 2"],
    conics: Float[np.ndarray, "n 3"],
    opacities: Float[np.ndarray, " n"],
    colors: Float[np.ndarray, "n 3"],
    depths: Float[np.ndarray, "n 1"],
    radii: Float[np.ndarray, " n"],
    width: int,
    height: int,
    tolerance: float = 0.0,
) -> Bins:
    """Bin each Gaussian as far out as its alpha is above the tolerance, and above the cut."""
    count, parts = len(radii), thread_count(len(radii))
    records, boxes = array(empty(count, RECORD_SIZE)), np.zeros((count, 3), np.int32)
    tile_counts = np.zeros((parts, -(-width // TILE_WIDTH) * -(-height // TILE_HEIGHT)), np.int64)
    gaussians = means2d, conics, opacities, colors, depths, radii
    log2_cut = math.log2(max(tolerance, 2**LOG2_MIN_ALPHA))
    run_parallel(_measure, parts, *gaussians, width, height, log2_cut, records, boxes, tile_counts)

    lengths, pairs_by_part = tile_counts.sum(axis=0), tile_counts.sum(axis=1)
    tile_starts = np.concatenate([[0], lengths.cumsum()])
    cursors, pairs = tile_starts[:-1] + tile_counts.cumsum(axis=0) - tile_counts, tile_starts[-1]
    first_pairs, owners, keys = np.empty(count + 1, np.int32), np.empty(pairs, np.int32), np.empty(pairs, np.int64)
    first_pairs[-1], before = pairs, pairs_by_part.cumsum() - pairs_by_part
    run_parallel(_deal, parts, boxes, depths.view(np.int32), width, before, cursors, first_pairs, owners, keys)
    # A tile's keys are spent once it is sorted, so their memory holds its blocks.
    bins = Bins(records, first_pairs, tile_starts, np.empty_like(owners), np.empty_like(owners), keys)
    run_parallel(_sort_tiles, parts, keys, owners, int(lengths.max()), bins, np.zeros(1, np.int64))
    return bins
