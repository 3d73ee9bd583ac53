"""Finds the alpha of a tile's Gaussians on the pixels that they touch, by the rules of gsplat 1.4.0.

A vector holds a block of 4x2 pixels, and a visit is one Gaussian on one block. The visits of a batch of Gaussians form
one flat list, because a loop for each Gaussian would spend its time on mispredicted branches.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fsnerf_plugin.ops.cpu import binning
from fsnerf_plugin.ops.cpu.binning import MIN_ALPHA, RECORD_SIZE, TILE, Bins
from fsnerf_plugin.ops.cpu.jit import allocator, inline, subroutine
from fsnerf_plugin.ops.cpu.simd import (
    LANE_INDEX,
    LANES,
    Vec,
    aligned_zeros,
    ceil,
    exp2,
    full,
    load,
    load16,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    where,
)

MAX_ALPHA = 0.999
BLOCK_WIDTH, BLOCK_HEIGHT = 4, 2
BLOCKS_ACROSS = TILE // BLOCK_WIDTH
BLOCKS = TILE * TILE // LANES
# A batch ends at this many Gaussians or, so that its alphas stay in the first-level cache, after this many visits.
_BATCH, _ENOUGH_VISITS = 32, 128
MAX_VISITS = _ENOUGH_VISITS + BLOCKS + LANES
# Added to a whole number, this leaves it in the low bits of the float.
_TO_BITS = 2.0**23

_PIXEL_X = (np.arange(BLOCKS_ACROSS)[:, None] * BLOCK_WIDTH + LANE_INDEX % BLOCK_WIDTH + 0.5).astype(np.float32)
_PIXEL_Y = (np.arange(0, TILE, BLOCK_HEIGHT)[:, None] + LANE_INDEX // BLOCK_WIDTH + 0.5).astype(np.float32)
_SCALES = np.ones(RECORD_SIZE, np.float32)
_SCALES[[binning.CONIC_A, binning.CONIC_B, binning.CONIC_C]] = -0.5 / math.log(2)


class Batch(NamedTuple):
    records: Float[np.ndarray, " batch*16"]
    """With the centre measured from the tile's corner, and the conic scaled to give powers of two."""
    ends: Int[np.ndarray, " batch"]
    """Where each Gaussian's visits end."""
    visits: Int[np.ndarray, " visits"]
    alphas: Float[np.ndarray, " visits*lanes"]
    scratch: Float[np.ndarray, " 32"]


@allocator
def new_batch() -> Batch:
    ends, visits = np.zeros(_BATCH, np.int64), np.zeros(MAX_VISITS, np.int32)
    return Batch(
        aligned_zeros(_BATCH * RECORD_SIZE), ends, visits, aligned_zeros(MAX_VISITS * LANES), aligned_zeros(32)
    )


@inline
def visit_at(batch: Batch, index: int) -> tuple[int, int]:
    """Where its Gaussian starts in the batch's records, and its block."""
    bits: Any = np.int64(batch.visits[np.uint64(index)]) & _BATCH * BLOCKS - 1
    return bits // BLOCKS * RECORD_SIZE, bits & BLOCKS - 1


@inline
def pixel_centres(block: int) -> tuple[Vec, Vec]:
    return load(_PIXEL_X, block % BLOCKS_ACROSS * LANES), load(_PIXEL_Y, block // BLOCKS_ACROSS * LANES)


@inline
def shape_at(batch: Batch, at: int) -> tuple[Vec, ...]:
    records = batch.records
    a, b, c = records[at + binning.CONIC_A], records[at + binning.CONIC_B], records[at + binning.CONIC_C]
    return full(records[at + binning.X]), full(records[at + binning.Y]), full(a), full(b), full(c)


@inline
def offsets(block: int, shape: tuple[Vec, ...]) -> tuple[Vec, ...]:
    """The offset d from each pixel of the block to the Gaussian's centre, and the scaled conic times d."""
    (x, y, a, b, c), (pixel_x, pixel_y) = shape, pixel_centres(block)
    dx, dy = x - pixel_x, y - pixel_y
    return dx, dy, a * dx + b * dy, b * dx + c * dy


@inline
def _next_gaussian(bins: Bins, pair: int) -> Any:
    """The Gaussian of this pair. In order of depth, records lie all over memory, so later ones are sent for early."""
    later = np.int64(bins.order[min(pair + 8, len(bins.order) - 1)])
    prefetch(bins.records, later * RECORD_SIZE)
    prefetch(bins.records, (later + 1) * RECORD_SIZE - 1)
    return np.uint64(bins.order[pair])


@inline
def _list_visits(
    records: Float[np.ndarray, "n 16"], i: int, left: int, top: int, batch: Batch, slot: int, count: int
) -> int:
    """Add the blocks of this tile that the Gaussian's ellipse touches to the `count` visits that the batch has."""
    x, y = records[i, binning.X] - np.float32(left + 0.5), records[i, binning.Y] - np.float32(top + 0.5)
    shear = records[i, binning.CONIC_B] / records[i, binning.CONIC_A]
    per_reach = np.float32(1) / records[i, binning.REACH_Y]
    box_left, box_right = full(records[i, binning.LEFT]) - left, full(records[i, binning.RIGHT]) - left
    box_left, box_right = maximum(box_left, 0.0), minimum(box_right, TILE - 1.0)
    first_row = max(int(records[i, binning.TOP]) - top, 0) // BLOCK_HEIGHT
    end_row = max(min(int(records[i, binning.BOTTOM]) - top, TILE - 1), 0) // BLOCK_HEIGHT + 1
    lanes, visits, scratch = load(LANE_INDEX, 0), batch.visits.view(np.float32), batch.scratch
    for start in range(first_row, end_row, LANES):
        rows, lefts, rights = lanes + start, full(np.inf), full(-np.inf)
        for pixel_row in range(BLOCK_HEIGHT):
            dy = rows * BLOCK_HEIGHT + (np.float32(pixel_row) - y)
            half_width = records[i, binning.WAIST] * sqrt(maximum(1.0001 - dy * dy * (per_reach * per_reach), 0.0))
            lefts, rights = minimum(x - shear * dy - half_width, lefts), maximum(x - shear * dy + half_width, rights)
        # The first block and the one after the last; the clamps also turn NaN into a number.
        lefts, rights = minimum(maximum(lefts + 0.99, box_left), TILE), maximum(minimum(rights + 0.01, box_right), -1.0)
        firsts = -ceil(lefts * (-1 / BLOCK_WIDTH))
        lengths = where(rows < end_row, maximum(1.0 - ceil(rights * (-1 / BLOCK_WIDTH)) - firsts, 0.0), 0.0)
        store(scratch, 0, firsts + rows * BLOCKS_ACROSS + (slot * BLOCKS + _TO_BITS))
        store(scratch, LANES, lengths)
        for row in range(LANES):
            store(visits, count, lanes + scratch[row])
            count += int(scratch[LANES + row])
    return count


@subroutine
def fill_batch(bins: Bins, first: int, end: int, left: int, top: int, batch: Batch) -> tuple[int, int]:
    """Take pairs from `first` on, of the tile at `left`, `top`. Returns the number of pairs and of visits."""
    batch.scratch[16 + binning.X], batch.scratch[16 + binning.Y] = left, top
    corner, scales, taken, count = load16(batch.scratch, 16), load16(_SCALES, 0), 0, 0
    while taken < min(end - first, _BATCH) and count < _ENOUGH_VISITS:
        i = _next_gaussian(bins, first + taken)
        store(batch.records, taken * RECORD_SIZE, load16(bins.records, np.int64(i) * RECORD_SIZE) * scales - corner)
        count = batch.ends[taken] = _list_visits(bins.records, i, left, top, batch, taken, count)
        taken += 1
    # In two short loops: one long chain of dependent steps would leave the processor waiting.
    for visit in range(count):
        at, block = visit_at(batch, visit)
        dx, dy, slope_x, slope_y = offsets(block, shape_at(batch, at))
        power, log2_opacity = slope_x * dx + slope_y * dy, batch.records[at + binning.LOG2_OPACITY]
        store(batch.alphas, visit * LANES, where(power <= 0.0, maximum(power + log2_opacity, -60.0), -60.0))
    for visit in range(0, count, 2):
        alpha = minimum(exp2(load16(batch.alphas, visit * LANES)), MAX_ALPHA)
        store(batch.alphas, visit * LANES, where(alpha >= MIN_ALPHA, alpha, 0.0))
    return taken, count
