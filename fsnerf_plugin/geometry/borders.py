"""Extended borders: guesses at what lies just outside the photos. They must hide nothing that a photo saw."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial import KDTree

from fsnerf_plugin.geometry.records import DepthMap, Points, View
from fsnerf_plugin.geometry.sightlines import Sightlines

# Bands around a photo: how far each reaches and how far apart its points are, as shares of the photo's longer side.
BANDS = ((0.03, 0.008), (0.09, 0.016), (0.2, 0.032), (0.4, 0.064))
# How deep into the photo a band looks, as a share of its reach. Any deeper, it would take on the subject's colour.
BORDER_STRIP = 0.03
# A guess may be this far from a measured surface, as a share of its distance from the nearest camera.
MAX_STRAY = 0.7
# Moved back by this share of its border's depth, a guess has wholly the mean colour of that many points of the sample.
MOVED_FAR, NEIGHBOURS, _SAMPLE = 0.5, 64, 8000


def border_points(maps: dict[int, DepthMap], views: Sequence[View], surface: Points) -> Points:
    """Extend each photo's border outwards, ever more blurred, wherever no photo shows that place better."""
    measured = np.concatenate([own.positions()[own.confirmed][::7] for own in maps.values()])
    sightlines = Sightlines(measured[:: len(measured) // 40_000 + 1], [own.view for own in maps.values()])
    parts, inner = [], 0.0
    for reach, spacing in BANDS:
        bands, gaps = zip(*(_band(own, index, inner, reach, spacing) for index, own in maps.items()))
        band, rows = _moved_behind(Points.joined(bands), sightlines, views), np.arange(sum(map(len, bands)))
        least_gaps = 0.7 * np.concatenate(gaps)
        for view in views:
            there = view.project(band.positions[rows])
            rows = rows[(there.depths <= 0) | (_gap_to_frame(there.pixels, view) > least_gaps[rows])]
        parts.append(band[rows])
        inner = reach
    points = _recolored(Points.joined(parts), maps, surface)
    # One photo's extended border can reach to where another was taken, and be a floater in the views from there.
    to_camera = KDTree(np.stack([view.position for view in views])).query(points.positions)[0]
    return points[KDTree(measured).query(points.positions, eps=0.1)[0] < MAX_STRAY * to_camera]


def _moved_behind(points: Points, sightlines: Sightlines, views: Sequence[View]) -> Points:
    """Move each point along its own photo's ray, until it hides no measured surface from beside any photo."""
    origins, factors = np.stack([view.position for view in views])[points.views], np.ones(len(points))
    offsets, rows = points.positions - origins, np.arange(len(points))
    for _ in range(8):
        rows = rows[sightlines.blocked_by(origins[rows] + offsets[rows] * factors[rows, None])]
        factors[rows] *= 1.15
    return replace(points, positions=origins + offsets * factors[:, None], spacings=points.spacings * factors)


def _recolored(points: Points, maps: dict[int, DepthMap], surface: Points) -> Points:
    """Give a guess that was moved behind the colour of what lies near it, since it no longer continues its border."""
    moved, sample = np.zeros(len(points)), surface[np.arange(0, len(surface), len(surface) // _SAMPLE + 1)]
    if not len(sample):
        return points
    for index, own in maps.items():
        there = own.view.project(points.positions[points.views == index])
        columns, rows = np.clip(there.pixels, 0, np.array(own.view.size) - 1).astype(int).T
        moved[points.views == index] = there.depths / cv2.blur(own.depths, (15, 15))[rows, columns] - 1
    nearest = KDTree(sample.positions).query(points.positions, range(1, min(NEIGHBOURS, len(sample)) + 1))[1]
    shares = np.clip(moved / MOVED_FAR, 0, 1)[:, None]
    return replace(points, colors=points.colors + shares * (sample.colors[nearest].mean(axis=1) - points.colors))


def _gap_to_frame(pixels: Float[ndarray, "*batch 2"], view: View) -> Float[ndarray, "*batch"]:
    return np.maximum(-pixels, pixels - view.size).max(axis=-1) / max(view.size)


def _band(own: DepthMap, index: int, inner: float, outer: float, spacing: float) -> tuple[Points, Float[ndarray, "n"]]:
    view, side = own.view, max(own.view.size)
    step = max(spacing * side, 1.0)
    axes = [np.arange(-outer * side + step / 2, length + outer * side, step) for length in view.size]
    pixels = np.dstack(np.meshgrid(*axes)).reshape(-1, 2)
    gaps = _gap_to_frame(pixels, view)
    pixels, gaps = (values[(gaps > inner) & (gaps <= outer)] for values in (pixels, gaps))
    columns, rows = np.clip(pixels, 0, np.array(view.size) - 1).astype(int).T
    window = (2 * round(0.5 * outer * side) + 1,) * 2
    inwards = -_gap_to_frame(view.pixel_centres(), view)
    weights = np.exp((inwards.min() - inwards) / (BORDER_STRIP * outer))[..., None]
    layers = weights * np.dstack([view.rgb / 255, own.depths, np.ones_like(own.depths)])
    sums = cv2.blur(cv2.blur(layers, window), window)[rows, columns]
    colors = sums[:, :3] / sums[:, 4:]
    # No nearer than the subject, which it would hide from the side.
    depths = np.maximum(sums[:, 3] / sums[:, 4], np.median(own.depths))
    band = Points(view.unproject(pixels, depths), colors, depths * step / view.focal, np.full(len(gaps), index))
    solid = view.solid()[rows, columns]
    return band[solid], gaps[solid]
