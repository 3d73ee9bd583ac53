"""What there is to draw of a trained scene, whichever method made it. It needs neither nerfstudio nor the photos."""

from typing import NamedTuple, Protocol

import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import Pinhole, Splats
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.convex import Planes

_LEAST_OPACITY_FOR_DEPTH = 1e-3


class Render(NamedTuple):
    rgb: Float[Tensor, "h w 3"]
    z: Float[Tensor, "h w 1"]
    """The mean depth along the camera's axis. Empty pixels get one beyond the scene."""
    accumulation: Float[Tensor, "h w 1"]


class Drawable(Protocol):
    """Takes cameras and gives results on the CPU, wherever it draws."""

    @property
    def splats(self) -> Splats | None:
        """The Gaussians, if it is made of any."""

    @property
    def enlargement(self) -> int:
        """How many times the photos' size a video can afford."""

    def draw(self, camera: Pinhole, background: Float[Tensor, "3"]) -> Render: ...

    def surface_depth(self, camera: Pinhole) -> Float[Tensor, "h w"]:
        """Return the camera z of the first surface, or infinity where there is none."""

    def clicked_depth(self, camera: Pinhole, near: float) -> float:
        """Return one such depth beyond `near` for a picture of a few pixels, more exactly, and not misled by haze."""

    def within(self, box: Box) -> "Drawable":
        """Crop as nerfstudio's viewer does."""

    def trimmed(self, box: Box) -> "Drawable":
        """Crop, and leave nothing that reaches out of the box."""

    def without(self, region: Planes) -> "Drawable": ...

    def turned(self, turn: Float[ndarray, "3 3"]) -> "Drawable":
        """Rotate about the origin. This comes before any cut."""


def turned_camera(camera: Pinhole, turn: Float[ndarray, "3 3"]) -> Pinhole:
    """Give the camera that sees the same after the world has been rotated about its origin."""
    back = torch.block_diag(torch.from_numpy(turn.T.copy()), torch.ones(1, dtype=torch.float64))
    return camera._replace(viewmat=(camera.viewmat.double() @ back).float())


def usual_depth(depths: Float[Tensor, "h w"]) -> float:
    """Take the median of the pixels that have a surface, or infinity if none has."""
    return float(found.median()) if len(found := depths[depths.isfinite()]) else torch.inf


def mean_depth(
    summed: Float[Tensor, "*batch 1"], accumulation: Float[Tensor, "*batch 1"], far: float
) -> Float[Tensor, "*batch 1"]:
    return depth_or_far(summed, accumulation, _LEAST_OPACITY_FOR_DEPTH, far)


@ops.fusable
def depth_or_far(
    summed: Float[Tensor, "*batch 1"], accumulation: Float[Tensor, "*batch 1"], least: float, far: float
) -> Float[Tensor, "*batch 1"]:
    return torch.where(accumulation > least, summed / accumulation.clamp(min=least), far)


def background_of(color: str, default: Float[Tensor, "3"]) -> Float[Tensor, "3"]:
    """Resolve --pipeline.model.background-color."""
    return default if color == "auto" else torch.full_like(default, float(color == "white"))


def part_of(state: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """Pick one module's tensors out of a model's."""
    return {key.removeprefix(f"{name}."): value for key, value in state.items() if key.startswith(f"{name}.")}
