"""The base of both models: what the pipeline asks of them, and what nerfstudio's commands do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import tyro
from jaxtyping import Float
from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import Model, ModelConfig
from nerfstudio.utils import colormaps
from torch import Tensor

from fsnerf_plugin.errors import FsnerfError, require_range
from fsnerf_plugin.geometry.records import Geometry
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.scene.coverage import Coverage
from fsnerf_plugin.scene.drawable import background_of
from fsnerf_plugin.scene.empty_cells import EmptyCells
from fsnerf_plugin.scene.exposure import Exposure
from fsnerf_plugin.scene.lpips import lpips
from fsnerf_plugin.scene.metrics import on_background, psnr_after_color_fit, score
from fsnerf_plugin.scene.schedule import Progress

Outputs = dict[str, Any]
Batch = dict[str, Any]

_COVERAGE_REFRESHES = 5


@dataclass
class SceneModelConfig(ModelConfig):
    background_color: Literal["auto", "white", "black"] = "auto"
    """What shows where the scene is empty. auto: white for photos with transparency, otherwise their mean colour."""
    camera_optimizer: CameraOptimizerConfig = field(default_factory=CameraOptimizerConfig)
    """Refines the poses of the training photos."""

    enable_collider: tyro.conf.Suppress[bool] = False
    collider_params: tyro.conf.Suppress[dict[str, float] | None] = None
    loss_coefficients: tyro.conf.Suppress[dict[str, float]] = field(default_factory=dict)
    prompt: tyro.conf.Suppress[str | None] = None

    def require(self, name: str, low: float, high: float = float("inf")) -> None:
        """Refuse a flag that is out of range."""
        require_range(f"pipeline.model.{name}", getattr(self, name), low, high)


class SceneModel(Model):
    """A model is built empty, and is then filled by `start_from` or from a checkpoint."""

    config: SceneModelConfig
    method_name: ClassVar[str]
    cuda_extension: ClassVar[Literal["nerfacc", "gsplat"]]
    has_splats: ClassVar[bool]
    """Whether it is made of Gaussians. Otherwise it draws single rays, and its depth is the distance along each."""
    output_names: ClassVar[tuple[str, ...]] = ("rgb", "depth", "accumulation", "coverage")
    size_flags: ClassVar[str]
    """The flags that lower the memory it needs."""
    empty_step_advice: ClassVar[str]

    default_background: Float[Tensor, "3"]
    near_distance: Float[Tensor, ""]
    """From the cameras to the nearest things that they show."""
    far_distance: Float[Tensor, ""]
    """The depth that empty pixels get."""
    confirmed_share: Float[Tensor, ""]
    """Of stereo's depth, the share that other photos confirmed. -1 if there was no stereo."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        Model.__init__(self, *args, **kwargs)
        self._growing = {name for name, tensor in self.state_dict().items() if tensor.shape[:1] == (0,)}

    def populate_modules(self) -> None:
        self.progress = Progress(0, 1)
        self.camera_optimizer = self.config.camera_optimizer.setup(num_cameras=self.num_train_data, device="cpu")
        self.coverage = Coverage()
        self.exposure = Exposure()
        self.empty_cells = EmptyCells()
        self.register_buffer("default_background", torch.ones(3))
        self.register_buffer("near_distance", torch.tensor(1.0))
        self.register_buffer("far_distance", torch.tensor(10.0))
        self.register_buffer("confirmed_share", torch.tensor(-1.0))

    def to(self, *args: Any, **kwargs: Any) -> "SceneModel":
        """Move the model, but keep scalar buffers on the host, where a step can read them without waiting for a GPU."""
        numbers = [
            (module, name, buffer)
            for module in self.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if buffer.dim() == 0
        ]
        torch.nn.Module.to(self, *args, **kwargs)
        for module, name, buffer in numbers:
            setattr(module, name, buffer)
        return self

    def warm_up(self) -> None:
        """Run every kernel once. The viewer can interrupt a render at any line, which a compile would not survive."""
        raise NotImplementedError

    def render_z(self, camera: Pinhole) -> Float[Tensor, "h w"]:
        raise NotImplementedError

    def amount_seen(self, outputs: Outputs) -> Float[Tensor, ""] | float:
        """Return a number above 0 if a training step had something to learn from."""
        raise NotImplementedError

    def start_from(self, geometry: Geometry) -> None:
        """Initialise the model from the starting geometry, while it is still on the CPU."""
        self.coverage.start_from(geometry.views)
        self.empty_cells.start_from(geometry.free_space)
        if geometry.log_gains is not None:
            self.exposure.start_from(geometry.log_gains, geometry.views)
        if geometry.confirmed_share is not None:
            self.confirmed_share.fill_(geometry.confirmed_share)
        self.default_background.copy_(torch.from_numpy(geometry.background))
        near, far = np.percentile(geometry.distances(), [5, 99])
        self.near_distance.fill_(near)
        self.far_distance.fill_(1.5 * far)

    def learning_rate_unit(self, group: str) -> float:
        return 1.0

    def weight_decay_factor(self) -> float:
        return 1.0

    def batch_wanted(self) -> dict[str, Any]:
        """Return the size of the next batch, as its datamanager takes it."""
        raise NotImplementedError

    def step_cost(self, progress: Progress, photo_size: tuple[int, int]) -> float:
        """Estimate how long a step takes, in any unit."""
        return 1.0

    def with_priors(self, inputs: Any, batch: Batch) -> tuple[Any, Batch]:
        """Add the starting geometry's priors to the training batch."""
        return inputs, batch

    @torch.no_grad()
    def learn_exposure(self, outputs: Outputs, batch: Batch) -> None:
        if self.exposure.is_learned:
            render = outputs["rgb"], outputs["accumulation"], outputs["background"]
            self.exposure.learn(batch["image"], batch["views"], batch.get("mask"), render, self.progress.fraction)

    def begin_step(self, progress: Progress) -> None:
        self.progress = progress

    def end_step(self, outputs: Outputs, optimizers: Optimizers, applied: bool) -> None:
        """Do the upkeep that follows a step. `applied` is false if the step was skipped."""
        if self.progress.ends_one_of(_COVERAGE_REFRESHES, 100) or self.progress.is_last:
            self.coverage.refresh(self.render_z)

    def background(self) -> Float[Tensor, "3"]:
        """Return the colour behind a picture. Training uses others."""
        override = renderers.BACKGROUND_COLOR_OVERRIDE
        if override is not None:
            return override.to(self.default_background)
        return background_of(self.config.background_color, self.default_background)

    def target(self, outputs: Outputs, batch: Batch) -> Float[Tensor, "*batch 3"]:
        """Return what a training render should be: the photo in the scene's look, on the render's background."""
        photo = batch["image"]
        if self.exposure.is_learned and "views" in batch:
            evened = self.exposure.evened(photo[..., :3], batch["views"], outputs["rgb"])
            photo = evened if photo.shape[-1] == 3 else torch.cat([evened, photo[..., 3:]], dim=-1)
        return on_background(photo, outputs["background"])

    def get_training_callbacks(self, training_callback_attributes: Any) -> list:
        return []

    def get_rgba_image(self, outputs: Outputs, output_name: str = "rgb") -> Tensor:
        """Take the background out of the colour again, and add accumulation as alpha."""
        alpha = outputs["accumulation"].clamp(0, 1)
        colors = outputs[output_name]
        if output_name == "rgb":
            background = self.background().to(alpha.device)
            # Empty pixels keep the background: in a mesh's texture, they are seen.
            colors = torch.where(alpha > 1e-4, background + (colors - background) / alpha, background).clamp(0, 1)
        return torch.cat([colors, alpha], dim=-1)

    def get_image_metrics_and_images(
        self, outputs: Outputs, batch: Batch
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        image = outputs["rgb"]
        target = on_background(batch["image"].to(image.device), self.background())
        mask = batch["mask"].to(image.device) if "mask" in batch else torch.ones_like(image[..., :1], dtype=torch.bool)
        metrics = score(image, target, mask)
        metrics["cc_psnr"] = psnr_after_color_fit(image[mask[..., 0]], target[mask[..., 0]])
        if (perceptual := lpips(torch.where(mask, image, target), target)) is not None:
            metrics["lpips"] = perceptual
        images = {
            "img": torch.cat([target, image], dim=1),
            "depth": colormaps.apply_depth_colormap(outputs["depth"], outputs["accumulation"]),
            "coverage": colormaps.apply_colormap(outputs["coverage"]),
        }
        return metrics, images

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """Load all or nothing. A tensor with no rows until the model starts takes its length from the checkpoint."""
        own = self.state_dict(keep_vars=True)
        faults = [f"{name} is missing" for name in own.keys() - state_dict.keys()]
        faults += [f"{name} is not part of this model" for name in state_dict.keys() - own.keys()]
        for name in own.keys() & state_dict.keys():
            fixed = slice(1 if name in self._growing else 0, None)
            if own[name].shape[fixed] != state_dict[name].shape[fixed]:
                faults.append(f"{name} has shape {tuple(state_dict[name].shape)}, not {tuple(own[name].shape)}")
        if faults:
            raise FsnerfError(
                f"the checkpoint does not fit this model: {'; '.join(sorted(faults)[:3])}. "
                "Give the same --pipeline.model flags as the run had; they are in its config.yml."
            )
        for name in self._growing:
            own[name].data, own[name].grad = own[name].new_empty(state_dict[name].shape), None
        return torch.nn.Module.load_state_dict(self, state_dict)
