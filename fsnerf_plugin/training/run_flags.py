"""The flags of a run, and where its files are. This is what config.yml holds."""

import copy
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from nerfstudio.engine.trainer import TrainerConfig
from tyro.conf import Suppress

from fsnerf_plugin.disk import check_writable, written_whole
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ns.callers import config_being_opened, flags_being_parsed
from fsnerf_plugin.runs import checkpoints
from fsnerf_plugin.runs.config_types import settle_types
from fsnerf_plugin.runs.migrations import FORMAT, RECORD, migrate_config
from fsnerf_plugin.runs.places import scene_name
from fsnerf_plugin.runs.record import point_at_own_capture
from fsnerf_plugin.terminal import as_text
from fsnerf_plugin.training.budgets import Quality
from fsnerf_plugin.training.flag_checks import check_machine, check_ranges, check_watching


@dataclass
class RunFlags(TrainerConfig):
    """All of `FsnerfTrainerConfig` that the trainer reads."""

    experiment_name: str | None = None
    """The scene's name. By default that of the capture's folder."""
    quality: Quality = "standard"
    """How much time to spend. It sets the steps, pixels, Gaussians and samples that no other flag gives."""
    max_num_iterations: int | None = None
    """The step to end at, also when resuming. Schedules stretch to it. By default it suits the photos and device."""
    load_step: int | None = None
    """The step to resume from in --load-dir. By default the latest."""
    mixed_precision: bool = False
    """Accepted for the sake of scripts, and always turned off: the renderers need float32."""
    max_bad_steps: int = 100
    """Stop after this many steps in a row that saw nothing or were not finite."""

    format: Suppress[int] = FORMAT
    capture_from_run: Suppress[str | None] = None
    """The way from the run's folder to its capture, for when both have been moved."""
    folder: Suppress[Path | None] = None
    """Where the run goes, in place of OUTPUT_DIR/EXPERIMENT/METHOD/TIMESTAMP."""
    steps_per_eval_batch: Suppress[int] = 0
    use_grad_scaler: Suppress[bool] = False
    log_gradients: Suppress[bool] = False
    load_scheduler: Suppress[bool] = True
    gradient_accumulation_steps: Suppress[dict[str, int]] = field(default_factory=dict)
    prompt: Suppress[str | None] = None

    # It is no field, so that it is neither a flag nor stored.
    given_flags = frozenset[str]()

    def __post_init__(self) -> None:
        self.given_flags = flags_being_parsed()
        if self.load_config and (dropped := self.given_flags - {"load_config"}):
            raise FsnerfError(
                f"nerfstudio would ignore --{min(dropped).replace('_', '-')} beside --load-config. Leave out one of "
                "them: --load-dir resumes a run with its own flags."
            )

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """Migrate the stored fields. YAML calls this, whichever command reads config.yml."""
        self.__dict__.update(migrate_config(fields))

    def print_to_terminal(self) -> None:
        """Print nothing: hundreds of lines would bury what the run has to say. They are all in config.yml."""

    def resumed_checkpoint(self) -> Path | None:
        if self.load_dir is None:
            return self.load_checkpoint
        inside = self.load_dir / self.relative_model_dir
        folder = inside if inside.is_dir() else self.load_dir
        step = checkpoints.latest_step(folder) if self.load_step is None else self.load_step
        return checkpoints.checkpoint_path(folder, step)

    def save_config(self) -> None:
        """Check the flags, as ns-train calls this first. The trainer calls `store` once the run's choices are made."""
        self.check()
        # nerfstudio would join the GPUs through the host under any other name.
        if self.machine.device_type == "auto" and self.machine.num_devices * self.machine.num_machines > 1:
            self.machine.device_type = "cuda"

    def check(self) -> None:
        settle_types(self)
        check_ranges(self)
        check_machine(self)
        check_watching(self)
        if self.machine.machine_rank == 0:
            check_writable(self.get_checkpoint_dir(), "Give another --output-dir, --experiment-name or --timestamp.")
        folder, resumed = self.get_checkpoint_dir(), self.resumed_checkpoint()
        datamanager = self.pipeline.datamanager
        if resumed and not (self.data or datamanager.data) and datamanager.dataparser.data == Path():
            raise FsnerfError("a resumed run needs its capture. Give --data as the run had it; see its config.yml.")
        steps = checkpoints.saved_steps(folder)
        if steps and (resumed is None or resumed.resolve() != checkpoints.checkpoint_path(folder, steps[-1]).resolve()):
            raise FsnerfError(
                f"{self.get_base_dir()} already holds a run, which this would overwrite. To carry it on, give "
                f"--load-dir {folder} without --load-config. To start anew, give another --timestamp."
            )

    def store(self) -> None:
        folder, datamanager = self.get_base_dir(), self.pipeline.datamanager
        capture = Path(os.path.abspath(Path(datamanager.data or datamanager.dataparser.data).expanduser()))
        self.data = datamanager.data = datamanager.dataparser.data = capture
        try:
            way = os.path.relpath(self.data, folder)
        except ValueError:  # on another drive
            way = None
        # Where it was resumed from would mislead the commands that open it.
        stored = copy.copy(self)
        stored.load_dir = stored.load_step = stored.load_config = stored.load_checkpoint = stored.folder = None
        stored.output_dir, stored.capture_from_run = self.output_dir.absolute(), way
        stored.__dict__.pop("given_flags", None)
        with written_whole(folder / "config.yml") as unfinished:
            unfinished.write_text(yaml.dump(stored), encoding="utf-8")

    def set_experiment_name(self) -> None:
        """File a capture in a folder such as X/capture under X."""
        if self.experiment_name is None and (data := self.pipeline.datamanager.data) is not None:
            folder = Path(os.path.abspath(data.parent if data.is_file() else data))
            name = scene_name(folder, folder.parent if folder.name == "capture" else folder)
            self.experiment_name = as_text(Path(name).stem).replace("\\", "_") or None
        super().set_experiment_name()

    def get_base_dir(self) -> Path:
        return vars(self).get("_opened_in") or self.folder or super().get_base_dir()

    def get_checkpoint_dir(self) -> Path:
        """Return the folder and open the run: it is our only early hook in ns-eval, ns-viewer, ns-render, ns-export."""
        # nerfstudio does not tell a config which file it came from, and a moved run has no other way to know.
        if (path := config_being_opened()) is not None:
            self._open(path.absolute().parent)
        return super().get_checkpoint_dir()

    def _open(self, folder: Path) -> None:
        settle_types(self)
        # A config.yml that was copied on its own still leads to its run.
        if (folder / self.relative_model_dir).is_dir() or not super().get_checkpoint_dir().is_dir():
            self._opened_in = folder
        models = super().get_checkpoint_dir()
        step = checkpoints.latest_step(models) if self.load_step is None else self.load_step
        # nerfstudio takes any file there for a checkpoint. Otherwise it picks, later on: the run may still be saving.
        if len(list(models.glob("*"))) > len(checkpoints.saved_steps(models)):
            self.load_step = step
        path, method = checkpoints.checkpoint_path(models, step), self.pipeline.model._target.method_name
        point_at_own_capture(self, folder, checkpoints.read_checkpoint(path, method, mapped=True)["pipeline"][RECORD])
