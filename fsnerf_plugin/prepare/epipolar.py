"""Which of the matches between two photos some pair of cameras can explain."""

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

MIN_MATCHES = 12
# Wide enough for a lens whose distortion is not known yet.
_EPIPOLAR_PIXELS = 3.0

Places = Float[ndarray, "2 matches 2"]
Chosen = Bool[ndarray, "matches"]


def explained(places: Places, on_pattern: Chosen) -> Chosen:
    """None, unless they are enough to mean something.

    Matches on a repeating pattern have no say in the geometry. They are kept if most of them agree with it.
    """
    chosen, plain = np.zeros(len(on_pattern), bool), places[:, ~on_pattern]
    if plain.shape[1] < MIN_MATCHES:
        return chosen
    try:
        matrix, inliers = cv2.findFundamentalMat(plain[0], plain[1], cv2.USAC_DEFAULT, _EPIPOLAR_PIXELS, 0.999, 2000)
    except cv2.error:  # USAC copes with a dominant plane, but fails an assertion of its own on some small sets.
        matrix, inliers = cv2.findFundamentalMat(plain[0], plain[1], cv2.FM_RANSAC, _EPIPOLAR_PIXELS, 0.999, 2000)
    if matrix is None or np.count_nonzero(inliers) < MIN_MATCHES:
        return chosen
    chosen[~on_pattern] = inliers.ravel()
    agreeing = on_pattern & (epipolar_distances(matrix, places) < _EPIPOLAR_PIXELS)
    return chosen | agreeing if 2 * agreeing.sum() > on_pattern.sum() else chosen


def epipolar_distances(matrix: Float[ndarray, "3 3"], places: Places) -> Float[ndarray, "matches"]:
    """Sampson's, for a fundamental or an essential matrix, in the unit of the places."""
    here, there = np.insert(places, 2, 1, axis=2)
    lines, other_lines = here @ matrix.T, there @ matrix
    slopes = np.linalg.norm([lines[:, :2], other_lines[:, :2]], axis=(0, 2))
    return np.abs((lines * there).sum(axis=1)) / np.maximum(slopes, 1e-12)
