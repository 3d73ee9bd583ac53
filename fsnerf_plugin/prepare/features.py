"""SIFT features of a photo, and of tilted copies of it, in which a surface looks as it does from far to the side."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy import ndarray
from scipy.spatial import KDTree

_MAX_FEATURES = 4096
# Faint features are all that a painted wall has.
_MIN_CONTRAST = 0.008
# Squeezing by 2 is what turning a surface by 60 degrees does. See Morel and Yu, "ASIFT", 2009.
_TILT, _DIRECTIONS, _MAX_TILTED_FEATURES = 2.0, 5, 1500
_SAME_KEYPOINT_PIXELS = 1.5
OVERLAP_PIXELS = 6

Grey = UInt8[ndarray, "height width"]


@dataclass(frozen=True, eq=False)
class PhotoFeatures:
    """A keypoint may have several features: one for each orientation, and for each copy that it was found in."""

    keypoints: Float[ndarray, "keypoints 2"]
    """In pixels, with the first pixel's centre at 0.5. Those of each copy are in order of prominence."""
    keypoint_of: Int[ndarray, "features"]
    shapes: Float[ndarray, "features 2 2"]
    """From a feature's own axes to the photo's."""
    descriptors: UInt8[ndarray, "features 128"]

    @cached_property
    def places(self) -> Float[ndarray, "features 2"]:
        return self.keypoints[self.keypoint_of]

    @cached_property
    def overlapping(self) -> Int[ndarray, "features some"]:
        """For each feature, itself and those that lie so near that they describe much the same patch."""
        distances, near = KDTree(self.places).query(self.places, 16, distance_upper_bound=OVERLAP_PIXELS)
        return np.where(np.isfinite(distances), near, np.arange(len(near))[:, None]).astype(np.int32)

    def at(self, keypoints: Int[ndarray, "some"]) -> "PhotoFeatures":
        """Return the features of these keypoints alone. All keypoints keep their numbers."""
        kept = np.isin(self.keypoint_of, keypoints)
        return PhotoFeatures(self.keypoints, self.keypoint_of[kept], self.shapes[kept], self.descriptors[kept])

    def unit_descriptors(self) -> Float[ndarray, "features 128"]:
        """Return the descriptors as RootSIFT."""
        values = self.descriptors.astype(np.float32)
        return np.sqrt(values / np.maximum(values.sum(axis=1, keepdims=True), 1))


def find_features(grey: Grey, usable: Grey | None = None) -> PhotoFeatures:
    nothing = PhotoFeatures(np.zeros((0, 2)), np.zeros(0, int), np.zeros((0, 2, 2)), np.zeros((0, 128), np.uint8))
    return _extended(nothing, *_detect(grey, _MAX_FEATURES, usable))


def with_tilted_copies(features: PhotoFeatures, grey: Grey, usable: Grey | None = None) -> PhotoFeatures:
    """Add the features of tilted copies of the photo. Known keypoints keep their numbers."""
    # cv2.AffineFeature finds more matches, but fewer sets with wide baselines are placed correctly from them.
    size = np.array(grey.shape[::-1])
    for angle in np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS:
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        width, height = np.ceil(np.abs(turn) @ size / [_TILT, 1]).astype(int).tolist()
        turned_size = np.array([round(width * _TILT), height])
        # OpenCV puts the first pixel's centre at 0.
        shift = (turned_size - 1) / 2 - turn @ (size - 1) / 2
        turned = cv2.warpAffine(grey, np.column_stack([turn, shift]), turned_size.tolist(), flags=cv2.INTER_CUBIC)
        untilt = turn.T * (turned_size / [width, height])
        inside = np.ones_like(grey) if usable is None else usable
        inside = cv2.warpAffine(inside, np.column_stack([turn, shift]), turned_size.tolist())
        tilted, inside = (
            cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA) for image in (turned, inside)
        )
        places, shapes, descriptors = _detect(tilted, _MAX_TILTED_FEATURES, cv2.erode(inside, np.ones((9, 9))))
        places = (places - [width / 2, height / 2]) @ untilt.T + size / 2
        features = _extended(features, places, untilt @ shapes, descriptors)
    return features


def _detect(
    grey: UInt8[ndarray, "h w"], most: int, mask: UInt8[ndarray, "h w"] | None = None
) -> tuple[Float[ndarray, "features 2"], Float[ndarray, "features 2 2"], UInt8[ndarray, "features 128"]]:
    sift = cv2.SIFT.create(nfeatures=3 * most // 2, contrastThreshold=_MIN_CONTRAST, enable_precise_upscale=True)
    found, descriptors = sift.detectAndCompute(grey, mask)  # type: ignore[arg-type]
    table = np.array([(*k.pt, k.size, k.angle, -k.response * k.size) for k in found]).reshape(-1, 5)
    # The other columns break ties, since OpenCV's own order depends on its threads.
    order = np.lexsort(table.T)[:most]
    x, y, size, degrees, _ = table[order].T
    descriptors = descriptors[order] if found else np.zeros((0, 128))
    cos, sin = size * np.cos(np.radians(degrees)), size * np.sin(np.radians(degrees))
    shapes = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    return np.stack([x, y], axis=1) + 0.5, shapes, descriptors.astype(np.uint8)


def _extended(
    features: PhotoFeatures,
    places: Float[ndarray, "new 2"],
    shapes: Float[ndarray, "new 2 2"],
    descriptors: UInt8[ndarray, "new 128"],
) -> PhotoFeatures:
    """Add features. One on a known keypoint joins it, so that matches through different copies form tracks."""
    distances, keypoint_of = KDTree(features.keypoints).query(places)
    is_new = distances > _SAME_KEYPOINT_PIXELS
    _, firsts, same = np.unique(places[is_new], axis=0, return_index=True, return_inverse=True)
    firsts, numbers = np.unique(firsts[same.ravel()], return_inverse=True)
    keypoint_of[is_new] = len(features.keypoints) + numbers
    return PhotoFeatures(
        np.concatenate([features.keypoints, places[is_new][firsts]]),
        np.concatenate([features.keypoint_of, keypoint_of]),
        np.concatenate([features.shapes, shapes]),
        np.concatenate([features.descriptors, descriptors]),
    )
