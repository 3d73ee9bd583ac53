"""ns-train's loop inside another program: no viewer, one progress bar, and nothing left over for the next run."""

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.utils import writer

from fsnerf_plugin.console import muted, progress
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.training.run_config import FsnerfTrainerConfig

_STEPS_PER_SAVE = 250


def check_same_run(asked: FsnerfTrainerConfig, earlier: FsnerfTrainerConfig) -> None:
    """As in ns-train, a flag at its default cannot be told from one that was not given."""

    def arguments(config: FsnerfTrainerConfig) -> dict[str, Any]:
        parser = config.pipeline.datamanager.dataparser
        views = {name: getattr(parser, name, None) for name in ("num_views", "train_on_all", "up")}
        return {"method": config.pipeline.model._target.method_name, "quality": config.quality} | views

    stored = arguments(earlier)
    for name, value in arguments(asked).items():
        if value not in (stored[name], None, False, "standard"):
            raise FsnerfError(
                f"the run in {asked.folder} has {name}={stored[name]!r}. Give the same to resume it, or another folder."
            )


def train_embedded(config: FsnerfTrainerConfig) -> None:
    """Ctrl-C saves a checkpoint and raises `KeyboardInterrupt`."""
    config.vis, config.steps_per_save, config.steps_per_eval_image = "tensorboard", _STEPS_PER_SAVE, 0
    config.logging.local_writer.enable, config.logging.profiler = False, "none"
    config.set_timestamp()
    with _own_writers(), torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(config.machine.seed)
        trainer = config.setup()
        trainer.setup()
        numbers = range(trainer._start_step, trainer.total_steps)
        steps = progress(numbers, f"training {config.method_name}", trainer.step_costs[numbers.start :])
        after_step = [TrainingCallbackLocation.AFTER_TRAIN_ITERATION]
        trainer.callbacks.append(TrainingCallback(after_step, lambda step: next(steps, None)))
        # The trainer's closing notes are about ns-train's flags.
        with closing(steps), muted("notes"):
            next(steps)
            try:
                trainer.train()
            except SystemExit as ending:
                # An error stays one, and a signal such as SIGTERM still ends the program.
                if ending.code != 128 + signal.SIGINT:
                    raise
                raise KeyboardInterrupt from None


@contextmanager
def _own_writers() -> Iterator[None]:
    """nerfstudio keeps its writers in globals, and would log each run into the folders of all earlier ones."""
    writers, events, settings = writer.EVENT_WRITERS[:], writer.EVENT_STORAGE[:], writer.GLOBAL_BUFFER.copy()
    writer.EVENT_WRITERS.clear()
    writer.EVENT_STORAGE.clear()
    try:
        yield
    finally:
        for own in writer.EVENT_WRITERS:
            own.tb_writer.close()
        writer.EVENT_WRITERS[:], writer.EVENT_STORAGE[:] = writers, events
        writer.GLOBAL_BUFFER.clear()
        writer.GLOBAL_BUFFER.update(settings)
