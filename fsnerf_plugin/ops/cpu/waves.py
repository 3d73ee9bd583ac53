"""Takes a wave of samples through the field, from their rays to their colours, without leaving the cache."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.ops.cpu.decoding import activated, new_table
from fsnerf_plugin.ops.cpu.hashgrid import RUN, Run, encode_run, new_run
from fsnerf_plugin.ops.cpu.jit import allocator, inline, subroutine
from fsnerf_plugin.ops.cpu.matrices import HEAD_WIDTH, Layers, run_layers
from fsnerf_plugin.ops.cpu.simd import LANES, exp, maximum, minimum, store
from fsnerf_plugin.ops.cpu.tables import columns8, put

# A row of a wave is a sample: its ray's origin and direction, then its start and end.
START, ROW_SIZE = 6, 8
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


class Scratch(NamedTuple):
    """Room for a wave of samples on its way through the field."""

    wave: Float[np.ndarray, "run 8"]
    run: Run
    features: Float[np.ndarray, "run features"]
    hidden: Float[np.ndarray, "product width"]
    raw: Float[np.ndarray, "run 8"]


@allocator
def new_scratch(layers: Layers) -> Scratch:
    features, hidden = new_table(RUN, len(layers.hidden) - 1), new_table(_SAMPLES_PER_PRODUCT, len(layers.head) - 1)
    return Scratch(new_table(RUN, ROW_SIZE), new_run(), features, hidden, new_table(RUN, HEAD_WIDTH))


@subroutine
def evaluate(
    scratch: Scratch,
    count: int,
    tables: Float[np.ndarray, "levels entries 4"],
    resolutions: Float[np.ndarray, " levels"],
    layers: Layers,
    view_dependence: float,
) -> None:
    """Give each sample of the wave its features, and a `raw` row of colour, depth and its own transmittance."""
    wave, run, features, hidden, raw = scratch
    _locate(wave, count, run)
    encode_run(tables, resolutions, features, np.int64(0), count, run)
    for start in range(0, count, _SAMPLES_PER_PRODUCT):
        run_layers(features[start:], layers, min(_SAMPLES_PER_PRODUCT, count - start), hidden, raw[start:])
    _shade(wave, count, raw, view_dependence)
