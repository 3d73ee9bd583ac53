"""Blends binned Gaussians into pixels, front to back, by the rules of gsplat 1.4.0.

A pixel that has stopped taking Gaussians keeps its transmittance with a minus sign. Backward walks in the same order
and keeps the part of the loss that is still to come, so nothing is stored per pixel and Gaussian.
"""

import numpy as np
from jaxtyping import Float, Int

from fsnerf_plugin.ops.cpu import binning
from fsnerf_plugin.ops.cpu.binning import CONIC_SCALE, RECORD_SIZE, Bins
from fsnerf_plugin.ops.cpu.blocks import SCRATCH_SIZE, find_blocks
from fsnerf_plugin.ops.cpu.jit import inline, kernel, share, subroutine
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    aligned_zeros,
    claim,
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
    REMAINDER,
    STATE_SIZE,
    TILE_SIZE,
    TRANSMITTANCE,
    Images,
    Tile,
    open_blocks,
    pixel_centres,
    read_gradients,
    start_tile,
    write_pixels,
)
from fsnerf_plugin.ops.cpu.visits import MAX_ALPHA, Visits, list_visits, new_visits, shape_of

MIN_TRANSMITTANCE = 1e-4
GRADIENT_SIZE = 16
_PAIRS_BETWEEN_LOOKS_FOR_STOPPED_BLOCKS = 32


@inline
def _colors_and_depth(bins: Bins, i: int) -> tuple[Vec, ...]:
    records = bins.records
    red, green, blue = records[i, binning.RED], records[i, binning.GREEN], records[i, binning.BLUE]
    return full(red), full(green), full(blue), full(records[i, binning.DEPTH])


@inline
def blend(state: Tile, block: int, alpha: Vec) -> Vec:
    """Put one Gaussian over one block, and return weight = alpha * transmittance."""
    before = load(state, block * STATE_SIZE + TRANSMITTANCE)
    weight = before * alpha
    after = before - weight
    goes_on = after > MIN_TRANSMITTANCE
    store(state, block * STATE_SIZE + TRANSMITTANCE, where(goes_on, after, -abs(before)))
    return where(goes_on, weight, 0.0)


@subroutine
def _draw_pairs(bins: Bins, first: int, end: int, state: Tile, visits: Visits) -> None:
    while first < end:
        first, count = list_visits(bins, first, end, state, visits)
        for visit in range(count):
            block, i = np.int64(visits.blocks[visit]), visits.gaussians[visit]
            weight, at = blend(state, block, load(visits.alphas, visit * LANES)), block * STATE_SIZE
            red, green, blue, z = _colors_and_depth(bins, i)
            store(state, at + RED, load(state, at + RED) + weight * red)
            store(state, at + GREEN, load(state, at + GREEN) + weight * green)
            store(state, at + BLUE, load(state, at + BLUE) + weight * blue)
            store(state, at + DEPTH, load(state, at + DEPTH) + weight * z)


@kernel
def draw(
    bins: Bins,
    background: Float[np.ndarray, " 3"],
    images: Images,
    tolerance: float,
    next_tile: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    state, scratch, visits = aligned_zeros(TILE_SIZE), aligned_zeros(SCRATCH_SIZE), new_visits()
    while True:
        tile = claim(next_tile)
        if tile >= len(bins.tile_starts) - 1:
            return
        left, top = start_tile(state, tile, images)
        start, end, still_open = bins.tile_starts[tile], bins.tile_starts[tile + 1], -1
        for first in range(start, end, LANES):
            if (first - start + LANES) % _PAIRS_BETWEEN_LOOKS_FOR_STOPPED_BLOCKS == 0:
                still_open = open_blocks(state, tolerance / 2)
            if not still_open:
                bins.blocks[first:end] = 0
                break
            find_blocks(bins, first, min(first + LANES, end), left, top, still_open, scratch)
            _draw_pairs(bins, first, min(first + LANES, end), state, visits)
        write_pixels(state, left, top, background, images)


@subroutine
def _draw_pairs_backward(
    bins: Bins, first: int, end: int, state: Tile, visits: Visits, g_pairs: Float[np.ndarray, "pairs 16"], absgrad: bool
) -> None:
    """Write each pair's row of gradients. `visits` must already list the pairs' visits."""
    visit = 0
    for pair in range(np.uint64(first), np.uint64(end)):
        later = np.uint64(min(int(np.int64(pair)) + 16, len(bins.gaussians) - 1))
        prefetch(bins.records, np.int64(bins.gaussians[later]) * RECORD_SIZE)
        prefetch(g_pairs, np.int64(bins.numbers[later]) * GRADIENT_SIZE)
        blocks, row = bins.blocks[pair], np.int64(bins.numbers[pair]) * GRADIENT_SIZE
        if not blocks:
            store(g_pairs, row, full16(0.0))
            continue
        i = np.uint64(bins.gaussians[pair])
        (x, y, a, b, c), (red, green, blue, z) = shape_of(bins, i), _colors_and_depth(bins, i)
        s_red = s_green = s_blue = s_z = s_one = s_x = s_y = s_abs_x = s_abs_y = s_xx = s_xy = s_yy = full(0.0)
        # The conic is negative.
        shear_x, shear_y = b / minimum(a, -1e-30), b / minimum(c, -1e-30)
        while blocks:
            block, blocks = lowest_bit(blocks), blocks & blocks - 1
            alpha, visit = load(visits.alphas, visit * LANES), visit + 1
            weight, at = blend(state, block, alpha), block * STATE_SIZE
            g_red, g_green = load(state, at + RED), load(state, at + GREEN)
            g_blue, g_z = load(state, at + BLUE), load(state, at + DEPTH)
            s_red, s_green = s_red + weight * g_red, s_green + weight * g_green
            s_blue, s_z = s_blue + weight * g_blue, s_z + weight * g_z
            own = weight * (g_red * red + g_green * green + g_blue * blue + g_z * z)
            behind = load(state, at + REMAINDER) - own
            store(state, at + REMAINDER, behind)
            # The gradient of ln(alpha): what this Gaussian adds, less what it hides. A clamped alpha has none.
            g_log = where((weight > 0.0) & (alpha < MAX_ALPHA), own - behind * (alpha / (1.0 - alpha)), 0.0)
            pixel_x, pixel_y = pixel_centres(state, block)
            dx, dy = x - pixel_x, y - pixel_y
            by_x, by_y = g_log * dx, g_log * dy
            s_one, s_x, s_y = s_one + g_log, s_x + by_x, s_y + by_y
            s_xx, s_xy, s_yy = s_xx + by_x * dx, s_xy + by_x * dy, s_yy + by_y * dy
            if absgrad:
                s_abs_x, s_abs_y = s_abs_x + abs(by_x + shear_x * by_y), s_abs_y + abs(by_y + shear_y * by_x)
        s_x, s_y, s_abs_x, s_abs_y = a * s_x + b * s_y, b * s_x + c * s_y, abs(a) * s_abs_x, abs(c) * s_abs_y
        store(g_pairs, row, totals((s_x, s_y, s_abs_x, s_abs_y, s_xx, s_xy, s_yy, s_one, s_red, s_green, s_blue, s_z)))


@kernel
def draw_backward(
    bins: Bins,
    images: Images,
    g_images: Images,
    g_pairs: Float[np.ndarray, "pairs 16"],
    absgrad: bool,
    next_tile: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    """Backpropagate into a row for each pair, so that threads never add to one number and results are repeatable."""
    state, visits = aligned_zeros(TILE_SIZE), new_visits()
    while True:
        tile = claim(next_tile)
        if tile >= len(bins.tile_starts) - 1:
            return
        first, end = bins.tile_starts[tile], bins.tile_starts[tile + 1]
        if first < end:
            left, top = start_tile(state, tile, images)
            read_gradients(state, left, top, images, g_images)
        while first < end:
            last, _ = list_visits(bins, first, end, state, visits)
            _draw_pairs_backward(bins, first, last, state, visits, g_pairs, absgrad)
            first = last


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
