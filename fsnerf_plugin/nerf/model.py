"""The `fsnerf` model."""

from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.engine.optimizers import Optimizers
from torch import Tensor, nn

from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.geometry.records import Geometry, Points
from fsnerf_plugin.nerf.errors import ErrorMap
from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.frame import Frame
from fsnerf_plugin.nerf.normals import image_normals, ray_normals
from fsnerf_plugin.nerf.occupancy import OccupancyGrid, surfaces_shown
from fsnerf_plugin.nerf.priors import BorderRays, DepthPrior, with_borders
from fsnerf_plugin.nerf.rays import Rays, rays_in
from fsnerf_plugin.nerf.regularisers import color_loss, depth_loss, occlusion_loss
from fsnerf_plugin.nerf.renderer import Shading, draw, shade
from fsnerf_plugin.nerf.volume import MIN_TRANSMITTANCE, Volume
from fsnerf_plugin.ops.contracts import Pinhole, Sampler, Samples
from fsnerf_plugin.scene.cameras import is_pinhole, pixel_rays, to_pinhole
from fsnerf_plugin.scene.coverage import on_grid
from fsnerf_plugin.scene.metrics import psnr
from fsnerf_plugin.scene.model import Batch, Outputs, SceneModel, SceneModelConfig
from fsnerf_plugin.scene.schedule import Progress
from fsnerf_plugin.scene.strengths import Strengths, few_view_strength

# Stereo fattens thin things, so its loss's weight falls to this share of itself by the end.
FINAL_DEPTH_SHARE = 0.0005
# A shorter run lets go no sooner: its surfaces would still be haze.
MIN_STEPS_TO_FADE = 1000
# A hull has no stereo to say where its surface is, and decay clears what the photos do not keep asking for.
EXTRA_DECAY_IN_HULL = 7
# A longer run decays more slowly: at the full rate it would lose detail as fast as it gains it.
MOST_STEPS_OF_DECAY = 3000
# An object is seen from all sides, where its thin parts fall between the steps that suit a scene seen from one.
FINER_STEPS_IN_HULL = 2
# The transmittance at which rays end, with many photos. With few, other views look behind what those saw.
CUTOFF = 0.05
# Steps start this many times as long as they end, and shorten over this share of the run.
COARSEST, REFINING = 2.5, 0.8
# An error counts by its square up to about this size, and by its size beyond, so that faint texture gets its turn.
SOFT_ERROR = 0.05
# With many photos, the tables learn this many times as fast, and forget this share as much.
FASTEST, LEAST_DECAY = 2.5, 0.1
LEAST_DEPTH_STRENGTH = 0.3
GRID_UPDATES = 24
BORDER_SHARE = 0.04
# As a share of the way. From the camera, a made-up ray would wear away what other photos saw on that way.
BORDER_RAY_START = 0.85
BORDER_TRUST = 0.05
FEWEST_RAYS = 16
MAX_EMPTY_EXPORT_RAYS = 500_000


@dataclass
class FsnerfModelConfig(SceneModelConfig):
    """A hash-grid NeRF that starts from stereo depth."""

    _target: type = field(default_factory=lambda: FsnerfModel)
    num_levels: int | None = None
    """Levels of the hash grid, each with four features. By default it suits --quality and the device."""
    log2_table_size: int | None = None
    """Each level has 2 to this power entries. By default it suits --quality, the device and the photos."""
    hidden_width: int | None = None
    """Units in the network's hidden layer. By default it suits --quality and the device."""
    grid_resolution: int = 128
    """Cells along each side of a level of the occupancy grid."""
    step_size: float | None = None
    """The final gap between samples, as a share of their distance, or of a quarter of a cut-out object's size.
    By default it suits --quality, the device and the photos."""
    samples_per_batch: int | None = None
    """Samples in a training step. By default it suits --quality, the device and the photos."""
    train_rays_per_chunk: int | None = None
    """Render this many rays at a time with gradient checkpointing: the same gradients in less memory and more time."""
    eval_num_rays_per_chunk: int = 32768
    """Rays marched at a time in a picture."""
    depth_weight: float = 0.05
    """Of the loss towards stereo depth at the start of a three-photo run. Less later, and with more photos."""
    frequency_mask_end: float = 0.0
    """As in FreeNeRF, open the hash levels from coarse to fine over this share of the run. 0 opens all at once."""
    occlusion_weight: float = 0.0
    """As in FreeNeRF, a penalty on density near the cameras. It has made no measurable difference."""
    occlusion_reach: float = 0.7
    """How far that penalty reaches, as a share of the distance to the nearest surfaces."""


class FsnerfModel(SceneModel):
    config: FsnerfModelConfig
    method_name = "fsnerf"
    cuda_extension = Volume.extension
    has_splats = False
    output_names = (*SceneModel.output_names, "normals")
    size_flags = "--pipeline.model.samples-per-batch or --pipeline.model.log2-table-size"
    empty_step_advice = (
        "no training ray meets an occupied cell. The poses may be wrong; if not, lower --pipeline.model.step-size or "
        "--optimizers.tables.optimizer.lr"
    )
    rays_per_batch: Tensor
    step_divisor: Tensor
    cutoff: Tensor

    def populate_modules(self) -> None:
        config = self.config
        config.require("num_levels", 1, 32)
        config.require("log2_table_size", 4, 24)
        config.require("grid_resolution", 2, 512)
        config.require("step_size", 1e-4, 1)
        config.require("frequency_mask_end", 0, 1)
        for name in ("hidden_width", "samples_per_batch", "train_rays_per_chunk", "eval_num_rays_per_chunk"):
            config.require(name, 1)
        for name in ("depth_weight", "occlusion_weight", "occlusion_reach"):
            config.require(name, 0)
        super().populate_modules()
        self.strengths = Strengths("depth", "weight_decay", "table_rate", "coarse_start", "soft_errors")
        self.frame = Frame()
        # With few photos, colour that changes with the view would excuse wrong depth.
        view_dependence = 1 - 0.9 * few_view_strength(self.num_train_data)
        assert config.num_levels and config.log2_table_size and config.hidden_width, "the budget fills these in"
        self.field = HashField(config.num_levels, config.log2_table_size, config.hidden_width, view_dependence)
        self.grid = OccupancyGrid(config.grid_resolution)
        self.error_map = ErrorMap()
        self.depth_prior = DepthPrior(self.num_train_data)
        self.border_rays = BorderRays(self.num_train_data)
        self.register_buffer("rays_per_batch", torch.tensor(256))
        self.register_buffer("step_divisor", torch.tensor(1))
        self.register_buffer("cutoff", torch.tensor(0.0))
        self._empty_export_rays = 0

    def start_from(self, geometry: Geometry) -> None:
        super().start_from(geometry)
        few_views, in_hull = few_view_strength(len(geometry.views)), geometry.hull is not None
        many = 1 - few_views
        rate, decay = 1 + (FASTEST - 1) * many**3, 1 - (1 - LEAST_DECAY) * many**2
        decay *= 1 + EXTRA_DECAY_IN_HULL * few_views * in_hull
        # Decay goes with the rate, so it is divided by that.
        self.strengths.choose(depth=max(few_views, LEAST_DEPTH_STRENGTH), table_rate=rate, weight_decay=decay / rate)
        self.cutoff.fill_(0.0 if in_hull else max(CUTOFF * many**3, MIN_TRANSMITTANCE))
        self.frame.fit(geometry)
        self.step_divisor.fill_(FINER_STEPS_IN_HULL if self.frame.bounded else 1)
        self.field.set_finest_resolution(self.frame.finest_resolution(geometry))
        self.error_map.start(len(geometry.views))
        self.depth_prior.start_from(geometry)
        self.border_rays.start_from(geometry)
        points = Points.joined([geometry.surface, geometry.hull or Points()])
        border_ends = self.border_rays(40 * len(geometry.borders))[2]
        seeds = torch.cat([torch.from_numpy(points.positions).float(), border_ends])
        self.grid.seed(self.frame(seeds), self.frame.grid_levels(geometry))

    def warm_up(self) -> None:
        origins = torch.zeros(2, 3, device=self.device, requires_grad=self.config.camera_optimizer.mode != "off")
        rays = Rays(origins, torch.ones_like(origins), origins.new_zeros(2), origins.new_ones(2))
        sampler = Sampler(origins.new_ones(1, 2, 2, 2, dtype=torch.bool), 0.5, 0.0, CUTOFF)
        self.volume().finished(draw(self.field, rays, sampler), self.default_background)
        rays_in(self.frame, origins.detach(), *rays[1:])
        with torch.no_grad():
            shade(self.field, rays, sampler)
        shading, _ = shade(self.field, rays, sampler)
        if shading.rgb.requires_grad:
            shading.rgb.sum().backward()
            self.field.zero_grad()

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        network = [*self.field.hidden.parameters(), *self.field.head.parameters()]
        groups = {"tables": [self.field.tables], "network": network}
        self.camera_optimizer.get_param_groups(groups)
        return groups

    def learning_rate_unit(self, group: str) -> float:
        return self.strengths["table_rate"] if group == "tables" else 1.0

    def weight_decay_factor(self) -> float:
        return self.strengths["weight_decay"] * min(MOST_STEPS_OF_DECAY / self.progress.total, 1)

    def volume(self) -> Volume:
        assert self.config.step_size, "the budget fills it in"
        step, chunk = self.config.step_size / int(self.step_divisor), self.config.eval_num_rays_per_chunk
        cutoff, far = float(self.cutoff), float(self.far_distance)
        return Volume(self.frame, self.field, self.grid.occupied, step, cutoff, chunk, far)

    def batch_wanted(self) -> dict[str, Any]:
        return {"rays": int(self.rays_per_batch), "errors": self.error_map.errors}

    def with_priors(self, bundle: RayBundle, batch: Batch) -> tuple[RayBundle, Batch]:
        distances, trust = self.depth_prior(bundle.camera_indices[:, 0], batch["places"])
        photos = bundle.origins, bundle.directions, bundle.camera_indices[:, 0], batch["image"], distances, trust
        borders, limits = self.border_rays(int(BORDER_SHARE * len(distances))), (BORDER_RAY_START, BORDER_TRUST)
        origins, directions, views, image, distances, trust, nears, fars = with_borders(*photos, borders, limits)
        extended = RayBundle(origins, directions, None, views[:, None], nears[:, None], fars[:, None])
        weights = nn.functional.pad(batch["weights"], (0, len(views) - len(batch["weights"])), value=1.0)
        priors = {"prior_distance": distances, "prior_trust": trust}
        return extended, {"image": image, "views": views, "tiles": batch["tiles"], "weights": weights} | priors

    def begin_step(self, progress: Progress) -> None:
        super().begin_step(progress)
        end = self.config.frequency_mask_end
        self.field.open_levels(min((progress.step + 1) / progress.total / end, 1.0) if end else 1.0)

    def get_outputs(self, ray_bundle: RayBundle) -> Outputs:
        """Render a batch of rays differentiably."""
        training, volume = self.training, self.volume()
        origins, directions = ray_bundle.origins.reshape(-1, 3), ray_bundle.directions.reshape(-1, 3)
        if training and self.config.camera_optimizer.mode != "off" and ray_bundle.camera_indices is not None:
            # nerfstudio's own `apply_to_raybundle` changes the bundle, and fails on exactly one ray.
            own = self.camera_optimizer.get_correction_matrices().index_select(0, ray_bundle.camera_indices.view(-1))
            origins, directions = origins + own[:, :, 3], (own[:, :, :3] * directions[:, None]).sum(-1)
        rays = rays_in(self.frame, origins, directions, ray_bundle.nears, ray_bundle.fars)
        background, sampler = self.background(), volume.sampler()
        if training:
            sampler = volume.sampler(
                COARSEST ** (self.strengths["coarse_start"] * max(1 - self.progress.fraction / REFINING, 0))
            )
            # A random start within one step, or over several where steps lengthen, and a random colour behind.
            rays = rays._replace(nears=rays.nears + sampler.step_size * torch.rand_like(rays.nears))
            background = torch.rand_like(rays.origins)
        shading, samples = shade(self.field, rays, sampler, self.config.train_rays_per_chunk)
        outputs: Outputs = volume.finished(shading, background)
        if not training:
            outputs["normals"] = ray_normals(rays, lambda turned: volume.draw_rays(turned, background)["depth"])
        return outputs | {"background": background, "rays": rays, "shading": shading, "samples": samples}

    def get_metrics_dict(self, outputs: Outputs, batch: Batch) -> dict[str, Any]:
        samples = outputs["samples"]
        metrics = {
            "psnr": psnr(self._ray_errors(outputs, batch).detach().sum() / max(samples.num_rays, 1)),
            "rays_per_batch": samples.num_rays,
            "samples_per_batch": len(samples.t_starts),
        }
        self.camera_optimizer.get_metrics_dict(metrics)
        return metrics

    def _ray_errors(self, outputs: Outputs, batch: Batch) -> Float[Tensor, " rays"]:
        """Return each ray's squared error, cached in the outputs since the metrics, losses and error map all ask."""
        if "ray_errors" not in outputs:
            outputs["ray_errors"] = (outputs["rgb"] - self.target(outputs, batch)).square().mean(dim=1)
        return outputs["ray_errors"]

    def get_loss_dict(self, outputs: Outputs, batch: Batch, metrics_dict: Any = None) -> dict[str, Tensor]:
        config, shading, samples = self.config, outputs["shading"], outputs["samples"]
        softness = self.strengths["soft_errors"] / SOFT_ERROR**2
        losses = {"rgb_loss": color_loss(self._ray_errors(outputs, batch), batch.get("weights", 1.0), softness)}
        if config.depth_weight and "prior_distance" in batch:
            loss = depth_loss(shading.weights, samples, batch["prior_distance"] / self.frame.unit, batch["prior_trust"])
            fading = FINAL_DEPTH_SHARE ** (self.progress.step / max(self.progress.total, MIN_STEPS_TO_FADE))
            losses["depth_loss"] = config.depth_weight * self.strengths["depth"] * fading * loss
        if config.occlusion_weight:
            reach = config.occlusion_reach * self.near_distance / self.frame.unit
            losses["occlusion_loss"] = config.occlusion_weight * occlusion_loss(shading.densities, samples, reach)
        self.camera_optimizer.get_loss_dict(losses)
        return losses

    def amount_seen(self, outputs: Outputs) -> float:
        return len(outputs["samples"].t_starts)

    @torch.no_grad()
    def end_step(self, outputs: Outputs, optimizers: Optimizers, applied: bool) -> None:
        if applied:
            self._record(outputs["rays"], outputs["shading"], outputs["samples"])
            tiles = outputs["batch"]["tiles"]
            self.error_map.record(tiles, outputs["ray_errors"][: len(tiles)])
        self._adjust_batch(len(outputs["samples"].t_starts))
        updating = self.progress.ends_one_of(GRID_UPDATES, 50)
        if updating:
            self.grid.update()
            self.error_map.update()
        if (updating or not applied) and self.grid.reopen_if_empty():
            warn("the occupancy grid had gone empty, and has been opened again")
            self.rays_per_batch.fill_(FEWEST_RAYS)
        super().end_step(outputs, optimizers, applied)

    def _record(self, rays: Rays, shading: Shading, samples: Samples) -> None:
        points, showing = surfaces_shown(rays.origins, rays.directions, samples, shading.densities, shading.weights)
        if self.empty_cells:
            showing = showing * ~self.empty_cells(points * self.frame.unit + self.frame.centre)
        self.grid.record(points, showing)

    def _adjust_batch(self, samples_taken: int) -> None:
        """Fit the ray count to the sample budget, with bounded size and growth. An empty step leaves it alone."""
        if samples_taken and (wanted := self.config.samples_per_batch):
            rays = int(self.rays_per_batch) * min(wanted / samples_taken, 1.5)
            self.rays_per_batch.fill_(max(int(min(rays, wanted / 2)), FEWEST_RAYS))

    def render_z(self, camera: Pinhole) -> Float[Tensor, "h w"]:
        origin, steps = pixel_rays(camera)
        rays = rays_in(self.frame, origin.expand_as(steps), nn.functional.normalize(steps, dim=-1))
        return self.volume().draw_rays(rays, self.background())["depth"].view(steps.shape[:2]) / steps.norm(dim=-1)

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        if obb_box is None and is_pinhole(camera):
            # This is several times quicker than nerfstudio's ray generation, which handles every kind of camera.
            origin, steps = pixel_rays(to_pinhole(camera, self.device))
            bundle = RayBundle(origin.expand_as(steps), nn.functional.normalize(steps, dim=-1), pixel_area=None)
            return self.get_outputs_for_camera_ray_bundle(bundle)
        return super().get_outputs_for_camera(camera, obb_box)

    @torch.no_grad()
    def get_outputs_for_camera_ray_bundle(self, camera_ray_bundle: RayBundle) -> dict[str, Tensor]:
        bundle = camera_ray_bundle.to(self.device)
        rays = rays_in(self.frame, bundle.origins, bundle.directions, bundle.nears, bundle.fars)
        images = self.volume().draw_pixels(rays, bundle.shape, self.background())
        images["normals"] = image_normals(bundle.directions, images["depth"], images["accumulation"])
        surface = on_grid(bundle.origins) + on_grid(bundle.directions) * on_grid(images["depth"])
        images["coverage"] = self.coverage(surface, images["accumulation"])
        return {name: image.to(camera_ray_bundle.directions.device) for name, image in images.items()}

    def get_rgba_image(self, outputs: Outputs, output_name: str = "rgb") -> Tensor:
        """Add alpha, or fail if rays keep missing: nerfstudio's point-cloud export would ask for more for ever."""
        if "samples" in outputs:
            opaque = bool((outputs["accumulation"] > 0.5).any())
            self._empty_export_rays = 0 if opaque else self._empty_export_rays + max(len(outputs["rgb"]), 1024)
            if self._empty_export_rays > MAX_EMPTY_EXPORT_RAYS:
                raise FsnerfError("no ray meets a surface, so there is nothing to export. Train the run for longer.")
        return super().get_rgba_image(outputs, output_name)
