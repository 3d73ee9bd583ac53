"""Draws a field in one kernel, from samples to sums, so that nothing between them leaves the cache.

A group of neighbouring rays advances together, which also makes their lookups fall on the same entries.
"""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import MAX_LOG_DENSITY, MIN_LIGHT, Field, Samples, Sums, check_tables
from fsnerf_plugin.ops.cpu.hashgrid import RUN, encode_run, new_run
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, subroutine
from fsnerf_plugin.ops.cpu.marching import contracted
from fsnerf_plugin.ops.cpu.simd import LANE_INDEX, LANES, claim, exp2, load, maximum, minimum, store, where
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

_LOG2_E = 1 / math.log(2)
# The head gives log density, colour and sheen, in one vector. In a ray's sums, depth takes the place of the first.
_COLOR, _SHEEN = 1, 4


@subroutine
def _apply_layer(
    inputs: Float[np.ndarray, "run ins"],
    layer: Float[np.ndarray, "ins_plus_1 outs"],
    floor: float,
    count: int,
    outputs: Float[np.ndarray, "run outs"],
) -> None:
    """Eight samples at a time, which keeps the multipliers busy. The last row of a layer is its bias."""
    ins, outs = inputs.shape[1], layer.shape[1]
    for start in range(0, count, 8):
        rows = inputs[start : start + 8]
        for column in range(0, outs, LANES):
            a = b = c = d = e = f = g = h = load(layer, ins * outs + column)
            for k in range(ins):
                w = load(layer, k * outs + column)
                a, b, c, d = a + w * rows[0, k], b + w * rows[1, k], c + w * rows[2, k], d + w * rows[3, k]
                e, f, g, h = e + w * rows[4, k], f + w * rows[5, k], g + w * rows[6, k], h + w * rows[7, k]
            for row, sums in enumerate((a, b, c, d, e, f, g, h)):
                store(outputs, (start + row) * outs + column, maximum(sums, floor))


@inline
def _activate(raw: Float[np.ndarray, "run lanes"], row: int, brightening: float, length: float) -> None:
    """The colour, after the share of light that the sample lets through."""
    values, is_density = load(raw, row * LANES), load(LANE_INDEX, 0) < _COLOR
    powers = where(is_density, minimum(values, MAX_LOG_DENSITY), -(values + brightening))
    values = exp2(minimum(maximum(powers * _LOG2_E, -60.0), 60.0))
    let_through = minimum(exp2(minimum(maximum(values * length * -_LOG2_E, -60.0), 0.0)), 1.0)
    store(raw, row * LANES, where(is_density, let_through, 1.0 / (1.0 + values)))


@kernel
def _draw(
    origins: Float[np.ndarray, "rays 3"],
    directions: Float[np.ndarray, "rays 3"],
    t_starts: Float[np.ndarray, " samples"],
    t_ends: Float[np.ndarray, " samples"],
    tables: Float[np.ndarray, "levels entries 4"],
    resolutions: Float[np.ndarray, " levels"],
    hidden_layer: Float[np.ndarray, "levels*4+1 width"],
    head_layer: Float[np.ndarray, "width+1 lanes"],
    sums: Float[np.ndarray, "rays lanes"],
    lights: Float[np.ndarray, " rays"],
    offsets: Int[np.ndarray, " rays_plus_1"],
    cursors: Int[np.ndarray, " rays"],
    next_group: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    run, points, raw = new_run(), np.zeros((RUN, 3), np.float32), np.zeros((RUN, LANES), np.float32)
    features = np.zeros((RUN, len(hidden_layer) - 1), np.float32)
    hidden = np.zeros((RUN, len(head_layer) - 1), np.float32)
    # The rays that go on; and, for each sample of a wave, its ray, midpoint and length.
    going, rays = np.empty(RUN, np.int64), np.empty(RUN, np.uint64)
    midpoints, lengths = np.empty(RUN, np.float32), np.empty(RUN, np.float32)
    while True:
        first = claim(next_group) * RUN
        if first >= len(origins):
            return
        left = min(RUN, len(origins) - first)
        for k in range(left):
            going[k] = first + k
        while left:
            count, stride, before, left = 0, RUN // left, left, 0
            for k in range(before):
                ray = going[k]
                end = min(cursors[ray] + stride, offsets[ray + 1]) if lights[ray] >= MIN_LIGHT else cursors[ray]
                going[left] = ray
                left += end > cursors[ray]
                for i in range(np.uint64(cursors[ray]), np.uint64(end)):
                    at, t = np.uint64(count), (t_starts[i] + t_ends[i]) * np.float32(0.5)
                    rays[at], midpoints[at], lengths[at] = ray, t, t_ends[i] - t_starts[i]
                    points[at, 0], points[at, 1], points[at, 2] = contracted(origins, directions, np.uint64(ray), t)
                    count += 1
                cursors[ray] = end
            encode_run(points, tables, resolutions, features, np.int64(0), count, run)
            _apply_layer(features, hidden_layer, np.float32(0), count, hidden)
            _apply_layer(hidden, head_layer, np.float32(-np.inf), count, raw)
            for row in range(count):
                brightening = np.float32(0)
                for axis in range(3):
                    brightening += raw[row, _SHEEN + axis] * directions[rays[row], axis]
                _activate(raw, row, brightening, lengths[row])
            for row in range(count):
                light, values = lights[rays[row]], load(raw, row * LANES)
                lights[rays[row]] = light * raw[row, 0]
                values = where(load(LANE_INDEX, 0) < _COLOR, midpoints[row], values) * (light - light * raw[row, 0])
                store(sums, np.int64(rays[row]) * LANES, load(sums, np.int64(rays[row]) * LANES) + values)


def _as_layer(
    weight: Float[Tensor, "outs ins"], bias: Float[Tensor, " outs"], ins: int
) -> Float[Tensor, "rows columns"]:
    """Padded with zeros to `ins` inputs and whole vectors of outputs."""
    layer = empty(ins + 1, -(-len(bias) // LANES) * LANES).zero_()
    layer[: weight.shape[1], : len(bias)], layer[-1, : len(bias)] = weight.T, bias
    return layer


@torch.no_grad()
def draw(origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples, field: Field) -> Sums:
    check_tables(field.tables, field.resolutions)
    hidden = _as_layer(field.hidden_weight, field.hidden_bias, field.tables[:, 0].numel())
    head = _as_layer(field.head_weight, field.head_bias, hidden.shape[1])
    head[:, _SHEEN:] *= field.view_dependence
    sums, lights = empty(len(origins), LANES).zero_(), empty(len(origins)).fill_(1)
    floats = origins, directions, samples.t_starts, samples.t_ends, field.tables, field.resolutions, hidden, head
    offsets = array(samples.offsets, torch.int64)
    progress = offsets, offsets[:-1].copy(), np.zeros(1, np.int64)
    run_parallel(_draw, thread_count(len(origins)), *map(array, (*floats, sums, lights)), *progress)
    return Sums(sums[:, _COLOR:_SHEEN], sums[:, 0], 1 - lights)
