"""Opens a finished run without trusting its files. nerfstudio and the capture are loaded only for what needs them."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch.utils._pytree import tree_map_only

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.runs import checkpoints
from fsnerf_plugin.runs.device import device_for_opening
from fsnerf_plugin.runs.edits import Edits, Point, read_edits
from fsnerf_plugin.runs.migrations import RECORD
from fsnerf_plugin.runs.places import capture_places, config_path
from fsnerf_plugin.runs.plain_config import read_plain_config
from fsnerf_plugin.runs.scene import Scene, scene_of
from fsnerf_plugin.scene.drawable import part_of

if TYPE_CHECKING:
    from fsnerf_plugin.scene.model import SceneModel


class OpenedRun:
    def __init__(self, path: Path, name: str | None = None, capture: Path | None = None) -> None:
        """`path` is a run's folder or its config.yml. `name` and `capture` overrule what that file says."""
        self._config_path = config_path(path).absolute()
        self.folder, plain = config_path(path).parent, read_plain_config(config_path(path))
        self._capture = capture and capture.absolute()
        places = capture_places(self._config_path.parent, self._capture or plain.capture, plain.capture_from_run)
        self.capture_folders = [place.parent if place.is_file() else place for place in places]
        models = self._config_path.parent / plain.model_folder
        # A config.yml that was copied on its own still leads to its run.
        models = models if models.is_dir() or not plain.stored_models.is_dir() else plain.stored_models
        latest = checkpoints.checkpoint_path(models, checkpoints.latest_step(models))
        checkpoint = checkpoints.read_checkpoint(latest, mapped=True)
        # A copy, since a file that is mapped cannot be replaced on Windows.
        self._state = tree_map_only(torch.Tensor, torch.clone, checkpoint["pipeline"])
        self.record, self.step = self._state[RECORD], checkpoint["step"]
        try:
            self.as_trained: Scene = scene_of(name or plain.name, self._state, checkpoint["flags"] | plain.look)
        except (KeyError, RuntimeError) as error:
            raise FsnerfError(
                f"{latest} is missing a part, or has one that does not fit ({error}). Copy it again."
            ) from error
        self.findings: dict[str, Any] = {}
        """What took one export long to work out, for the next."""
        self._levelled: dict[Point, Scene] = {}

    def edits(self) -> Edits:
        """Read them now, since the viewer or another program may have changed them."""
        known = self.as_trained.from_capture
        if known is None and read_edits(self.folder).from_capture is not None:
            # They are from another run, and this one is of a format that leaves the map to its capture.
            known = self.from_capture()
        return read_edits(self.folder, None if known is None else known.double().numpy())

    @property
    def scene(self) -> Scene:
        """The whole scene, levelled and with its scale."""
        return self.scene_with(self.edits())

    def scene_with(self, edits: Edits) -> Scene:
        if edits.up is not None and edits.up not in self._levelled:
            self._levelled = {edits.up: self.as_trained.levelled(edits.up)}
        scene = self.as_trained if edits.up is None else self._levelled[edits.up]
        return replace(scene, millimetres_per_unit=edits.millimetres_per_unit or scene.millimetres_per_unit)

    def from_capture(self) -> Float[torch.Tensor, "3 4"]:
        """Return the map from the capture's coordinates and unit to the run's world."""
        known = self.as_trained.from_capture
        return self.photos.train_dataset.from_capture() if known is None else known

    @cached_property
    def _config(self) -> Any:
        from fsnerf_plugin.runs.config_file import read_config
        from fsnerf_plugin.runs.config_types import settle_types

        config = read_config(self._config_path)
        settle_types(config)
        return config

    @cached_property
    def photos(self) -> Any:
        """The datamanager, with the run's own training photos and its held-out ones."""
        from fsnerf_plugin.capture.corrections import Corrections
        from fsnerf_plugin.ns.logs import apart_from_other_runs
        from fsnerf_plugin.runs.record import point_at_own_capture, require_own_photos

        with apart_from_other_runs():
            if self._capture is None:
                point_at_own_capture(self._config, self._config_path.parent, self.record)
            else:
                self._config.pipeline.datamanager.data = self._capture
            photos = self._config.pipeline.datamanager.setup(test_mode="test")
        require_own_photos(photos.train_dataset, self.record)
        photos.correct(Corrections(**self.record["corrections"]))
        return photos

    @cached_property
    def model(self) -> "SceneModel":
        """The nerfstudio model, which has every output and draws every kind of camera."""
        with torch.random.fork_rng(devices=[]):
            model = self._config.pipeline.model.setup(scene_box=None, num_train_data=len(self.as_trained.cameras))
        model.to(device_for_opening(model.cuda_extension)).eval().load_state_dict(part_of(self._state, "_model"))
        return model
