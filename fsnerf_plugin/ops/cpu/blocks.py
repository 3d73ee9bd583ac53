"""Finds the blocks of a tile that each Gaussian's ellipse touches, for LANES Gaussians at once."""

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.ops.cpu.binning import BLOCK_HEIGHT, BLOCK_WIDTH, BLOCKS_A_SIDE, RECORD_SIZE, TILE_WIDTH, Bins
from fsnerf_plugin.ops.cpu.jit import inline, subroutine
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    floor,
    load,
    load16,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    two_to_the,
    where,
)
from fsnerf_plugin.ops.cpu.tables import columns16

SCRATCH_SIZE = RECORD_SIZE * LANES
# A float holds the bits of this many rows of blocks exactly.
_ROWS_PER_FLOAT = 3


@inline
def _edge(dy: Vec, shear: Vec, waist: Vec, per_reach: Vec) -> Vec:
    """Return the x offset from the ellipse's centre to its right edge at `dy`, or its left for a negative waist."""
    share = dy * per_reach
    return waist * sqrt(maximum(1.0001 - share * share, 0.0)) - shear * dy


@subroutine
def find_blocks(
    bins: Bins, first: int, end: int, left: int, top: int, still_open: int, scratch: Float[np.ndarray, " scratch"]
) -> None:
    """Fill in `bins.blocks` for up to LANES pairs of the tile at `left`, `top`."""
    for pair in range(np.uint64(first), np.uint64(end)):
        # In order of depth, records lie all over memory, so later ones are sent for early.
        later = bins.gaussians[min(np.int64(pair) + LANES, len(bins.gaussians) - 1)]
        prefetch(bins.records, np.int64(later) * RECORD_SIZE)
        record = load16(bins.records, np.int64(bins.gaussians[pair]) * RECORD_SIZE)
        store(scratch, (np.int64(pair) - first) * RECORD_SIZE, record)
    x, y, a, b, c, _, _, _, _, _, box_left, box_right, box_top, box_bottom, waist, reach_y = columns16(scratch, 0)
    x, y, box_top, box_bottom = x - (left + 0.5), y - (top + 0.5), box_top - top, box_bottom - top
    box_left, box_right = maximum(box_left - left, 0.0), minimum(box_right - left, TILE_WIDTH - 1.0)
    # The ellipse reaches farthest right at this height, and farthest left at minus it. The conic is negative.
    widest, shear, per_reach = b * reach_y / sqrt(a * c), b / a, 1.0 / reach_y
    for row in range(BLOCKS_A_SIDE):
        upper, lower = row * BLOCK_HEIGHT - y, (row + 1) * BLOCK_HEIGHT - 1 - y
        lefts = x + _edge(minimum(maximum(-widest, upper), lower), shear, -waist, per_reach)
        rights = x + _edge(minimum(maximum(widest, upper), lower), shear, waist, per_reach)
        # The clamps also turn NaN into the box's edge.
        firsts = floor(minimum(maximum(lefts + 0.99, box_left), TILE_WIDTH) * (1 / BLOCK_WIDTH))
        ends = floor(maximum(minimum(rights + 0.01, box_right), -1.0) * (1 / BLOCK_WIDTH)) + 1.0
        touched = (box_top < (row + 1) * BLOCK_HEIGHT) & (box_bottom >= row * BLOCK_HEIGHT) & (firsts < ends)
        bits, at = where(touched, two_to_the(ends) - two_to_the(firsts), 0.0), row // _ROWS_PER_FLOAT * LANES
        shift = row % _ROWS_PER_FLOAT * BLOCKS_A_SIDE
        store(scratch, at, load(scratch, at) + bits * (1 << shift) if shift else bits)
    for lane in range(end - first):
        low, middle, high = int(scratch[lane]), int(scratch[LANES + lane]), int(scratch[2 * LANES + lane])
        bins.blocks[np.uint64(first + lane)] = (low | middle << 24 | high << 48) & still_open
