"""A radiance field as it is marched and drawn. The model trains through it, and it is the NeRF's `Drawable`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from fsnerf_plugin.nerf.dithering import checkerboard, without_checkerboard
from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.frame import Frame
from fsnerf_plugin.nerf.rays import Rays, rays_in
from fsnerf_plugin.nerf.renderer import Shading, draw, march
from fsnerf_plugin.ops.contracts import Pinhole, Samples, Sums
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.cameras import pixel_rays
from fsnerf_plugin.scene.drawable import Render, mean_depth, part_of


@dataclass(frozen=True, eq=False)
class Volume:
    frame: Frame
    field: HashField
    occupied: Bool[Tensor, "levels res res res"]
    step: float
    rays_per_chunk: int
    far: float
    box: Box | None = None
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
        return cls(frame, field, occupied, step, chunk, float(state["far_distance"]))

    def march(self, rays: Rays) -> Samples:
        return march(rays, self.occupied, self.step, 0.0 if self.frame.bounded else self.step)

    def finished(self, shading: Shading | Sums, background: Float[Tensor, "*#rays 3"]) -> dict[str, Tensor]:
        """Add the background, and give depth as the distance along each ray in the world's unit."""
        accumulation = shading.accumulation[:, None]
        return {
            "rgb": shading.rgb + (1 - accumulation) * background,
            "depth": mean_depth(shading.depth[:, None] * self.frame.unit, accumulation, self.far),
            "accumulation": accumulation,
        }

    def draw_rays(self, rays: Rays, background: Float[Tensor, "3"]) -> dict[str, Tensor]:
        size = self.rays_per_chunk
        chunks = (rays.rows(start, start + size) for start in range(0, max(len(rays.origins), 1), size))
        parts = [draw(self.field, chunk, self.march(chunk)) for chunk in chunks]
        return self.finished(Sums(*map(torch.cat, zip(*parts))), background)

    def draw_pixels(self, rays: Rays, shape: tuple[int, int], background: Float[Tensor, "3"]) -> dict[str, Tensor]:
        """Draw the rays of a picture, row by row, with neighbours sampling half a step apart."""
        late = checkerboard(*shape, rays.origins.device).view(-1)
        flat = self.draw_rays(rays._replace(nears=rays.nears + self.step / 2 * late), background)
        images = {name: values.unflatten(0, shape) for name, values in flat.items()}
        return images | {name: without_checkerboard(images[name]).clamp(0, 1) for name in ("rgb", "accumulation")}

    def draw(
        self, camera: Pinhole, background: Float[Tensor, "3"], stretches: Float[Tensor, "2 h w"] | None = None
    ) -> Render:
        """Draw each ray between the two distances in `stretches`, or else within the box, or else whole."""
        (origin, steps), device = pixel_rays(camera), self.occupied.device
        directions = nn.functional.normalize(steps, dim=-1)
        if stretches is None and self.box is not None:
            stretches = torch.from_numpy(self.box.stretches(origin.numpy(), directions.numpy())).float()
        limits = () if stretches is None else stretches.to(device)
        rays = rays_in(self.frame, origin.expand_as(steps).to(device), directions.to(device), *limits)
        images = self.draw_pixels(rays, (camera.height, camera.width), background.to(device))
        z = images["depth"].cpu() / steps.norm(dim=-1, keepdim=True)
        return Render(images["rgb"].cpu(), z, images["accumulation"].cpu())

    def surface_depth(self, camera: Pinhole) -> Float[Tensor, "h w"]:
        render = self.draw(camera, torch.zeros(3))
        return torch.where(render.accumulation > 0.5, render.z, torch.inf)[..., 0]

    def within(self, box: Box) -> "Volume":
        return replace(self, box=box)
