"""A tile's pixels while it is blended, a vector to a block, and their way from and to the images."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.ops.cpu.binning import (
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    BLOCKS_A_SIDE,
    TILE_HEIGHT,
    TILE_WIDTH,
    tiles_across,
)
from fsnerf_plugin.ops.cpu.jit import inline, subroutine
from fsnerf_plugin.ops.cpu.simd import LANE_INDEX, LANES, Vec, full, lane_bits, load, load4, load_quads, store, where
from fsnerf_plugin.ops.cpu.tables import column, columns3, put

BLOCKS = BLOCKS_A_SIDE**2
# A block's state is one vector each of these. Forward sums the colours and depth; backward holds their gradients.
TRANSMITTANCE, RED, GREEN, BLUE, DEPTH, REMAINDER, STATE_SIZE = range(0, 7 * LANES, LANES)
# After the blocks come the pixels' x for each column of blocks, their y for each row, and a run of pixels.
_XS = BLOCKS * STATE_SIZE
_YS = _XS + BLOCKS_A_SIDE * LANES
_RUN = _YS + BLOCKS_A_SIDE * LANES
TILE_SIZE = _RUN + LANES
_X_IN_BLOCK, _Y_IN_BLOCK = LANE_INDEX % BLOCK_WIDTH + 0.5, LANE_INDEX // BLOCK_WIDTH + 0.5
Tile = Float[np.ndarray, " tile"]


class Images(NamedTuple):
    rgb: Float[np.ndarray, "h w 3"]
    depth: Float[np.ndarray, "h w 1"]
    accumulation: Float[np.ndarray, "h w 1"]


@inline
def pixel_centres(state: Tile, block: int) -> tuple[Vec, Vec]:
    return load(state, _XS + (block & BLOCKS_A_SIDE - 1) * LANES), load(state, _YS + (block >> 3) * LANES)


@subroutine
def start_tile(state: Tile, tile: int, images: Images) -> tuple[int, int]:
    """Clear the state; pixels outside the image start as stopped. Returns the tile's left and top."""
    height, width, _ = images.rgb.shape
    left, top = tile % tiles_across(width) * TILE_WIDTH, tile // tiles_across(width) * TILE_HEIGHT
    for k in range(BLOCKS_A_SIDE):
        store(state, _XS + k * LANES, load(_X_IN_BLOCK, 0) + (left + k * BLOCK_WIDTH))
        store(state, _YS + k * LANES, load(_Y_IN_BLOCK, 0) + (top + k * BLOCK_HEIGHT))
    for block in range(BLOCKS):
        x, y = pixel_centres(state, block)
        store(state, block * STATE_SIZE + TRANSMITTANCE, where((x < width) & (y < height), 1.0, -1.0))
        for part in range(RED, STATE_SIZE, LANES):
            store(state, block * STATE_SIZE + part, full(0.0))
    return left, top


@inline
def open_blocks(state: Tile, least: float) -> int:
    """Return a bit for each block that has a pixel which has not stopped, with more transmittance than `least`."""
    blocks = 0
    for block in range(BLOCKS):
        blocks |= (lane_bits(load(state, block * STATE_SIZE + TRANSMITTANCE) > least) != 0) << block
    return blocks


@inline
def _place(x: int, y: int) -> int:
    """Return the offset in the state of a pixel that starts a block's row."""
    return (y // BLOCK_HEIGHT * BLOCKS_A_SIDE + x // BLOCK_WIDTH) * STATE_SIZE + y % BLOCK_HEIGHT * BLOCK_WIDTH


@inline
def _put_run(state: Tile, at: int, values: Vec) -> None:
    """Store LANES pixels of one row, which lie in several blocks."""
    store(state, _RUN, values)
    for k in range(LANES // BLOCK_WIDTH):
        store(state, at + k * STATE_SIZE, load4(state, _RUN + k * BLOCK_WIDTH))


@subroutine
def write_pixels(state: Tile, left: int, top: int, background: Float[np.ndarray, " 3"], images: Images) -> None:
    height, width, _ = images.rgb.shape
    for y in range(min(TILE_HEIGHT, height - top)):
        for x in range(0, min(TILE_WIDTH, width - left), LANES):
            at = _place(x, y)
            transmittance = abs(load_quads(state, at + TRANSMITTANCE, STATE_SIZE))
            red = load_quads(state, at + RED, STATE_SIZE) + transmittance * background[0]
            green = load_quads(state, at + GREEN, STATE_SIZE) + transmittance * background[1]
            blue = load_quads(state, at + BLUE, STATE_SIZE) + transmittance * background[2]
            put(images.rgb[top + y], left + x, (red, green, blue))
            put(images.depth[top + y], left + x, load_quads(state, at + DEPTH, STATE_SIZE))
            put(images.accumulation[top + y], left + x, 1.0 - transmittance)


@subroutine
def read_gradients(state: Tile, left: int, top: int, images: Images, g_images: Images) -> None:
    """Load a tile's gradients. REMAINDER starts as gradient times pixel, with the final transmittance as a colour."""
    height, width, _ = images.rgb.shape
    for y in range(min(TILE_HEIGHT, height - top)):
        for x in range(0, min(TILE_WIDTH, width - left), LANES):
            at, row, start = _place(x, y), top + y, left + x
            red, green, blue = columns3(images.rgb[row], start)
            g_red, g_green, g_blue = columns3(g_images.rgb[row], start)
            g_depth, transmittance = column(g_images.depth[row], start), 1.0 - column(images.accumulation[row], start)
            remainder = (
                g_depth * column(images.depth[row], start) - column(g_images.accumulation[row], start) * transmittance
            )
            _put_run(state, at + REMAINDER, remainder + g_red * red + g_green * green + g_blue * blue)
            for k, gradient in enumerate((g_red, g_green, g_blue, g_depth)):
                _put_run(state, at + RED + k * LANES, gradient)
