"""From a run to its subject, or to the open surface of its whole scene."""

from dataclasses import dataclass

import numpy as np

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.run import FinishedRun
from fsnerf_plugin.export.shape.box import Box
from fsnerf_plugin.export.shape.fusion import fuse_near
from fsnerf_plugin.export.shape.likeness import with_guessed_outlines
from fsnerf_plugin.export.shape.mesh import Mesh
from fsnerf_plugin.export.shape.outlines import are_cut_out, with_outlines
from fsnerf_plugin.export.shape.region import Region, confirmed_points, find_region, thinned_to_cells
from fsnerf_plugin.export.shape.sharpening import sharpened
from fsnerf_plugin.export.shape.sightings import Sighting, Track, resampled, sight
from fsnerf_plugin.export.shape.solid import BAND, Solid, solid_of
from fsnerf_plugin.geometry.records import DepthMap

# A scene's surface ends at this many times the median depth, and crosses about this many cells.
_FARTHEST, _SCENE_CELLS = 2.5, 200_000


@dataclass(frozen=True, eq=False)
class Subject:
    sightings: list[Sighting]
    region: Region
    solid: Solid
    mesh: Mesh
    """Closed, and not simplified."""


def find_subject(run: FinishedRun, crop: Box | None, track: Track) -> Subject:
    """What the cameras circle is found once for each opened run."""
    if crop is None and "subject" in run.findings:
        return run.findings["subject"]
    sightings = with_outlines(sight(run, track))
    region = find_region(sightings, crop)
    if crop is None and not are_cut_out(sightings):
        sightings = with_guessed_outlines(sightings, region)
    matched = sharpened(sightings, solid_of(region, sightings).surface(), track)
    region = region.with_ground_through(confirmed_points(matched))
    solid = solid_of(region, sightings, matched)
    subject = Subject(sightings, region, solid, solid.surface())
    return run.findings.setdefault("subject", subject) if crop is None else subject


def scene_surface(run: FinishedRun, crop: Box | None, track: Track) -> tuple[list[Sighting], Mesh]:
    """Only what two photos saw, so it has edges and holes."""
    sightings, maps = with_outlines(sight(run, track)), []
    for one, own in zip(sightings, sharpened(sightings, None, track)):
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
    return sightings, mesh.without_specks()
