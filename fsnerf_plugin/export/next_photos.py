"""Where another photo would help most: a short step from one that was taken, towards what few photos saw.

If the photos circle a subject, only that counts, and not the room behind it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from fsnerf_plugin.export.outline import Outline
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import pixel_rays
from fsnerf_plugin.scene.coverage import FULL_COVERAGE
from fsnerf_plugin.scene.drawable import Render

# Near enough to the last photo for `fsnerf prepare` to place the new one.
STEP_DEGREES = 20
ENOUGH_PHOTOS = 3
_STEPS = {"to the left": (1, 0), "to the right": (-1, 0), "higher": (0, -1), "lower": (0, 1)}
_MOST_CANDIDATES = 48
_TRIAL_SIDE = 96
# These kinds of capture have no subject to step around.
ADVICE = {
    "walk": "A walk shows well only what lies along the way that the camera looked. To see more, walk the same way "
    "again, a step to the side and looking left, and back looking right. Turn slowly, and keep moving as you turn.",
    "above": "A camera that looks down sees little of the sides of things. Add a ring round the area, with the camera "
    "tilted 45 degrees inwards. Let neighbouring pictures overlap by three quarters.",
}


@dataclass(frozen=True)
class Suggestion:
    viewpoint: Viewpoint
    """It has the name of the photo that it is a step from."""
    direction: str
    thin_share: float


def suggest_photos(scene: Scene, tour: Tour, count: int = 3) -> list[Suggestion]:
    """Suggest `count` viewpoints, the best first, or fewer if photos were taken nearly everywhere."""
    if tour.kind in ADVICE:
        return []
    taken, step = list(tour.viewpoints), math.radians(STEP_DEGREES)
    open_steps = [(view, direction) for view, direction in _steps(tour) if _apart(view, taken) > step / 2]
    candidates = [
        Suggestion(view, direction, thin_share(scene, view, tour.subject))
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


def thinly_seen(scene: Scene, camera: Pinhole, render: Render) -> Float[Tensor, "h w 1"]:
    """Give 1 where a render shows a surface that too few photos saw."""
    photos = len(scene.cameras)
    counts = scene.coverage.in_view(camera, render.z, render.accumulation) * min(photos, FULL_COVERAGE)
    return ((counts < min(ENOUGH_PHOTOS, photos) - 0.5) & (render.accumulation > 0.5)).float()


def shows_subject(camera: Pinhole, render: Render, subject: Outline | None) -> Bool[Tensor, "h w 1"]:
    """Tell where a render shows a surface in the subject's box, or any surface if there is no subject."""
    if subject is None:
        return render.accumulation > 0.5
    (origin, rays), corners = pixel_rays(camera), torch.from_numpy(subject)
    low, high = corners.aminmax(dim=0)
    is_inside = (origin + rays * render.z - (low + high) / 2).abs() <= 0.55 * (high - low)
    return is_inside.all(dim=-1, keepdim=True) & (render.accumulation > 0.5)


def thin_share(scene: Scene, view: Viewpoint, subject: Outline | None) -> float:
    """Measure how much of the subject too few photos saw. The middle of the view counts most."""
    camera = view.resized(min(_TRIAL_SIDE / max(view.width, view.height), 1)).camera()
    render = scene.render(camera)
    rows, columns = (torch.hann_window(side, periodic=False) for side in (camera.height, camera.width))
    weights = torch.outer(rows, columns) * shows_subject(camera, render, subject)[..., 0]
    return float((weights * thinly_seen(scene, camera, render)[..., 0]).sum() / weights.sum().clamp(min=1e-6))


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
    """Return the distance to the nearest of the others over that to the pivot, which is about an angle in radians."""
    return min(float(np.linalg.norm(view.position - other.position)) for other in others) / view.distance
