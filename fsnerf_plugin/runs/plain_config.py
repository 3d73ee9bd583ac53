"""Reads the few things in a config.yml that opening a run needs, as plain data and without importing nerfstudio."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from fsnerf_plugin.errors import FsnerfError

# The flags that say how a run is drawn, and that may be edited after training.
_LOOKS = {"background_color": ("auto", "white", "black"), "rasterize_mode": ("classic", "antialiased")}


@dataclass(frozen=True)
class PlainConfig:
    name: str
    capture: Path
    capture_from_run: str | None
    model_folder: Path
    stored_models: Path
    """Where the checkpoints were when the run was trained."""
    look: dict[str, str]


class _PlainLoader(yaml.SafeLoader):
    """Takes an object for the dict of its fields, and builds no class that the file names."""


def _plain(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        parts = loader.construct_sequence(node, deep=True)
        return Path(*parts) if tag.endswith(("PosixPath", "WindowsPath")) else parts
    return tag


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", _plain)


def unreadable(path: Path, error: Exception) -> FsnerfError:
    return FsnerfError(
        f"{path} cannot be read as the config.yml of an fsnerf run ({' '.join(str(error).split())}). "
        "Give the folder that ns-train wrote, or copy the file again."
    )


def read_plain_config(path: Path) -> PlainConfig:
    try:
        with path.open("rb") as file:
            fields = yaml.load(file, _PlainLoader)
        model, name, method = fields["pipeline"]["model"], fields["experiment_name"], fields["method_name"]
        capture, model_folder = (
            Path(fields["pipeline"]["datamanager"]["data"]).expanduser(),
            Path(fields["relative_model_dir"]),
        )
        stored = Path(fields["output_dir"], str(name), method, str(fields["timestamp"]), model_folder)
        way = fields["capture_from_run"]
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise unreadable(path, error) from error
    for flag, choices in _LOOKS.items():
        if model.get(flag, choices[0]) not in choices:
            raise FsnerfError(
                f"config.yml has pipeline.model.{flag}: {model[flag]!r:.60}. Write one of {', '.join(choices)}."
            )
    look = {f"pipeline.model.{flag}": model[flag] for flag in _LOOKS if flag in model}
    name = capture.name if name in (None, "", "unnamed") else str(name)
    return PlainConfig(name, capture, way and str(way), model_folder, stored, look)
