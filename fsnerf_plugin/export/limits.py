"""How far the page's camera may go. It is tried out: views are drawn until too much of them looks wrong."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from fsnerf_plugin.export.viewpoints import Tour, Viewpoint
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import pixel_rays, resized

_TRIAL_SIDE, _SIDES = 64, 3
_MOST_PHOTOS, _PHOTO_SIDE = 16, 160
# A pixel is right if some photo's view has a surface there, within this share of its depth, and of about its colour.
_DEPTH_TOLERANCE, _COLOR_TOLERANCE = 0.06, 0.2
# It is wrong if it is this much nearer than nearly all of the first view, as when the camera meets a wall.
_TOO_NEAR = 0.5
# A view may have this much more that is wrong than the one that it starts from.
_MORE_WRONG = 0.12
_STEP = math.radians(3)
# Further from the photos, even what they saw falls into shards. A subject that was seen from many sides holds longer.
_MOST_BEYOND, _MOST_BEYOND_SUBJECT = math.radians(15), math.radians(30)
# The camera stays this far above a subject's middle, unless photos were lower. The ground may be just below.
_LOWEST = math.radians(-5)
_RETREATS = np.array([1.25, 1.5, 1.75, 2.0])


@dataclass(frozen=True)
class Limits:
    """Each range is a least and a greatest angle, in radians."""

    yaws: list[list[float]] | None
    """For each viewpoint, unless the camera may go all the way round."""
    pitches: list[list[float]]
    retreat: float
    """How many times a viewpoint's distance the camera may back away."""


def limits_of(scene: Scene, tour: Tour) -> Limits:
    opening, has_subject = tour.viewpoints[tour.opening], tour.subject is not None
    arcs, trials = np.array([_arcs(view, tour) for view in tour.viewpoints]), _Trials(scene, has_subject)

    def reach(start: Viewpoint, axis: int) -> list[float]:
        if tour.subject is not None:
            # The room behind a subject may turn to fog, as long as the subject itself looks right.
            fx, fy = np.array([start.width, start.height]) / start.span(tour.subject)
            start = replace(start, fx=fx, fy=fy)
        beyond = _MOST_BEYOND_SUBJECT if has_subject else _MOST_BEYOND
        ends = arcs[tour.opening, axis] + np.array([-beyond, beyond])
        if axis == 1:
            lowest = max(_LOWEST, arcs[tour.opening, 1, 1]) if has_subject or tour.kind == "around" else math.pi / 2
            ends = ends.clip(-math.pi / 2, lowest)
        angle = ("yaw", "pitch")[axis]
        first = getattr(start, angle)
        ways = (np.linspace(first, end, math.ceil(abs(end - first) / _STEP) + 1) for end in ends)
        return [trials.furthest(start, angle, way) for way in ways]

    retreat = trials.furthest(opening, "distance", _RETREATS * opening.distance) / opening.distance
    if tour.kind in ("around", "above"):
        sides = [replace(opening, yaw=opening.yaw + turn * 2 * math.pi / _SIDES) for turn in range(_SIDES)]
        return Limits(None, [np.median([reach(side, 1) for side in sides], axis=0).tolist()] * len(arcs), retreat)
    # The other viewpoints may go as far beyond their photos as the opening one.
    ranges = arcs + np.array([reach(opening, 0), reach(opening, 1)]) - arcs[tour.opening]
    own = np.array([(view.yaw, view.pitch) for view in tour.viewpoints])
    ranges = np.stack([np.minimum(ranges[..., 0], own - _STEP), np.maximum(ranges[..., 1], own + _STEP)], axis=-1)
    return Limits(ranges[:, 0].tolist(), ranges[:, 1].clip(-math.pi / 2, math.pi / 2).tolist(), retreat)


def _arcs(view: Viewpoint, tour: Tour) -> Float[np.ndarray, "2 2"]:
    """Return the ranges of yaw and of pitch from which photos saw this view's pivot."""
    offsets = view.pivot - np.array([other.position for other in tour.viewpoints])
    forwards = np.array([other.forward for other in tour.viewpoints])
    offsets /= np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-9)
    half_angles = np.arctan([max(other.field) / 2 for other in tour.viewpoints])
    in_view = (offsets * forwards).sum(axis=1) > np.cos(half_angles)
    x, y, z = np.vstack([view.forward, offsets[in_view]]).T
    # The arc is cut open at its widest gap, since it may reach more than half-way round on one side.
    turns = np.sort((np.arctan2(x, y) - math.atan2(x[0], y[0])) % (2 * math.pi))
    gap = int(np.diff(turns, append=2 * math.pi).argmax())
    yaws = view.yaw + np.array([np.append(turns, 2 * math.pi)[gap + 1] - 2 * math.pi, turns[gap]])
    return np.array([yaws, np.arcsin(np.clip([z.min(), z.max()], -1, 1))])


class _Trials:
    def __init__(self, scene: Scene, may_be_empty: bool) -> None:
        self._scene, self._may_be_empty = scene, may_be_empty
        chosen = (scene.cameras[index] for index in evenly_spread(len(scene.cameras), _MOST_PHOTOS))
        cameras = [resized(camera, _PHOTO_SIDE, _PHOTO_SIDE) for camera in chosen]
        self._projections = torch.stack([camera.intrinsics @ camera.viewmat[:3] for camera in cameras])
        self._photos = torch.stack([torch.cat(scene.render(camera)[:2], dim=-1) for camera in cameras]).movedim(-1, 1)

    def furthest(self, start: Viewpoint, field: str, values: Float[np.ndarray, " n"]) -> float:
        """Give a field of the view each value in turn, and return the last that looks right. The first always does."""
        _, z, opacity = self._scene.render(self._camera(start))
        nearest = _TOO_NEAR * float(z[opacity > 0.5].quantile(0.1)) if (opacity > 0.5).any() else 0.0
        most_wrong = self._wrong_share(start, nearest) + _MORE_WRONG
        for last, value in pairwise(values.tolist()):
            changed: dict[str, Any] = {field: value}
            if self._wrong_share(replace(start, **changed), nearest) > most_wrong:
                return last
        return float(values[-1])

    def _wrong_share(self, view: Viewpoint, nearest: float) -> float:
        camera = self._camera(view)
        (rgb, z, opacity), (origin, rays) = self._scene.render(camera), pixel_rays(camera)
        points = (origin + rays * z).view(-1, 3)
        x, y, depths = (self._projections[..., :3] @ points.T + self._projections[..., 3:]).unbind(dim=1)
        places = torch.stack([x, y], dim=-1) * (2 / _PHOTO_SIDE / depths.clamp(min=1e-9))[..., None] - 1
        seen = torch.nn.functional.grid_sample(self._photos, places[:, None], align_corners=False)[:, :, 0]
        agrees = (seen[:, 3] - depths).abs() < _DEPTH_TOLERANCE * depths
        agrees &= (seen[:, :3] - rgb.reshape(-1, 3).T).abs().amax(dim=1) < _COLOR_TOLERANCE
        is_right, is_surface = agrees.any(dim=0) & (z.flatten() > nearest), opacity.flatten() > 0.5
        counted = is_surface.sum().clamp(min=1) if self._may_be_empty else len(is_surface)
        return 1 - float((is_surface & is_right).sum() / counted)

    @staticmethod
    def _camera(view: Viewpoint) -> Pinhole:
        return view.resized(_TRIAL_SIDE / max(view.width, view.height)).camera()
