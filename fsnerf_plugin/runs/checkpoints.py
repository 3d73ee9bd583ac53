"""Checkpoint files: written whole or not at all, and read strictly. docs/architecture.md gives the format."""

import re
from pathlib import Path
from typing import Any

import torch

from fsnerf_plugin.disk import written_whole
from fsnerf_plugin.errors import FsnerfError, is_out_of_memory
from fsnerf_plugin.runs.migrations import FORMAT, RECORD, migrate_checkpoint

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


def write_checkpoint(path: Path, checkpoint: Checkpoint, scratch: Path) -> None:
    """Save whole or not at all. `scratch` is on the same disk: nerfstudio takes all beside a checkpoint for one."""
    cure = (
        "What was saved before is intact. Free some space and resume: ns-train takes --load-dir, and also another "
        "--output-dir."
    )
    with written_whole(path, cure, scratch) as unfinished, unfinished.open("wb") as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: Path, method: str | None = None, mapped: bool = False) -> Checkpoint:
    """Read it, in the present format. With `mapped`, tensors are read from the file only when they are used."""
    if not path.is_file():
        raise FsnerfError(
            f"there is no checkpoint file {path}. Give a step-*.ckpt of a run's nerfstudio_models folder."
        )
    try:
        # torch cannot map a file whose name is not UTF-8, nor on Windows one that is not ASCII.
        checkpoint = torch.load(str(path), map_location="cpu", weights_only=True, mmap=mapped and str(path).isascii())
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
    check_record(state, method, str(path))
    return migrate_checkpoint(checkpoint)


def check_record(state: dict[str, Any], method: str | None, name: str) -> None:
    record = state.get(RECORD)
    if not isinstance(record, dict):
        raise FsnerfError(f"{name} was not saved by fsnerf. Open it with the method that made it.")
    if record["format"] > FORMAT:
        raise FsnerfError(
            f"{name} has format {record['format']}, and this fsnerf reads up to {FORMAT}. Upgrade fsnerf."
        )
    if method not in (None, record["method"]):
        raise FsnerfError(f"{name} is of {record['method']}, not {method}. Open it with that method.")
