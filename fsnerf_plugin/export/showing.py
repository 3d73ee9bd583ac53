"""What a page, a video or a file of splats shows: the whole scene, a box of it, or its subject."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float

from fsnerf_plugin.export.viewpoints import Tour, Viewpoint, tour_of
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.drawable import Drawable

# This lies behind a subject that was cut out of its surroundings.
_BACKDROP = (0.13, 0.13, 0.14)


@dataclass(frozen=True, eq=False)
class Showing:
    whole: Scene
    part: Drawable | None = None
    extent: Float[np.ndarray, "n 3"] | None = None
    """Points that every view should hold, in place of the photos' own framing."""

    @cached_property
    def scene(self) -> Scene:
        if self.part is None:
            return self.whole
        background = torch.tensor(_BACKDROP) if self.whole.background_is_guess else self.whole.background
        return replace(self.whole, drawable=self.part, background=background)

    @cached_property
    def tour(self) -> Tour:
        tour = tour_of(self.whole)
        if self.extent is None:
            return tour
        centre = (self.extent.min(axis=0) + self.extent.max(axis=0)) / 2
        radius = float(np.linalg.norm(self.extent - centre, axis=1).max())
        kind = "one side" if tour.kind == "walk" else tour.kind
        return replace(tour, kind=kind, viewpoints=[_framing(view, centre, radius) for view in tour.viewpoints])


def _framing(view: Viewpoint, centre: Float[np.ndarray, "3"], radius: float) -> Viewpoint:
    """Place a level camera on the photo's side, as far back as shows the whole of a ball."""
    x, y, z = centre - view.position
    half_angle = math.atan(min(view.width / view.fx, view.height / view.fy) / 2)
    return replace(
        view,
        pivot=tuple(centre.tolist()),
        distance=1.05 * max(radius, 1e-3) / math.sin(half_angle),
        yaw=math.atan2(x, y),
        pitch=math.atan2(z, math.hypot(x, y)),
        roll=0.0,
        cx=view.width / 2,
        cy=view.height / 2,
    )
