"""Plane-sweep stereo: the depth of one photo from a few others."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8, UInt16
from numpy import ndarray

from fsnerf_plugin.geometry.aggregation import aggregate
from fsnerf_plugin.geometry.planning import DepthRange
from fsnerf_plugin.geometry.records import View

PLANES = 128
WINDOW = 3
# Keeps the correlation of blank windows from being that of their noise.
NOISE_VARIANCE = 2e-5
# The correlation of two blank windows: more than that of a blank one with a textured one.
BLANK_LIKENESS = 0.7
COST_WHEN_UNSEEN = 0.6
# Blank pixels are trusted only this near to texture, as a share of the photo's longer side.
TEXTURE_REACH = 0.03

Grey = Float[ndarray, "h w"]


def sweep(view: View, sources: Sequence[View], depths: DepthRange) -> tuple[Grey, Bool[ndarray, "h w"]]:
    """Camera z at each pixel, and whether the photos had any say in it."""
    inverse_depths = np.linspace(1 / depths[1], 1 / depths[0], PLANES)
    grey = _grey(view)
    costs = _costs(view, grey, sources, inverse_depths)
    totals = aggregate(costs, grey)
    best = totals.argmin(axis=2)
    planes = best + _offset_of_minimum(totals, best)
    informed = (best > 0) & (best < PLANES - 1) & _near_texture(grey)
    informed &= _at(costs, best) != round(255 * COST_WHEN_UNSEEN)
    inverse = np.interp(planes, np.arange(PLANES), inverse_depths).astype(np.float32)
    return 1 / cv2.medianBlur(inverse, 3), informed & view.solid()


def _grey(view: View) -> Grey:
    """Centred on zero, which keeps variances accurate in float32. What is masked out is blank."""
    return (cv2.cvtColor(view.rgb.astype(np.float32) / 255, cv2.COLOR_RGB2GRAY) - 0.5) * view.solid()


def _window_mean(image: Grey) -> Grey:
    return cv2.blur(image, (WINDOW, WINDOW))


def _variance(image: Grey, mean: Grey) -> Grey:
    return np.abs(_window_mean(image * image) - mean * mean) + NOISE_VARIANCE


def _near_texture(grey: Grey) -> Bool[ndarray, "h w"]:
    textured = _variance(grey, _window_mean(grey)) > 3 * NOISE_VARIANCE
    side = 2 * round(TEXTURE_REACH * max(grey.shape)) + 1
    return cv2.dilate(textured.astype(np.uint8), np.ones((side, side), np.uint8)) > 0


def _costs(
    view: View, grey: Grey, sources: Sequence[View], inverse_depths: Float[ndarray, "planes"]
) -> UInt8[ndarray, "h w planes"]:
    """1 - ZNCC plus twice the difference in brightness, capped at 1: half from the best source, half from all."""
    mean = _window_mean(grey)
    variance = _variance(grey, mean)
    images = [(_grey(source), np.ones(source.rgb.shape[:2], np.uint8)) for source in sources]
    costs = np.empty((len(inverse_depths), *grey.shape), np.uint8)
    for plane, inverse_depth in enumerate(inverse_depths):
        best, total, count = np.ones_like(grey), np.zeros_like(grey), np.zeros_like(grey)
        for source, (source_grey, source_frame) in zip(sources, images):
            homography = _homography(view, source, inverse_depth)
            warped = _warp(source_grey, homography, view.size, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
            seen = _warp(source_frame, homography, view.size, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
            warped_mean = _window_mean(warped)
            covariance = _window_mean(warped * grey) - warped_mean * mean + BLANK_LIKENESS * NOISE_VARIANCE
            correlation = covariance / np.sqrt(variance * _variance(warped, warped_mean))
            cost = np.minimum(1 - correlation + 2 * np.abs(warped_mean - mean), 1)
            cv2.copyTo(np.minimum(best, cost), seen, best)
            cv2.accumulate(cost, total, seen)
            count += seen
        blended = np.where(count > 0, 0.5 * (best + total / np.maximum(count, 1)), np.float32(COST_WHEN_UNSEEN))
        costs[plane] = cv2.convertScaleAbs(blended, alpha=255)
    return cv2.transpose(costs.reshape(len(costs), -1)).reshape(*grey.shape, -1)


def _homography(view: View, source: View, inverse_depth: float) -> Float[ndarray, "3 3"]:
    """From the view's pixels to the source's, through a plane that faces the view. OpenCV's centres are whole."""
    relative = source.viewmat @ np.linalg.inv(view.viewmat)
    through_plane = relative[:3, :3] + np.outer(relative[:3, 3], [0, 0, inverse_depth])
    to_whole = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    return to_whole @ source.intrinsics @ through_plane @ np.linalg.inv(to_whole @ view.intrinsics)


def _warp(
    image: Grey, homography: Float[ndarray, "3 3"], size: tuple[int, int], interpolation: int, border: int
) -> Grey:
    return cv2.warpPerspective(image, homography, size, flags=interpolation | cv2.WARP_INVERSE_MAP, borderMode=border)


def _at(volume: UInt16[ndarray, "h w planes"], planes: UInt16[ndarray, "h w"]) -> Grey:
    return np.take_along_axis(volume, np.clip(planes, 0, PLANES - 1)[..., None], axis=2)[..., 0].astype(np.float32)


def _offset_of_minimum(totals: UInt16[ndarray, "h w planes"], best: UInt16[ndarray, "h w"]) -> Grey:
    """The lowest point of the parabola through the best plane's cost and its neighbours'."""
    before, centre, after = (_at(totals, best + step) for step in (-1, 0, 1))
    return 0.5 * (before - after) / np.maximum(before + after - 2 * centre, 1)
