"""What was done to a trained field afterwards. It changes only where rays go, and which stretches of them are drawn."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.cameras import pixel_rays
from fsnerf_plugin.scene.convex import MISS, Planes, stretches
from fsnerf_plugin.scene.drawable import Render, mean_depth, turned_camera

Stretches = Float[Tensor, "2 h w"]

# A ray that starts at 0 would be taken for one that probes a mesh.
_START = 1e-6
_HALVINGS = 17


@dataclass(frozen=True, eq=False)
class Cuts:
    turn: Float[np.ndarray, "3 3"]
    """From the world that the field was trained in to the one that it is drawn in, where the regions are."""
    boxes: tuple[Box, ...] = ()
    erased: tuple[Planes, ...] = ()

    def unturned(self, camera: Pinhole) -> Pinhole:
        """Give the camera that sees the same in the field's world."""
        return turned_camera(camera, self.turn.T)

    def layers(self, camera: Pinhole, given: Stretches | None) -> Iterator[Stretches | None]:
        """Yield the stretches that are left of each ray, front to back. None stands for whole rays."""
        if not self.boxes and not self.erased:
            yield given
            return
        origin, steps = pixel_rays(camera)
        rays, shape = (origin.numpy(), torch.nn.functional.normalize(steps, dim=-1).numpy()), steps.shape[:2]
        kept = [np.stack([np.full(shape, _START), np.full(shape, MISS)]), *([] if given is None else [given.numpy()])]
        kept += [stretches(box.planes(), *rays) for box in self.boxes]
        near, far = np.max([one[0] for one in kept], axis=0), np.min([one[1] for one in kept], axis=0)
        gaps = np.stack([*(stretches(planes, *rays) for planes in self.erased), np.full((2, *shape), MISS)])
        for index, (start, end) in enumerate(np.take_along_axis(gaps, gaps[:, :1].argsort(axis=0), axis=0)):
            start = np.minimum(start, far)
            if index == 0 or (near < start).any():
                yield torch.from_numpy(np.where(near < start, [near, start], MISS)).float()
            near = np.maximum(near, end)


UNCUT = Cuts(np.eye(3))


def composited(layers: Sequence[Render], background: Float[Tensor, "3"], far: float) -> Render:
    """Put renders on black behind each other, and the background behind them all."""
    rgb, depth, clear = torch.zeros(()), torch.zeros(()), torch.ones(())
    for layer in layers:
        rgb, depth = rgb + clear * layer.rgb, depth + clear * layer.accumulation * layer.z
        clear = clear * (1 - layer.accumulation)
    return Render((rgb + clear * background).clamp(0, 1), mean_depth(depth, 1 - clear, far), 1 - clear)


def median_depth(draw: Callable[[Stretches], Render], camera: Pinhole, near: float, far: float) -> float:
    """Find by bisection how far a narrow picture's rays go until they are half opaque. Haze would shift a mean."""

    start = near = max(near, _START)

    def up_to(end: float) -> Render:
        return draw(torch.tensor([start, end])[:, None, None].expand(2, camera.height, camera.width))

    if up_to(MISS).accumulation.median() < 0.5:
        return math.inf
    end = 2 * far
    for _ in range(_HALVINGS):
        middle = (near + end) / 2
        near, end = (middle, end) if up_to(middle).accumulation.median() < 0.5 else (near, middle)
    return end
