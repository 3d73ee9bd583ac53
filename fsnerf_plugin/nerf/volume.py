"""A radiance field as it is marched and drawn. The model trains through it, and it is the NeRF's `Drawable`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from torch import Tensor, nn

from fsnerf_plugin.nerf.cuts import UNCUT, Cuts, composited, median_depth
from fsnerf_plugin.nerf.dithering import without_checkerboard
from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.frame import Frame
from fsnerf_plugin.nerf.rays import Rays, rays_in
from fsnerf_plugin.nerf.renderer import Shading, draw, in_chunks
from fsnerf_plugin.nerf.two_passes import draw_picture
from fsnerf_plugin.ops.contracts import Pinhole, Sampler, Sums
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.cameras import pixel_rays
from fsnerf_plugin.scene.convex import Planes
from fsnerf_plugin.scene.drawable import Render, mean_depth, part_of

# Whatever the cutoff, a ray ends once its transmittance is below this.
MIN_TRANSMITTANCE = 2e-3
# A field with a higher cutoff, or with none, has few samples to save in a second pass, and small, sharp things to lose.
HIGHEST_HAZY_CUTOFF = 0.03


@dataclass(frozen=True, eq=False)
class Volume:
    frame: Frame
    field: HashField
    occupied: Bool[Tensor, "levels res res res"]
    step: float
    cutoff: float
    """A ray ends when its transmittance falls below this."""
    rays_per_chunk: int
    far: float
    cuts: Cuts = UNCUT
    splats = None
    enlargement = 1
    extension: ClassVar[Literal["nerfacc"]] = "nerfacc"

    @classmethod
    def from_state(cls, state: dict[str, Tensor], flags: dict[str, Any], device: Callable[[], str]) -> "Volume":
        shape = (flags[f"pipeline.model.{name}"] for name in ("num_levels", "log2_table_size", "hidden_width"))
        with torch.random.fork_rng(devices=[]):
            frame, field = Frame(), HashField(*shape)
        for name, module in (("frame", frame), ("field", field)):
            module.load_state_dict(part_of(state, name))
            module.requires_grad_(False).to(device())
        step = flags["pipeline.model.step_size"] / int(state["step_divisor"])
        occupied, chunk = state["grid.occupied"].to(device()), flags["pipeline.model.eval_num_rays_per_chunk"]
        return cls(frame, field, occupied, step, float(state["cutoff"]), chunk, float(state["far_distance"]))

    def sampler(self, coarseness: float = 1.0) -> Sampler:
        """Say where to sample, with steps that are `coarseness` times their final length."""
        step, occupied = coarseness * self.step, self.occupied
        occupied = occupied if len(occupied) else occupied.new_zeros(1, 1, 1, 1)
        return Sampler(occupied, step, 0.0 if self.frame.bounded else step, max(self.cutoff, MIN_TRANSMITTANCE))

    def finished(self, shading: Shading | Sums, background: Float[Tensor, "*#rays 3"]) -> dict[str, Tensor]:
        """Add the background, and give depth as the distance along each ray in the world's unit."""
        found = shading.accumulation[:, None]
        # A ray that was cut off is opaque: what it has met stands in for the little that lies behind.
        whole = found.clamp(min=1 - self.cutoff)
        accumulation = found / whole
        return {
            "rgb": shading.rgb / whole + (1 - accumulation) * background,
            "depth": mean_depth(shading.depth[:, None] * self.frame.unit, found, self.far),
            "accumulation": accumulation,
        }

    def draw_rays(self, rays: Rays, background: Float[Tensor, "3"]) -> dict[str, Tensor]:
        parts = [draw(self.field, chunk, self.sampler()) for chunk in in_chunks(rays, self.rays_per_chunk)]
        return self.finished(Sums(*map(torch.cat, zip(*parts))), background)

    def draw_pixels(self, rays: Rays, shape: tuple[int, int], background: Float[Tensor, "3"]) -> dict[str, Tensor]:
        is_hazy = 0 < self.cutoff <= HIGHEST_HAZY_CUTOFF
        sums = draw_picture(self.field, rays, shape, self.sampler(), self.rays_per_chunk, is_hazy)
        flat = self.finished(sums, background)
        images = {name: values.unflatten(0, shape) for name, values in flat.items()}
        rgb, filtered = without_checkerboard(images["rgb"]), without_checkerboard(images["accumulation"])
        # Where the filter overshoots, the background's share must follow the accumulation that is reported.
        accumulation = filtered.clamp(0, 1)
        return images | {
            "rgb": (rgb + (filtered - accumulation) * background).clamp(0, 1),
            "accumulation": accumulation,
        }

    def draw(
        self, camera: Pinhole, background: Float[Tensor, "3"], stretches: Float[Tensor, "2 h w"] | None = None
    ) -> Render:
        """Draw what the cuts leave of each ray, between the two distances in `stretches` if those are given."""
        layers, camera = list(self.cuts.layers(camera, stretches)), self.cuts.unturned(camera)
        if len(layers) == 1:
            return self._draw_layer(camera, background, layers[0])
        return composited([self._draw_layer(camera, torch.zeros(3), layer) for layer in layers], background, self.far)

    def _draw_layer(
        self, camera: Pinhole, background: Float[Tensor, "3"], stretches: Float[Tensor, "2 h w"] | None
    ) -> Render:
        (origin, steps), device = pixel_rays(camera), self.occupied.device
        directions = nn.functional.normalize(steps, dim=-1)
        limits = () if stretches is None else stretches.to(device)
        rays = rays_in(self.frame, origin.expand_as(steps).to(device), directions.to(device), *limits)
        images = self.draw_pixels(rays, (camera.height, camera.width), background.to(device))
        z = images["depth"].cpu() / steps.norm(dim=-1, keepdim=True)
        return Render(images["rgb"].cpu(), z, images["accumulation"].cpu())

    def surface_depth(self, camera: Pinhole) -> Float[Tensor, "h w"]:
        render = self.draw(camera, torch.zeros(3))
        return torch.where(render.accumulation > 0.5, render.z, torch.inf)[..., 0]

    def clicked_depth(self, camera: Pinhole, near: float) -> float:
        return median_depth(lambda stretches: self.draw(camera, torch.zeros(3), stretches), camera, near, self.far)

    def within(self, box: Box) -> "Volume":
        return replace(self, cuts=replace(self.cuts, boxes=(*self.cuts.boxes, box)))

    trimmed = within

    def without(self, region: Planes) -> "Volume":
        return replace(self, cuts=replace(self.cuts, erased=(*self.cuts.erased, region)))

    def turned(self, turn: Float[ndarray, "3 3"]) -> "Volume":
        return replace(self, cuts=Cuts(turn @ self.cuts.turn))
