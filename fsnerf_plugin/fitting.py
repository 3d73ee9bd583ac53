"""Small fits and choices in space that several parts need."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy import ndarray


def where_lines_cross(
    origins: Float[ndarray, "n 3"], directions: Float[ndarray, "n 3"]
) -> tuple[Float[ndarray, "3"], float]:
    """Return the point nearest to all the lines, and the mean squared sine by which their unit directions scatter."""
    across = np.eye(3) - directions[:, :, None] * directions[:, None, :]
    # From the first origin, since map coordinates would use up the precision.
    offset = np.linalg.lstsq(across.sum(axis=0), np.einsum("nij,nj->i", across, origins - origins[0]), rcond=None)[0]
    return origins[0] + offset, float(np.linalg.eigvalsh(across.mean(axis=0))[0])


def plane_through(points: Float[ndarray, "n 3"], towards: Float[ndarray, "3"]) -> Float[ndarray, "4"]:
    """Fit a plane by least squares. It is a unit normal, on the side of the direction `towards`, and an offset."""
    middle = points.mean(axis=0)
    normal = np.linalg.svd(points - middle, full_matrices=False)[2][-1]
    normal *= np.copysign(1, towards @ normal)
    return np.append(normal, -normal @ middle)


def farthest_points(places: Float[ndarray, "n dimensions"], count: int, first: int, tie: float = 0.0) -> list[int]:
    """Start at `first`, and keep taking the place farthest from all so far. Within `tie`, the earliest wins."""
    chosen, gaps = [first], np.full(len(places), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.linalg.norm(places - places[chosen[-1]], axis=1))
        gaps[chosen] = -1
        chosen.append(int(np.argmax(gaps >= gaps.max() - tie)))
    return chosen


def evenly_spread(count: int, most: int) -> Sequence[int]:
    """Choose up to `most` of `count` indices, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def widest_gap(angles: Float[ndarray, " n"]) -> float:
    """Measure the widest gap between neighbours around a circle, in radians."""
    return float(np.diff(np.sort(angles), append=angles.min() + 2 * np.pi).max())
