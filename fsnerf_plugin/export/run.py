"""Opens a finished run, as ns-eval would, but without trusting its files."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import UInt8
from nerfstudio.cameras.cameras import Cameras

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.config_file import read_config
from fsnerf_plugin.scene.model import SceneModel
from fsnerf_plugin.training import checkpoints
from fsnerf_plugin.training.migrations import RECORD
from fsnerf_plugin.training.pipeline import FsnerfPipeline
from fsnerf_plugin.training.record import other_views


@dataclass(frozen=True)
class FinishedRun:
    name: str
    """The experiment's, which is the capture's unless another was given."""
    folder: Path
    capture: Path
    """The capture's folder."""
    pipeline: FsnerfPipeline
    findings: dict[str, Any] = field(default_factory=dict)
    """What took one export long to work out, for the next."""

    @property
    def model(self) -> SceneModel:
        return self.pipeline.model

    @property
    def is_antialiased(self) -> bool:
        """Only for splats."""
        return self.model.config.rasterize_mode == "antialiased"

    def picture(self, camera: Cameras) -> UInt8[np.ndarray, "height width 3"]:
        rgb = self.model.get_outputs_for_camera(camera.to(self.model.device))["rgb"]
        return (255 * rgb).round().byte().cpu().numpy()


def open_run(path: Path, capture: Path | None = None) -> FinishedRun:
    """`path` is a run's folder or its config.yml. `capture` is where its capture must be, whatever that file says."""
    config_path = path / "config.yml" if os.path.isdir(path) else path
    if not os.path.isfile(config_path):
        inside = [*path.glob("*/config.yml"), *path.glob("*/*/config.yml")] if os.path.isdir(path) else []
        example = max(inside, key=os.path.getmtime).parent if inside else "outputs/SCENE/fsnerf-splat/TIMESTAMP"
        raise FsnerfError(f"there is no {config_path}. Give a run's folder, such as {example}, or its config.yml.")
    config = read_config(config_path)
    if capture is not None:
        config.data = config.pipeline.datamanager.data = capture.absolute()
    config._open(config_path.absolute().parent)
    models = config.get_checkpoint_dir()
    latest = checkpoints.checkpoint_path(models, checkpoints.latest_step(models))
    checkpoint = checkpoints.read_checkpoint(latest, config.pipeline.model._target, mapped=True)
    pipeline = config.pipeline.setup(device="cuda" if torch.cuda.is_available() else "cpu", test_mode="test")
    if capture is not None and (difference := other_views(pipeline.record(), checkpoint["pipeline"][RECORD])):
        raise FsnerfError(
            f"the run in {config_path.parent} was trained on {difference} than {capture} has. Give its own capture, or "
            "another folder."
        )
    pipeline.eval()
    pipeline.load_pipeline(checkpoint["pipeline"], checkpoint["step"])
    data = Path(config.pipeline.datamanager.data)
    capture = data if data.is_dir() else data.parent
    name = capture.name if config.experiment_name in (None, "", "unnamed") else str(config.experiment_name)
    return FinishedRun(name, config_path.parent, capture, pipeline)
