"""Finds alpha for a batch of visits, by the rules of gsplat 1.4.0. A visit is one Gaussian on one block of pixels.

The work is cut into short loops over the batch: one long chain of dependent steps would leave the processor waiting.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt32

from fsnerf_plugin.ops.cpu import binning
from fsnerf_plugin.ops.cpu.binning import LOG2_MIN_ALPHA, Bins
from fsnerf_plugin.ops.cpu.jit import allocator, inline
from fsnerf_plugin.ops.cpu.simd import LANES, Vec, aligned_zeros, exp2, full, load, lowest_bit, minimum, store, where
from fsnerf_plugin.ops.cpu.tiles import BLOCKS, Tile, pixel_centres

MAX_ALPHA = 0.999
# A batch ends after this many, so that its alphas stay in the first-level cache.
_ENOUGH_VISITS = 64


class Visits(NamedTuple):
    gaussians: UInt32[np.ndarray, " visits"]
    blocks: UInt32[np.ndarray, " visits"]
    alphas: Float[np.ndarray, " visits*lanes"]


@allocator
def new_visits() -> Visits:
    room = _ENOUGH_VISITS + BLOCKS
    return Visits(np.zeros(room, np.uint32), np.zeros(room, np.uint32), aligned_zeros(room * LANES))


@inline
def shape_of(bins: Bins, i: int) -> tuple[Vec, ...]:
    """Return a Gaussian's centre and conic."""
    records = bins.records
    a, b, c = records[i, binning.CONIC_A], records[i, binning.CONIC_B], records[i, binning.CONIC_C]
    return full(records[i, binning.X]), full(records[i, binning.Y]), full(a), full(b), full(c)


@inline
def list_visits(bins: Bins, pair: int, end: int, state: Tile, visits: Visits) -> tuple[int, int]:
    """List a batch of visits from `pair` on. Return the first pair that is not in it, and the number of visits."""
    count = 0
    while pair < end and count < _ENOUGH_VISITS:
        i, blocks, pair = np.uint64(bins.gaussians[np.uint64(pair)]), bins.blocks[np.uint64(pair)], pair + 1
        (x, y, a, b, c), log2_opacity = shape_of(bins, i), full(bins.records[i, binning.LOG2_OPACITY])
        while blocks:
            block, blocks = lowest_bit(blocks), blocks & blocks - 1
            pixel_x, pixel_y = pixel_centres(state, block)
            dx, dy = x - pixel_x, y - pixel_y
            power = (a * dx + (b + b) * dy) * dx + (c * dy * dy + log2_opacity)
            # Only rounding could take it above the opacity.
            store(visits.alphas, count * LANES, minimum(power, log2_opacity))
            visits.gaussians[np.uint64(count)], visits.blocks[np.uint64(count)] = i, block
            count += 1
    for at in range(0, count * LANES, LANES):
        power = load(visits.alphas, at)
        store(visits.alphas, at, where(power >= LOG2_MIN_ALPHA, minimum(exp2(power), MAX_ALPHA), 0.0))
    return pair, count
