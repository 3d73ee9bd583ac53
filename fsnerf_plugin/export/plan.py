"""The report's map: the scene and its cameras from above."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, UInt8

from fsnerf_plugin.export.next_photos import thinly_seen
from fsnerf_plugin.export.photo_words import label_of
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import pixel_rays

PLAN_SIDE = 400
_PLAN_PHOTOS = 16
# The room that a dot and a letter take, as report.html draws them.
_DOT, _LETTER = 10, (8.2, 17)
_MOST_LETTERS = 9
# Among more than a few dots, a name is plainly that of its own only if the next is this far away.
_FEW, _APART = 20, 50
_BESIDE = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (1, -1), (-1, 1), (-1, -1)])


class Label(NamedTuple):
    text: str
    x: float
    y: float


@dataclass(frozen=True)
class GroundPlan:
    """The square of ground that is shown from above, with +y at the top."""

    centre: Float[np.ndarray, "2"]
    side: float

    def pixels(self, points: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
        return PLAN_SIDE * (0.5 + (points[..., :2] - self.centre) * [1, -1] / self.side)

    def mark(self, view: Viewpoint) -> dict[str, float]:
        x, y = self.pixels(view.position).round(1)
        return {"x": x, "y": y, "degrees": round(math.degrees(view.yaw), 1)}

    def labels(self, views: Sequence[Viewpoint], avoided: Sequence[Viewpoint]) -> list[Label]:
        """Name as many of the views as have room beside their dots, and the earlier ones first."""
        dots = self.pixels(np.array([view.position for view in [*views, *avoided]]))
        labels: list[Label] = []
        taken = [(*dot, _DOT, _DOT) for dot in dots]
        for view, dot in zip(views, dots):
            if len(views) > _FEW and any(math.dist(dot, label[1:]) < _APART for label in labels):
                continue
            text = _shortened(label_of(view.name))
            size = np.array([_LETTER[0] * len(text), _LETTER[1]])
            for way in sorted(_BESIDE, key=lambda way: (abs(way).sum(), -way @ (dot - PLAN_SIDE / 2))):
                centre, boxes = dot + way * ((size + _DOT) / 2 + 1), np.array(taken)
                is_free = (np.abs(boxes[:, :2] - centre) >= (boxes[:, 2:] + size) / 2).any(axis=1).all()
                if is_free and (np.abs(centre - PLAN_SIDE / 2) <= (PLAN_SIDE - size) / 2).all():
                    labels.append(Label(text, *centre.round(1).tolist()))
                    taken.append((*centre, *size))
                    break
        return labels


def _shortened(name: str) -> str:
    """Keep a name's end, where cameras put the number, without the suffix."""
    stem = re.sub(r"\.[A-Za-z]+$", "", name)
    return stem if len(stem) <= _MOST_LETTERS else f"\u2026{stem[1 - _MOST_LETTERS :]}"


def plan_around(views: Sequence[Viewpoint]) -> GroundPlan:
    places = np.array([place for view in views for place in (view.position, view.pivot)])[:, :2]
    low, high = places.min(axis=0), places.max(axis=0)
    return GroundPlan((low + high) / 2, max(1.35 * float((high - low).max()), views[0].distance))


def from_above(scene: Scene, tour: Tour, plan: GroundPlan) -> UInt8[np.ndarray, "side side 3"]:
    """Draw what the photos show as dots. A render from up there would show the ceiling, or guesses."""
    dots = []
    for index in evenly_spread(len(tour.viewpoints), _PLAN_PHOTOS):
        view = tour.viewpoints[index]
        camera = view.resized(PLAN_SIDE / max(view.width, view.height)).camera()
        render, (origin, rays) = scene.render(camera), pixel_rays(camera)
        is_sure = (render.accumulation > 0.5) & (thinly_seen(scene, camera, render) == 0)
        dots.append(torch.cat([origin + rays * render.z, render.rgb], dim=-1)[is_sure[..., 0]])
    points, colors = np.hsplit(torch.cat(dots).numpy(), 2)
    pixels = np.floor(plan.pixels(points)).astype(int)
    inside = ((pixels >= 0) & (pixels < PLAN_SIDE)).all(axis=1)
    # Each pixel starts with a little white, so that stray dots fade.
    sums = np.ones((PLAN_SIDE, PLAN_SIDE, 4))
    np.add.at(sums, (pixels[inside, 1], pixels[inside, 0]), np.pad(colors[inside], [(0, 0), (0, 1)], constant_values=1))
    return (255 * sums[..., :3] / sums[..., 3:]).astype(np.uint8)
