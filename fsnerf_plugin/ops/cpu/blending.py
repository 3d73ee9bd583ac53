"""Blends binned Gaussians into pixels, front to back, by the rules of gsplat 1.4.0.

A pixel that has stopped taking Gaussians keeps its transmittance with a minus sign. Backward walks in the same order
and keeps the part of the loss that is still to come, so nothing is stored per pixel and Gaussian.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from fsnerf_plugin.ops.cpu import binning
from fsnerf_plugin.ops.cpu.binning import RECORD_SIZE, TILE, Bins, tile_box, tiles_across
from fsnerf_plugin.ops.cpu.jit import inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    aligned_zeros,
    claim,
    clear,
    full,
    load,
    load4,
    maximum,
    prefetch,
    store,
    total,
    where,
)
from fsnerf_plugin.ops.cpu.visits import (
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    BLOCKS,
    BLOCKS_ACROSS,
    MAX_ALPHA,
    MAX_VISITS,
    Batch,
    fill_batch,
    new_batch,
    offsets,
    pixel_centres,
    shape_at,
    visit_at,
)

MIN_TRANSMITTANCE = 1e-4
# A block's state is one vector each of these. Forward sums the colours and depth; backward holds their gradients.
TRANSMITTANCE, RED, GREEN, BLUE, DEPTH, ALPHA, TO_COME, STATE_SIZE = range(0, 8 * LANES, LANES)
# The columns of a pair's gradient.
G_X, G_Y, G_ABS_X, G_ABS_Y, G_CONIC_A, G_CONIC_B, G_CONIC_C, G_LOG_OPACITY, G_RED, G_GREEN, G_BLUE, G_DEPTH = range(12)
GRADIENT_SIZE = 12


@inline
def _pixel_slot(x: int, y: int) -> int:
    """Masked so that the compiler sees that it is not negative, and leaves out its checks."""
    x, y = x & TILE - 1, y & TILE - 1
    block = y // BLOCK_HEIGHT * BLOCKS_ACROSS + x // BLOCK_WIDTH
    return block * STATE_SIZE + y % BLOCK_HEIGHT * BLOCK_WIDTH + x % BLOCK_WIDTH


@inline
def _start_tile(state: Float[np.ndarray, " state"], tile: int, width: int, height: int) -> tuple[int, int, int, int]:
    """Clear the state; pixels outside the image start as stopped. Returns the tile's left, top, columns and rows."""
    left, top = tile % tiles_across(width) * TILE, tile // tiles_across(width) * TILE
    columns, rows = min(TILE, width - left), min(TILE, height - top)
    clear(state)
    for block in range(BLOCKS):
        x, y = pixel_centres(block)
        store(state, block * STATE_SIZE + TRANSMITTANCE, where((x < columns) & (y < rows), 1.0, -1.0))
    return left, top, columns, rows


@inline
def _all_stopped(state: Float[np.ndarray, " state"]) -> bool:
    for block in range(BLOCKS):
        if total(maximum(load(state, block * STATE_SIZE + TRANSMITTANCE), 0.0)) > 0.0:
            return False
    return True


@inline
def _blend(state: Float[np.ndarray, " state"], block: int, alpha: Vec) -> Vec:
    """Put one Gaussian over one block, and return weight = alpha * transmittance."""
    before = load(state, block * STATE_SIZE + TRANSMITTANCE)
    weight = before * alpha
    after = before - weight
    goes_on = after > MIN_TRANSMITTANCE
    store(state, block * STATE_SIZE + TRANSMITTANCE, where(goes_on, after, -abs(before)))
    return where(goes_on, weight, 0.0)


@inline
def _colors_and_depth(batch: Batch, at: int) -> tuple[float, float, float, float]:
    records = batch.records
    return (
        records[at + binning.RED],
        records[at + binning.GREEN],
        records[at + binning.BLUE],
        records[at + binning.DEPTH],
    )


@kernel
def draw(
    bins: Bins,
    background: Float[np.ndarray, " 3"],
    rgb: Float[np.ndarray, "h w 3"],
    depth: Float[np.ndarray, "h w 1"],
    accumulation: Float[np.ndarray, "h w 1"],
    next_tile: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    (height, width, _), tile_starts = rgb.shape, bins.tile_starts
    state, batch = aligned_zeros(BLOCKS * STATE_SIZE), new_batch()
    while True:
        tile = claim(next_tile)
        if tile >= len(tile_starts) - 1:
            return
        left, top, columns, rows = _start_tile(state, tile, width, height)
        pair, end = tile_starts[tile], tile_starts[tile + 1]
        while pair < end and not _all_stopped(state):
            taken, count = fill_batch(bins, pair, end, left, top, batch)
            pair += taken
            for visit in range(count):
                record, block = visit_at(batch, visit)
                red, green, blue, z = _colors_and_depth(batch, record)
                weight, at = _blend(state, block, load(batch.alphas, visit * LANES)), block * STATE_SIZE
                store(state, at + RED, load(state, at + RED) + weight * red)
                store(state, at + GREEN, load(state, at + GREEN) + weight * green)
                store(state, at + BLUE, load(state, at + BLUE) + weight * blue)
                store(state, at + DEPTH, load(state, at + DEPTH) + weight * z)
        for y in range(np.uint64(top), np.uint64(top + rows)):
            for x in range(np.uint64(left), np.uint64(left + columns)):
                at = _pixel_slot(np.int64(x), np.int64(y))
                light = abs(state[at + TRANSMITTANCE])
                for channel in range(3):
                    rgb[y, x, channel] = state[at + RED + channel * LANES] + light * background[channel]
                depth[y, x, 0] = state[at + DEPTH]
                accumulation[y, x, 0] = np.float32(1) - light


@inline
def _blend_backward(
    state: Float[np.ndarray, " state"], batch: Batch, count: int, weights: Float[np.ndarray, " visits*lanes"]
) -> None:
    """Find each visit's weight, and put the gradient of ln(alpha) in place of alpha."""
    for visit in range(count):
        (record, block), alpha = visit_at(batch, visit), load(batch.alphas, visit * LANES)
        red, green, blue, z = _colors_and_depth(batch, record)
        weight, at = _blend(state, block, alpha), block * STATE_SIZE
        g_weight = load(state, at + ALPHA) + load(state, at + RED) * red + load(state, at + GREEN) * green
        own = weight * (g_weight + load(state, at + BLUE) * blue + load(state, at + DEPTH) * z)
        behind = load(state, at + TO_COME) - own
        store(state, at + TO_COME, behind)
        store(weights, visit * LANES, weight)
        # What this Gaussian adds, less what it hides. A clamped alpha has no gradient.
        g_log = where((weight > 0.0) & (alpha < MAX_ALPHA), own - behind * (alpha / (1.0 - alpha)), 0.0)
        store(batch.alphas, visit * LANES, g_log)


@inline
def _pair_row(bins: Bins, pair: int, left: int, top: int) -> Any:
    """The number of a pair in the order of Gaussians."""
    i = np.uint64(bins.order[pair])
    prefetch(bins.first_pairs, bins.order[min(pair + 8, len(bins.order) - 1)])
    tile_left, tile_right, tile_top, _ = tile_box(bins.records, i)
    within = (top // TILE - tile_top) * (tile_right - tile_left + 1) + left // TILE - tile_left
    return np.uint64(bins.first_pairs[i] + within)


@inline
def _sum_visits(
    state: Float[np.ndarray, " state"],
    batch: Batch,
    slot: int,
    weights: Float[np.ndarray, " visits*lanes"],
    g_pairs: Float[np.ndarray, "pairs 12"],
    row: int,
) -> None:
    shape = shape_at(batch, slot * RECORD_SIZE)
    s_red = s_green = s_blue = s_z = s_one = s_x = s_y = s_abs_x = s_abs_y = s_xx = s_xy = s_yy = full(0.0)
    for visit in range(batch.ends[slot - 1] if slot else 0, batch.ends[slot]):
        block, weight, g_log = (
            visit_at(batch, visit)[1],
            load(weights, visit * LANES),
            load(batch.alphas, visit * LANES),
        )
        at = block * STATE_SIZE
        s_red, s_green = s_red + weight * load(state, at + RED), s_green + weight * load(state, at + GREEN)
        s_blue, s_z = s_blue + weight * load(state, at + BLUE), s_z + weight * load(state, at + DEPTH)
        dx, dy, slope_x, slope_y = offsets(block, shape)
        pull_x, pull_y, g_log_dx = g_log * slope_x, g_log * slope_y, g_log * dx
        s_one, s_x, s_y = s_one + g_log, s_x + pull_x, s_y + pull_y
        s_abs_x, s_abs_y = s_abs_x + abs(pull_x), s_abs_y + abs(pull_y)
        s_xx, s_xy, s_yy = s_xx + g_log_dx * dx, s_xy + g_log_dx * dy, s_yy + g_log * dy * dy
    unscale = np.float32(2 * math.log(2))
    g_pairs[row, G_X], g_pairs[row, G_Y] = total(s_x) * unscale, total(s_y) * unscale
    g_pairs[row, G_ABS_X], g_pairs[row, G_ABS_Y] = total(s_abs_x) * unscale, total(s_abs_y) * unscale
    g_pairs[row, G_CONIC_A], g_pairs[row, G_CONIC_C] = total(s_xx * -0.5), total(s_yy * -0.5)
    g_pairs[row, G_CONIC_B], g_pairs[row, G_LOG_OPACITY] = -total(s_xy), total(s_one)
    g_pairs[row, G_RED], g_pairs[row, G_GREEN] = total(s_red), total(s_green)
    g_pairs[row, G_BLUE], g_pairs[row, G_DEPTH] = total(s_blue), total(s_z)


@kernel
def draw_backward(
    bins: Bins,
    background: Float[np.ndarray, " 3"],
    rgb: Float[np.ndarray, "h w 3"],
    depth: Float[np.ndarray, "h w 1"],
    accumulation: Float[np.ndarray, "h w 1"],
    g_rgb: Float[np.ndarray, "h w 3"],
    g_depth: Float[np.ndarray, "h w 1"],
    g_accumulation: Float[np.ndarray, "h w 1"],
    g_pairs: Float[np.ndarray, "pairs 12"],
    next_tile: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    """Each pair has its own row of gradients, so threads never add to the same number and the result is repeatable."""
    (height, width, _), tile_starts = rgb.shape, bins.tile_starts
    state, batch, weights = aligned_zeros(BLOCKS * STATE_SIZE), new_batch(), aligned_zeros(MAX_VISITS * LANES)
    pair_rows = np.empty(len(batch.ends), np.uint64)
    while True:
        tile = claim(next_tile)
        if tile >= len(tile_starts) - 1:
            return
        left, top, columns, rows = _start_tile(state, tile, width, height)
        for y in range(np.uint64(top), np.uint64(top + rows)):
            for x in range(np.uint64(left), np.uint64(left + columns)):
                at = _pixel_slot(np.int64(x), np.int64(y))
                g_alpha = g_accumulation[y, x, 0]
                to_come = g_depth[y, x, 0] * depth[y, x, 0] + g_alpha * accumulation[y, x, 0]
                for channel in range(3):
                    state[at + RED + channel * LANES] = g_rgb[y, x, channel]
                    g_alpha -= g_rgb[y, x, channel] * background[channel]
                    to_come += g_rgb[y, x, channel] * (rgb[y, x, channel] - background[channel])
                state[at + DEPTH], state[at + ALPHA], state[at + TO_COME] = g_depth[y, x, 0], g_alpha, to_come

        pair, end = tile_starts[tile], tile_starts[tile + 1]
        while pair < end and not _all_stopped(state):
            taken, count = fill_batch(bins, pair, end, left, top, batch)
            for slot in range(taken):
                pair_rows[slot] = _pair_row(bins, pair + slot, left, top)
                prefetch(g_pairs, np.int64(pair_rows[slot]) * GRADIENT_SIZE)
                prefetch(g_pairs, np.int64(pair_rows[slot]) * GRADIENT_SIZE + GRADIENT_SIZE - 1)
            _blend_backward(state, batch, count, weights)
            for slot in range(taken):
                _sum_visits(state, batch, slot, weights, g_pairs, pair_rows[slot])
            pair += taken
        for hidden in range(pair, end):
            row = _pair_row(bins, hidden, left, top)
            for column in range(GRADIENT_SIZE):
                g_pairs[row, column] = 0.0


@kernel
def sum_pairs(
    g_pairs: Float[np.ndarray, "pairs 12"],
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
    sums, zeros = np.empty(GRADIENT_SIZE, np.float32), np.zeros(4, np.float32)
    first, last = share(len(g_opacities), part, parts)
    for i in range(first, last):
        head, tail = full(0.0), load4(zeros, 0)
        for pair in range(first_pairs[i], first_pairs[i + 1]):
            head, tail = head + load(g_pairs, pair * GRADIENT_SIZE), tail + load4(g_pairs, pair * GRADIENT_SIZE + LANES)
        store(sums, 0, head)
        store(sums, LANES, tail)
        g_opacities[i] = sums[G_LOG_OPACITY] / opacities[i] if first_pairs[i] < first_pairs[i + 1] else 0.0
        g_depths[i, 0] = sums[G_DEPTH]
        for k in range(2):
            g_means2d[i, k], absgrad[i, k] = sums[G_X + k], sums[G_ABS_X + k]
        for k in range(3):
            g_conics[i, k], g_colors[i, k] = sums[G_CONIC_A + k], sums[G_RED + k]
