"""Flags of ns-train that would otherwise end in a traceback or a hang, often only after minutes."""

from operator import attrgetter

import torch
from nerfstudio.engine.trainer import TrainerConfig

from fsnerf_plugin.errors import MOST_STEPS, FsnerfError, require_range
from fsnerf_plugin.ns.viewer import check_viewer

_LAST_SEED = 2**32 - 1


def check_ranges(config: TrainerConfig) -> None:
    require_range("max_num_iterations", config.max_num_iterations, 1, MOST_STEPS)
    lowest = {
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
        require_range(flag, attrgetter(flag)(config), low)
    for group, parts in config.optimizers.items():
        for name in ("lr", "eps", "weight_decay", "final_lr_factor", "cooling"):
            require_range(f"optimizers.{group}.optimizer.{name}", getattr(parts["optimizer"], name), 0)


def check_machine(config: TrainerConfig) -> None:
    machine = config.machine
    processes = machine.num_devices * machine.num_machines
    # Each process adds its rank to the seed.
    require_range("machine.seed", machine.seed, 0, _LAST_SEED - (processes - 1))
    if processes == 1:
        return
    require_range("machine.machine_rank", machine.machine_rank, 0, machine.num_machines - 1)
    if torch.distributed.is_initialized():
        return
    if not torch.cuda.is_available():
        raise FsnerfError("several devices need NVIDIA GPUs. Leave out --machine.num-devices: all cores are used.")
    require_range("machine.num_devices", machine.num_devices, 1, torch.cuda.device_count())
    if machine.num_machines > 1 and machine.dist_url == "auto":
        raise FsnerfError("several machines need a place to meet. Give each --machine.dist-url tcp://HOST:PORT.")


def check_watching(config: TrainerConfig) -> None:
    if config.is_viewer_enabled() or config.is_viewer_legacy_enabled():
        check_viewer(config.viewer)
    elif config.start_paused:
        raise FsnerfError("--start-paused waits for a button in the viewer. Leave it out, or give --vis viewer.")
