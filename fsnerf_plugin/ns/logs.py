"""nerfstudio's log writers, which live in globals."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.utils import comms, writer
from nerfstudio.utils.rich_utils import CONSOLE
from nerfstudio.utils.writer import EventName
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard import summary

from fsnerf_plugin.console import warn


class TensorboardLog(writer.Writer):
    """Writes as it goes, and stops if the disk is full. The stock one dies in a thread, and takes only UTF-8 paths."""

    def __init__(self, folder: Path) -> None:
        self._path: Path | None = folder / f"events.out.tfevents.{time.time():.0f}.{os.getpid()}"
        self._write(0, file_version="brain.Event:2")

    def write_image(self, name: str, image: Float[Tensor, "h w channels"], step: int) -> None:
        self._write(step, summary=summary.image(name, writer.to8b(image), dataformats="HWC"))

    def write_scalar(self, name: str, scalar: float | Float[Tensor, ""], step: int) -> None:
        self._write(step, summary=summary.scalar(name, scalar))

    def write_config(self, name: str, config_dict: dict[str, Any], step: int) -> None:
        self._write(step, summary=summary.text(name, str(config_dict)))

    def _write(self, step: int, **contents: Any) -> None:
        try:
            if self._path is not None:
                with self._path.open("ab") as file:
                    RecordWriter(file).write(Event(wall_time=time.time(), step=step, **contents).SerializeToString())
        except OSError as error:
            warn(f"{self._path} could not be written ({error.strerror}), so the run goes on without that log")
            self._path = None


def set_up_writers(config: TrainerConfig, folder: Path, banner: list[str] | None) -> None:
    if config.is_wandb_enabled() or config.is_comet_enabled():
        kinds = config.is_wandb_enabled(), False, config.is_comet_enabled()
        writer.setup_event_writer(*kinds, folder, config.experiment_name, config.project_name)
    if config.is_tensorboard_enabled() and comms.is_main_process():
        folder.mkdir(parents=True, exist_ok=True)
        writer.EVENT_WRITERS.append(TensorboardLog(folder))
    writer.setup_local_writer(config.logging, max_iter=config.max_num_iterations, banner_messages=banner)


def print_any_name() -> None:
    """Keep nerfstudio's own lines from failing on a folder's name that the terminal cannot encode."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def apart_from_other_runs() -> Iterator[None]:
    """Keep a run from logging into the folders of all earlier ones, and hide nerfstudio's lines about its commands."""
    writers, events, settings = writer.EVENT_WRITERS[:], writer.EVENT_STORAGE[:], writer.GLOBAL_BUFFER.copy()
    writer.EVENT_WRITERS.clear()
    writer.EVENT_STORAGE.clear()
    was_quiet, CONSOLE.quiet = CONSOLE.quiet, True
    try:
        yield
    finally:
        CONSOLE.quiet = was_quiet
        writer.EVENT_WRITERS[:], writer.EVENT_STORAGE[:] = writers, events
        writer.GLOBAL_BUFFER.clear()
        writer.GLOBAL_BUFFER.update(settings)


def show_time_left(costs: Float[np.ndarray, " steps"], step: int, first_step: int) -> None:
    """Replace nerfstudio's estimate with one that allows for the cost of each step to come."""
    events = writer.GLOBAL_BUFFER["events"]
    recent = events[EventName.ITER_TRAIN_TIME.value]
    measured = costs[max(step + 1 - len(recent["buffer"]), first_step) : step + 1]
    seconds = float(recent["avg"] * costs[step + 1 :].sum() / measured.mean())
    events[EventName.ETA.value] = writer._format_time(seconds)
    for event in writer.EVENT_STORAGE:
        if event["name"] == EventName.ETA.value:
            event["event"] = seconds
