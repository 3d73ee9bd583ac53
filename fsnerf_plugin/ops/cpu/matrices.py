"""Products of small matrices, for the field's two layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.cpu.jit import array, empty, subroutine
from fsnerf_plugin.ops.cpu.simd import LANES, load, load1, load8, maximum, store

# A product takes this many rows at a time, which keeps the multipliers busy.
ROWS = 8
# The head gives log density, colour and the direction from which a point looks brightest.
HEAD_WIDTH = 8


def _product(load_columns: Callable[..., Any], lanes: int) -> Callable[..., Any]:
    @subroutine
    def multiply(
        left: Float[np.ndarray, "_ _"],
        strides: tuple[int, int],
        right: Float[np.ndarray, "terms_or_more columns"],
        terms: int,
        rows: int,
        product: Float[np.ndarray, "rows_or_more columns"],
        floor: float,
    ) -> None:
        """Add left @ right to `product`, clamped below at `floor`. `strides` are `left`'s: across, then down."""
        columns, (across, down) = right.shape[1], strides
        for row in range(0, rows, ROWS):
            for column in range(0, columns, lanes):
                at = row * columns + column
                a, b = load_columns(product, at), load_columns(product, at + columns)
                c, d = load_columns(product, at + 2 * columns), load_columns(product, at + 3 * columns)
                e, f = load_columns(product, at + 4 * columns), load_columns(product, at + 5 * columns)
                g, h = load_columns(product, at + 6 * columns), load_columns(product, at + 7 * columns)
                for k in range(terms):
                    w, i = load_columns(right, k * columns + column), row * down + k * across
                    a, b = a + w * load1(left, i), b + w * load1(left, i + down)
                    c, d = c + w * load1(left, i + 2 * down), d + w * load1(left, i + 3 * down)
                    e, f = e + w * load1(left, i + 4 * down), f + w * load1(left, i + 5 * down)
                    g, h = g + w * load1(left, i + 6 * down), h + w * load1(left, i + 7 * down)
                for k, sums in enumerate((a, b, c, d, e, f, g, h)):
                    store(product, at + k * columns, maximum(floor, sums))

    return multiply


multiply, multiply_narrow = _product(load, LANES), _product(load8, 8)


class Layers(NamedTuple):
    """Inputs along rows, then a row of biases. Padded with zeros to whole vectors."""

    hidden: Float[np.ndarray, "features_plus_1 width"]
    head: Float[np.ndarray, "width_plus_1 8"]


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _padded(
    weight: Float[Tensor, "outs ins"], bias: Float[Tensor, " outs"], ins: int, outs: int
) -> Float[np.ndarray, "ins_plus_1 outs"]:
    layer = array(empty(ins + 1, outs).zero_())
    layer[: weight.shape[1], : len(bias)], layer[-1, : len(bias)] = array(weight).T, array(bias)
    return layer


def layers_of(
    hidden_weight: Float[Tensor, "width levels*4"],
    hidden_bias: Float[Tensor, " width"],
    head_weight: Float[Tensor, "7 width"],
    head_bias: Float[Tensor, " 7"],
) -> Layers:
    features, width = _rounded_up(hidden_weight.shape[1], ROWS), _rounded_up(len(hidden_bias), LANES)
    return Layers(
        _padded(hidden_weight, hidden_bias, features, width), _padded(head_weight, head_bias, width, HEAD_WIDTH)
    )


@subroutine
def run_layers(
    features: Float[np.ndarray, "run features"],
    layers: Layers,
    count: int,
    hidden: Float[np.ndarray, "run width"],
    raw: Float[np.ndarray, "run 8"],
) -> None:
    ins, width = features.shape[1], hidden.shape[1]
    for row in range((count + ROWS - 1) // ROWS * ROWS):
        store(raw, row * HEAD_WIDTH, load8(layers.head, width * HEAD_WIDTH))
        for column in range(0, width, LANES):
            store(hidden, row * width + column, load(layers.hidden, ins * width + column))
    multiply(features, (1, ins), layers.hidden, ins, count, hidden, np.float32(0))
    multiply_narrow(hidden, (1, width), layers.head, width, count, raw, np.float32(-np.inf))
