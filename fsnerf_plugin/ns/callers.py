"""Reads from the calling frames what nerfstudio and tyro do not pass on. tests/ns fails if they change."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any


def running_command() -> Any:
    """Return the subcommand of an ns-* script that this call comes from, such as an `ExportPoissonMesh`, or None."""
    commands = (frame.f_locals.get("self") for frame in _frames("nerfstudio", "main"))
    return next((command for command in commands if hasattr(command, "load_config")), None)


def is_in_ns_train() -> bool:
    return any(_frames("nerfstudio", "train_loop"))


def config_being_opened() -> Path | None:
    """Return the config.yml that ns-eval, ns-viewer, ns-render or ns-export is opening in this call."""
    return next((Path(frame.f_locals["config_path"]) for frame in _frames("nerfstudio", "eval_setup")), None)


def flags_being_parsed() -> frozenset[str]:
    """Name the flags that tyro is building a config from. The config cannot tell one at its default from none."""
    for frame in _frames("tyro", "cli"):
        return flag_names(sys.argv[1:] if frame.f_locals["args"] is None else frame.f_locals["args"])
    return frozenset()


def flag_names(words: Sequence[str]) -> frozenset[str]:
    """Name the flags among the words of a command line, spelled as in config.yml."""
    return frozenset(word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--"))


def _frames(package: str, function: str) -> Iterator[FrameType]:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == function and package in Path(frame.f_code.co_filename).parts:
            yield frame
