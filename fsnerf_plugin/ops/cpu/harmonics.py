"""View-dependent colour from real spherical harmonics up to degree 3: max(0, 0.5 + sum of basis * coefficient)."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.ops.cpu.jit import allocator, inline, subroutine
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    aligned_zeros,
    clear,
    lane_bits,
    load,
    load16,
    maximum,
    sqrt,
    store,
    where,
)
from fsnerf_plugin.ops.cpu.tables import columns3, columns9, columns16, put
from fsnerf_plugin.ops.cpu.triples import Triple, add, dot, only, times

MAX_BASES = 15
BASE_SCALE = math.sqrt(1 / (4 * math.pi))
# Each basis after the first is one of these constants times the matching polynomial in `_polynomials`.
_SIGNED_SQUARES = [-12, 12, -12, 60, -60, 5, -60, 15, -17.5, 420, -10.5, 7, -10.5, 105, -17.5]
_SCALES = (np.sign(_SIGNED_SQUARES) * np.sqrt(np.abs(_SIGNED_SQUARES) / (16 * np.pi))).astype(np.float32)


@inline
def _polynomials(x: Vec, y: Vec, z: Vec) -> tuple[Vec, ...]:
    zz, split = z * z, x * x - y * y
    return (
        *(y, z, x),
        *(x * y, y * z, 3.0 * zz - 1.0, x * z, split),
        *(y * (3.0 * x * x - y * y), x * y * z, y * (5.0 * zz - 1.0), z * (5.0 * zz - 3.0)),
        *(x * (5.0 * zz - 1.0), z * split, x * (x * x - 3.0 * y * y)),
    )


@inline
def _polynomials_gradient(x: Vec, y: Vec, z: Vec, g_polynomials: Float[np.ndarray, "15 lanes"]) -> Triple:
    g = g_polynomials
    g0, g1, g2, g3, g4 = load(g, 0), load(g, LANES), load(g, 2 * LANES), load(g, 3 * LANES), load(g, 4 * LANES)
    g5, g6, g7, g8 = load(g, 5 * LANES), load(g, 6 * LANES), load(g, 7 * LANES), load(g, 8 * LANES)
    g9, g10, g11 = load(g, 9 * LANES), load(g, 10 * LANES), load(g, 11 * LANES)
    g12, g13, g14 = load(g, 12 * LANES), load(g, 13 * LANES), load(g, 14 * LANES)
    split, polar, xy = x * x - y * y, 5.0 * z * z - 1.0, x * y
    of_xy, of_split = g3 + g9 * z, 2.0 * (g7 + g13 * z)
    return (
        g2 + of_xy * y + g6 * z + of_split * x + 6.0 * g8 * xy + g12 * polar + 3.0 * g14 * split,
        g0 + of_xy * x + g4 * z - of_split * y + 3.0 * g8 * split + g10 * polar - 6.0 * g14 * xy,
        g1 + g4 * y + g6 * x + g9 * xy + z * (6.0 * g5 + 10.0 * (g10 * y + g12 * x)) + 3.0 * g11 * polar + g13 * split,
    )


class Scratch(NamedTuple):
    """Room for LANES Gaussians."""

    bases: Float[np.ndarray, "15 lanes"]
    g_polynomials: Float[np.ndarray, "15 lanes"]
    coefficients: Float[np.ndarray, "45 lanes"]
    square: Float[np.ndarray, "lanes 16"]


@allocator
def new_scratch() -> Scratch:
    size = MAX_BASES * LANES
    return Scratch(aligned_zeros(size), aligned_zeros(size), aligned_zeros(3 * size), aligned_zeros(16 * LANES))


@inline
def _evaluate_bases(
    mean: Triple, eye: Float[np.ndarray, " 3"], bases: Float[np.ndarray, "15 lanes"]
) -> tuple[Triple, Vec]:
    """Fill `bases`. Returns the unit view direction and one over the distance, both 0 where there is none."""
    offset = mean[0] - eye[0], mean[1] - eye[1], mean[2] - eye[2]
    squared = dot(offset, offset)
    usable = (squared > 1e-30) & (squared < 1e30)
    inverse_distance = where(usable, 1.0 / sqrt(squared), 0.0)
    direction = only(usable, times(offset, inverse_distance))
    for k, polynomial in enumerate(_polynomials(*direction)):
        store(bases, k * LANES, polynomial * _SCALES[k])
    return direction, inverse_distance


@subroutine
def _take_rest(rest: Float[np.ndarray, "n bases*3"], row: int, scratch: Scratch) -> None:
    """Turn the coefficients of LANES Gaussians into vectors. Rows wider than degree 1's go 16 columns at a time."""
    width = rest.shape[1]
    if width == 9:
        for k, values in enumerate(columns9(rest, row)):
            store(scratch.coefficients, k * LANES, values)
        return
    for start in range(0, width, 16):
        first = min(start, width - 16)
        for lane in range(min(LANES, len(rest) - row)):
            store(scratch.square, 16 * lane, load16(rest, (row + lane) * width + first))
        for k, values in enumerate(columns16(scratch.square, 0)):
            store(scratch.coefficients, (first + k) * LANES, values)


@subroutine
def _put_rest(rest: Float[np.ndarray, "n bases*3"], row: int, scratch: Scratch) -> None:
    width, lanes = rest.shape[1], scratch.coefficients
    if width == 9:
        put(rest, row, _triple(lanes, 0) + _triple(lanes, 3) + _triple(lanes, 6))
        return
    for start in range(0, width, 16):
        first = min(start, width - 16)
        nine = _triple(lanes, first) + _triple(lanes, first + 3) + _triple(lanes, first + 6)
        six = _triple(lanes, first + 9) + _triple(lanes, first + 12)
        put(scratch.square, 0, nine + six + (load(lanes, (first + 15) * LANES),))
        for lane in range(min(LANES, len(rest) - row)):
            store(rest, (row + lane) * width + first, load16(scratch.square, 16 * lane))


@inline
def _triple(lanes: Float[np.ndarray, "45 lanes"], first: int) -> Triple:
    return load(lanes, first * LANES), load(lanes, (first + 1) * LANES), load(lanes, (first + 2) * LANES)


@inline
def shade(
    mean: Triple,
    eye: Float[np.ndarray, " 3"],
    base: Float[np.ndarray, "n 3"],
    rest: Float[np.ndarray, "n bases*3"],
    row: int,
    scratch: Scratch,
) -> Triple:
    """Return the colours of LANES Gaussians as seen from `eye`."""
    r, g, b = columns3(base, row)
    color = r * BASE_SCALE + 0.5, g * BASE_SCALE + 0.5, b * BASE_SCALE + 0.5
    if rest.shape[1] > 0:
        _evaluate_bases(mean, eye, scratch.bases)
        _take_rest(rest, row, scratch)
    for k in range(rest.shape[1] // 3):
        color = add(color, times(_triple(scratch.coefficients, 3 * k), load(scratch.bases, k * LANES)))
    return maximum(color[0], 0.0), maximum(color[1], 0.0), maximum(color[2], 0.0)


@inline
def shade_backward(
    mean: Triple,
    eye: Float[np.ndarray, " 3"],
    rest: Float[np.ndarray, "n bases*3"],
    row: int,
    color: Triple,
    g: Triple,
    g_base: Float[np.ndarray, "rows 3"],
    g_rest: Float[np.ndarray, "rows bases*3"],
    at: int,
    scratch: Scratch,
) -> Triple:
    """Write the coefficients' gradients from row `at` on, and return the mean's."""
    g = where(color[0] > 0.0, g[0], 0.0), where(color[1] > 0.0, g[1], 0.0), where(color[2] > 0.0, g[2], 0.0)
    put(g_base, at, (g[0] * BASE_SCALE, g[1] * BASE_SCALE, g[2] * BASE_SCALE))
    if not lane_bits(abs(g[0]) + abs(g[1]) + abs(g[2]) > 0.0):
        clear(g_rest[at : at + LANES])
        return g
    direction, inverse_distance = _evaluate_bases(mean, eye, scratch.bases)
    _take_rest(rest, row, scratch)
    for k in range(rest.shape[1] // 3):
        store(scratch.g_polynomials, k * LANES, dot(g, _triple(scratch.coefficients, 3 * k)) * _SCALES[k])
        for channel, g_coefficient in enumerate(times(g, load(scratch.bases, k * LANES))):
            store(scratch.coefficients, (3 * k + channel) * LANES, g_coefficient)
    _put_rest(g_rest, at, scratch)
    g_direction = _polynomials_gradient(direction[0], direction[1], direction[2], scratch.g_polynomials)
    tangent = add(g_direction, times(direction, -dot(g_direction, direction)))
    # Coefficients that are not finite must not reach the mean, even through a channel without a gradient.
    return only(abs(tangent[0] + tangent[1] + tangent[2]) < np.inf, times(tangent, inverse_distance))
