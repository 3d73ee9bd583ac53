"""What a run chose at its start, kept in each checkpoint, and how later commands are held to it."""

from typing import Any

import torch
from nerfstudio.engine.trainer import TrainerConfig

from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.training.migrations import FORMAT

VIEW_FLAGS = ("num_views", "downscale_factor", "train_on_all", "train_photos", "up", "transparency")
OTHER_SIZE = "photos of another size"


def run_record(method: str, dataset: PhotoDataset, parser: Any) -> dict[str, Any]:
    """`parser` is the config of the dataparser that gave the training photos."""
    ours, cameras = isinstance(parser, FsnerfDataParserConfig), dataset.cameras
    return {
        "format": FORMAT,
        "method": method,
        "view_flags": {name: getattr(parser, name) for name in VIEW_FLAGS} if ours else None,
        "choices": parser.choices if ours else None,
        "photos": [path.name for path in dataset.image_filenames],
        "poses": cameras.camera_to_worlds.cpu(),
        "sizes": torch.cat([cameras.width, cameras.height], dim=1).cpu(),
        "intrinsics": torch.cat([cameras.fx, cameras.fy, cameras.cx, cameras.cy], dim=1).cpu(),
    }


def adopt_views(parser: Any, record: dict[str, Any]) -> None:
    """Give the config a record's split, size and world, unless its flags ask for others, and its way of reading."""
    if isinstance(parser, FsnerfDataParserConfig) and (stored := record["view_flags"]) is not None:
        unset = FsnerfDataParserConfig()
        stored = {name: getattr(unset, name) for name in VIEW_FLAGS} | stored
        if all(getattr(parser, name) in (value, getattr(unset, name)) for name, value in stored.items()):
            for name, value in (stored | {"choices": record["choices"]}).items():
                setattr(parser, name, value)
        else:
            parser.reading = record["choices"].get("reading", {})


def other_views(now: dict[str, Any], record: dict[str, Any]) -> str | None:
    """What the run was trained on, if that is not what the record `now` says."""
    if now["photos"] != record["photos"]:
        return f"other photos ({len(record['photos'])} of them, from {record['photos'][0]})"
    if not torch.allclose(now["poses"], record["poses"], atol=1e-4):
        return "other poses"
    if not torch.equal(now["sizes"], record["sizes"]):
        return OTHER_SIZE
    return None if torch.allclose(now["intrinsics"], record["intrinsics"], rtol=1e-3, atol=0.01) else "other lenses"


def _flag_owners(config: TrainerConfig) -> dict[str, Any]:
    """The config object that holds each flag that shapes training, by the flag's full name."""
    pipeline = config.pipeline
    parts = {"pipeline": pipeline, "pipeline.model": pipeline.model}
    parts["pipeline.model.camera_optimizer"] = pipeline.model.camera_optimizer
    parts |= {f"optimizers.{group}.optimizer": found["optimizer"] for group, found in config.optimizers.items()}
    return {
        "quality": config,
        "max_num_iterations": config,
        "machine.seed": config.machine,
        "pipeline.datamanager.camera_res_scale_factor": pipeline.datamanager,
        "pipeline.datamanager.reads_as_format": pipeline.datamanager,
    } | {
        f"{prefix}.{name}": part
        for prefix, part in parts.items()
        for name, value in vars(part).items()
        if isinstance(value, int | float | str | None)
    }


def training_flags(config: TrainerConfig) -> dict[str, Any]:
    return {name: getattr(owner, name.rpartition(".")[2]) for name, owner in _flag_owners(config).items()}


def adopt_flags(config: TrainerConfig, stored: dict[str, Any]) -> None:
    """A resumed run keeps each flag that is not given anew. One given at its default cannot be told from that."""
    # Imported here because that module is what loads the plugin.
    from nerfstudio.configs.method_configs import all_methods

    given, unset = training_flags(config), training_flags(all_methods[config.pipeline.model._target.method_name])
    if given["quality"] not in (stored["quality"], unset["quality"]):
        raise FsnerfError(
            f"--quality is {given['quality']}, but a resumed run keeps its quality, which is {stored['quality']}. "
            "Leave out --quality, or start a new run."
        )
    for name, owner in _flag_owners(config).items():
        if name in stored and given[name] == unset.get(name):
            setattr(owner, name.rpartition(".")[2], stored[name])
