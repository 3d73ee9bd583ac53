"""From hashed features to density and colour, and back, a run of samples at a time so that it stays in the cache."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import FEATURES_PER_LEVEL, MAX_LOG_DENSITY, Field
from fsnerf_plugin.ops.cpu.jit import allocator, array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.matrices import HEAD_WIDTH, Layers, layers_of, multiply, multiply_narrow, run_layers
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    aligned_zeros,
    clear,
    exp,
    full,
    load,
    load4,
    load8,
    minimum,
    store,
    where,
)
from fsnerf_plugin.ops.cpu.tables import column, columns3, columns8, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count
from fsnerf_plugin.ops.cpu.triples import Triple, dot, times

_RUN = 64
Table = Float[np.ndarray, "rows columns"]


@allocator
def new_table(rows: int, columns: int) -> Table:
    return aligned_zeros(rows * columns).reshape(rows, columns)


@inline
def copy_rows(source: Table, target: Table, count: int, columns: int) -> None:
    for row in range(count):
        for at in range(0, columns, FEATURES_PER_LEVEL):
            store(target, row * target.shape[1] + at, load4(source, row * source.shape[1] + at))


@inline
def activated(raw: Table, row: int, direction: Triple, view_dependence: float) -> tuple[Vec, Triple]:
    """Return the density and colour of LANES samples."""
    log_density, red, green, blue, x, y, z, _ = columns8(raw, row)
    shade = dot((x, y, z), direction) * -view_dependence
    color = 1.0 / (1.0 + exp(shade - red)), 1.0 / (1.0 + exp(shade - green)), 1.0 / (1.0 + exp(shade - blue))
    return exp(minimum(MAX_LOG_DENSITY, log_density)), color


@kernel
def _decode(
    features: Float[np.ndarray, "n levels*4"],
    directions: Float[np.ndarray, "n 3"],
    layers: Layers,
    view_dependence: float,
    densities: Float[np.ndarray, " n"],
    colors: Float[np.ndarray, "n 3"],
    part: int,
    parts: int,
) -> None:
    inputs, hidden = new_table(_RUN, len(layers.hidden) - 1), new_table(_RUN, len(layers.head) - 1)
    raw, (first, last) = new_table(_RUN, HEAD_WIDTH), share((len(features) + _RUN - 1) // _RUN, part, parts)
    for start in range(first * _RUN, last * _RUN, _RUN):
        count = min(_RUN, len(features) - start)
        copy_rows(features[start:], inputs, count, features.shape[1])
        run_layers(inputs, layers, count, hidden, raw)
        for row in range(0, count, LANES):
            density, color = activated(raw, row, columns3(directions, start + row), view_dependence)
            put(densities, start + row, density)
            put(colors, start + row, color)


@kernel
def _decode_backward(
    features: Float[np.ndarray, "n levels*4"],
    directions: Float[np.ndarray, "n 3"],
    layers: Layers,
    transposed: Layers,
    view_dependence: float,
    g_densities: Float[np.ndarray, " n"],
    g_colors: Float[np.ndarray, "n 3"],
    g_features: Float[np.ndarray, "n levels*4"],
    g_directions: Float[np.ndarray, "n 3"],
    part: int,
    parts: int,
) -> tuple[Table, Table, Table]:
    """Return this part's gradients of the hidden layer with its biases, the head's weights and the head's biases."""
    ins, width, unbounded = len(layers.hidden) - 1, len(layers.head) - 1, np.float32(-np.inf)
    inputs, hidden, raw = new_table(_RUN, ins), new_table(_RUN, width), new_table(_RUN, HEAD_WIDTH)
    g_inputs, g_hidden = new_table(_RUN, ins), new_table(_RUN, width)
    g_layer, g_head, g_head_bias = new_table(ins + 1, width), new_table(HEAD_WIDTH, width), new_table(1, HEAD_WIDTH)
    first, last = share((len(features) + _RUN - 1) // _RUN, part, parts)
    for start in range(first * _RUN, last * _RUN, _RUN):
        count = min(_RUN, len(features) - start)
        copy_rows(features[start:], inputs, count, features.shape[1])
        run_layers(inputs, layers, count, hidden, raw)
        # The head's outputs give way to their gradients.
        for row in range(0, count, LANES):
            direction, outputs = columns3(directions, start + row), columns8(raw, row)
            density, (red, green, blue) = activated(raw, row, direction, view_dependence)
            g_red, g_green, g_blue = columns3(g_colors, start + row)
            g_red, g_green, g_blue = (
                g_red * red * (1.0 - red),
                g_green * green * (1.0 - green),
                g_blue * blue * (1.0 - blue),
            )
            g_log = where(outputs[0] > MAX_LOG_DENSITY, 0.0, column(g_densities, start + row) * density)
            g_shine = (g_red + g_green + g_blue) * view_dependence
            g_x, g_y, g_z = times(direction, g_shine)
            put(g_directions, start + row, times((outputs[4], outputs[5], outputs[6]), g_shine))
            put(raw, row, (g_log, g_red, g_green, g_blue, g_x, g_y, g_z, full(0.0)))
        clear(g_hidden)
        clear(g_inputs)
        multiply(raw, (1, HEAD_WIDTH), transposed.head, HEAD_WIDTH, count, g_hidden, unbounded)
        for row in range(count):
            store(g_head_bias, 0, load8(g_head_bias, 0) + load8(raw, row * HEAD_WIDTH))
            for at in range(0, width, LANES):
                g_unit = where(load(hidden, row * width + at) > 0.0, load(g_hidden, row * width + at), 0.0)
                store(g_hidden, row * width + at, g_unit)
                store(g_layer, ins * width + at, load(g_layer, ins * width + at) + g_unit)
        multiply(raw, (HEAD_WIDTH, 1), hidden, count, HEAD_WIDTH, g_head, unbounded)
        multiply(inputs, (ins, 1), g_hidden, count, ins, g_layer, unbounded)
        multiply_narrow(g_hidden, (1, width), transposed.hidden, width, count, g_inputs, unbounded)
        copy_rows(g_inputs, g_features[start:], count, features.shape[1])
    return g_layer, g_head, g_head_bias


class Decode(torch.autograd.Function):
    """Gives densities and colours. Differentiable in the features, the directions and both layers."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Float[Tensor, "n levels*4"],
        directions: Float[Tensor, "n 3"],
        hidden_weight: Float[Tensor, "width levels*4"],
        hidden_bias: Float[Tensor, " width"],
        head_weight: Float[Tensor, "7 width"],
        head_bias: Float[Tensor, " 7"],
        view_dependence: float,
    ) -> tuple[Tensor, ...]:
        ctx.layers, ctx.view_dependence = layers_of(hidden_weight, hidden_bias, head_weight, head_bias), view_dependence
        results, inputs = (empty(len(features)), empty(len(features), 3)), map(array, (features, directions))
        run_parallel(_decode, thread_count(len(features)), *inputs, ctx.layers, view_dependence, *map(array, results))
        ctx.save_for_backward(features, directions, head_weight)
        return results

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, g_densities: Float[Tensor, " n"], g_colors: Float[Tensor, "n 3"]
    ) -> tuple[Tensor | None, ...]:
        features, directions, head_weight = ctx.saved_tensors
        (outs, width), ins = head_weight.shape, features.shape[1]
        gradients = empty(*features.shape), empty(*directions.shape)
        transposed = Layers(*(layer[:-1].T.copy() for layer in ctx.layers))
        inputs = array(features), array(directions), ctx.layers, transposed, ctx.view_dependence
        outputs = map(array, (g_densities, g_colors, *gradients))
        by_part = run_parallel(_decode_backward, thread_count(len(features)), *inputs, *outputs)
        g_layer, g_head, g_head_bias = (torch.from_numpy(np.sum(parts, axis=0)) for parts in zip(*by_part))
        g_layers = g_layer[:ins, :width].T, g_layer[-1, :width], g_head[:outs, :width], g_head_bias[0, :outs]
        return *gradients, *g_layers, None


def decode(
    features: Float[Tensor, "n levels*4"], directions: Float[Tensor, "n 3"], field: Field
) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
    shapes = (len(directions), field.hidden_weight.shape[1]), (len(features), 3)
    if (features.shape, directions.shape) != shapes or features.shape[1] % FEATURES_PER_LEVEL:
        raise ValueError(f"the field cannot decode features {features.shape} with directions {directions.shape}")
    return Decode.apply(features, directions, *field[2:6], float(field.view_dependence))
