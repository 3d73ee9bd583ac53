"""Semi-global aggregation (Hirschmueller 2008): matching costs summed along eight paths, with a price on jumps."""

import numpy as np
from jaxtyping import Float, UInt8, UInt16
from numpy import ndarray

from fsnerf_plugin.ops.cpu.jit import kernel

# In the units of the costs, whose cap is 255.
STEP_PENALTY = 38
JUMP_PENALTY = 765
# A difference in brightness that halves the price of a jump.
EDGE_CONTRAST = 0.04

_DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]


def aggregate(costs: UInt8[ndarray, "h w planes"], grey: Float[ndarray, "h w"]) -> UInt16[ndarray, "h w planes"]:
    totals = np.zeros(costs.shape, np.uint16)
    # Two rows of path costs, with a plane at either end that is never the cheapest.
    paths = np.full((2, costs.shape[1], costs.shape[2] + 2), 10_000, np.int16)
    for down, right in _DIRECTIONS:
        _add_paths(costs, grey, down, right, STEP_PENALTY, JUMP_PENALTY, EDGE_CONTRAST, paths, totals)
    return totals


@kernel
def _add_paths(
    costs: UInt8[ndarray, "h w planes"],
    grey: Float[ndarray, "h w"],
    down: int,
    right: int,
    step_penalty: int,
    jump_penalty: int,
    edge_contrast: float,
    paths: UInt16[ndarray, "2 w planes_plus_2"],
    totals: UInt16[ndarray, "h w planes"],
) -> None:
    height, width, planes = costs.shape
    step = np.int16(step_penalty)
    for row in range(height):
        y = height - 1 - row if down < 0 else row
        for column in range(width):
            x = width - 1 - column if right < 0 else column
            cost, path, total = costs[y, x], paths[y & 1, x], totals[y, x]
            if 0 <= y - down < height and 0 <= x - right < width:
                before = paths[(y - down) & 1, x - right]
                least = before[1]
                for plane in range(planes):
                    least = min(least, before[plane + 1])
                contrast = abs(grey[y, x] - grey[y - down, x - right])
                jump = np.int16(least + max(step_penalty, jump_penalty / (1 + contrast / edge_contrast)))
                for plane in range(planes):
                    beside = np.int16(min(before[plane], before[plane + 2]) + step)
                    path[plane + 1] = cost[plane] + min(before[plane + 1], beside, jump) - least
            else:
                for plane in range(planes):
                    path[plane + 1] = cost[plane]
            for plane in range(planes):
                total[plane] += path[plane + 1]
