"""Trained splats as a `Drawable`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import torch
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import Pinhole, Splats
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.convex import Planes
from fsnerf_plugin.scene.drawable import Render, mean_depth, part_of, usual_depth
from fsnerf_plugin.splat.gaussians import activated, finite_rows
from fsnerf_plugin.splat.shaping import kept_inside, kept_outside, turned

# Renderers skip a Gaussian wherever it is fainter than this.
_LEAST_ALPHA = 1 / 255
# This is below a half: with few photos a surface stays partly transparent, and the median falls through it in patches.
_SURFACE_OPACITY = 0.25
# Haze seldom gets as opaque as the first of these. What is nearer than a share of the way to there is passed over, and
# the surface begins where the rest reaches the second. Lengths were truest so, against points triangulated from photos.
_SOLID_OPACITY, _HAZE_ENDS, _FRONT_OPACITY = 0.4, 0.8, 0.2


@dataclass(frozen=True, eq=False)
class SplatCloud:
    splats: Splats
    antialiased: bool
    far: float
    device: Callable[[], str] = lambda: "cpu"
    """Chooses where to draw. It is asked only if something is drawn."""
    enlargement = 2
    extension: ClassVar[Literal["gsplat"]] = "gsplat"

    @classmethod
    def from_state(cls, state: dict[str, Tensor], flags: dict[str, Any], device: Callable[[], str]) -> "SplatCloud":
        borders, trained = part_of(state, "borders"), part_of(state, "gauss_params")
        splats = activated({name: torch.cat([borders[name], trained[name]]).detach().cpu() for name in trained})
        antialiased = flags["pipeline.model.rasterize_mode"] == "antialiased"
        return cls(without_invisible(splats), antialiased, float(state["far_distance"]), device)

    @cached_property
    def _on_device(self) -> Splats:
        return Splats(*(field.to(self.device()) for field in self.splats))

    def draw(self, camera: Pinhole, background: Float[Tensor, "3"]) -> Render:
        splats, device = self._on_device, self._on_device.means.device
        raster = ops.backend_for(splats.means).rasterize(
            splats, camera.to(device), background.to(device), self.antialiased, False
        )
        z = mean_depth(raster.depth, raster.accumulation, self.far)
        return Render(raster.rgb.clamp(0, 1).cpu(), z.cpu(), raster.accumulation.cpu())

    def surface_depth(self, camera: Pinhole) -> Float[Tensor, "h w"]:
        return ops.backend_for(self.splats.means).surface_depth(self.splats, camera, self.antialiased, _SURFACE_OPACITY)

    def clicked_depth(self, camera: Pinhole, near: float) -> float:
        z, backend = self.splats.means @ camera.viewmat[2, :3] + camera.viewmat[2, 3], ops.backend_for(camera.viewmat)

        def reaching(opacity: float, start: float) -> float:
            return usual_depth(backend.surface_depth(self.splats.rows(z > start), camera, self.antialiased, opacity))

        solid = reaching(_SOLID_OPACITY, near)
        return min(reaching(_FRONT_OPACITY, max(_HAZE_ENDS * solid, near)), solid)

    def blend_weights(self, camera: Pinhole, values: Float[Tensor, "h w"] | None = None) -> Float[Tensor, " n"]:
        values = torch.ones(camera.height, camera.width) if values is None else values
        return ops.backend_for(values).blend_weights(self.splats, camera, self.antialiased, values)

    def within(self, box: Box) -> "SplatCloud":
        return replace(self, splats=self.splats.rows(torch.from_numpy(box.beyond(self.splats.means.numpy()) < 0)))

    def trimmed(self, box: Box) -> "SplatCloud":
        return replace(self, splats=kept_inside(self.splats, box.planes()))

    def without(self, region: Planes) -> "SplatCloud":
        return replace(self, splats=kept_outside(self.splats, region))

    def turned(self, turn: Float[ndarray, "3 3"]) -> "SplatCloud":
        splats = turned(self.splats, turn)
        return replace(self, splats=splats._replace(means=splats.means.float()))


def without_invisible(splats: Splats) -> Splats:
    """Leave out the Gaussians that no camera would draw."""
    finite = finite_rows(splats._replace(opacities=splats.opacities[:, None])._asdict())
    return splats.rows(finite & (splats.opacities >= _LEAST_ALPHA) & (splats.quats.norm(dim=1) > 0))
