"""PatchMatch stereo (Bleyer et al. 2011): a slanted plane for each pixel, tried out from its neighbours' and by chance.

The sweep's windows face the camera, so they stop matching when photos are far apart, above all on floors and tables.
A plane here is the inverse depth at its pixel, and the change in that with a step across and a step down.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.geometry.matching import (
    NOISE_VARIANCE,
    Grey,
    Sources,
    brightness_at,
    grey_of,
    in_frame,
    land,
    packed,
)
from fsnerf_plugin.geometry.planning import DepthRange
from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.ops.cpu.jit import inline, kernel
from fsnerf_plugin.ops.cpu.simd import Vec, full8, load8, maximum, minimum, sqrt, store, total, where

Planes = Float[ndarray, "h w 3"]

REACH = 4
_TAPS = np.array([(x, y) for y in range(-4, 5, 2) for x in range(-4, 5, 2) if abs(x) + abs(y) < 8], np.float32)
# A tap that differs this much in colour from the window's centre counts 1/e as much: it may be another surface.
TAP_CONTRAST = 0.2
# The second-best source adds this share of its cost, up to a limit, since the surface may be hidden from it.
SECOND_SHARE, SECOND_LIMIT = 0.5, 0.6
# A source sees a window only if it shows it at least this large, and at most its inverse.
LEAST_AREA = 0.15
STEEPEST_SLOPE = 2.5
FARTHEST_NEIGHBOUR = 16
_NOISE_ROWS = 4099
_TRIES = 8


def random_planes(view: View, depths: DepthRange) -> Planes:
    planes = np.zeros((*view.rgb.shape[:2], 3), np.float32)
    planes[..., 0] = np.random.default_rng(0).uniform(1 / depths[1], 1 / depths[0], planes.shape[:2])
    return planes


def resized_planes(planes: Planes, size: tuple[int, int]) -> Planes:
    resized = cv2.resize(planes, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return resized * np.array([1, planes.shape[1] / size[0], planes.shape[0] / size[1]], np.float32)


def improve_planes(
    view: View, sources: Sequence[View], depths: DepthRange, planes: Planes, rounds: int
) -> tuple[Planes, Grey]:
    """Return better planes, and 1 - ZNCC of each in the source where it matches best."""
    planes, costs = planes.copy(), np.full((*planes.shape[:2], 2), np.inf, np.float32)
    margins = (REACH, REACH), (REACH, REACH)
    grey = np.pad(grey_of(view), margins, "edge")
    rgb = np.pad(view.rgb, (*margins, (0, 0)), "edge")
    similarity = np.exp(-np.arange(3 * 255 + 1) / (3 * 255 * TAP_CONTRAST)).astype(np.float32)
    # The inverse depth of a level plane is proportional to this, as a function of (x, y, 1).
    level = view.viewmat[:3, 2] @ np.linalg.inv(view.intrinsics)
    limits = np.array([1 / depths[1], 1 / depths[0], 1 / view.focal, *level], np.float32)
    others, rng = packed(view, sources), np.random.default_rng(0)
    for index in range(rounds):
        noise = rng.uniform(-1, 1, (_NOISE_ROWS, 16)).astype(np.float32)
        _improve(grey, rgb, similarity, others, limits, noise, index % 2 == 1, planes, costs)
    return planes, costs[..., 1]


@inline
def _put(tries: Float[ndarray, "3 lanes"], lane: int, inverse: float, across: float, down: float) -> None:
    tries[0, lane], tries[1, lane], tries[2, lane] = inverse, across, down


@inline
def _propagate(
    tries: Float[ndarray, "3 lanes"], lane: int, planes: Planes, x: int, y: int, right: int, down: int
) -> None:
    column, row = min(max(x + right, 0), planes.shape[1] - 1), min(max(y + down, 0), planes.shape[0] - 1)
    inverse, by_x, by_y = planes[row, column, 0], planes[row, column, 1], planes[row, column, 2]
    _put(tries, lane, inverse + by_x * (x - column) + by_y * (y - row), by_x, by_y)


@inline
def _propose(
    tries: Float[ndarray, "3 lanes"],
    planes: Planes,
    x: int,
    y: int,
    back: int,
    limits: Float[ndarray, " 6"],
    noise: Float[ndarray, " 16"],
    is_new: bool,
) -> None:
    """Propose the planes of two neighbours just done and two farther off, two changes to its own, and two new ones."""
    inverse, by_x, by_y = planes[y, x, 0], planes[y, x, 1], planes[y, x, 2]
    _propagate(tries, 0, planes, x, y, back, 0)
    _propagate(tries, 1, planes, x, y, 0, back)
    _propagate(tries, 2, planes, x, y, int(noise[0] * FARTHEST_NEIGHBOUR), int(noise[1] * FARTHEST_NEIGHBOUR))
    _propagate(tries, 3, planes, x, y, int(noise[2] * REACH), int(noise[3] * REACH))
    slope, shift = inverse * limits[2], 0.02 * noise[4] * abs(noise[4])
    _put(tries, 4, inverse * (1 + shift), by_x + 0.1 * slope * noise[5], by_y + 0.1 * slope * noise[6])
    _put(
        tries,
        5,
        inverse * (1 + 0.2 * shift),
        by_x + slope * noise[7] * abs(noise[8]),
        by_y + slope * noise[9] * abs(noise[8]),
    )
    if is_new:
        _put(tries, 5, inverse, by_x, by_y)
    anywhere = limits[0] + (limits[1] - limits[0]) * abs(noise[10])
    steepness = anywhere * limits[2] * STEEPEST_SLOPE * noise[11]
    _put(tries, 6, anywhere, steepness * noise[12], steepness * noise[13])
    height = inverse if noise[14] > 0.5 else limits[0] + (limits[1] - limits[0]) * abs(noise[15])
    tilt = height / (limits[3] * x + limits[4] * y + limits[5])
    _put(tries, 7, height, tilt * limits[3], tilt * limits[4])


@inline
def _weigh_taps(
    grey: Grey,
    rgb: Float[ndarray, "h w 3"],
    similarity: Float[ndarray, " steps"],
    x: int,
    y: int,
    taps: Float[ndarray, "2 taps"],
) -> Any:
    """Store each tap's weight and weighted difference from the window's mean, and return the window's variance."""
    weights = sums = squares = np.float32(0)
    for tap in range(len(_TAPS)):
        row, column = np.uint64(y + REACH + int(_TAPS[tap, 1])), np.uint64(x + REACH + int(_TAPS[tap, 0]))
        contrast = np.int32(0)
        for channel in range(3):
            contrast += abs(
                np.int32(rgb[row, column, channel]) - np.int32(rgb[np.uint64(y + REACH), np.uint64(x + REACH), channel])
            )
        weight, value = similarity[np.uint64(contrast)], grey[row, column]
        taps[0, tap], taps[1, tap] = weight, value
        weights, sums, squares = weights + weight, sums + weight * value, squares + weight * value * value
    share = np.float32(1) / weights
    for tap in range(len(_TAPS)):
        taps[0, tap] *= share
        taps[1, tap] = taps[0, tap] * (taps[1, tap] - sums * share)
    return abs(squares * share - sums * sums * share * share) + np.float32(NOISE_VARIANCE)


@inline
def _mismatch(
    sources: Sources,
    source: int,
    x: int,
    y: int,
    tries: Float[ndarray, "3 lanes"],
    taps: Float[ndarray, "2 taps"],
    variance: float,
) -> Vec:
    """Return 1 - ZNCC, or 1 if the source does not see the window. Over so few pixels, the warp is taken as affine."""
    u, v, nearness = land(sources, source, x, y, load8(tries, 0))
    rows, by_x, by_y = sources.transfers, load8(tries, _TRIES), load8(tries, 2 * _TRIES)
    w_x, w_y = by_x * rows[source, 2, 3] + rows[source, 2, 0], by_y * rows[source, 2, 3] + rows[source, 2, 1]
    u_x = (by_x * rows[source, 0, 3] + rows[source, 0, 0] - u * w_x) * nearness
    u_y = (by_y * rows[source, 0, 3] + rows[source, 0, 1] - u * w_y) * nearness
    v_x = (by_x * rows[source, 1, 3] + rows[source, 1, 0] - v * w_x) * nearness
    v_y = (by_y * rows[source, 1, 3] + rows[source, 1, 1] - v * w_y) * nearness
    area = u_x * v_y - u_y * v_x
    seen = in_frame(sources, source, u, v, nearness) & (area > LEAST_AREA) & (area < 1 / LEAST_AREA)
    if total(where(seen, 1.0, 0.0)) == 0:
        return full8(1.0)
    mean = squares = covariance = full8(0.0)
    for tap in range(len(_TAPS)):
        right, down = _TAPS[tap, 0], _TAPS[tap, 1]
        value = brightness_at(sources, source, u + u_x * right + u_y * down, v + v_x * right + v_y * down)
        weighted = value * taps[0, tap]
        mean, squares, covariance = mean + weighted, squares + weighted * value, covariance + value * taps[1, tap]
    correlation = covariance / sqrt((abs(squares - mean * mean) + NOISE_VARIANCE) * variance)
    return where(seen, minimum(1.0 - correlation, 1.0), 1.0)


@kernel
def _improve(
    grey: Grey,
    rgb: Float[ndarray, "h w 3"],
    similarity: Float[ndarray, " steps"],
    sources: Sources,
    limits: Float[ndarray, " 6"],
    noise: Float[ndarray, "rows 16"],
    backwards: bool,
    planes: Planes,
    costs: Float[ndarray, "h w 2"],
) -> None:
    """Make one pass over the picture. A vector holds the planes tried at one pixel. `costs` are overall and at best."""
    height, width, _ = planes.shape
    tries, taps, found = (
        np.zeros((3, _TRIES), np.float32),
        np.zeros((2, len(_TAPS)), np.float32),
        np.zeros((2, _TRIES), np.float32),
    )
    for row in range(height):
        for column in range(width):
            x, y = (width - 1 - column, height - 1 - row) if backwards else (column, row)
            randoms = noise[(row * width + column) % _NOISE_ROWS]
            _propose(tries, planes, x, y, 1 if backwards else -1, limits, randoms, costs[y, x, 0] == np.inf)
            variance = _weigh_taps(grey, rgb, similarity, x, y, taps)
            best, second = full8(1.0), full8(SECOND_LIMIT)
            for source in range(len(sources.frames)):
                cost = _mismatch(sources, source, x, y, tries, taps, variance)
                best, second = minimum(cost, best), minimum(maximum(cost, best), second)
            inverse = load8(tries, 0)
            store(
                found, 0, where((inverse >= limits[0]) & (inverse <= limits[1]), best + SECOND_SHARE * second, np.inf)
            )
            store(found, _TRIES, best)
            for lane in range(_TRIES):
                if found[0, lane] < costs[y, x, 0]:
                    costs[y, x, 0], costs[y, x, 1] = found[0, lane], found[1, lane]
                    planes[y, x, 0], planes[y, x, 1], planes[y, x, 2] = tries[0, lane], tries[1, lane], tries[2, lane]
