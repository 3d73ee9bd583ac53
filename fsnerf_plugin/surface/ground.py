"""The plane that a subject stands on, by RANSAC. A plane is an upward normal and an offset."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.fitting import plane_through
from fsnerf_plugin.geometry.records import View

_STEEPEST = np.radians(30)
_TRIALS, _SAMPLED_POINTS, _FEWEST_POINTS = 1500, 4000, 100


def heights_above(plane: Float[ndarray, "4"], points: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch"]:
    return points @ plane[:3] + plane[3]


def find_ground(
    points: Float[ndarray, "n 3"],
    framed: Float[ndarray, " n"],
    focus: Float[ndarray, "3"],
    thickness: float,
    views: Sequence[View],
) -> Float[ndarray, "4"] | None:
    """Find the largest plane under the focus that is about level, and goes on beyond what the photos frame."""
    if len(points) < _FEWEST_POINTS:
        return None
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(points))[:_SAMPLED_POINTS]
    sample, is_outer = points[rows], framed[rows] < 0.8
    first, second, third = sample[rng.integers(len(sample), size=(3, _TRIALS))]
    normals = np.cross(second - first, third - first)
    normals *= (np.sign(normals[:, 2]) / (np.linalg.norm(normals, axis=1) + 1e-30))[:, None]
    planes = np.column_stack([normals, -(normals * first).sum(axis=1)])[normals[:, 2] > np.cos(_STEEPEST)]
    above = np.array([focus, *(view.position for view in views)])
    clearances = planes[:, :3] @ above.T + planes[:, 3:]
    planes = planes[(clearances[:, 0] > -4 * thickness) & ((clearances[:, 1:] > 0).mean(axis=1) > 0.7)]
    if not len(planes):
        return None
    heights = planes[:, :3] @ sample.T + planes[:, 3:]
    # What all photos frame is not under the ground: a plane through the subject would have some of it there.
    scores = (np.abs(heights) < thickness).sum(axis=1) - (heights[:, ~is_outer] < -3 * thickness).sum(axis=1)
    plane = planes[scores.argmax()]
    on_it = np.abs(heights_above(plane, sample)) < thickness
    if scores.max() < 0.05 * len(sample) or is_outer[on_it].mean() < 0.15:
        return None
    for _ in range(3):
        plane = plane_through(points[np.abs(heights_above(plane, points)) < thickness], plane[:3])
    return plane
