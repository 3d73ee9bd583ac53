"""Blends binned Gaussians into pixels, front to back, by the rules of gsplat 1.4.0.

A pixel that has stopped taking Gaussians keeps its transmittance with a minus sign. Backward walks in the same order
and keeps the part of the loss that is still to come, so nothing is stored per pixel and Gaussian.
"""

import math

import numpy as np
from jaxtyping import Float, Int

from fsnerf_plugin.ops.cpu import binning
from fsnerf_plugin.ops.cpu.binning import CONIC_SCALE, LOG2_MIN_ALPHA, RECORD_SIZE, Bins
from fsnerf_plugin.ops.cpu.jit import inline, kernel, share, subroutine
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    aligned_zeros,
    claim,
    exp2,
    full,
    full16,
    load,
    load16,
    lowest_bit,
    minimum,
    prefetch,
    store,
    where,
)
from fsnerf_plugin.ops.cpu.tables import column, columns16, put, totals
from fsnerf_plugin.ops.cpu.tiles import (
    BLUE,
    DEPTH,
    GREEN,
    RED,
    STATE_SIZE,
    TILE_SIZE,
    TO_COME,
    TRANSMITTANCE,
    Images,
    Tile,
    open_blocks,
    pixel_centres,
    read_gradients,
    start_tile,
    write_pixels,
)
from fsnerf_plugin.ops.cpu.visits import SCRATCH_SIZE, find_blocks

MIN_TRANSMITTANCE = 1e-4
LOG2_MAX_ALPHA = math.log2(0.999)
GRADIENT_SIZE = 16
_PAIRS_BETWEEN_LOOKS_FOR_STOPPED_BLOCKS = 64


@inline
def _record(bins: Bins, pair: int) -> tuple[tuple[Vec, ...], tuple[Vec, ...]]:
    """The shape, which ends with the most that log2(alpha) can be; and the colours and depth."""
    i, records = np.uint64(bins.gaussians[np.uint64(pair)]), bins.records
    x, y, opacity = full(records[i, binning.X]), full(records[i, binning.Y]), full(records[i, binning.LOG2_OPACITY])
    a, b, c = records[i, binning.CONIC_A], records[i, binning.CONIC_B], records[i, binning.CONIC_C]
    red, green, blue = records[i, binning.RED], records[i, binning.GREEN], records[i, binning.BLUE]
    shape = x, y, full(a), full(b), full(c), opacity, minimum(opacity, LOG2_MAX_ALPHA)
    return shape, (full(red), full(green), full(blue), full(records[i, binning.DEPTH]))


@inline
def _blend(state: Tile, block: int, shape: tuple[Vec, ...]) -> tuple[Vec, ...]:
    """Put one Gaussian over one block.

    Returns alpha, its logarithm before any clamp, and weight = alpha * transmittance; then the offset d from each
    pixel to the centre, and the conic times d.
    """
    (x, y, a, b, c, log2_opacity, ceiling), (pixel_x, pixel_y) = shape, pixel_centres(state, block)
    dx, dy = x - pixel_x, y - pixel_y
    slope_x, slope_y = a * dx + b * dy, b * dx + c * dy
    power = slope_x * dx + (slope_y * dy + log2_opacity)
    alpha = where(power >= LOG2_MIN_ALPHA, exp2(minimum(power, ceiling)), 0.0)
    before = load(state, block * STATE_SIZE + TRANSMITTANCE)
    weight = before * alpha
    after = before - weight
    goes_on = after > MIN_TRANSMITTANCE
    store(state, block * STATE_SIZE + TRANSMITTANCE, where(goes_on, after, -abs(before)))
    return alpha, power, where(goes_on, weight, 0.0), dx, dy, slope_x, slope_y


@subroutine
def _draw_pairs(bins: Bins, first: int, end: int, still_open: int, state: Tile) -> None:
    for pair in range(first, end):
        blocks = bins.blocks[np.uint64(pair)] = bins.blocks[np.uint64(pair)] & still_open
        shape, (red, green, blue, z) = _record(bins, pair)
        while blocks:
            block, blocks = lowest_bit(blocks), blocks & blocks - 1
            weight, at = _blend(state, block, shape)[2], block * STATE_SIZE
            store(state, at + RED, load(state, at + RED) + weight * red)
            store(state, at + GREEN, load(state, at + GREEN) + weight * green)
            store(state, at + BLUE, load(state, at + BLUE) + weight * blue)
            store(state, at + DEPTH, load(state, at + DEPTH) + weight * z)


@kernel
def draw(
    bins: Bins, background: Float[np.ndarray, " 3"], images: Images, next_tile: Int[np.ndarray, " 1"], part: int, parts: int
) -> None:
    state, scratch = aligned_zeros(TILE_SIZE), aligned_zeros(SCRATCH_SIZE)
    while True:
        tile = claim(next_tile)
        if tile >= len(bins.tile_starts) - 1:
            return
        left, top = start_tile(state, tile, images)
        start, end, still_open = bins.tile_starts[tile], bins.tile_starts[tile + 1], -1
        for first in range(start, end, LANES):
            if (first - start + LANES) % _PAIRS_BETWEEN_LOOKS_FOR_STOPPED_BLOCKS == 0:
                still_open = open_blocks(state)
            if not still_open:
                bins.blocks[first:end] = 0
                break
            find_blocks(bins, first, min(first + LANES, end), left, top, scratch)
            _draw_pairs(bins, first, min(first + LANES, end), still_open, state)
        write_pixels(state, left, top, background, images)


@subroutine
def _draw_pairs_backward(bins: Bins, first: int, end: int, state: Tile, g_pairs: Float[np.ndarray, "pairs 16"]) -> None:
    for pair in range(first, end):
        later = np.uint64(min(pair + 8, len(bins.gaussians) - 1))
        prefetch(bins.records, np.int64(bins.gaussians[later]) * RECORD_SIZE)
        prefetch(g_pairs, np.int64(bins.numbers[later]) * GRADIENT_SIZE)
        blocks, row = bins.blocks[np.uint64(pair)], np.int64(bins.numbers[np.uint64(pair)]) * GRADIENT_SIZE
        if not blocks:
            store(g_pairs, row, full16(0.0))
            continue
        shape, (red, green, blue, z) = _record(bins, pair)
        s_red = s_green = s_blue = s_z = s_one = s_x = s_y = s_abs_x = s_abs_y = s_xx = s_xy = s_yy = full(0.0)
        while blocks:
            block, blocks = lowest_bit(blocks), blocks & blocks - 1
            (alpha, power, weight, dx, dy, slope_x, slope_y), at = _blend(state, block, shape), block * STATE_SIZE
            g_red, g_green = load(state, at + RED), load(state, at + GREEN)
            g_blue, g_z = load(state, at + BLUE), load(state, at + DEPTH)
            own = weight * (g_red * red + g_green * green + g_blue * blue + g_z * z)
            behind = load(state, at + TO_COME) - own
            store(state, at + TO_COME, behind)
            # The gradient of ln(alpha): what this Gaussian adds, less what it hides. A clamped alpha has none.
            g_log = where((weight > 0.0) & (power < LOG2_MAX_ALPHA), own - behind * (alpha / (1.0 - alpha)), 0.0)
            s_red, s_green = s_red + weight * g_red, s_green + weight * g_green
            s_blue, s_z = s_blue + weight * g_blue, s_z + weight * g_z
            g_x, g_y, g_log_dx = g_log * slope_x, g_log * slope_y, g_log * dx
            s_one, s_x, s_y, s_abs_x, s_abs_y = s_one + g_log, s_x + g_x, s_y + g_y, s_abs_x + abs(g_x), s_abs_y + abs(g_y)
            s_xx, s_xy, s_yy = s_xx + g_log_dx * dx, s_xy + g_log_dx * dy, s_yy + g_log * dy * dy
        store(g_pairs, row, totals((s_x, s_y, s_abs_x, s_abs_y, s_xx, s_xy, s_yy, s_one, s_red, s_green, s_blue, s_z)))


@kernel
def draw_backward(
    bins: Bins,
    images: Images,
    g_images: Images,
    g_pairs: Float[np.ndarray, "pairs 16"],
    next_tile: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    """Each pair has its own row of gradients, so threads never add to the same number and the result is repeatable."""
    state = aligned_zeros(TILE_SIZE)
    while True:
        tile = claim(next_tile)
        if tile >= len(bins.tile_starts) - 1:
            return
        first, end = bins.tile_starts[tile], bins.tile_starts[tile + 1]
        if first < end:
            left, top = start_tile(state, tile, images)
            read_gradients(state, left, top, images, g_images)
            _draw_pairs_backward(bins, first, end, state, g_pairs)


@kernel
def sum_pairs(
    g_pairs: Float[np.ndarray, "pairs 16"],
    first_pairs: Int[np.ndarray, " n_plus_1"],
    opacities: Float[np.ndarray, " n"],
    g_means2d: Float[np.ndarray, "n 2"],
    absgrad: Float[np.ndarray, "n 2"],
    g_conics: Float[np.ndarray, "n 3"],
    g_opacities: Float[np.ndarray, " n"],
    g_colors: Float[np.ndarray, "n 3"],
    g_depths: Float[np.ndarray, "n 1"],
    part: int,
    parts: int,
) -> None:
    rows, count = aligned_zeros(LANES * GRADIENT_SIZE), len(g_opacities)
    first, last = share((count + LANES - 1) // LANES, part, parts)
    for row in range(first * LANES, last * LANES, LANES):
        for i in range(row, min(row + LANES, count)):
            sums = full16(0.0)
            for pair in range(first_pairs[np.uint64(i)], first_pairs[np.uint64(i + 1)]):
                sums += load16(g_pairs, pair * GRADIENT_SIZE)
            store(rows, (i - row) * GRADIENT_SIZE, sums)
        x, y, abs_x, abs_y, xx, xy, yy, one, red, green, blue, z, _, _, _, _ = columns16(rows, 0)
        put(g_means2d, row, (x * (-1 / CONIC_SCALE), y * (-1 / CONIC_SCALE)))
        put(absgrad, row, (abs_x * (-1 / CONIC_SCALE), abs_y * (-1 / CONIC_SCALE)))
        put(g_conics, row, (xx * -0.5, -xy, yy * -0.5))
        put(g_opacities, row, where(one == 0.0, 0.0, one / column(opacities, row)))
        put(g_colors, row, (red, green, blue))
        put(g_depths, row, z)
