"""Which of the matches between two photos some pair of cameras can explain."""

import cv2
import numpy as np
import pycolmap
from jaxtyping import Bool, Float
from numpy import ndarray

MIN_MATCHES = 12
# Wide enough for a lens whose distortion is not known yet.
_EPIPOLAR_PIXELS = 3.0

Places = Float[ndarray, "2 matches 2"]
Chosen = Bool[ndarray, "matches"]


def find_inliers(places: Places, on_pattern: Chosen) -> Chosen:
    """Mark the inliers of a fundamental matrix, or none if they are too few to mean anything.

    Matches on a repeating pattern have no say in the geometry. They are kept if most of them agree with it.
    """
    matrix = fundamental_matrix(places[:, ~on_pattern])
    if matrix is None:
        return np.zeros_like(on_pattern)
    inliers = sampson_errors(matrix, places) < _EPIPOLAR_PIXELS
    if np.count_nonzero(inliers & ~on_pattern) < MIN_MATCHES:
        return np.zeros_like(on_pattern)
    return inliers if 2 * np.count_nonzero(inliers & on_pattern) > on_pattern.sum() else inliers & ~on_pattern


def fundamental_matrix(places: Places) -> Float[ndarray, "3 3"] | None:
    here, there = places
    if len(here) < MIN_MATCHES:
        return None
    try:
        return cv2.findFundamentalMat(here, there, cv2.USAC_DEFAULT, _EPIPOLAR_PIXELS, 0.999, 2000)[0]
    except cv2.error:  # USAC copes with a dominant plane, but fails an assertion of its own on some small sets.
        return cv2.findFundamentalMat(here, there, cv2.FM_RANSAC, _EPIPOLAR_PIXELS, 0.999, 2000)[0]


def sampson_errors(matrix: Float[ndarray, "3 3"], places: Places) -> Float[ndarray, "matches"]:
    """Return the Sampson errors under a fundamental or an essential matrix, in the unit of the places."""
    return np.sqrt(pycolmap.compute_squared_sampson_error(places[0], places[1], matrix))
