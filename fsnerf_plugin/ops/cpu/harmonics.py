"""View-dependent colour from real spherical harmonics up to degree 3: max(0, 0.5 + sum of basis * coefficient)."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import LANES, Vec, clear, lane_bits, load, maximum, sqrt, store, where
from fsnerf_plugin.ops.cpu.tables import columns3, columns9, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count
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


@inline
def _evaluate_bases(
    means: Float[np.ndarray, "n 3"], row: int, eye: Float[np.ndarray, " 3"], bases: Float[np.ndarray, "15 lanes"]
) -> tuple[Triple, Vec]:
    """Fill `bases`. Returns the unit view direction and one over the distance, both 0 where there is none."""
    x, y, z = columns3(means, row)
    offset = x - eye[0], y - eye[1], z - eye[2]
    squared = dot(offset, offset)
    usable = (squared > 1e-30) & (squared < 1e30)
    inverse_distance = where(usable, 1.0 / sqrt(squared), 0.0)
    direction = only(usable, times(offset, inverse_distance))
    for k, polynomial in enumerate(_polynomials(*direction)):
        store(bases, k * LANES, polynomial * _SCALES[k])
    return direction, inverse_distance


@inline
def _take_rest(rest: Float[np.ndarray, "n bases*3"], row: int, lanes: Float[np.ndarray, "45 lanes"]) -> None:
    """Copy the coefficients of LANES Gaussians into `lanes`. Degree 1 is the default, and has a fast path."""
    if rest.shape[1] == 9:
        for k, values in enumerate(columns9(rest, row)):
            store(lanes, k * LANES, values)
    else:
        for lane in range(min(LANES, len(rest) - row)):
            for k in range(rest.shape[1]):
                lanes[k, lane] = rest[np.uint64(row + lane), k]


@inline
def _put_rest(rest: Float[np.ndarray, "n bases*3"], row: int, lanes: Float[np.ndarray, "45 lanes"]) -> None:
    if rest.shape[1] == 9:
        put(rest, row, _basis(lanes, 0) + _basis(lanes, 1) + _basis(lanes, 2))
    else:
        for lane in range(min(LANES, len(rest) - row)):
            for k in range(rest.shape[1]):
                rest[np.uint64(row + lane), k] = lanes[k, lane]


@inline
def _basis(lanes: Float[np.ndarray, "45 lanes"], k: int) -> Triple:
    return load(lanes, 3 * k * LANES), load(lanes, (3 * k + 1) * LANES), load(lanes, (3 * k + 2) * LANES)


@kernel
def _shade(
    means: Float[np.ndarray, "n 3"],
    eye: Float[np.ndarray, " 3"],
    base: Float[np.ndarray, "n 3"],
    rest: Float[np.ndarray, "n bases*3"],
    colors: Float[np.ndarray, "n 3"],
    part: int,
    parts: int,
) -> None:
    bases, lanes = np.empty((MAX_BASES, LANES), np.float32), np.zeros((3 * MAX_BASES, LANES), np.float32)
    first, last = share((len(means) + LANES - 1) // LANES, part, parts)
    for row in range(first * LANES, last * LANES, LANES):
        r, g, b = columns3(base, row)
        color = r * BASE_SCALE + 0.5, g * BASE_SCALE + 0.5, b * BASE_SCALE + 0.5
        if rest.shape[1] > 0:
            _evaluate_bases(means, row, eye, bases)
            _take_rest(rest, row, lanes)
        for k in range(rest.shape[1] // 3):
            color = add(color, times(_basis(lanes, k), load(bases, k * LANES)))
        put(colors, row, (maximum(color[0], 0.0), maximum(color[1], 0.0), maximum(color[2], 0.0)))


@kernel
def _shade_backward(
    means: Float[np.ndarray, "n 3"],
    eye: Float[np.ndarray, " 3"],
    rest: Float[np.ndarray, "n bases*3"],
    colors: Float[np.ndarray, "n 3"],
    g_colors: Float[np.ndarray, "n 3"],
    g_means: Float[np.ndarray, "n 3"],
    g_base: Float[np.ndarray, "n 3"],
    g_rest: Float[np.ndarray, "n bases*3"],
    part: int,
    parts: int,
) -> None:
    bases, g_polynomials = np.empty((MAX_BASES, LANES), np.float32), np.zeros((MAX_BASES, LANES), np.float32)
    lanes = np.zeros((3 * MAX_BASES, LANES), np.float32)
    first, last = share((len(means) + LANES - 1) // LANES, part, parts)
    for row in range(first * LANES, last * LANES, LANES):
        color, g = columns3(colors, row), columns3(g_colors, row)
        g = where(color[0] > 0.0, g[0], 0.0), where(color[1] > 0.0, g[1], 0.0), where(color[2] > 0.0, g[2], 0.0)
        put(g_base, row, (g[0] * BASE_SCALE, g[1] * BASE_SCALE, g[2] * BASE_SCALE))
        if not lane_bits(abs(g[0]) + abs(g[1]) + abs(g[2]) > 0.0):
            put(g_means, row, g)
            clear(g_rest[row : row + LANES])
            continue
        direction, inverse_distance = _evaluate_bases(means, row, eye, bases)
        _take_rest(rest, row, lanes)
        for k in range(rest.shape[1] // 3):
            store(g_polynomials, k * LANES, dot(g, _basis(lanes, k)) * _SCALES[k])
            for channel, g_coefficient in enumerate(times(g, load(bases, k * LANES))):
                store(lanes, (3 * k + channel) * LANES, g_coefficient)
        _put_rest(g_rest, row, lanes)
        g_direction = _polynomials_gradient(direction[0], direction[1], direction[2], g_polynomials)
        tangent = add(g_direction, times(direction, -dot(g_direction, direction)))
        # Coefficients that are not finite must not reach the mean, even through a channel without a gradient.
        finite = abs(tangent[0] + tangent[1] + tangent[2]) < np.inf
        put(g_means, row, only(finite, times(tangent, inverse_distance)))


class Shade(torch.autograd.Function):
    """The Gaussians' colours as seen from `eye`. Differentiable in every input."""

    @staticmethod
    def forward(
        ctx: Any,
        means: Float[Tensor, "n 3"],
        eye: Float[Tensor, " 3"],
        base: Float[Tensor, "n 3"],
        rest: Float[Tensor, "n bases 3"],
    ) -> Float[Tensor, "n 3"]:
        if rest.shape[1] > MAX_BASES:
            raise ValueError(f"spherical harmonics go up to degree 3, which is {MAX_BASES} bases; got {rest.shape[1]}")
        colors = empty(len(means), 3)
        run_parallel(_shade, thread_count(len(means)), *map(array, (means, eye, base, rest.flatten(1), colors)))
        ctx.save_for_backward(means, eye, rest, colors)
        return colors

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_colors: Float[Tensor, "n 3"]) -> tuple[Tensor | None, ...]:
        means, eye, rest, colors = ctx.saved_tensors
        g_means, g_base, g_rest = empty(*means.shape), empty(*means.shape), empty(*rest.shape)
        tensors = means, eye, rest.flatten(1), colors, g_colors, g_means, g_base, g_rest.flatten(1)
        run_parallel(_shade_backward, thread_count(len(means)), *map(array, tensors))
        return g_means, -g_means.sum(0) if ctx.needs_input_grad[1] else None, g_base, g_rest
