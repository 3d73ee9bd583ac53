"""ns-train inside another program: no viewer unless asked for, progress as events, and nothing left over."""

import copy
import io
import math
import re
import signal
from collections.abc import Sequence
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation

from fsnerf_plugin import methods
from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.console import emit, heard_by, hearing, progress
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.events import NoteEvent
from fsnerf_plugin.ns.logs import apart_from_other_runs
from fsnerf_plugin.runs.checkpoints import saved_steps
from fsnerf_plugin.runs.config_file import read_config
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.runs.places import scene_name
from fsnerf_plugin.runs.record import VIEW_FLAGS
from fsnerf_plugin.training.resuming import training_flags
from fsnerf_plugin.training.run_config import FsnerfTrainerConfig

_STEPS_PER_SAVE = 250
_SET_BY_THE_CALL = {"data", "pipeline.datamanager.data", "output_dir", "timestamp", "load_config"}


def train_or_open(
    method: str | None, capture: Path, out: Path, keywords: dict[str, Any], flags: Sequence[str], resume: bool
) -> OpenedRun:
    """Train into `out`. With `resume`, carry on a run that is there, or only open it if it has no step left."""
    # Reading it also keeps another program's config.yml from being replaced.
    earlier = read_config(out / "config.yml") if (out / "config.yml").is_file() else None
    saved = saved_steps(out / (earlier or FsnerfTrainerConfig).relative_model_dir)
    if saved and not resume:
        raise FsnerfError(f"{out} already holds a run. Give another folder, or resume=True to carry it on.")
    earlier = earlier if saved else None
    own_method = earlier.pipeline.model._target.method_name if earlier else method or "fsnerf-splat"
    if method not in (None, own_method):
        raise FsnerfError(f"the run in {out} has method={own_method!r}. Give the same to resume it, or another folder.")
    config = embedded_config(own_method, capture, out, keywords, flags)
    config.experiment_name = config.experiment_name or (
        earlier.experiment_name if earlier else scene_name(capture, out)
    )
    if earlier and saved[-1] + 1 >= (config.max_num_iterations or earlier.max_num_iterations or math.inf):
        _check_same_run(config, earlier, saved[-1] + 1)
        opened = OpenedRun(out, config.experiment_name, capture)
        opened.photos  # noqa: B018 (This refuses a capture that is not the run's.)
        return opened
    config.load_dir = out if saved else config.load_dir
    _train(config)
    return OpenedRun(out, capture=capture)


def embedded_config(
    method: str, capture: Path, out: Path, keywords: dict[str, Any], flags: Sequence[str]
) -> FsnerfTrainerConfig:
    """Apply the keywords that are not None, by their names in config.yml, and then any flags of ns-train."""
    config, given = (
        copy.deepcopy(methods.BY_NAME[method].config),
        {name: value for name, value in keywords.items() if value is not None},
    )
    config.vis, config.steps_per_save, config.steps_per_eval_image = "tensorboard", _STEPS_PER_SAVE, 0
    config.logging.local_writer.enable, config.logging.profiler = False, "none"
    config.viewer.quit_on_train_completion = True
    for name, value in given.items():
        setattr(config.pipeline.datamanager.dataparser if name in VIEW_FLAGS else config, name, value)
    config = _with_flags(config, flags) if flags else config
    lost = given.keys() & VIEW_FLAGS
    if lost and not isinstance(config.pipeline.datamanager.dataparser, FsnerfDataParserConfig):
        raise FsnerfError(f"{min(lost)} is for fsnerf-data, and flags name another dataparser. Leave one of them out.")
    if taken := config.given_flags & _SET_BY_THE_CALL:
        raise FsnerfError(f"--{min(taken).replace('_', '-')} is set by the call's own arguments. Leave it out.")
    if config.machine.num_devices * config.machine.num_machines > 1:
        raise FsnerfError("several devices need a process each. Use ns-train for --machine.num-devices.")
    config.folder, config.pipeline.datamanager.data, config.given_flags = (
        out,
        capture,
        config.given_flags | given.keys(),
    )
    return config


def _check_same_run(asked: FsnerfTrainerConfig, earlier: FsnerfTrainerConfig, steps_done: int) -> None:
    """Refuse what was asked of a run that has no step left in which to honour it."""

    def settings(config: FsnerfTrainerConfig) -> dict[str, Any]:
        parser = config.pipeline.datamanager.dataparser
        return training_flags(config) | {name: getattr(parser, name, None) for name in VIEW_FLAGS}

    wanted, stored = settings(asked), settings(earlier) | {"max_num_iterations": steps_done}
    for name in sorted(asked.given_flags & wanted.keys()):
        if wanted[name] != stored[name]:
            raise FsnerfError(
                f"the run in {asked.folder} has {name}={stored[name]!r}. Give the same to resume it, or another folder."
            )


def _train(config: FsnerfTrainerConfig) -> None:
    """Train to the end. Ctrl-C saves a checkpoint and raises `KeyboardInterrupt`."""
    config.set_timestamp()
    with apart_from_other_runs(), torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(config.machine.seed)
        trainer, audience = config.setup(), hearing()
        trainer.setup()
        if trainer.viewer_state is not None:
            emit(NoteEvent(trainer.viewer_state.viewer_info[0]))
        numbers = range(trainer._start_step, trainer.total_steps)
        steps = progress(numbers, f"training {config.method_name}", trainer.step_costs[numbers.start :].tolist())
        after_step = [TrainingCallbackLocation.AFTER_TRAIN_ITERATION]
        trainer.callbacks.append(TrainingCallback(after_step, lambda step: next(steps, None)))
        next(steps)
        # The trainer's closing notes are about ns-train's flags.
        with closing(steps), heard_by(lambda event: emit(event, () if isinstance(event, NoteEvent) else audience)):
            try:
                trainer.train()
            except SystemExit as ending:
                # An error stays one, and a signal such as SIGTERM still ends the program.
                if ending.code != 128 + signal.SIGINT:
                    raise
                raise KeyboardInterrupt from None
            finally:
                trainer.shutdown()


def _with_flags(config: FsnerfTrainerConfig, flags: Sequence[str]) -> FsnerfTrainerConfig:
    said = io.StringIO()
    try:
        with redirect_stderr(said), redirect_stdout(said):
            kind: Any = tyro.conf.SuppressFixed[tyro.conf.FlagConversionOff[FsnerfTrainerConfig]]
            return tyro.cli(kind, default=config, args=list(flags), prog="ns-train")
    except FsnerfError:
        raise
    except SystemExit:
        # tyro draws a coloured box around its message.
        message = " ".join(re.sub(r"\x1b\[[0-9;]*m|[\u2500-\u257f]", " ", said.getvalue()).split())
        raise FsnerfError(f"flags are not those of `ns-train {config.method_name}`: {message:.400}") from None
