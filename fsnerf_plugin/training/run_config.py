"""The classes that config.yml names. Stored runs have this module's path in them, so they cannot move."""

from dataclasses import dataclass, field
from typing import Literal

from nerfstudio.configs.base_config import MachineConfig

from fsnerf_plugin.training.run_flags import RunFlags
from fsnerf_plugin.training.trainer import FsnerfTrainer


@dataclass
class FsnerfMachineConfig(MachineConfig):
    """Where to train."""

    device_type: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """auto uses an NVIDIA GPU if there is one and its extension loads, otherwise the CPU."""


@dataclass
class FsnerfTrainerConfig(RunFlags):
    """A run of one of fsnerf's methods."""

    _target: type = field(default_factory=lambda: FsnerfTrainer)
    machine: FsnerfMachineConfig = field(default_factory=FsnerfMachineConfig)
