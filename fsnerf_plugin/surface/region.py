"""Finds the subject: what the cameras circle, down to whatever it stands on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy import ndimage

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.fitting import plane_through, where_lines_cross, widest_gap
from fsnerf_plugin.geometry.hull import has_outlines
from fsnerf_plugin.geometry.records import DepthMap, View
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.surface.ground import find_ground, heights_above
from fsnerf_plugin.surface.observations import Observation
from fsnerf_plugin.surface.outlines import are_cut_out

Positions = Float[ndarray, "n 3"]

# The cameras must go at least half-way round.
_WIDEST_GAP = np.radians(190)
# The subject is looked for within this many half frames of where the cameras' axes cross.
_REACH = 1.5
_CELLS = 96
# A lesser part belongs to the subject if it has this share of the main part's surface.
_LEAST_PART = 0.08
# As a share of the reach.
_GROUND_THICKNESS = 0.012
_FEWEST_POINTS = 100
# In cells: how far a click may be from the object that it chooses.
_MISS = 4
_CURE = "Click the object to keep in `fsnerf view RUN`, or export with a --box around it, or leave out --subject."


class Ball(NamedTuple):
    centre: Float[ndarray, "3"]
    radius: float


@dataclass(frozen=True, eq=False)
class Region:
    points: Positions
    """On the subject's surface, where the photos agree on it."""
    ground: Float[ndarray, "4"] | None = None
    """The plane that it stands on: an upward normal and an offset."""
    clearance: float = 0.0
    """What lies less than this above the ground may be part of that."""
    crop: Box | None = None
    """The box that the user gave."""

    def extent(self) -> Positions:
        """Return the points and their projections onto the ground, since a subject's lowest part is often hidden."""
        if self.ground is None:
            return self.points
        return np.concatenate(
            [self.points, self.points - heights_above(self.ground, self.points)[:, None] * self.ground[:3]]
        )

    def box(self) -> Box:
        box = Box.around(self.extent(), None if self.ground is None else self.ground[:3])
        return self.crop if self.crop is not None and self.crop.sides.max() < 1.2 * box.sides.max() else box

    def is_cut(self) -> bool:
        """Tell whether the user's box passes through it."""
        return self.crop is not None and bool((self.crop.beyond(self.points) > -self.clearance / 3).mean() > 0.005)

    def with_ground_through(self, points: Positions) -> "Region":
        """Fit the ground again, to those of these more exact points that lie on it."""
        if self.ground is None:
            return self
        plane = self.ground
        for share in (1, 0.5, 0.25):
            if len(near := points[np.abs(heights_above(plane, points)) < share * self.clearance]) < 500:
                return self
            plane = plane_through(near, plane[:3])
        # A strip of ground, such as the subject's own lowest edge, would leave the plane free to tip.
        return replace(self, ground=plane) if plane[:3] @ self.ground[:3] > np.cos(np.radians(5)) else self


def where_to_look(views: Sequence[View], crop: Box | None, chosen: Float[ndarray, "3"] | None) -> Ball | None:
    """Return a ball that holds the subject and some ground, or None if outlines tell. It needs only the cameras."""
    if crop is None and chosen is None and has_outlines(views):
        return None
    focus = chosen if chosen is not None else _circled(views) if crop is None else crop.centre
    distances = np.array([np.linalg.norm(view.position - focus) for view in views])
    half_frames = np.array([min(max(view.size) / view.focal / 2, 0.75) for view in views])
    return Ball(focus, _REACH * float(np.median(distances * half_frames)))


def find_region(
    observations: Sequence[Observation], crop: Box | None = None, chosen: Float[ndarray, "3"] | None = None
) -> Region:
    """Find the subject: the object at `chosen`, or else what is in `crop`, or else what the photos frame."""
    points, views = confirmed_points([one.drawn for one in observations]), [one.photo for one in observations]
    if (ball := where_to_look(views, crop, chosen)) is None:
        if len(points := points[share_of_photos(points, observations, of_those_in_view=True) > 0.7]) < _FEWEST_POINTS:
            raise FsnerfError(f"the photos agree on no surface inside their masks. {_CURE}")
        return Region(points)
    focus, reach = ball
    near = np.linalg.norm(points - focus, axis=1) < reach
    points = thinned_to_cells(points[near if crop is None else near | (crop.beyond(points) < 0)], reach / _CELLS)
    framed = share_of_photos(points, observations, of_those_in_view=False)
    ground = None if are_cut_out(observations) else find_ground(points, framed, focus, _GROUND_THICKNESS * reach, views)
    clearance = 3 * _GROUND_THICKNESS * reach
    if crop is not None:
        kept, framed = crop.beyond(points) < 0, np.ones(len(points))
    else:
        kept = framed >= (0.4 if chosen is None else 0)
    if ground is not None:
        kept &= heights_above(ground, points) > clearance
    if len(points := _central_parts(points[kept], framed[kept], 2 * reach / _CELLS, chosen)) < _FEWEST_POINTS:
        if chosen is not None:
            raise FsnerfError("the photos confirm no object at the point that was chosen. Click another part of it.")
        if crop is not None:
            raise FsnerfError("the photos confirm no surface inside --box. Check it against the viewer's crop.")
        raise FsnerfError(f"the photos confirm no object at the place that they circle. {_CURE}")
    if ground is not None and crop is not None and heights_above(ground, points).min() > 2 * clearance:
        ground = None
    return Region(points, ground, clearance, crop)


def confirmed_points(maps: Sequence[DepthMap]) -> Positions:
    return np.concatenate(
        [own.view.unproject(own.view.pixel_centres()[own.confirmed], own.depths[own.confirmed]) for own in maps]
    )


def _circled(views: Sequence[View]) -> Float[ndarray, "3"]:
    """Return where the cameras' axes cross."""
    positions, axes = np.array([view.position for view in views]), np.array([view.viewmat[2, :3] for view in views])
    focus = where_lines_cross(positions, axes)[0]
    aimed = np.array([view.project(focus).inside for view in views])
    if aimed.mean() < 0.7:
        raise FsnerfError(f"the photos circle nothing: they do not look at one place. {_CURE}")
    offsets = (positions - focus)[aimed]
    if (gap := widest_gap(np.arctan2(offsets[:, 1], offsets[:, 0]))) > _WIDEST_GAP:
        covered = 360 - np.degrees(gap)
        raise FsnerfError(
            f"the photos circle nothing: they go {covered:.0f} degrees round, and 170 are needed. {_CURE}"
        )
    return focus


def thinned_to_cells(points: Positions, cell: float) -> Positions:
    """Keep one point in each cell, so that their number measures area and not how often that was seen."""
    cells = np.floor(points / cell).astype(np.int64)
    return points[np.unique(cells @ [1, 2**20, 2**40], return_index=True)[1]]


def share_of_photos(
    points: Positions, observations: Sequence[Observation], of_those_in_view: bool
) -> Float[ndarray, " n"]:
    """Return the share of photos that have each point in their frame, and not where they are clear of the subject."""
    showing, in_view = np.zeros(len(points)), np.zeros(len(points))
    for one in observations:
        seen = one.photo.project(points)
        in_view += seen.inside
        showing += seen.inside if one.clear is None else seen.inside & ~seen.look_up(one.clear)
    return showing / (in_view.clip(min=1) if of_those_in_view else len(observations))


def connected_parts(points: Positions, cell: float) -> Int[ndarray, " n"]:
    """Number the groups of points whose cells touch."""
    cells = tuple(((points - points.min(axis=0)) / cell).astype(int).T)
    filled: Bool[ndarray, "x y z"] = np.zeros([axis.max() + 1 for axis in cells], bool)
    filled[cells] = True
    return ndimage.label(filled, np.ones((3, 3, 3)))[0][cells]


def _central_parts(
    points: Positions, framed: Float[ndarray, " n"], cell: float, chosen: Float[ndarray, "3"] | None
) -> Positions:
    """Keep the chosen part, or else the one that photos frame most of, with sizeable ones framed as well."""
    if not len(points):
        return points
    parts = connected_parts(points, cell)
    areas, weights = np.bincount(parts), np.bincount(parts, framed**4)
    if chosen is not None:
        gaps = np.where(areas[parts] < _FEWEST_POINTS, np.inf, np.linalg.norm(points - chosen, axis=1))
        return points[(parts == parts[gaps.argmin()]) & (gaps.min() < _MISS * cell)]
    main, centrality = weights.argmax(), weights / areas.clip(min=1)
    return points[((areas >= _LEAST_PART * areas[main]) & (centrality >= 0.6 * centrality[main]))[parts]]
