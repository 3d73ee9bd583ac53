"""What a page, a video or a file of splats shows: the whole scene, a box of it, or its subject."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float

from fsnerf_plugin.export.outline import outline_of
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint, tour_of
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.drawable import Drawable
from fsnerf_plugin.splat.cloud import SplatCloud

# This lies behind a subject that was cut out of its surroundings.
_BACKDROP = (0.13, 0.13, 0.14)

# What a file holds, in words and in numbers.
Contents = tuple[str, dict[str, int]]


def gaussians(count: int) -> Contents:
    return f"{count:,} Gaussians", {"gaussians": count}


@dataclass(frozen=True, eq=False)
class Showing:
    whole: Scene
    part: Drawable | None = None
    extent: Float[np.ndarray, "n 3"] | None = None
    """Points that every view should hold, in place of the photos' own framing."""
    background: tuple[float, ...] | None = None
    """A colour in place of the scene's own."""

    @cached_property
    def scene(self) -> Scene:
        scene = self.whole if self.part is None else replace(self.whole, drawable=self.part)
        color = self.background or (_BACKDROP if self.part is not None and scene.background_is_guess else None)
        return scene if color is None else replace(scene, background=torch.tensor(color), background_is_guess=False)

    @property
    def cloud(self) -> SplatCloud:
        assert isinstance(self.scene.drawable, SplatCloud)
        return self.scene.drawable

    @cached_property
    def tour(self) -> Tour:
        tour = tour_of(self.whole)
        if self.extent is None:
            return tour
        centre = (self.extent.min(axis=0) + self.extent.max(axis=0)) / 2
        radius = float(np.linalg.norm(self.extent - centre, axis=1).max())
        kind = "one side" if tour.kind == "walk" else tour.kind
        views = [_framing(view, centre, radius) for view in tour.viewpoints]
        return replace(tour, kind=kind, viewpoints=views, subject=outline_of(self.extent))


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
