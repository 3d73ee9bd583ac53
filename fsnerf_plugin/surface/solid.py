"""The subject as a closed volume: the surface that photos saw, with what none of them saw filled in behind it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy import ndimage
from scipy.spatial import ConvexHull

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.geometry.records import DepthMap
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.surface.fusion import Depths, Grid, Solid, Volume, fuse_everywhere
from fsnerf_plugin.surface.ground import heights_above
from fsnerf_plugin.surface.observations import Observation, resampled
from fsnerf_plugin.surface.region import Region, confirmed_points
from fsnerf_plugin.surface.thin_parts import with_thin_parts

SAMPLES = 4_000_000
# In cells: the truncation distance, to which a photo counts behind a surface.
BAND = 4.0
# Against 1 for a depth that photos matched: the weights of a model's depth, and of the guess where there is neither.
DRAWN_WEIGHT, GUESS_WEIGHT = 0.1, 0.15
DRAWN_BLUR, EXACT_BLUR = 1.5, 0.7
GUESS_BLUR = 1.5
# Photos of a shiny thing disagree by more than this, and its surface is then up to so many times softer.
NOISE_IN_CELLS, SOFTEST = 0.5, 5
_LEAST_PIECE = 0.02


def solid_of(region: Region, observations: Sequence[Observation], matched: Sequence[DepthMap] | None = None) -> Solid:
    """Fuse the observations into a solid, which is coarse unless each of them has `matched` depth."""
    samples, exact_points = (SAMPLES, confirmed_points(matched)) if matched else (SAMPLES // 8, region.points)
    is_fine = matched is not None
    if not matched:
        matched = [replace(one.drawn, confirmed=np.zeros_like(one.drawn.confirmed)) for one in observations]
    box = region.box()
    pixel = np.median([np.linalg.norm(own.view.position - box.centre) / own.view.focal for own in matched])
    grid = Grid.over(box, max((box.sides.prod() / samples) ** (1 / 3), pixel))
    coarse = Grid(grid.corner, grid.axes, 2 * grid.cell, tuple(side // 2 for side in grid.shape))
    places = coarse.positions(np.moveaxis(np.indices(coarse.shape, np.float32), 0, -1))

    softness = float(np.clip((disagreement(matched, box) / (NOISE_IN_CELLS * grid.cell)) ** 1.5, 1, SOFTEST))
    exact, exact_weights = fuse_everywhere(_depths(observations, matched, with_drawn=False), grid, BAND * softness)
    rough, rough_weights = fuse_everywhere(_depths(observations, matched, with_drawn=True), coarse, BAND)
    # What no photo saw is taken to be solid if seen surfaces surround it.
    in_hull = _in_hull(region.extent(), places)
    rough_weights *= DRAWN_WEIGHT
    sums = _finer(
        ndimage.gaussian_filter(rough * rough_weights + GUESS_WEIGHT * (1 - 2 * in_hull.astype(np.float32)), DRAWN_BLUR)
    )
    weights = _finer(ndimage.gaussian_filter(rough_weights + GUESS_WEIGHT, DRAWN_BLUR))
    exact, exact_weights = (
        ndimage.gaussian_filter(part, EXACT_BLUR * softness, truncate=3)
        for part in (exact * exact_weights, exact_weights)
    )
    field = (exact + sums) / (exact_weights + weights)
    field = _smoothed_away_from(field, grid.places(exact_points))

    if is_fine:
        field = with_thin_parts(Solid(grid, field), region, observations, softness)

    if region.ground is not None:
        from_hull = ndimage.distance_transform_edt(~in_hull.any(axis=2)).repeat(2, 0).repeat(2, 1) * coarse.cell
        beside = from_hull > 0.05 * box.sides.max()
        level = -heights_above(region.ground, grid.corner) / grid.cell
        field = _stood_on(field, float(level), region.clearance / grid.cell, beside)
    field = np.maximum(field, _finer((region.crop or box).beyond(places).astype(np.float32)) / (BAND * grid.cell))
    field[[0, -1]] = field[:, [0, -1]] = field[:, :, [0, -1]] = 1
    return Solid(grid, _main_pieces(field, grid.places(region.points)))


def disagreement(matched: Sequence[DepthMap], box: Box) -> float:
    """Return the median gap between a depth in the box and that of the nearest other photo, or 0 if there is none."""
    gaps = [np.zeros(1)]
    for own in matched:
        others = (other for other in matched if other is not own)
        other = min(others, key=lambda one: np.linalg.norm(one.view.position - own.view.position), default=own)
        points = confirmed_points([own])[::10]
        seen = other.view.project(points[box.beyond(points) < 0])
        gaps.append(np.abs(seen.look_up(other.depths) - seen.depths)[seen.inside & seen.look_up(other.confirmed)])
    return float(np.median(np.concatenate(gaps)))


def _depths(observations: Sequence[Observation], matched: Sequence[DepthMap], with_drawn: bool) -> Iterator[Depths]:
    for one, own in zip(observations, matched):
        drawn = (
            resampled(np.where(one.drawn.confirmed, one.drawn.depths, 0), one.drawn.view, own.view) if with_drawn else 0
        )
        depths = np.where(own.confirmed, own.depths, drawn)
        yield (
            own.view,
            depths if one.clear is None else np.where(resampled(one.clear, one.photo, own.view), np.inf, depths),
        )


def _in_hull(points: Float[ndarray, "n 3"], places: Float[ndarray, "x y z 3"]) -> Bool[ndarray, "x y z"]:
    """Tell which places are in the convex hull of those points that lie farthest in some directions."""
    directions = np.random.default_rng(0).normal(size=(100, 3))
    points = points[:: len(points) // 50_000 + 1]
    inside = np.ones(places.shape[:3], bool)
    for face in ConvexHull(points[(points @ directions.T).argmax(axis=0)], qhull_options="QJ").equations:
        inside &= heights_above(face, places) < 0
    return inside


def _finer(volume: Volume) -> Volume:
    """Upsample linearly from every second sample to all."""
    for axis in range(3):
        doubled = np.moveaxis(volume.repeat(2, axis), axis, 0)
        doubled[1:-1:2] = (doubled[:-2:2] + doubled[2::2]) / 2
        volume = np.moveaxis(doubled, 0, axis)
    return np.ascontiguousarray(volume)


def _smoothed_away_from(field: Volume, surface: Float[ndarray, "n 3"]) -> Volume:
    """Smooth the field where only outlines give the shape, since each of their pixels would cut a groove."""
    coarse = field[::2, ::2, ::2]
    counts = np.histogramdd(surface / 2 + 0.5, coarse.shape, [(0, side) for side in coarse.shape])[0]
    support = ndimage.gaussian_filter(np.minimum(counts / 8, 1).astype(np.float32), 1.5)
    smooth = _finer(ndimage.gaussian_filter(coarse, GUESS_BLUR))
    return smooth + _finer(np.minimum(support / 0.08, 1)) * (field - smooth)


def _stood_on(field: Volume, level: float, clearance: float, beside: Bool[ndarray, "x y"]) -> Volume:
    """Cut off the ground at layer `level`, and extrude the subject down from the lowest layer that has no ground."""
    top = int(np.clip(level + clearance, 0, field.shape[2] - 1))
    has_ground = (field[:, :, :top][beside] < 0).mean(axis=0) > 0.03
    lowest = min(max([int(level), *np.flatnonzero(has_ground)]) + 2, top)
    field[:, :, :lowest] = field[:, :, lowest, None]
    return np.maximum(field, ((level - np.arange(field.shape[2])) / BAND).astype(np.float32))


def _main_pieces(field: Volume, surface: Float[ndarray, "n 3"]) -> Volume:
    """Remove specks, hollows, and pieces that have little of the subject's `surface` on them."""
    pieces = ndimage.label(field < 0)[0]
    touched = ndimage.map_coordinates(ndimage.maximum_filter(pieces[::2, ::2, ::2], 3), surface.T / 2, order=0)
    sizes = np.bincount(pieces.ravel())
    shares = np.bincount(touched, minlength=len(sizes)) / len(surface)
    sizes[0] = 0
    kept = (shares > _LEAST_PIECE) & (sizes > _LEAST_PIECE * sizes.max())
    if not kept.any():
        raise FsnerfError("the photos do not agree on the subject's shape. Take more of them, 10 to 20 degrees apart.")
    air = ndimage.label(~kept[pieces])[0]
    inside = air != air[0, 0, 0]
    return np.where(inside == (field < 0), field, np.where(inside, np.float32(-1), np.float32(1)))
