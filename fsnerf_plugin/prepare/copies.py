"""Finds the photos that are cropped or scaled copies of others. They add no view, and their lens is unknown."""

import cv2
import numpy as np

from fsnerf_plugin.prepare.epipolar import Places
from fsnerf_plugin.prepare.photos import StagedPhoto

_MIN_MATCHES, _MIN_SHARE, _PIXELS = 40, 0.9, 0.6


def first_is_copy(first: StagedPhoto, second: StagedPhoto, places: Places) -> bool | None:
    """Tell which of two photos is a copy of the other, or None if neither is."""
    sizes = [(photo.camera.long_side, photo.camera.short_side) for photo in (first, second)]
    if places.shape[1] < _MIN_MATCHES or sizes[0] == sizes[1]:
        return None
    matrix, inliers = cv2.estimateAffinePartial2D(places[0], places[1], ransacReprojThreshold=2 * _PIXELS, maxIters=50)
    if matrix is None or inliers.mean() < _MIN_SHARE:
        return None
    misses = np.linalg.norm(places[0] @ matrix[:, :2].T + matrix[:, 2] - places[1], axis=1)
    # Of the first photo's area, in the second's. Two photos in a row shift the frame, but show equally much.
    area = np.linalg.det(matrix[:, :2]) * np.prod(first.small_size) / np.prod(second.small_size)
    if np.median(misses) > _PIXELS:
        return None
    return bool(area < 1 if abs(area - 1) > 0.02 else sizes[0] < sizes[1])
