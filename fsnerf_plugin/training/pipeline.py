"""Carries photos to geometry and geometry to a model. Every ns-* command builds this; only ns-train has a trainer."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.pipelines.base_pipeline import Pipeline, VanillaPipeline, VanillaPipelineConfig
from tyro.conf import Suppress

from fsnerf_plugin.capture.corrections import Corrections
from fsnerf_plugin.console import say, warn, while_slow
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.geometry.records import Points
from fsnerf_plugin.ns.stock_commands import check_running_command
from fsnerf_plugin.ns.viewer import ViewerHooks
from fsnerf_plugin.runs import checkpoints
from fsnerf_plugin.runs.device import device_for_opening
from fsnerf_plugin.runs.migrations import RECORD, migrate_state
from fsnerf_plugin.runs.record import Record, misfit, require_own_photos, run_record
from fsnerf_plugin.scene.drawable import part_of
from fsnerf_plugin.scene.model import Outputs, SceneModel
from fsnerf_plugin.scene.schedule import Progress
from fsnerf_plugin.training.budgets import BUDGETS, Quality
from fsnerf_plugin.training.datamanagers import PhotoDataManager
from fsnerf_plugin.training.memory import explaining_lack_of_memory


@dataclass
class FsnerfPipelineConfig(VanillaPipelineConfig):
    """Photos, then their depth, then a model."""

    _target: type = field(default_factory=lambda: FsnerfPipeline)
    start: Literal["photos", "random"] = "photos"
    """Start from the depth or outlines in the training photos, or from points at random depths, for comparison."""
    extend_borders: bool = True
    """Carry the photos' borders outwards, blurred, so that what no photo saw is not a hole."""
    auto_exposure: bool = True
    """Learn each photo's exposure and white balance. The scene gets the photos' mean look."""
    correct_poses: bool = True
    """Adjust the training poses and the focal length, if the photos' keypoints show that they are off."""
    ignore_moving: bool = True
    """Leave out the parts of a photo that other photos contradict, such as passers-by."""
    undo_shake: bool = True
    """Sharpen the photos that are more blurred than the rest, and train less on what stays blurred."""

    quality: Suppress[Quality] = "standard"
    """The trainer copies --quality here, since commands that open a run build only the pipeline."""


class FsnerfPipeline(VanillaPipeline):
    config: FsnerfPipelineConfig
    datamanager: PhotoDataManager
    model: SceneModel
    _loaded_record: Record | None = None

    def __init__(
        self,
        config: FsnerfPipelineConfig,
        device: str | torch.device,
        test_mode: Literal["test", "val", "inference"] = "val",
        world_size: int = 1,
        local_rank: int = 0,
        grad_scaler: Any = None,
    ) -> None:
        # Not VanillaPipeline's: it wraps the model for several devices before the model has its parameters.
        Pipeline.__init__(self)
        self.config, self.test_mode, self.world_size = config, test_mode, world_size
        device = torch.device(device)
        # A trainer has built the extension by now.
        if device.type != "cpu" and device_for_opening(config.model._target.cuda_extension) == "cpu":
            device = torch.device("cpu")
        self.budget = BUDGETS[config.model._target.method_name][device.type][config.quality]
        self.datamanager = config.datamanager.setup(
            device=device,
            test_mode=test_mode,
            world_size=world_size,
            local_rank=local_rank,
            max_pixels=self.budget.photo_pixels,
            max_total_pixels=self.budget.total_pixels,
        )
        dataset = self.datamanager.train_dataset
        self.viewer_hooks = ViewerHooks(dataset.cameras.camera_to_worlds.numpy())
        self._fill_in(self.budget.shape_flags(len(dataset)))
        self._model = config.model.setup(scene_box=dataset.scene_box, num_train_data=len(dataset)).to(device)

    def _fill_in(self, flags: dict[str, float]) -> None:
        for name, value in flags.items():
            if getattr(self.config.model, name) is None:
                setattr(self.config.model, name, value)

    def start(self) -> None:
        """Give a fresh run its geometry."""
        # Imported here because they bring numba, which no other method's command should wait for.
        from fsnerf_plugin.capture.checks import check_capture
        from fsnerf_plugin.training.start import Cures, starting_geometry

        check_capture(self.datamanager.train_dataset, self.datamanager.eval_dataset)
        config, dataset = self.config, self.datamanager.train_dataset
        cures = Cures(config.auto_exposure, config.correct_poses, config.ignore_moving, config.undo_shake)
        geometry = starting_geometry(dataset, config.start, cures)
        self.datamanager.correct(dataset.corrections)
        device = self.device
        self._fill_in(self.budget.start_flags(geometry))
        with torch.random.fork_rng(devices=[]):
            # Every rank must start from the same buffers, whatever its seed.
            torch.default_generator.manual_seed(0)
            self.model.cpu().start_from(geometry if self.config.extend_borders else replace(geometry, borders=Points()))
        self.model.to(device)
        self._warm_up()
        self.model.coverage.refresh(self.model.render_z)

    def default_steps(self) -> int:
        return self.budget.steps(len(self.datamanager.train_dataset))

    def step_costs(self, total: int) -> Float[np.ndarray, " total"]:
        """Estimate how long each step of a run takes, beside the others."""
        size, steps = self.datamanager.train_dataset.sources[0].ideal.size, evenly_spread(total, 1000)
        return np.interp(range(total), steps, [self.model.step_cost(Progress(step, total), size) for step in steps])

    def record(self) -> dict[str, Any]:
        """Return what this run chose."""
        datamanager = self.datamanager
        return run_record(self.model.method_name, datamanager.train_dataset, datamanager.dataparser.config)

    def _warm_up(self) -> None:
        with while_slow("compiling kernels for this processor, which is needed only once"):
            self.model.warm_up()

    def get_train_loss_dict(self, step: int) -> tuple[Outputs, dict[str, torch.Tensor], dict[str, Any]]:
        inputs, batch = self.model.with_priors(*self.datamanager.next_train(step, **self.model.batch_wanted()))
        outputs = self._model(inputs)
        metrics = self.model.get_metrics_dict(outputs, batch)
        losses = self.model.get_loss_dict(outputs, batch, metrics)
        return outputs | {"batch": batch}, losses, metrics

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        if self._loaded_record is not None:
            require_own_photos(self.datamanager.train_dataset, self._loaded_record)
        # The spread of a single score would be NaN, which JSON does not have.
        with_spread = get_std and len(self.datamanager.eval_dataset) > 1
        with explaining_lack_of_memory("scoring", self.model.size_flags):
            metrics = super().get_average_eval_image_metrics(step, output_path, with_spread)
        metrics["scored_on_training_views"] = int(self.datamanager.scores_training_photos())
        if step is None and metrics["scored_on_training_views"]:
            say("these scores are on training photos, so they do not show how good new views are")
        return metrics

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        state: dict[str, Any] = {f"_model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        return state | {RECORD: self.record()}

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        checkpoints.check_record(loaded_state, self.model.method_name, "the checkpoint")
        loaded_state = migrate_state(loaded_state)
        self._loaded_record = loaded_state[RECORD]
        # Viewing and rendering need no photo, so only scoring and resuming refuse.
        if fault := misfit(self.datamanager.train_dataset, loaded_state[RECORD]):
            warn(f"{fault}, so its cameras will not fit the scene. Restore the capture, or train a new run.")
        else:
            self.datamanager.correct(Corrections(**loaded_state[RECORD]["corrections"]))
        with explaining_lack_of_memory("opening the run", self.model.size_flags):
            self.model.load_state_dict(part_of(loaded_state, "_model"))
            self._warm_up()
        check_running_command(self)
