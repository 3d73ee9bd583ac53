"""The classes that config.yml names. Stored runs have this module's path in them, so they cannot move."""

from dataclasses import dataclass, field
from typing import Any, Literal

from nerfstudio.configs.base_config import MachineConfig

from fsnerf_plugin.training.run_flags import RunFlags
from fsnerf_plugin.training.trainer import FsnerfTrainer


class _Auto(str):
    """The word "auto", in a form that nerfstudio finds in its list of the devices that a machine has.

    After 1.1.5, ns-train looks the flag up there before it calls anything of ours. The CPU is in every such list, and
    is the least that "auto" comes to. The trainer then hands nerfstudio the device that it has chosen.
    """

    def __eq__(self, other: object) -> bool:
        return other in ("auto", "cpu")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


@dataclass
class FsnerfMachineConfig(MachineConfig):
    """Where to train."""

    device_type: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """auto uses an NVIDIA GPU if there is one and its extension loads, otherwise the CPU."""

    def __post_init__(self) -> None:
        if self.device_type == "auto":
            self.device_type = _Auto("auto")  # type: ignore[assignment]

    def __getstate__(self) -> dict[str, Any]:
        """Give config.yml the device type as a plain string."""
        return vars(self) | {"device_type": str(self.device_type)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields)
        self.__post_init__()


@dataclass
class FsnerfTrainerConfig(RunFlags):
    """A run of one of fsnerf's methods."""

    _target: type = field(default_factory=lambda: FsnerfTrainer)
    machine: FsnerfMachineConfig = field(default_factory=FsnerfMachineConfig)
