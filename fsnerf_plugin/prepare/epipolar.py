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
    matrix = fundamental_matrix(places[:, ~on_pattern])
    if matrix is None:
        return np.zeros_like(on_pattern)
    agreeing = epipolar_distances(matrix, places) < _EPIPOLAR_PIXELS
    if np.count_nonzero(agreeing & ~on_pattern) < MIN_MATCHES:
        return np.zeros_like(on_pattern)
    return agreeing if 2 * np.count_nonzero(agreeing & on_pattern) > on_pattern.sum() else agreeing & ~on_pattern


def fundamental_matrix(places: Places) -> Float[ndarray, "3 3"] | None:
    here, there = places
    if len(here) < MIN_MATCHES:
        return None
    try:
        return cv2.findFundamentalMat(here, there, cv2.USAC_DEFAULT, _EPIPOLAR_PIXELS, 0.999, 2000)[0]
    except cv2.error:  # USAC copes with a dominant plane, but fails an assertion of its own on some small sets.
        return cv2.findFundamentalMat(here, there, cv2.FM_RANSAC, _EPIPOLAR_PIXELS, 0.999, 2000)[0]


def epipolar_distances(matrix: Float[ndarray, "3 3"], places: Places) -> Float[ndarray, "matches"]:
    """Sampson's, for a fundamental or an essential matrix, in the unit of the places."""
    here, there = np.insert(places, 2, 1, axis=2)
    lines, other_lines = here @ matrix.T, there @ matrix
    slopes = np.linalg.norm([lines[:, :2], other_lines[:, :2]], axis=(0, 2))
    return np.abs((lines * there).sum(axis=1)) / np.maximum(slopes, 1e-12)
