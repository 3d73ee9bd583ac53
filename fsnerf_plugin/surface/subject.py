"""From a run to its subject, or to the open surface of its whole scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.geometry.records import DepthMap, View
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.drawable import Drawable
from fsnerf_plugin.surface.footing import settled
from fsnerf_plugin.surface.fusion import Solid, fuse_near
from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.observations import Observation, observe, resampled
from fsnerf_plugin.surface.outlines import are_cut_out, with_outlines
from fsnerf_plugin.surface.region import Region, confirmed_points, find_region, thinned_to_cells, where_to_look
from fsnerf_plugin.surface.segmentation import with_guessed_outlines
from fsnerf_plugin.surface.sharpening import sharpened
from fsnerf_plugin.surface.snapping import with_snapped_outlines
from fsnerf_plugin.surface.solid import BAND, solid_of

# A scene's surface ends at this many times the median depth, and crosses about this many cells.
_FARTHEST, _SCENE_CELLS = 2.5, 200_000
# If the subject's box shrinks below this share of its volume, the photos are matched again, from closer.
_LEAST_KEPT = 0.6


@dataclass(frozen=True, eq=False)
class Surface:
    observations: list[Observation]
    mesh: Mesh
    """It is not simplified."""


@dataclass(frozen=True, eq=False)
class Subject(Surface):
    """A surface that is closed."""

    region: Region
    solid: Solid


def find_subject(
    drawable: Drawable, photos: Sequence[View], crop: Box | None, chosen: Float[ndarray, "3"] | None = None
) -> Subject:
    """Find the object at `chosen`, or else the one in `crop` or that the photos circle. It is cut to `crop`."""
    # This refuses photos that circle nothing, before the slow work.
    where_to_look(photos, crop, chosen)
    observations = with_outlines(observe(drawable, photos))
    region = find_region(observations, crop, chosen)
    # A box that cuts through the subject gives it an edge that no photo shows.
    guessing = not region.is_cut() and not are_cut_out(observations)
    rough, matched = _roughly(observations, region, guessing)
    before, region = region, settled(region, confirmed_points(matched))
    if region.box().sides.prod() < _LEAST_KEPT * before.box().sides.prod():
        rough, matched = _roughly(observations, region, guessing)
    if guessing:
        observations, matched = with_snapped_outlines(observations, matched, region, rough)
    solid = solid_of(region, observations, matched)
    return Subject(observations, solid.surface(), region, solid)


def _roughly(observations: list[Observation], region: Region, guessing: bool) -> tuple[Mesh, list[DepthMap]]:
    """Shape the subject from the model's depth, and match the photos on that shape."""
    if guessing:
        observations = with_guessed_outlines(observations, region)
    rough = solid_of(region, observations).surface()
    return rough, sharpened(observations, rough)


def scene_surface(drawable: Drawable, photos: Sequence[View], crop: Box | None) -> Surface:
    """Mesh only what two photos saw, so the result has edges and holes."""
    observations, maps = with_outlines(observe(drawable, photos)), []
    for one, own in zip(observations, sharpened(observations, None)):
        drawn = resampled(np.where(one.drawn.confirmed, one.drawn.depths, 0), one.drawn.view, own.view)
        depths = np.where(own.confirmed, own.depths, drawn)
        if one.clear is not None:
            depths[resampled(one.clear, one.photo, own.view)] = np.inf
        maps.append(DepthMap(own.view, depths, (depths > 0) & np.isfinite(depths)))
    points, depths = confirmed_points(maps), np.concatenate([own.depths[own.confirmed] for own in maps])
    where = "" if crop is None else " inside --box"
    nothing = FsnerfError(f"no two photos agree on a surface{where}. Take more photos, 10 to 20 degrees apart.")
    if not len(points):
        raise nothing
    kept = depths < _FARTHEST * np.median(depths) if crop is None else crop.beyond(points) < 0
    if not kept.any():
        raise nothing
    cell = 1.5 * float(np.median(depths[kept]) / np.median([own.view.focal for own in maps]))
    while len(thinned := thinned_to_cells(points[kept], cell)) > _SCENE_CELLS:
        cell *= 1.2
    mesh = fuse_near([(own.view, own.depths) for own in maps], thinned, cell, BAND)
    if crop is not None:
        mesh = mesh.with_faces((crop.beyond(mesh.vertices) < 0)[mesh.faces].all(axis=1))
    if not len(mesh.faces):
        raise nothing
    return Surface(observations, mesh.without_specks())
