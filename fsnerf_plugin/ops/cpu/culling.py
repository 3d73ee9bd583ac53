"""Finds the runs of LANES Gaussians that may be in view. In spatial order, most runs are wholly in or wholly out."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import NEAR_PLANE
from fsnerf_plugin.ops.cpu.footprints import JACOBIAN_MARGIN, Lens, rotate
from fsnerf_plugin.ops.cpu.jit import array, kernel, share
from fsnerf_plugin.ops.cpu.simd import LANES, exp, lane_bits, maximum
from fsnerf_plugin.ops.cpu.tables import columns3
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count


@kernel
def _mark(
    means: Float[np.ndarray, "n 3"],
    log_scales: Float[np.ndarray, "n 3"],
    view: Float[np.ndarray, "4 4"],
    lens: Lens,
    marks: Bool[np.ndarray, " runs"],
    part: int,
    parts: int,
) -> int:
    """Mark each run in which a ball of three times a Gaussian's longest axis reaches the image. Return their count."""
    fx, fy, cx, cy, width, height, blur = lens
    slope_x = (abs(cx - width / 2) + (0.5 + JACOBIAN_MARGIN) * width) / fx
    slope_y = (abs(cy - height / 2) + (0.5 + JACOBIAN_MARGIN) * height) / fy
    # These bound the Jacobian's norm times depth, and what the blur and rounding add to a radius.
    stretch = 3.03 * max(abs(fx), abs(fy)) * math.sqrt(1 + slope_x**2 + slope_y**2)
    rim, count = 3 * math.sqrt(blur + 0.1) + 1.1, 0
    first, last = share(len(marks), part, parts)
    for run in range(first, last):
        x, y, z = rotate(view, columns3(means, run * LANES))
        x, y, z = x + view[0, 3], y + view[1, 3], z + view[2, 3]
        a, b, c = columns3(log_scales, run * LANES)
        reach = exp(maximum(maximum(a, b), c)) * stretch
        across = abs(x * fx + z * (cx - width / 2)) < reach + z * (width / 2 + rim)
        down = abs(y * fy + z * (cy - height / 2)) < reach + z * (height / 2 + rim)
        marks[run] = lane_bits((z >= NEAR_PLANE / 2) & across & down) != 0
        count += marks[run]
    return count


@kernel
def _list_rows(marks: Bool[np.ndarray, " runs"], rows: Int[np.ndarray, " rows"]) -> None:
    at = 0
    for run in range(len(marks)):
        if marks[run]:
            for lane in range(LANES):
                rows[np.uint64(at + lane)] = run * LANES + lane
            at += LANES


def rows_in_view(
    means: Float[Tensor, "n 3"], log_scales: Float[Tensor, "n 3"], viewmat: Float[Tensor, "4 4"], lens: Lens
) -> Int[Tensor, " rows"]:
    """Return, in order, every row of each run that has a Gaussian which may be drawn."""
    marks = np.empty(-(-len(means) // LANES), bool)
    runs = sum(run_parallel(_mark, thread_count(len(marks)), *map(array, (means, log_scales, viewmat)), lens, marks))
    rows = np.empty(runs * LANES, np.int64)
    _list_rows(marks, rows)
    return torch.from_numpy(rows[: np.searchsorted(rows, len(means))])
