"""Keypoints followed from photo to photo."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fsnerf_plugin.capture.features import MAX_FEATURES, Features, Matches, match
from fsnerf_plugin.capture.records import FLIP_Y_AND_Z, Pose

# Repeated patterns give matches that agree with each other. They are known by being this far from the stated poses.
MAX_DEGREES_OFF = 5
# OpenCV's upscaling puts every keypoint this many pixels too far right and down, which would turn all cameras.
_SIFT_BIAS = 0.25


class Tracks(NamedTuple):
    """Observations of points, each in at least two photos."""

    photos: Int[ndarray, " observations"]
    points: Int[ndarray, " observations"]
    places: Float[ndarray, "observations 2"]
    """On the plane z = 1, in OpenCV's axes."""
    focals: Float[ndarray, " observations"]
    """In the pixels that keypoints were sought in."""


def find_tracks(
    features_of: Callable[[int], Features], poses: Sequence[Pose], pairs: Sequence[tuple[int, int]]
) -> Tracks:
    links = [np.zeros((2, 0), int)]
    for i, j in pairs:
        matches = match(features_of(i), features_of(j))
        if len(matches) and _degrees_off(matches, poses[i], poses[j]) < MAX_DEGREES_OFF:
            links.append(matches.keypoints + MAX_FEATURES * np.array([[i], [j]]))
    nodes, ends = np.unique(np.hstack(links).ravel(), return_inverse=True)
    graph = coo_array((np.ones(len(ends) // 2), tuple(ends.reshape(2, -1))), shape=(len(nodes),) * 2)
    points, (photos, keypoints) = connected_components(graph, directed=False)[1], np.divmod(nodes, MAX_FEATURES)
    # A track that meets one photo twice has a wrong match in it.
    visits, counts = np.unique(np.stack([points, photos]), axis=1, return_counts=True)
    sound = ~np.isin(points, visits[0, counts > 1])
    photos, keypoints, points = photos[sound], keypoints[sound], np.unique(points[sound], return_inverse=True)[1]
    rays, focals = np.zeros((len(photos), 3)), np.zeros(len(photos))
    for photo in np.unique(photos):
        own, features = photos == photo, features_of(int(photo))
        rays[own], focals[own] = features.rays[keypoints[own]] * FLIP_Y_AND_Z, 1 / features.pixel_angle
    return Tracks(photos, points, rays[:, :2] / rays[:, 2:] - _SIFT_BIAS / focals[:, None], focals)


def _degrees_off(matches: Matches, first_pose: Pose, second_pose: Pose) -> float:
    """Measure how far the second photo's usual ray is from the plane of the first's ray and the baseline."""
    normals = np.cross(matches.first @ first_pose[:, :3].T, second_pose[:, 3] - first_pose[:, 3])
    sines = (normals * (matches.second @ second_pose[:, :3].T)).sum(axis=1) / (np.linalg.norm(normals, axis=1) + 1e-30)
    return float(np.degrees(np.median(np.abs(sines))))
