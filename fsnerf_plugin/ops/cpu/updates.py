"""Twins of the functions that change the rows which a step has drawn. Their plain torch says what they compute.

Rows rise. Where LANES of them follow each other, as the rasteriser's do, they go as vectors.
"""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops.cpu.jit import array, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import LANES, exp, lane_bits, log2, minimum, sqrt, where
from fsnerf_plugin.ops.cpu.tables import column, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count


@inline
def _stretch_end(rows: Int[np.ndarray, " rows"], at: int, last: int) -> int:
    """Return where the rows from `at` on stop following each other."""
    end = at + 1
    while end + LANES <= last and rows[end + LANES - 1] - rows[at] == end + LANES - 1 - at:
        end += LANES
    while end < last and rows[end] - rows[at] == end - at:
        end += 1
    return end


@kernel
def _lazy_adam(
    values: Float[np.ndarray, " floats"],
    firsts: Float[np.ndarray, " floats"],
    seconds: Float[np.ndarray, " floats"],
    gradients: Float[np.ndarray, " found"],
    rows: Int[np.ndarray, " rows"],
    settings: tuple[float, float, float, float, float],
    part: int,
    parts: int,
) -> None:
    (rate, beta1, beta2, eps, kept), width = settings, len(gradients) // len(rows)
    at, last = share(len(rows), part, parts)
    while at < last:
        end = _stretch_end(rows, at, last)
        # Cut to the stretch, the arrays drop the lanes past its end, which may be another thread's.
        start, stop = rows[at] * width, (rows[at] + end - at) * width
        value, first, second = values[start:stop], firsts[start:stop], seconds[start:stop]
        gradient, at = gradients[at * width : end * width], end
        for k in range(0, len(value), LANES):
            g = column(gradient, k)
            idle = g == 0.0
            if lane_bits(~idle):
                m, v, p = column(first, k), column(second, k), column(value, k)
                m, v = where(idle, m, m * beta1 + g * (1 - beta1)), where(idle, v, v * beta2 + g * g * (1 - beta2))
                put(first, k, m)
                put(second, k, v)
                put(value, k, where(idle, p, p * kept - m * rate / (sqrt(v) + eps)))


def lazy_adam(
    parameter: Float[Tensor, "n ..."],
    gradient: Float[Tensor, "n ..."],
    first: Float[Tensor, "n ..."],
    second: Float[Tensor, "n ..."],
    settings: tuple[float, float, float, float, float],
) -> None:
    found = array(gradient._values() if gradient.is_sparse else gradient).reshape(-1)
    rows = gradient._indices()[0].numpy() if gradient.is_sparse else np.arange(len(parameter), dtype=np.int64)
    if len(found):
        changed = (tensor.detach().view(-1).numpy() for tensor in (parameter, first, second))
        run_parallel(_lazy_adam, thread_count(len(rows) // LANES), *changed, found, rows, settings)


@kernel
def _lower_odds(
    logits: Float[np.ndarray, " n"],
    rows: Int[np.ndarray, " rows"],
    radii: Float[np.ndarray, " rows"],
    rate: float,
    part: int,
    parts: int,
) -> None:
    at, last = share(len(rows), part, parts)
    while at < last:
        end = _stretch_end(rows, at, last)
        own = logits[rows[at] : rows[at] + end - at]
        for k in range(0, len(own), LANES):
            logit = column(own, k)
            step = log2(1.0 + (exp(minimum(logit, 20.0)) + 1.0) * rate) * math.log(2)
            put(own, k, where(column(radii, at + k) > 0.0, logit - step, logit))
        at = end


def lower_odds(
    logits: Float[Tensor, "n 1"], rows: Int[Tensor, " rows"], radii: Int[Tensor, " rows"], rate: float
) -> None:
    arguments = logits.detach().view(-1).numpy(), array(rows, torch.int64), array(radii), rate
    run_parallel(_lower_odds, thread_count(len(rows) // LANES), *arguments)


@kernel
def _add_view(
    sums: Float[np.ndarray, "n 7"],
    rows: Int[np.ndarray, " rows"],
    gradients: Float[np.ndarray, "rows 2"],
    centres: Float[np.ndarray, "rows 2"],
    radii: Int[np.ndarray, " rows"],
    photo: Float[np.ndarray, "h w 3"],
    usable: Bool[np.ndarray, "#h #w 1"],
    part: int,
    parts: int,
) -> None:
    (height, width, _), (first, last) = photo.shape, share(len(rows), part, parts)
    half_width = np.float32(max(height, width) / 2)
    for i in range(np.uint64(first), np.uint64(last)):
        if radii[i] > 0:
            row, norm = np.uint64(rows[i]), np.sqrt(gradients[i, 0] ** 2 + gradients[i, 1] ** 2)
            x, y = min(max(int(centres[i, 0]), 0), width - 1), min(max(int(centres[i, 1]), 0), height - 1)
            influence = norm * np.float32(radii[i])
            weight = influence * usable[np.uint64(min(y, len(usable) - 1)), np.uint64(min(x, usable.shape[1] - 1)), 0]
            sums[row, 0] += norm * half_width
            sums[row, 1] += 1
            sums[row, 2] = max(sums[row, 2], influence)
            for k in range(3):
                sums[row, 3 + k] += weight * photo[np.uint64(y), np.uint64(x), k]
            sums[row, 6] += weight


def add_view(
    sums: Float[Tensor, "n 7"],
    rows: Int[Tensor, " rows"],
    gradients: Float[Tensor, "rows 2"],
    centres: Float[Tensor, "rows 2"],
    radii: Int[Tensor, " rows"],
    photo: Float[Tensor, "h w 3"],
    usable: Bool[Tensor, "#h #w 1"],
) -> None:
    screen = array(rows, torch.int64), array(gradients), array(centres), array(radii, torch.int32)
    images = array(photo), array(usable, torch.bool)
    run_parallel(_add_view, thread_count(len(rows) // LANES), sums.numpy(), *screen, *images)
