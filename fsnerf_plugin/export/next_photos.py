"""Where another photo would help most: a short step from one that was taken, towards what few photos saw."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.export.viewpoints import Tour, Viewpoint
from fsnerf_plugin.scene.coverage import FULL_COVERAGE
from fsnerf_plugin.scene.model import Outputs, SceneModel

# Near enough to the last photo for `fsnerf prepare` to place the new one.
STEP_DEGREES = 20
ENOUGH_PHOTOS = 3
_STEPS = {"to the left": (1, 0), "to the right": (-1, 0), "higher": (0, -1), "lower": (0, 1)}
_MOST_CANDIDATES = 48
_TRIAL_SIDE = 96


@dataclass(frozen=True)
class Suggestion:
    viewpoint: Viewpoint
    """It has the name of the photo that it is a step from."""
    direction: str
    thin_share: float
    """Of the surface in view, with the middle counting most: how much too few photos saw."""


def suggest_photos(model: SceneModel, tour: Tour, count: int = 3) -> list[Suggestion]:
    """The best first. Fewer than `count` if photos were taken nearly everywhere."""
    taken, step = list(tour.viewpoints), math.radians(STEP_DEGREES)
    open_steps = [(view, direction) for view, direction in _steps(tour) if _apart(view, taken) > step / 2]
    candidates = [
        Suggestion(view, direction, _thin_share(model, view))
        for view, direction in open_steps[:: len(open_steps) // _MOST_CANDIDATES + 1]
    ]
    chosen: list[Suggestion] = []
    while candidates and len(chosen) < count:
        # Where all is seen well, the widest gap decides.
        best = max(candidates, key=lambda one: (one.thin_share + 0.02) * _apart(one.viewpoint, taken))
        chosen.append(best)
        taken.append(best.viewpoint)
        candidates = [one for one in candidates if _apart(one.viewpoint, [best.viewpoint]) > step]
    return chosen


def thinly_seen(model: SceneModel, outputs: Outputs) -> Float[Tensor, "h w 1"]:
    """1 where a picture shows a surface that too few photos saw."""
    photos = float(model.coverage.num_photos)
    counts = outputs["coverage"] * min(photos, FULL_COVERAGE)
    return ((counts < min(ENOUGH_PHOTOS, photos) - 0.5) & (outputs["accumulation"] > 0.5)).float()


def _steps(tour: Tour) -> Iterator[tuple[Viewpoint, str]]:
    step = math.radians(STEP_DEGREES)
    # The ground may be just below the lowest photo.
    lowest = max(0.0, *(view.pitch for view in tour.viewpoints))
    for view in tour.viewpoints:
        for direction, (turn, tilt) in _STEPS.items():
            pitch = view.pitch + tilt * step
            if -math.pi / 2 < pitch <= lowest:
                yield replace(view, yaw=view.yaw + turn * step, pitch=pitch, roll=0.0), direction


def _apart(view: Viewpoint, others: list[Viewpoint]) -> float:
    """From the nearest of the others, as a share of the distance to what it looks at: about an angle in radians."""
    return min(float(np.linalg.norm(view.position - other.position)) for other in others) / view.distance


def _thin_share(model: SceneModel, view: Viewpoint) -> float:
    small = view.resized(min(_TRIAL_SIDE / max(view.width, view.height), 1))
    outputs = model.get_outputs_for_camera(small.camera().to(model.device))
    rows, columns = (torch.hann_window(side, periodic=False) for side in (small.height, small.width))
    weights = torch.outer(rows, columns) * (outputs["accumulation"][..., 0].cpu() > 0.5)
    return float((weights * thinly_seen(model, outputs)[..., 0].cpu()).sum() / weights.sum().clamp(min=1e-6))
