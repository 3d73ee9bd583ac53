"""Draws a field in one kernel, from samples to sums, so that nothing between them leaves the cache.

A group of neighbouring rays advances together, which also makes their lookups fall on the same entries.
"""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import MIN_TRANSMITTANCE, Field, Samples, Sums, check_tables
from fsnerf_plugin.ops.cpu.decoding import activated, new_table
from fsnerf_plugin.ops.cpu.hashgrid import RUN, Run, encode_run, new_run
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel
from fsnerf_plugin.ops.cpu.matrices import HEAD_WIDTH, Layers, layers_of, run_layers
from fsnerf_plugin.ops.cpu.simd import LANES, claim, exp, load4, load8, maximum, minimum, store
from fsnerf_plugin.ops.cpu.tables import columns8, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

# A row of a wave is a sample: its ray's origin and direction, then its start and end.
_START, _END, _ROW_SIZE = 6, 7, 8
_SAMPLES_PER_PRODUCT = 64


@inline
def _locate(wave: Float[np.ndarray, "run 8"], count: int, run: Run) -> None:
    """Put the samples' midpoints into `run`, contracted into the unit cube."""
    for row in range(0, count, LANES):
        x, y, z, along_x, along_y, along_z, start, end = columns8(wave, row)
        t = (start + end) * 0.5
        x, y, z = x + along_x * t, y + along_y * t, z + along_z * t
        nearness = 1.0 / maximum(maximum(abs(x), abs(y)), maximum(abs(z), 1.0))
        scale = (1.0 - 0.5 * nearness) * nearness * 0.5
        for axis, value in enumerate((x, y, z)):
            store(run[0], axis * RUN + row, minimum(maximum(value * scale + 0.5, 0.0), 1.0))


@inline
def _shade(
    wave: Float[np.ndarray, "run 8"], count: int, raw: Float[np.ndarray, "run 8"], view_dependence: float
) -> None:
    """Turn each raw row into colour, depth and the sample's own transmittance. NaN becomes 0."""
    for row in range(0, count, LANES):
        _, _, _, x, y, z, start, end = columns8(wave, row)
        density, (red, green, blue) = activated(raw, row, (x, y, z), view_dependence)
        through = minimum(exp(maximum(density, 0.0) * (start - end)), 1.0)
        color = maximum(red, 0.0), maximum(green, 0.0), maximum(blue, 0.0)
        put(raw, row, (color[0], color[1], color[2], (start + end) * 0.5, through, through, through, through))


@kernel
def _draw(
    origins: Float[np.ndarray, "rays 3"],
    directions: Float[np.ndarray, "rays 3"],
    t_starts: Float[np.ndarray, " samples"],
    t_ends: Float[np.ndarray, " samples"],
    tables: Float[np.ndarray, "levels entries 4"],
    resolutions: Float[np.ndarray, " levels"],
    sums: Float[np.ndarray, "rays 4"],
    transmittances: Float[np.ndarray, " rays"],
    layers: Layers,
    view_dependence: float,
    offsets: Int[np.ndarray, " rays_plus_1"],
    cursors: Int[np.ndarray, " rays"],
    next_group: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    run, group, wave, raw = new_run(), new_table(RUN, _ROW_SIZE), new_table(RUN, _ROW_SIZE), new_table(RUN, HEAD_WIDTH)
    features, hidden = new_table(RUN, len(layers.hidden) - 1), new_table(_SAMPLES_PER_PRODUCT, len(layers.head) - 1)
    # The rays that go on, and the ray of each sample of a wave.
    going, rays = np.empty(RUN, np.uint64), np.empty(RUN, np.uint64)
    while True:
        first = claim(next_group) * RUN
        if first >= len(origins):
            return
        left = min(RUN, len(origins) - first)
        for k in range(left):
            going[k] = first + k
            for axis in range(3):
                group[k, axis], group[k, 3 + axis] = origins[first + k, axis], directions[first + k, axis]
        while left:
            count, stride, before, left = 0, RUN // left, left, 0
            for k in range(before):
                ray = going[k]
                end = (
                    min(cursors[ray] + stride, offsets[np.int64(ray) + 1])
                    if transmittances[ray] >= MIN_TRANSMITTANCE
                    else cursors[ray]
                )
                going[np.uint64(left)] = ray
                left += end > cursors[ray]
                for i in range(np.uint64(cursors[ray]), np.uint64(end)):
                    store(wave, count * _ROW_SIZE, load8(group, (np.int64(ray) - first) * _ROW_SIZE))
                    at, count = np.uint64(count), count + 1
                    rays[at], wave[at, _START], wave[at, _END] = ray, t_starts[i], t_ends[i]
                cursors[ray] = end
            _locate(wave, count, run)
            encode_run(tables, resolutions, features, np.int64(0), count, run)
            for start in range(0, count, _SAMPLES_PER_PRODUCT):
                run_layers(features[start:], layers, min(_SAMPLES_PER_PRODUCT, count - start), hidden, raw[start:])
            _shade(wave, count, raw, view_dependence)
            for row in range(count):
                transmittance, own = transmittances[rays[row]], np.int64(rays[row]) * 4
                transmittances[rays[row]] = after = transmittance * raw[row, 4]
                store(sums, own, load4(sums, own) + load4(raw, row * HEAD_WIDTH) * (transmittance - after))


@torch.no_grad()
def draw(origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples, field: Field) -> Sums:
    check_tables(field.tables, field.resolutions)
    sums, transmittances = empty(len(origins), 4).zero_(), empty(len(origins)).fill_(1)
    floats = (
        origins,
        directions,
        samples.t_starts,
        samples.t_ends,
        field.tables,
        field.resolutions,
        sums,
        transmittances,
    )
    offsets = array(samples.offsets, torch.int64)
    network = layers_of(*field[2:6]), float(field.view_dependence)
    progress = offsets, offsets[:-1].copy(), np.zeros(1, np.int64)
    run_parallel(_draw, thread_count(len(origins)), *map(array, floats), *network, *progress)
    return Sums(sums[:, :3], sums[:, 3], 1 - transmittances)
