"""Which depths the other photos bear out."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from numpy import ndarray

from fsnerf_plugin.geometry.records import DepthMap
from fsnerf_plugin.ops.cpu.jit import inline, kernel

MAX_ROUND_TRIP_IN_PIXELS = 2.0
MAX_RELATIVE_DEPTH_ERROR = 0.05
MIN_PATCH_SHARE = 4e-4
# Neighbouring pixels that differ by more than this share of their depth lie on different surfaces.
DEPTH_EDGE = 0.03
# Between the shares that red, green and blue have of a colour, summed. It allows for a change of white balance.
MAX_HUE_ERROR = 0.15


def confirmed_by(candidates: Sequence[DepthMap], others: Sequence[DepthMap]) -> DepthMap:
    """Keep, at each pixel, the first of a photo's candidate depths that a map of another photo agrees with."""
    depths, confirmed = candidates[0].depths, np.zeros_like(candidates[0].confirmed)
    for candidate in candidates:
        agreed = _without_specks(_votes(candidate, others)[0] > 0, candidate.depths)
        depths, confirmed = np.where(agreed & ~confirmed, candidate.depths, depths), confirmed | agreed
    return DepthMap(candidates[0].view, depths, confirmed)


def uncontradicted(own: DepthMap, others: Sequence[DepthMap]) -> DepthMap:
    """Reject depths that as many photos see through as agree with, since two photos can agree on a wrong one."""
    agreeing, seeing_through = _votes(own, others)
    return DepthMap(
        own.view, own.depths, _without_specks(own.confirmed & (seeing_through < np.maximum(agreeing, 1)), own.depths)
    )


def _votes(own: DepthMap, others: Sequence[DepthMap]) -> Int[ndarray, "2 h w"]:
    votes, colors = np.zeros((2, *own.depths.shape), np.int32), cv2.blur(own.view.rgb, (3, 3))
    depths = np.where(own.confirmed, own.depths, 0).astype(np.float32)
    for other in others:
        there = other.view.projection @ np.linalg.inv(own.view.projection)
        theirs = np.where(other.confirmed, other.depths, 0).astype(np.float32), cv2.blur(other.view.rgb, (3, 3))
        _add_votes(depths, colors, *theirs, there, np.linalg.inv(there), MAX_ROUND_TRIP_IN_PIXELS, MAX_HUE_ERROR, votes)
    return votes


@kernel
def _add_votes(
    depths: Float[ndarray, "h w"],
    colors: UInt8[ndarray, "h w 3"],
    other_depths: Float[ndarray, "rows columns"],
    other_colors: UInt8[ndarray, "rows columns 3"],
    there: Float[ndarray, "4 4"],
    back: Float[ndarray, "4 4"],
    max_round_trip: float,
    max_hue_error: float,
    votes: Int[ndarray, "2 h w"],
) -> None:
    """Add a vote at each pixel whose depth the other map agrees with or sees through. A depth of 0 is none."""
    for row in range(depths.shape[0]):
        for column in range(depths.shape[1]):
            x, y, z = column + 0.5, row + 0.5, depths[row, column]
            if not z > 0:
                continue
            u, v, depth = _moved(there, x, y, z)
            if not (depth > 0 and 0 <= u < other_depths.shape[1] and 0 <= v < other_depths.shape[0]):
                continue
            found = other_depths[int(v), int(u)]
            if depth < (1 - 2 * MAX_RELATIVE_DEPTH_ERROR) * found:
                votes[1, row, column] += 1
            elif abs(found - depth) < MAX_RELATIVE_DEPTH_ERROR * depth:
                back_x, back_y, _ = _moved(back, u, v, found)
                if (back_x - x) ** 2 + (back_y - y) ** 2 < max_round_trip**2:
                    votes[0, row, column] += (
                        _hue_error(colors[row, column], other_colors[int(v), int(u)]) < max_hue_error
                    )


@inline
def _moved(matrix: Float[ndarray, "4 4"], x: float, y: float, z: float) -> tuple[float, float, float]:
    u = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]) * z + matrix[0, 3]
    v = (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]) * z + matrix[1, 3]
    depth = (matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2]) * z + matrix[2, 3]
    return u / depth, v / depth, depth


@inline
def _hue_error(first: UInt8[ndarray, " 3"], second: UInt8[ndarray, " 3"]) -> float:
    """Measure the difference in hue, with some grey added to both colours, since the hue of dark pixels is noise."""
    first_sum, second_sum = 60.0 + first[0] + first[1] + first[2], 60.0 + second[0] + second[1] + second[2]
    error = 0.0
    for channel in range(3):
        error += abs((20.0 + first[channel]) / first_sum - (20.0 + second[channel]) / second_sum)
    return error


def _without_specks(confirmed: Bool[ndarray, "h w"], depths: Float[ndarray, "h w"]) -> Bool[ndarray, "h w"]:
    """Drop small islands of agreement, which are mostly chance. Cells between the pixels stand for their links."""
    cells = np.zeros((2 * len(depths), 2 * depths.shape[1]), np.uint8)
    cells[::2, ::2] = confirmed
    cells[1:-1:2, ::2] = np.abs(np.diff(depths, axis=0)) < DEPTH_EDGE * depths[1:]
    cells[::2, 1:-1:2] = np.abs(np.diff(depths, axis=1)) < DEPTH_EDGE * depths[:, 1:]
    labels = cv2.connectedComponents(cells, connectivity=4)[1][::2, ::2]
    return confirmed & (np.bincount(labels.ravel())[labels] >= MIN_PATCH_SHARE * confirmed.size)
