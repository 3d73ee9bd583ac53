"""Flags of ns-train that would otherwise end in a traceback or a hang, often only after minutes."""

import math
import os
import socket
import tempfile
from operator import attrgetter
from pathlib import Path

import torch
from nerfstudio.engine.trainer import TrainerConfig

from fsnerf_plugin.errors import FsnerfError

_LAST_SEED, _LAST_PORT = 2**32 - 1, 65535
_LONGEST_NAME = 255


def _require(flag: str, value: float | None, low: int, high: float = math.inf) -> None:
    if value is not None and not (low <= value <= high and value < math.inf):
        allowed = f"{low} or more" if high == math.inf else f"{low} to {high}"
        raise FsnerfError(f"--{flag.replace('_', '-')} is {value}. Give {allowed}.")


def check_ranges(config: TrainerConfig) -> None:
    lowest = {
        "max_num_iterations": 1,
        "max_bad_steps": 1,
        "load_step": 0,
        "machine.num_devices": 1,
        "machine.num_machines": 1,
        "logging.max_buffer_size": 1,
        "pipeline.model.camera_optimizer.trans_l2_penalty": 0,
        "pipeline.model.camera_optimizer.rot_l2_penalty": 0,
    }
    if config.logging.local_writer.enable:
        lowest["logging.steps_per_log"] = 1
    for flag, low in lowest.items():
        _require(flag, attrgetter(flag)(config), low)
    for group, parts in config.optimizers.items():
        for name in ("lr", "eps", "weight_decay", "final_lr_factor", "cooling"):
            _require(f"optimizers.{group}.optimizer.{name}", getattr(parts["optimizer"], name), 0)


def check_machine(config: TrainerConfig) -> None:
    machine = config.machine
    processes = machine.num_devices * machine.num_machines
    # Each process adds its rank to the seed.
    _require("machine.seed", machine.seed, 0, _LAST_SEED - (processes - 1))
    if processes == 1:
        return
    _require("machine.machine_rank", machine.machine_rank, 0, machine.num_machines - 1)
    if torch.distributed.is_initialized():
        return
    if not torch.cuda.is_available():
        raise FsnerfError("several devices need NVIDIA GPUs. Leave out --machine.num-devices: all cores are used.")
    _require("machine.num_devices", machine.num_devices, 1, torch.cuda.device_count())
    if machine.num_machines > 1 and machine.dist_url == "auto":
        raise FsnerfError("several machines need a place to meet. Give each --machine.dist-url tcp://HOST:PORT.")


def check_viewer(config: TrainerConfig) -> None:
    if not (config.is_viewer_enabled() or config.is_viewer_legacy_enabled()):
        if config.start_paused:
            raise FsnerfError("--start-paused waits for a button in the viewer. Leave it out, or give --vis viewer.")
        return
    viewer = config.viewer
    _require("viewer.websocket_port", viewer.websocket_port, 1, _LAST_PORT)
    _require("viewer.websocket_port_default", viewer.websocket_port_default, 1, _LAST_PORT)
    _require("viewer.jpeg_quality", viewer.jpeg_quality, 0, 100)
    host = viewer.websocket_host
    try:
        socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, TypeError) as error:
        raise FsnerfError(
            f"--viewer.websocket-host is {host}, where the viewer cannot listen. Give 127.0.0.1, or another address "
            "of this machine, without a port."
        ) from error


def check_writable(folder: Path) -> None:
    """Makes no folder, so that a run which is refused later leaves nothing behind."""
    cure = "Give another --output-dir"
    if any(len(os.fsencode(name)) > _LONGEST_NAME for name in folder.parts):
        raise FsnerfError(f"a name in {folder} is too long. {cure}, --experiment-name or --timestamp.")
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):
        raise FsnerfError(f"the run cannot be saved in {folder.parent}: {nearest} is not a folder. {cure}.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise FsnerfError(f"the run cannot be saved in {nearest} ({error.strerror}). {cure}.") from None
