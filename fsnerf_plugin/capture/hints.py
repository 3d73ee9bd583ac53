"""Checks a capture's depth bounds and points against what features matched between its training photos show."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial import KDTree

from fsnerf_plugin.capture.features import MIN_MATCHES
from fsnerf_plugin.capture.lens import Lens
from fsnerf_plugin.capture.records import FLIP_Y_AND_Z, Pose
from fsnerf_plugin.capture.world import Positions, sees

Camera = tuple[Pose, Lens]

CLOUD_CURE = "To use them, export them in the unit and origin of the cameras."

# Real bounds are those of a scene's points. Some exporters write wide ones that hold anything instead.
MAX_BOUNDS_RATIO = 1000
MAX_SLACK_NEAR, MAX_SLACK_FAR = 4, 50
MIN_SHARE_IN_BOUNDS = 0.7
# A landmark agrees with a cloud if one of the points seen nearest to it has its depth, to this share.
DEPTH_TOLERANCE = 0.07
NEIGHBOURS, MAX_GAP_IN_RADIANS = 4, 0.06
MIN_SHARE_AGREEING = 0.55
MIN_SHARE_IN_VIEW = 0.01
# Of the landmarks' spread. Such a cloud covers too few of them to be compared.
MIN_SPREAD = 0.03
_MAX_CAMERAS, _MAX_POINTS = 12, 50_000


def fault_of_bounds(
    bounds: Sequence[tuple[float, float]], cameras: Sequence[Camera], landmarks: Positions
) -> str | None:
    """Say why the bounds, one pair for each camera, cannot be right, or return None."""
    near, far = np.median(bounds, axis=0)
    stated = f"run from {near:.3g} to {far:.3g}"
    depths = [_in_view(*camera, landmarks)[:, 2] for camera in cameras]
    every = np.concatenate(depths)
    if len(landmarks) < MIN_MATCHES or len(every) < MIN_MATCHES:
        return f"{stated}, which says nothing" if far > MAX_BOUNDS_RATIO * near else None
    held = sum(((found > 0.8 * low) & (found < 1.5 * high)).sum() for found, (low, high) in zip(depths, bounds))
    nearest, farthest = np.percentile(every, [2, 98])
    if held < MIN_SHARE_IN_BOUNDS * len(every) or near < nearest / MAX_SLACK_NEAR or far > farthest * MAX_SLACK_FAR:
        return f"{stated}, but the photos show things from {nearest:.3g} to {farthest:.3g}"
    return None


def fault_of_cloud(cloud: Positions, cameras: Sequence[Camera], landmarks: Positions) -> str | None:
    """Say why the points cannot be in the cameras' world, or return None."""
    cloud, agreeing, compared, most_in_view = cloud[:: len(cloud) // _MAX_POINTS + 1], 0, 0, 0
    for camera in cameras[:: len(cameras) // _MAX_CAMERAS + 1]:
        points, marks = _in_view(*camera, cloud), _in_view(*camera, landmarks)
        most_in_view = max(most_in_view, len(points))
        if len(points) and len(marks):
            gaps, rows = KDTree(points[:, :2] / points[:, 2:]).query(
                marks[:, :2] / marks[:, 2:], k=range(1, NEIGHBOURS + 1)
            )
            agrees = np.abs(points[np.minimum(rows, len(points) - 1), 2] / marks[:, 2:] - 1) < DEPTH_TOLERANCE
            covered = gaps[:, 0] < MAX_GAP_IN_RADIANS
            agreeing, compared = agreeing + (agrees.any(axis=1) & covered).sum(), compared + covered.sum()
    if most_in_view < MIN_SHARE_IN_VIEW * len(cloud):
        return "lie outside the photos"
    if compared >= MIN_MATCHES and agreeing < MIN_SHARE_AGREEING * compared:
        return "do not lie on what the photos show"
    if compared < MIN_MATCHES <= len(landmarks) and _spread(cloud) < MIN_SPREAD * _spread(landmarks):
        return "fill next to none of what the photos show"
    return None


def _spread(points: Positions) -> float:
    return float(np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1)))


def _in_view(pose: Pose, lens: Lens, points: Positions) -> Float[ndarray, "seen 3"]:
    """Return the points that the camera sees, in its OpenCV axes."""
    return (points[sees(pose, lens, points)] - pose[:, 3]) @ pose[:, :3] * FLIP_Y_AND_Z
