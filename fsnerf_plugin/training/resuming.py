"""What a resumed run takes over from the one before. A flag that is given is honoured or refused, never ignored."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from nerfstudio.engine.trainer import TrainerConfig

from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.runs.edits import EDITS, read_edits, write_edits
from fsnerf_plugin.runs.record import VIEW_FLAGS, Record

# These act only as a run starts, or give the model its parameters.
_FIXED = ("quality", "start", "extend_borders", "auto_exposure", "correct_poses", "ignore_moving", "undo_shake", "mode")
# For these, None asks for a value from the budget, which is chosen only at the start.
_CHOSEN = (
    "max_num_iterations",
    "sh_degree",
    "max_gaussians",
    "pixels_per_step",
    "samples_per_batch",
    "step_size",
    "num_levels",
    "log2_table_size",
    "hidden_width",
)


def training_flags(config: TrainerConfig) -> dict[str, Any]:
    """Return each flag that shapes training, by its full name."""
    return {name: getattr(owner, name.rpartition(".")[2]) for name, owner in _flag_owners(config).items()}


def adopt_flags(config: TrainerConfig, stored: dict[str, Any]) -> None:
    """Give the config each stored flag that was not given anew."""
    # Imported here because that module is what loads the plugin.
    from nerfstudio.configs.method_configs import all_methods

    asked, unset = training_flags(config), training_flags(all_methods[config.pipeline.model._target.method_name])
    for name, owner in _flag_owners(config).items():
        field = name.rpartition(".")[2]
        if name not in stored or asked[name] == stored[name]:
            continue
        if name not in config.given_flags and asked[name] == unset.get(name):
            setattr(owner, field, stored[name])
        elif field in _FIXED or (field in _CHOSEN and asked[name] is None):
            flag = f"--{name.replace('_', '-')}"
            raise FsnerfError(
                f"{flag} is {asked[name]}, but a resumed run keeps its own, which is {stored[name]}. "
                f"Leave out {flag}, or start a new run."
            )


def require_room(config: TrainerConfig, checkpoint: dict[str, Any]) -> None:
    """Refuse a new limit that the run has outgrown. It would only stop growth, and seem to be ignored."""
    name = "pipeline.model.max_gaussians"
    limit = training_flags(config).get(name)
    count = sum(len(rows) for key, rows in checkpoint["pipeline"].items() if key.endswith(".means"))
    if limit not in (None, checkpoint["flags"].get(name)) and limit < count:
        raise FsnerfError(
            f"--pipeline.model.max-gaussians is {limit}, but the run has {count} already. Give at least that many, "
            "or start a new run."
        )


def adopt_views(parser: Any, record: Record, given: Collection[str] = ()) -> None:
    """Give the config a record's split, size and world, unless its flags ask for others, and its way of reading."""
    if isinstance(parser, FsnerfDataParserConfig) and (stored := record["view_flags"]) is not None:
        unset = FsnerfDataParserConfig()
        asked = [name for name in VIEW_FLAGS if name in given or getattr(parser, name) != getattr(unset, name)]
        if all(getattr(parser, name) == stored[name] for name in asked):
            parser.__dict__.update(stored, choices=record["choices"])
        else:
            parser.reading = record["choices"]["reading"]


def adopt_edits(config: TrainerConfig, checkpoint: Path) -> None:
    """Copy the edits of the checkpoint's run, if it lies in one. Edits that the new folder has already are kept."""
    earlier, folder = checkpoint.absolute().parent.parent, config.get_base_dir()
    if (earlier / "config.yml").is_file() and (earlier / EDITS).exists() and not (folder / EDITS).exists():
        write_edits(folder, read_edits(earlier))


def _flag_owners(config: TrainerConfig) -> dict[str, Any]:
    pipeline = config.pipeline
    parts = {"pipeline": pipeline, "pipeline.model": pipeline.model}
    parts["pipeline.model.camera_optimizer"] = pipeline.model.camera_optimizer
    parts |= {f"optimizers.{group}.optimizer": found["optimizer"] for group, found in config.optimizers.items()}
    of_photos = ("camera_res_scale_factor", "chooses_reading", "requires_readable_split")
    return (
        {"quality": config, "max_num_iterations": config, "machine.seed": config.machine}
        | {f"pipeline.datamanager.{name}": pipeline.datamanager for name in of_photos}
        | {
            f"{prefix}.{name}": part
            for prefix, part in parts.items()
            for name, value in vars(part).items()
            if isinstance(value, int | float | str | None)
        }
    )
