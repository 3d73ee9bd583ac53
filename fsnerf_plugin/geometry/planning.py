"""Which photos get a depth map, which photos each is matched with, and over what depths."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.distance import pdist, squareform

from fsnerf_plugin.fitting import farthest_points
from fsnerf_plugin.geometry.records import View

DepthRange = tuple[float, float]

MAX_SOURCES = 4
_MIN_POINTS = 12
_MAX_POINTS = 20_000


def spread_views(views: Sequence[View], count: int) -> list[int]:
    """Choose up to `count` views, each as far as can be from the others in position and heading."""
    if len(views) <= count:
        return list(range(len(views)))
    return sorted(farthest_points(_places(views), count, 0))


def nearest_views(views: Sequence[View]) -> list[list[int]]:
    """List the other views for each, from the nearest in position and heading to the farthest."""
    gaps = squareform(pdist(_places(views)))
    np.fill_diagonal(gaps, np.inf)
    return gaps.argsort(axis=1, kind="stable")[:, :-1].tolist()


def _places(views: Sequence[View]) -> Float[ndarray, "views 6"]:
    positions = np.stack([view.position for view in views])
    radius = np.linalg.norm(positions - positions.mean(axis=0), axis=1).max() or 1.0
    return np.hstack([positions / radius, 2 * np.stack([view.viewmat[2, :3] for view in views])])


def depth_range(
    view: View, views: Sequence[View], landmarks: Float[ndarray, "n 3"], known: Float[ndarray, "m"] | None = None
) -> DepthRange:
    """Take near and far from the capture's bounds, else from points in view, else from the cameras' spread."""
    if view.depth_bounds is not None:
        return 0.9 * view.depth_bounds[0], 1.5 * view.depth_bounds[1]
    landmarks = landmarks[:: len(landmarks) // _MAX_POINTS + 1]
    if len(landmarks) >= _MIN_POINTS:
        seen = view.project(landmarks)
        enough_in_view = seen.inside.sum() >= _MIN_POINTS
        depths = seen.depths[seen.inside] if enough_in_view else np.linalg.norm(landmarks - view.position, axis=1)
        near, far = np.percentile(depths, [2, 98])
        if known is not None and len(known):
            near = min(near, np.percentile(known, 2))
        if near > 0:
            return 0.65 * near, 2.5 * far
    extent = float(max(np.linalg.norm(other.position - view.position) for other in views)) or 1.0
    return 0.5 * extent, 30 * extent


def choose_sources(
    index: int, views: Sequence[View], depths: DepthRange, widest_degrees: float = 60, count: int = MAX_SOURCES
) -> list[int]:
    """Choose the views that overlap this one most, at an angle wide enough to give depth and narrow enough to match."""
    view = views[index]
    fractions = np.linspace(0.05, 0.95, 7)
    pixels = np.dstack(np.meshgrid(fractions, fractions)).reshape(-1, 2) * view.size
    inverse_depths = np.linspace(1 / depths[0], 1 / depths[1], 6)[2:5]
    probes = np.concatenate([view.unproject(pixels, np.full(len(pixels), 1 / inverse)) for inverse in inverse_depths])
    rays = _unit(probes - view.position)
    worth = np.zeros((len(views), len(probes)))
    for other, source in enumerate(views):
        degrees = np.degrees(np.arccos(np.clip((rays * _unit(probes - source.position)).sum(axis=1), -1, 1)))
        worth[other] = source.project(probes).inside * np.interp(degrees, [0.2, 6, 15, widest_degrees], [0, 1, 1, 0])
    chosen: list[int] = []
    while len(chosen) < count and worth.mean(axis=1).max() > 1e-3:
        chosen.append(int(worth.mean(axis=1).argmax()))
        # What is covered already counts for less, so that the next source tends to lie on the other side.
        worth *= 1 - 0.5 * worth[chosen[-1]]
        worth[chosen[-1]] = 0
    return chosen


def _unit(vectors: Float[ndarray, "n 3"]) -> Float[ndarray, "n 3"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
