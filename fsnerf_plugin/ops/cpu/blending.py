"""Blends binned Gaussians into pixels, front to back, by the rules of gsplat 1.4.0.

A vector holds a block of 4x2 pixels, and each Gaussian visits only the blocks that it touches. A pixel that has
stopped taking Gaussians keeps its transmittance with a minus sign. Backward walks in the same order and keeps the
part of the loss that is still to come, so nothing is stored per pixel and Gaussian.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from fsnerf_plugin.ops.cpu import binning
from fsnerf_plugin.ops.cpu.binning import MIN_ALPHA, TILE, Bins, tile_box, tiles_across
from fsnerf_plugin.ops.cpu.jit import inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import (
    LANE_INDEX,
    LANES,
    Vec,
    aligned_zeros,
    ceil,
    claim,
    clear,
    exp2,
    full,
    load,
    load4,
    load16,
    maximum,
    minimum,
    prefetch,
    sqrt,
    store,
    total,
    where,
)

MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
BLOCK_WIDTH, BLOCK_HEIGHT = 4, 2
BLOCKS_ACROSS = TILE // BLOCK_WIDTH
BLOCKS = TILE * TILE // LANES
# A block's state is one vector each of these. Forward sums the colours and depth; backward holds their gradients.
TRANSMITTANCE, RED, GREEN, BLUE, DEPTH, ALPHA, TO_COME = range(0, 7 * LANES, LANES)
STATE_SIZE = 8 * LANES
# The columns of a pair's gradient.
G_X, G_Y, G_ABS_X, G_ABS_Y, G_CONIC_A, G_CONIC_B, G_CONIC_C, G_OPACITY, G_RED, G_GREEN, G_BLUE, G_DEPTH = range(12)
GRADIENT_SIZE = 12
_GAUSSIANS_BETWEEN_STOP_CHECKS = 64
# A list of blocks is followed by room to work in.
_ROW_STARTS, _ROW_LENGTHS, _LIST_SIZE = BLOCKS + LANES, BLOCKS + 2 * LANES, BLOCKS + 3 * LANES

_block, _lane = np.divmod(np.arange(TILE * TILE), LANES)
_PIXEL_X = (_block % BLOCKS_ACROSS * BLOCK_WIDTH + _lane % BLOCK_WIDTH + 0.5).astype(np.float32)
_PIXEL_Y = (_block // BLOCKS_ACROSS * BLOCK_HEIGHT + _lane // BLOCK_WIDTH + 0.5).astype(np.float32)


@inline
def _pixel_slot(x: int, y: int) -> int:
    block = (y >> 1) * BLOCKS_ACROSS + (x >> 2)
    return block * STATE_SIZE + (y & 1) * BLOCK_WIDTH + (x & 3)


@inline
def _start_tile(state: Float[np.ndarray, " state"], tile: int, width: int, height: int) -> tuple[int, int, int, int]:
    """Clear the state; pixels outside the image start as stopped. Returns the tile's left, top, columns and rows."""
    left, top = tile % tiles_across(width) * TILE, tile // tiles_across(width) * TILE
    columns, rows = min(TILE, width - left), min(TILE, height - top)
    clear(state)
    for block in range(BLOCKS):
        inside = (load(_PIXEL_X, block * LANES) < columns) & (load(_PIXEL_Y, block * LANES) < rows)
        store(state, block * STATE_SIZE + TRANSMITTANCE, where(inside, 1.0, -1.0))
    return left, top, columns, rows


@inline
def _all_stopped(state: Float[np.ndarray, " state"]) -> bool:
    for block in range(BLOCKS):
        if total(maximum(load(state, block * STATE_SIZE + TRANSMITTANCE), 0.0)) > 0.0:
            return False
    return True


@inline
def _next_gaussian(bins: Bins, pair: int) -> Any:
    """The Gaussian of this pair. In order of depth, records lie all over memory, so later ones are sent for early."""
    later = np.int64(bins.order[min(pair + 4, len(bins.order) - 1)])
    prefetch(bins.records, later * binning.RECORD_SIZE)
    prefetch(bins.records, (later + 1) * binning.RECORD_SIZE - 1)
    return np.uint64(bins.order[pair])


@inline
def _list_blocks(
    records: Float[np.ndarray, "n 16"], i: int, left: int, top: int, blocks: Float[np.ndarray, " scratch"]
) -> int:
    """List the blocks of this tile that the Gaussian's ellipse touches, and count them.

    One flat list, because nested loops this short would spend their time on mispredicted branches.
    """
    x, y = records[i, binning.X] - np.float32(left + 0.5), records[i, binning.Y] - np.float32(top + 0.5)
    shear, per_reach = records[i, binning.CONIC_B] / records[i, binning.CONIC_A], 1 / records[i, binning.REACH_Y]
    box_left, box_right = max(records[i, binning.LEFT] - left, 0), min(records[i, binning.RIGHT] - left, TILE - 1)
    first_row = max(int(records[i, binning.TOP]) - top, 0) >> 1
    end_row = (min(int(records[i, binning.BOTTOM]) - top, TILE - 1) >> 1) + 1
    lanes, count = load(LANE_INDEX, 0), 0
    for start in range(first_row, end_row, LANES):
        lefts, rights = full(np.inf), full(-np.inf)
        for pixel_row in range(BLOCK_HEIGHT):
            dy = (lanes + start) * BLOCK_HEIGHT + (pixel_row - y)
            half_width = records[i, binning.WAIST] * sqrt(maximum(1.0001 - dy * dy * (per_reach * per_reach), 0.0))
            lefts, rights = minimum(x - shear * dy - half_width, lefts), maximum(x - shear * dy + half_width, rights)
        # The first block and the one after the last; the clamps also turn NaN into a number.
        lefts, rights = minimum(maximum(lefts + 0.99, box_left), TILE), maximum(minimum(rights + 0.01, box_right), -1.0)
        firsts = -ceil(lefts * (-1 / BLOCK_WIDTH))
        store(blocks, _ROW_STARTS, firsts + (lanes + start) * BLOCKS_ACROSS)
        store(blocks, _ROW_LENGTHS, maximum(1.0 - ceil(rights * (-1 / BLOCK_WIDTH)) - firsts, 0.0))
        for row in range(min(end_row - start, LANES)):
            store(blocks, count, lanes + blocks[_ROW_STARTS + row])
            count += int(blocks[_ROW_LENGTHS + row])
    return count


@inline
def _shape(records: Float[np.ndarray, "n 16"], i: int, left: int, top: int) -> tuple[Vec, ...]:
    """The centre within the tile, the conic scaled to give powers of two, and the opacity."""
    scale = np.float32(-0.5 / math.log(2))
    a, b, c = records[i, binning.CONIC_A], records[i, binning.CONIC_B], records[i, binning.CONIC_C]
    x, y = records[i, binning.X] - np.float32(left), records[i, binning.Y] - np.float32(top)
    return full(x), full(y), full(a * scale), full(b * scale), full(c * scale), records[i, binning.OPACITY]


@inline
def _offsets(block: int, shape: tuple[Vec, ...]) -> tuple[Vec, ...]:
    """The offset d from each pixel of the block to the Gaussian's centre, and the scaled conic times d."""
    x, y, a, b, c, _ = shape
    dx, dy = x - load(_PIXEL_X, block * LANES), y - load(_PIXEL_Y, block * LANES)
    return dx, dy, a * dx + b * dy, b * dx + c * dy


@inline
def _find_alphas(
    blocks: Float[np.ndarray, " scratch"], count: int, shape: tuple[Vec, ...], alphas: Float[np.ndarray, " pixels"]
) -> None:
    """Of all listed blocks, in short loops: one long chain of dependent steps would leave the processor waiting."""
    for listed in range(count):
        dx, dy, slope_x, slope_y = _offsets(int(blocks[listed]), shape)
        power = slope_x * dx + slope_y * dy
        store(alphas, listed * LANES, where(power <= 0.0, maximum(power, -60.0), -60.0))
    for listed in range(0, count, 2):
        alpha = minimum(shape[5] * exp2(load16(alphas, listed * LANES)), MAX_ALPHA)
        store(alphas, listed * LANES, where(alpha >= MIN_ALPHA, alpha, 0.0))


@inline
def _blend(state: Float[np.ndarray, " state"], block: int, alpha: Vec) -> Vec:
    """Put one Gaussian over one block, and return weight = alpha * transmittance."""
    before = load(state, block * STATE_SIZE + TRANSMITTANCE)
    weight = before * alpha
    after = before - weight
    goes_on = after > MIN_TRANSMITTANCE
    store(state, block * STATE_SIZE + TRANSMITTANCE, where(goes_on, after, -abs(before)))
    return where(goes_on, weight, 0.0)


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
    records, tile_starts = bins.records, bins.tile_starts
    height, width, _ = rgb.shape
    state, blocks = aligned_zeros(BLOCKS * STATE_SIZE), np.empty(_LIST_SIZE, np.float32)
    alphas = aligned_zeros((BLOCKS + 1) * LANES)
    while True:
        tile = claim(next_tile)
        if tile >= len(tile_starts) - 1:
            return
        left, top, columns, rows = _start_tile(state, tile, width, height)
        for pair in range(tile_starts[tile], tile_starts[tile + 1]):
            if pair % _GAUSSIANS_BETWEEN_STOP_CHECKS == 0 and _all_stopped(state):
                break
            i = _next_gaussian(bins, pair)
            shape = _shape(records, i, left, top)
            red, green = full(records[i, binning.RED]), full(records[i, binning.GREEN])
            blue, z = full(records[i, binning.BLUE]), full(records[i, binning.DEPTH])
            count = _list_blocks(records, i, left, top, blocks)
            _find_alphas(blocks, count, shape, alphas)
            for listed in range(count):
                block = int(blocks[listed])
                weight, at = _blend(state, block, load(alphas, listed * LANES)), block * STATE_SIZE
                store(state, at + RED, load(state, at + RED) + weight * red)
                store(state, at + GREEN, load(state, at + GREEN) + weight * green)
                store(state, at + BLUE, load(state, at + BLUE) + weight * blue)
                store(state, at + DEPTH, load(state, at + DEPTH) + weight * z)
        for y in range(rows):
            for x in range(columns):
                at = _pixel_slot(x, y)
                light = abs(state[at + TRANSMITTANCE])
                for channel in range(3):
                    rgb[top + y, left + x, channel] = state[at + RED + channel * LANES] + light * background[channel]
                depth[top + y, left + x, 0] = state[at + DEPTH]
                accumulation[top + y, left + x, 0] = np.float32(1) - light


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
    records, first_pairs, tile_starts = bins.records, bins.first_pairs, bins.tile_starts
    height, width, _ = rgb.shape
    state, blocks = aligned_zeros(BLOCKS * STATE_SIZE), np.empty(_LIST_SIZE, np.float32)
    alphas = aligned_zeros((BLOCKS + 1) * LANES)
    while True:
        tile = claim(next_tile)
        if tile >= len(tile_starts) - 1:
            return
        left, top, columns, rows = _start_tile(state, tile, width, height)
        for y in range(top, top + rows):
            for x in range(left, left + columns):
                at = _pixel_slot(x - left, y - top)
                g_alpha = g_accumulation[y, x, 0]
                to_come = g_depth[y, x, 0] * depth[y, x, 0] + g_alpha * accumulation[y, x, 0]
                for channel in range(3):
                    state[at + RED + channel * LANES] = g_rgb[y, x, channel]
                    g_alpha -= g_rgb[y, x, channel] * background[channel]
                    to_come += g_rgb[y, x, channel] * (rgb[y, x, channel] - background[channel])
                state[at + DEPTH], state[at + ALPHA], state[at + TO_COME] = g_depth[y, x, 0], g_alpha, to_come

        stopped = False
        for pair in range(tile_starts[tile], tile_starts[tile + 1]):
            stopped = stopped or (pair % _GAUSSIANS_BETWEEN_STOP_CHECKS == 0 and _all_stopped(state))
            i = _next_gaussian(bins, pair)
            shape = _shape(records, i, left, top)
            red, green = full(records[i, binning.RED]), full(records[i, binning.GREEN])
            blue, z = full(records[i, binning.BLUE]), full(records[i, binning.DEPTH])
            s_red = s_green = s_blue = s_z = s_one = s_x = s_y = s_abs_x = s_abs_y = s_xx = s_xy = s_yy = full(0.0)
            prefetch(first_pairs, i)
            count = 0 if stopped else _list_blocks(records, i, left, top, blocks)
            _find_alphas(blocks, count, shape, alphas)
            for listed in range(count):
                block, alpha = int(blocks[listed]), load(alphas, listed * LANES)
                weight, at = _blend(state, block, alpha), block * STATE_SIZE
                g_red, g_green = load(state, at + RED), load(state, at + GREEN)
                g_blue, g_z = load(state, at + BLUE), load(state, at + DEPTH)
                s_red, s_green = s_red + weight * g_red, s_green + weight * g_green
                s_blue, s_z = s_blue + weight * g_blue, s_z + weight * g_z
                own = weight * (load(state, at + ALPHA) + g_red * red + g_green * green + g_blue * blue + g_z * z)
                behind = load(state, at + TO_COME) - own
                store(state, at + TO_COME, behind)
                # The gradient of ln(alpha): what this Gaussian adds, less what it hides. A clamped alpha has none.
                g_log = where((weight > 0.0) & (alpha < MAX_ALPHA), own - behind * (alpha / (1.0 - alpha)), 0.0)
                store(alphas, listed * LANES, g_log)  # in place of alpha, which has done its work
            for listed in range(count):
                g_log = load(alphas, listed * LANES)
                dx, dy, slope_x, slope_y = _offsets(int(blocks[listed]), shape)
                pull_x, pull_y, g_log_dx = g_log * slope_x, g_log * slope_y, g_log * dx
                s_one, s_x, s_y = s_one + g_log, s_x + pull_x, s_y + pull_y
                s_abs_x, s_abs_y = s_abs_x + abs(pull_x), s_abs_y + abs(pull_y)
                s_xx, s_xy, s_yy = s_xx + g_log_dx * dx, s_xy + g_log_dx * dy, s_yy + g_log * dy * dy

            tile_left, tile_right, tile_top, _ = tile_box(records, i)
            row = first_pairs[i] + (top // TILE - tile_top) * (tile_right - tile_left + 1) + left // TILE - tile_left
            out, unscale = np.uint64(row), np.float32(2 * math.log(2))
            g_pairs[out, G_X], g_pairs[out, G_Y] = total(s_x) * unscale, total(s_y) * unscale
            g_pairs[out, G_ABS_X], g_pairs[out, G_ABS_Y] = total(s_abs_x) * unscale, total(s_abs_y) * unscale
            g_pairs[out, G_CONIC_A], g_pairs[out, G_CONIC_C] = total(s_xx * -0.5), total(s_yy * -0.5)
            g_pairs[out, G_CONIC_B] = -total(s_xy)
            g_pairs[out, G_OPACITY] = total(s_one) / records[i, binning.OPACITY]
            g_pairs[out, G_RED], g_pairs[out, G_GREEN] = total(s_red), total(s_green)
            g_pairs[out, G_BLUE], g_pairs[out, G_DEPTH] = total(s_blue), total(s_z)


@kernel
def sum_pairs(
    g_pairs: Float[np.ndarray, "pairs 12"],
    first_pairs: Int[np.ndarray, " n_plus_1"],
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
        g_opacities[i], g_depths[i, 0] = sums[G_OPACITY], sums[G_DEPTH]
        for k in range(2):
            g_means2d[i, k], absgrad[i, k] = sums[G_X + k], sums[G_ABS_X + k]
        for k in range(3):
            g_conics[i, k], g_colors[i, k] = sums[G_CONIC_A + k], sums[G_RED + k]
