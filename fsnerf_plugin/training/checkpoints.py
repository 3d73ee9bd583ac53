"""Checkpoint files: written whole or not at all, and read strictly. docs/architecture.md gives the format."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import torch

from fsnerf_plugin.errors import FsnerfError, is_out_of_memory
from fsnerf_plugin.training.migrations import FORMAT, RECORD, migrate_checkpoint

if TYPE_CHECKING:
    from fsnerf_plugin.scene.model import SceneModel

Checkpoint = dict[str, Any]


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def saved_steps(folder: Path) -> list[int]:
    names = (re.fullmatch(r"step-(\d{9})\.ckpt", path.name) for path in folder.glob("step-*.ckpt"))
    return sorted(int(name[1]) for name in names if name)


def latest_step(folder: Path) -> int:
    if not (steps := saved_steps(folder)):
        raise FsnerfError(
            f"there is no checkpoint in {folder}. A run has them in its nerfstudio_models folder, from its first save."
        )
    return steps[-1]


def write_whole(path: Path, write: Callable[[IO[bytes]], object], scratch: Path) -> None:
    """`scratch` is a folder on the same disk: nerfstudio takes every file beside a checkpoint for one."""
    partial = scratch / f".partial{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        if is_out_of_memory(error):
            raise
        raise FsnerfError(
            f"{path} could not be written ({error.__context__ or error}). What was saved before is intact. "
            "Free some space and resume: ns-train takes --load-dir, and also another --output-dir."
        ) from error


def read_checkpoint(path: Path, model: "type[SceneModel]", mapped: bool = False) -> Checkpoint:
    """In the present format. With `mapped`, tensors are read from the file only when they are used."""
    if not path.is_file():
        raise FsnerfError(
            f"there is no checkpoint file {path}. Give a step-*.ckpt of a run's nerfstudio_models folder."
        )
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        state = dict(checkpoint["pipeline"])
    except Exception as error:
        if is_out_of_memory(error):
            raise FsnerfError(
                f"memory ran out while reading {path}, which takes {path.stat().st_size / 1e6:,.0f} MB. Close other "
                "programs, or train a smaller run with --quality draft."
            ) from error
        if isinstance(error, PermissionError):
            raise FsnerfError(f"cannot read {path}: permission denied. Make the file readable.") from error
        raise FsnerfError(
            f"{path} is cut short, damaged or not an fsnerf checkpoint. Copy it again, or move it away to use an "
            "earlier one."
        ) from error
    check_record(state, model, str(path))
    return migrate_checkpoint(checkpoint)


def check_record(state: dict[str, Any], model: "type[SceneModel]", name: str) -> None:
    record = state.get(RECORD)
    if not isinstance(record, dict):
        raise FsnerfError(f"{name} was not saved by fsnerf. Open it with the method that made it.")
    if record["format"] > FORMAT:
        raise FsnerfError(
            f"{name} has format {record['format']}, and this fsnerf reads up to {FORMAT}. Upgrade fsnerf."
        )
    if record["method"] != model.method_name:
        raise FsnerfError(f"{name} is of {record['method']}, not {model.method_name}. Open it with that method.")
