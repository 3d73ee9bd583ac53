"""The `fsnerf-splat` model."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

import numpy as np
import torch
import tyro
from jaxtyping import Bool, Float
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor, nn

from fsnerf_plugin import ops
from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.geometry.records import Geometry, Points
from fsnerf_plugin.ops.contracts import BLUR, FACTORS_MULTIPLE, Pinhole, TrainingRaster
from fsnerf_plugin.scene.cameras import is_pinhole, resized, to_pinhole
from fsnerf_plugin.scene.drawable import mean_depth
from fsnerf_plugin.scene.growth import growth_at, stride_of
from fsnerf_plugin.scene.metrics import psnr
from fsnerf_plugin.scene.model import Batch, Outputs, SceneModel, SceneModelConfig
from fsnerf_plugin.scene.schedule import Progress
from fsnerf_plugin.scene.strengths import few_view_strength
from fsnerf_plugin.splat.cloud import SplatCloud
from fsnerf_plugin.splat.densification import Densification
from fsnerf_plugin.splat.floaters import clear_floaters
from fsnerf_plugin.splat.gaussians import (
    SH_C0,
    TRANSPARENT,
    FrozenGaussians,
    finite_rows,
    gaussians_at,
    parameters_of,
    spatial_order,
    thinned,
)
from fsnerf_plugin.splat.panorama import draw_panorama
from fsnerf_plugin.splat.plainness import keep_plain
from fsnerf_plugin.splat.regularisers import depth_smoothness_loss, dropout_factors, fade
from fsnerf_plugin.splat.statistics import Statistics
from fsnerf_plugin.splat.tuning import SplatStrengths

PIXELS_AS_COSTLY_AS_A_GAUSSIAN = 0.7
DEPTH_OVERSAMPLING = 5
# Steps skip the Gaussians' faint rims, which are much of the work, but take them back in over the end of the run.
TOLERANCE, TIGHTENING = 0.03, 0.12
MOST_IN_BORDERS = 0.15
# Many photos show better than stereo where Gaussians are needed. They start with a share of the budget, up to a count.
SHARE_AT_START, ENOUGH_AT_START = 0.4, 60_000


@dataclass
class FsnerfSplatModelConfig(SceneModelConfig):
    """Gaussian splatting that starts from stereo depth."""

    _target: type = field(default_factory=lambda: FsnerfSplatModel)
    sh_degree: int | None = None
    """How much colour may change with the view: harmonics of degree 0 to 3. By default it suits --quality."""
    rasterize_mode: Literal["classic", "antialiased"] = "classic"
    """antialiased looks better at other sizes than the photos', but many PLY viewers only know classic."""
    max_gaussians: int | None = None
    """The most Gaussians. By default a fifth of the training pixels, up to a limit that --quality sets."""
    pixels_per_step: int | None = None
    """The most pixels that the first steps draw, as an even grid that shifts. The last steps draw whole photos."""
    densify: bool = True
    """Split Gaussians where the picture needs detail, and remove those that have faded or add least."""
    ssim_weight: float = 0.3
    """The share of the loss that is 1 - SSIM. The rest is L1."""
    dropout: float = 0.3
    """The share of Gaussians hidden at each step by the end of a three-photo run. Less with more photos."""
    opacity_decay: float = 0.007
    """The share of their opacity that Gaussians in view lose at each step of a three-photo run. Less with more."""
    smoothness_weight: float = 0.7
    """Of the loss on rough depth where a photo's colour is even. More for cut-outs, less with more photos."""
    size_weight: float = 0.002
    """Of the loss on large Gaussians, which are slow to draw. Less with few photos, and none for cut-outs."""

    eval_num_rays_per_chunk: tyro.conf.Suppress[int] = 4096


def _kept_share(batch: Batch) -> Float[Tensor, ""]:
    """Return the share of pixels that the mask keeps. Dividing by it turns a mean error into the mean over those."""
    if "kept_share" not in batch:
        batch["kept_share"] = batch["mask"].sum().clamp(min=1) / batch["mask"].numel()
    return batch["kept_share"]


def _shows_scene(batch: Batch) -> Bool[Tensor, "#h #w 1"]:
    """Find the pixels that are neither masked nor see-through."""
    image = batch["image"]
    opaque = image[..., 3:] == 1 if image.shape[-1] == 4 else image.new_ones(1, 1, 1, dtype=torch.bool)
    return opaque & batch["mask"] if "mask" in batch else opaque


class FsnerfSplatModel(SceneModel, SplatfactoModel):
    """A `SplatfactoModel` only so that nerfstudio's viewer and exporter take it for splats."""

    config: FsnerfSplatModelConfig
    method_name = "fsnerf-splat"
    cuda_extension = SplatCloud.extension
    has_splats = True
    size_flags = "--pipeline.model.max-gaussians"
    empty_step_advice = (
        "no Gaussian is in view of the training cameras. The poses may be wrong; if Gaussians faded or flew off, "
        "lower --pipeline.model.opacity-decay or --optimizers.means.optimizer.lr"
    )
    strategy = Densification()
    borders: FrozenGaussians
    """Guesses outside the photos. Training leaves them out, or it would smear them inwards."""
    growth: Float[Tensor, ""]
    """Of the pictures that the steps draw. It is stored, so that it does not fall when a run is extended."""

    def populate_modules(self) -> None:
        self.config.require("sh_degree", 0, 3)
        self.sh_degree = 1 if self.config.sh_degree is None else self.config.sh_degree
        self.config.require("max_gaussians", 1)
        self.config.require("pixels_per_step", 1)
        self.config.require("ssim_weight", 0, 1)
        self.config.require("dropout", 0, 0.9)
        self.config.require("opacity_decay", 0, 0.5)
        self.config.require("smoothness_weight", 0)
        self.config.require("size_weight", 0)
        super().populate_modules()
        self.gauss_params = gaussians_at(Points(), self.sh_degree)
        self.densifier = Statistics()
        self.borders = FrozenGaussians(gaussians_at(Points(), self.sh_degree))
        self.strengths = SplatStrengths()
        self.register_buffer("growth", torch.zeros((), dtype=torch.float64))

    def start_from(self, geometry: Geometry) -> None:
        super().start_from(geometry)
        budget = self.config.max_gaussians or sys.maxsize
        borders = thinned(geometry.borders, int(MOST_IN_BORDERS * budget))
        self.borders = FrozenGaussians(gaussians_at(borders, self.sh_degree))
        few_views, in_hull = few_view_strength(len(geometry.views)), geometry.hull is not None
        room = budget - len(borders)
        if self.config.densify and not in_hull and self.config.max_gaussians:
            room = int(max(few_views * room, min(SHARE_AT_START * room, ENOUGH_AT_START)))
        surface = thinned(geometry.surface, room)
        surface = surface[spatial_order(torch.from_numpy(surface.positions)).numpy()]
        self.gauss_params = gaussians_at(surface, self.sh_degree)
        self.densifier.reset(self.gauss_params["means"])
        if self.empty_cells:
            clear_floaters(dict(self.borders.named_buffers()), self.empty_cells)
        self.strengths.suit(len(geometry.views), in_hull)

    def warm_up(self) -> None:
        one = Points(np.array([[0.0, 0.0, 1.0]]), np.ones((1, 3)), np.ones(1), np.zeros(1, int))
        gaussians = dict(gaussians_at(one, self.sh_degree).to(self.device).items())
        camera = Pinhole(torch.eye(4, device=self.device), torch.eye(3, device=self.device), 16, 16)
        rgb, depth, accumulation, *_ = self._rasterize(gaussians, camera, self.default_background)
        mean_depth(depth.detach(), accumulation.detach(), float(self.far_distance))
        if rgb.requires_grad:
            ops.backend_for(rgb).l1_and_ssim(rgb, torch.zeros_like(rgb)).sum().backward()

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """Load, and hide non-finite Gaussians: one such position makes nerfstudio's exporter drop them all."""
        result = super().load_state_dict(state_dict)
        broken = ~finite_rows(dict(self.gauss_params.items()))
        if broken.any():
            warn(f"{int(broken.sum())} Gaussians in the checkpoint are not finite, and are made transparent")
            # Their rows stay, because the optimisers' state has them too. The next pruning removes them.
            for name, parameter in self.gauss_params.items():
                parameter.data[broken] = {"opacities": TRANSPARENT, "quats": 0.5}.get(name, 0.0)
        return result

    def _whole(self, name: str) -> Float[Tensor, "n ..."]:
        frozen, trained = self.borders.get_buffer(name), self.gauss_params[name]
        return torch.cat([frozen, trained]) if len(frozen) else trained

    def all_gaussians(self) -> dict[str, Float[Tensor, "n ..."]]:
        """Return the extended borders and the trained Gaussians, as they are drawn and exported."""
        return {name: self._whole(name) for name in self.gauss_params}

    # nerfstudio's exporter and viewer read these.
    means = property(lambda self: self._whole("means"))
    scales = property(lambda self: self._whole("scales"))
    quats = property(lambda self: self._whole("quats"))
    opacities = property(lambda self: self._whole("opacities"))
    features_dc = property(lambda self: self._whole("features_dc"))
    features_rest = property(lambda self: self._whole("features_rest"))

    @property
    def num_points(self) -> int:
        return len(self.borders) + len(self.gauss_params["means"])

    @property
    def colors(self) -> Float[Tensor, "n 3"]:
        return self.features_dc * SH_C0 + 0.5

    @property
    def shs_0(self) -> Float[Tensor, "n 3"]:
        return self.features_dc

    def set_background(self, background_color: Float[Tensor, "3"]) -> None:
        """Do nothing: the viewer calls this before every frame, and viewing must not change the model."""

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        groups = {name: [parameter] for name, parameter in self.gauss_params.items()}
        self.camera_optimizer.get_param_groups(groups)
        return groups

    def learning_rate_unit(self, group: str) -> float:
        return self.strengths.rate_factor(group, self.progress) * (float(self.near_distance) if group == "means" else 1)

    def weight_decay_factor(self) -> float:
        return self.strengths.decay_factor()

    def batch_wanted(self) -> dict[str, Any]:
        return {"pixels": self.config.pixels_per_step, "growth": float(self.growth)}

    def step_cost(self, progress: Progress, photo_size: tuple[int, int]) -> float:
        growth, now = max(float(self.growth), growth_at(progress)), max(self.num_points, 1)
        most = (self.config.max_gaussians or now) if self.config.densify else now
        gaussians = now * (most / now) ** min(progress.fraction / self.strategy.full_at, 1)
        pixels = math.prod(photo_size) / stride_of(photo_size, self.config.pixels_per_step, growth) ** 2
        return pixels + PIXELS_AS_COSTLY_AS_A_GAUSSIAN * gaussians

    def begin_step(self, progress: Progress) -> None:
        super().begin_step(progress)
        self.growth.clamp_(min=growth_at(progress))

    def _rasterize(
        self,
        gaussians: Mapping[str, Float[Tensor, "n ..."]],
        camera: Pinhole,
        background: Float[Tensor, "3"],
        factors: Float[Tensor, " period"] | None = None,
    ) -> TrainingRaster:
        antialiased = self.config.rasterize_mode == "antialiased"
        growing = self.progress.fraction < self.strategy.grow_until
        factors = background.new_ones(FACTORS_MULTIPLE) if factors is None else factors
        draw = ops.backend_for(background).rasterize_parameters
        return draw(parameters_of(gaussians), factors, camera, background, antialiased, absgrad=growing)

    def get_outputs(self, camera: Cameras) -> Outputs:
        """Render a training step's picture differentiably."""
        if not isinstance(camera, Cameras):
            self.get_outputs_for_camera_ray_bundle(camera)
        training = self.training
        gaussians = dict(self.gauss_params.items()) if training else self.all_gaussians()
        factors, background, pose, tolerance = None, self.background(), None, 0.0
        if training:
            probability = self.config.dropout * self.strengths["dropout"] * self.progress.fraction
            factors = dropout_factors(probability, self.device)
            tolerance = TOLERANCE * min((1 - self.progress.fraction) / TIGHTENING, 1)
            # Only a background that keeps changing tells a transparent pixel from one of that colour.
            background = torch.rand_like(background)
            pose = self.camera_optimizer.apply_to_camera(camera).reshape(-1, 4)
        stride = (camera.metadata or {}).get("stride", 1)
        pinhole = to_pinhole(camera, self.device, pose)._replace(blur=BLUR / stride**2, tolerance=tolerance)
        raster = self._rasterize(gaussians, pinhole, background, factors)
        if training and raster.means2d.requires_grad:
            raster.means2d.retain_grad()
        return {
            "rgb": raster.rgb,
            "depth": mean_depth(raster.depth, raster.accumulation, float(self.far_distance)),
            "accumulation": raster.accumulation,
            "background": background,
            "raster": raster,
        }

    def get_metrics_dict(self, outputs: Outputs, batch: Batch) -> dict[str, Any]:
        image, target = self._compared(outputs, batch)
        error = nn.functional.mse_loss(image.detach(), target)
        error = error / _kept_share(batch) if "mask" in batch else error
        metrics = {"psnr": psnr(error), "gaussian_count": self.num_points}
        self.camera_optimizer.get_metrics_dict(metrics)
        return metrics

    def get_loss_dict(self, outputs: Outputs, batch: Batch, metrics_dict: Any = None) -> dict[str, Tensor]:
        image, target = self._compared(outputs, batch)
        l1, ssim = ops.backend_for(image).l1_and_ssim(image, target)
        losses = {"l1_loss": (1 - self.config.ssim_weight) * l1, "ssim_loss": self.config.ssim_weight * (1 - ssim)}
        if "mask" in batch:
            losses = {name: loss / _kept_share(batch) for name, loss in losses.items()}
        if weight := self.config.smoothness_weight * self.strengths["smoothness"]:
            solid = outputs["accumulation"].detach() > 0.5
            rough = depth_smoothness_loss(outputs["depth"], solid & batch["mask"] if "mask" in batch else solid, target)
            losses["smoothness_loss"] = weight * rough
        if weight := self.config.size_weight * self.strengths["size"]:
            losses["size_loss"] = weight * outputs["raster"].size
        self.camera_optimizer.get_loss_dict(losses)
        return losses

    def _compared(self, outputs: Outputs, batch: Batch) -> tuple[Float[Tensor, "h w 3"], Float[Tensor, "h w 3"]]:
        """Return the masked render and target, cached in the outputs since the metrics and the losses both ask."""
        if "compared" not in outputs:
            pair = outputs["rgb"], self.target(outputs, batch)
            outputs["compared"] = tuple(image * batch["mask"] for image in pair) if "mask" in batch else pair
        return outputs["compared"]

    def amount_seen(self, outputs: Outputs) -> Float[Tensor, ""]:
        return outputs["accumulation"].detach().max()

    def end_step(self, outputs: Outputs, optimizers: Optimizers, applied: bool) -> None:
        # If a viewer switched training off in mid-step, the raster's rows count the borders too.
        if applied and outputs["raster"].means2d.retains_grad:
            decay = self.config.opacity_decay * self.strengths["opacity_decay"]
            fade(self.gauss_params["opacities"], outputs["raster"], decay)
            self.densifier.add(outputs["raster"], outputs["compared"][1], _shows_scene(outputs["batch"]))
        refining, gaussians = self.strategy.is_due(self.progress), dict(self.gauss_params.items())
        if self.empty_cells and (refining or self.progress.is_last):
            clear_floaters(gaussians, self.empty_cells)
        if refining:
            summary = self.densifier.collect()
            keep_plain(gaussians, summary.colors, self.strengths.color_slack)
            if self.config.densify:
                budget = self.strategy.budget(self.progress, self.num_points, self.config.max_gaussians)
                self.gauss_params = self.strategy.refine(
                    summary, self.gauss_params, optimizers, budget - len(self.borders)
                )
                self.densifier.reset(self.gauss_params["means"])
        super().end_step(outputs, optimizers, applied)

    @torch.no_grad()
    def render_z(self, camera: Pinhole) -> Float[Tensor, "h w"]:
        # No Gaussian is drawn smaller than a pixel, so in a small picture those in front would hide the rest.
        larger = resized(camera, DEPTH_OVERSAMPLING * camera.width, DEPTH_OVERSAMPLING * camera.height)
        raster = self._rasterize(self.all_gaussians(), larger, self.default_background)
        depth = mean_depth(raster.depth, raster.accumulation, float(self.far_distance))[None, ..., 0]
        return nn.functional.max_pool2d(depth, DEPTH_OVERSAMPLING)[0]

    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        gaussians, background = self.all_gaussians(), self.background()
        if obb_box is not None:
            inside = obb_box.within(gaussians["means"]).reshape(-1, 1)
            gaussians["opacities"] = torch.where(inside, gaussians["opacities"], TRANSPARENT)

        def draw(pinhole: Pinhole) -> dict[str, Tensor]:
            raster = self._rasterize(gaussians, pinhole, background)
            depth = mean_depth(raster.depth, raster.accumulation, float(self.far_distance))
            coverage = self.coverage.in_view(pinhole, depth, raster.accumulation)
            rgb = raster.rgb.clamp(0, 1)
            return {"rgb": rgb, "depth": depth, "accumulation": raster.accumulation, "coverage": coverage}

        return draw(to_pinhole(camera, self.device)) if is_pinhole(camera) else draw_panorama(camera, self.device, draw)

    def get_outputs_for_camera_ray_bundle(self, camera_ray_bundle: Any) -> NoReturn:
        raise FsnerfError(
            "fsnerf-splat draws whole pictures, and this command needs single rays. For a mesh, use "
            "`fsnerf export RUN scene.glb`; for splats, `fsnerf export RUN scene.ply` or `ns-export gaussian-splat`."
        )
