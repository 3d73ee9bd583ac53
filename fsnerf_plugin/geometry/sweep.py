"""Plane-sweep stereo: the depth of one photo from a few others."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8, UInt16
from numpy import ndarray

from fsnerf_plugin.geometry.aggregation import aggregate
from fsnerf_plugin.geometry.matching import (
    NOISE_VARIANCE,
    Grey,
    Sources,
    brightness_at,
    grey_of,
    in_frame,
    land,
    packed,
    window_moments,
)
from fsnerf_plugin.geometry.planning import DepthRange
from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.ops.cpu.jit import inline, kernel
from fsnerf_plugin.ops.cpu.simd import LANES, Vec, full, load, maximum, minimum, sqrt, store, where

PLANES = 128
# The correlation of two blank windows: more than that of a blank one with a textured one.
BLANK_SIMILARITY = 0.7
COST_WHEN_UNSEEN = 0.6
# Blank pixels are trusted only this near to texture, as a share of the photo's longer side.
TEXTURE_REACH = 0.03


def sweep(view: View, sources: Sequence[View], depths: DepthRange) -> tuple[Grey, Bool[ndarray, "h w"]]:
    """Return camera z at each pixel, and whether the photos constrain it."""
    inverse_depths = np.linspace(1 / depths[1], 1 / depths[0], PLANES, dtype=np.float32)
    grey = grey_of(view)
    mean, variance = window_moments(grey, 3)
    costs = np.empty((*grey.shape, PLANES), np.uint8)
    _fill_costs(np.pad(grey, 1, "edge"), mean, variance, packed(view, sources), inverse_depths, costs)
    totals = aggregate(costs, grey)
    best = totals.argmin(axis=2)
    planes = best + _offset_of_minimum(totals, best)
    informed = (best > 0) & (best < PLANES - 1) & _near_texture(variance)
    informed &= _at(costs, best) != round(255 * COST_WHEN_UNSEEN)
    inverse = np.interp(planes, np.arange(PLANES), inverse_depths).astype(np.float32)
    return 1 / cv2.medianBlur(inverse, 3), informed & view.solid()


def _near_texture(variance: Grey) -> Bool[ndarray, "h w"]:
    side = 2 * round(TEXTURE_REACH * max(variance.shape)) + 1
    return cv2.dilate((variance > 3 * NOISE_VARIANCE).astype(np.uint8), np.ones((side, side), np.uint8)) > 0


@inline
def _window_cost(
    padded: Grey, y: int, x: int, mean: float, variance: float, rows: Float[ndarray, "sources 3 w lanes"], source: int
) -> Vec:
    """Return 1 - ZNCC of 3x3 windows, plus twice the difference in brightness, capped at 1."""
    sums = squares = products = full(0.0)
    for down in range(3):
        start = ((source * 3 + (y + down) % 3) * rows.shape[2] + x) * LANES
        for right in range(3):
            warped = load(rows, start + right * LANES)
            sums, squares = sums + warped, squares + warped * warped
            products += warped * padded[np.uint64(y + down), np.uint64(x + right)]
    warped_mean = sums * (1 / 9)
    warped_variance = abs(squares * (1 / 9) - warped_mean * warped_mean) + NOISE_VARIANCE
    covariance = products * (1 / 9) - warped_mean * mean + BLANK_SIMILARITY * NOISE_VARIANCE
    return minimum(1.0 - covariance / sqrt(warped_variance * variance) + 2.0 * abs(warped_mean - mean), 1.0)


@kernel
def _fill_costs(
    padded: Grey,
    mean: Grey,
    variance: Grey,
    sources: Sources,
    inverse_depths: Float[ndarray, " planes"],
    costs: UInt8[ndarray, "h w planes"],
) -> None:
    """Fill in costs, half from the best source and half from all that see the point. A vector holds adjacent planes."""
    (height, width, planes), count = costs.shape, len(sources.frames)
    # The last three rows of each source, as they look through the planes.
    rows = np.zeros((count, 3, width + 2, LANES), np.float32)
    seen, found = np.zeros_like(rows), np.zeros(LANES, np.float32)
    for first in range(0, planes, LANES):
        inverse = load(inverse_depths, first)
        for row in range(height + 2):
            for source in range(count):
                for column in range(width + 2):
                    u, v, nearness = land(
                        sources, source, min(max(column - 1, 0), width - 1), min(max(row - 1, 0), height - 1), inverse
                    )
                    at = ((source * 3 + row % 3) * (width + 2) + column) * LANES
                    store(rows, at, brightness_at(sources, source, u, v))
                    store(seen, at, where(in_frame(sources, source, u, v, nearness), 1.0, 0.0))
            for x in range(width if row >= 2 else 0):
                y, best, total, visible = row - 2, full(1.0), full(0.0), full(0.0)
                for source in range(count):
                    cost = _window_cost(padded, y, x, mean[y, x], variance[y, x], rows, source)
                    sees = load(seen, ((source * 3 + (y + 1) % 3) * (width + 2) + x + 1) * LANES)
                    best = where(sees > 0.0, minimum(cost, best), best)
                    total, visible = total + cost * sees, visible + sees
                blended = where(visible > 0.0, 0.5 * (best + total / visible), COST_WHEN_UNSEEN)
                store(found, 0, maximum(blended, 0.0) * 255.0 + 0.5)
                for lane in range(LANES):
                    costs[np.uint64(y), np.uint64(x), np.uint64(first + lane)] = np.int32(found[lane])


def _at(volume: UInt16[ndarray, "h w planes"], planes: UInt16[ndarray, "h w"]) -> Grey:
    return np.take_along_axis(volume, np.clip(planes, 0, PLANES - 1)[..., None], axis=2)[..., 0].astype(np.float32)


def _offset_of_minimum(totals: UInt16[ndarray, "h w planes"], best: UInt16[ndarray, "h w"]) -> Grey:
    """Find the lowest point of the parabola through the best plane's cost and its neighbours'."""
    before, centre, after = (_at(totals, best + step) for step in (-1, 0, 1))
    return 0.5 * (before - after) / np.maximum(before + after - 2 * centre, 1)
