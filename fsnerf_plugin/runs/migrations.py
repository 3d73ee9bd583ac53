"""Pure functions from each stored format to the next. docs/architecture.md gives the present format.

They name old keys and constants themselves, so that later changes to the models cannot change what they do.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

FORMAT = 3
RECORD = "fsnerf"

State = dict[str, Any]


class Migration(NamedTuple):
    state: Callable[[State], State]
    """Of the pipeline. It stands alone, because ns-eval passes on nothing else."""
    training: Callable[[State], State]
    """From the whole old checkpoint to its `flags` and `optimizers`."""
    config: Callable[[State], State]
    """The fields of a config.yml."""


def migrate_state(state: State) -> State:
    for old in range(state[RECORD]["format"], FORMAT):
        state = _MIGRATIONS[old].state(state)
    return state


def migrate_checkpoint(checkpoint: State) -> State:
    for old in range(checkpoint["pipeline"][RECORD]["format"], FORMAT):
        migration = _MIGRATIONS[old]
        checkpoint = checkpoint | migration.training(checkpoint) | {"pipeline": migration.state(checkpoint["pipeline"])}
    return checkpoint


def migrate_config(fields: State) -> State:
    for old in range(fields.get("format", 1), FORMAT):
        fields = _MIGRATIONS[old].config(fields) | {"format": old + 1}
    return fields


_EVERY_PIXEL = 10**10
_GAUSSIAN_GROUPS_1 = ("means", "scales", "quats", "features_dc", "features_rest", "opacities")


def _state_from_1(state: State) -> State:
    record = state[RECORD]
    model = {name.removeprefix("_model."): value for name, value in state.items() if name != RECORD}
    few_views = min(1.0, 3 / len(record["photos"]))
    model = (_nerf_from_1 if record["method"] == "fsnerf" else _splats_from_1)(model, few_views)
    model |= {
        "confirmed_share": torch.tensor(-1.0),
        **{f"exposure.{name}": torch.zeros(0, 3) for name in ("log_gains", "at_start", "abrupt")},
        "empty_cells.cells": torch.zeros(0, dtype=torch.bool),
        "empty_cells.shape": torch.ones(3, dtype=torch.long),
        "empty_cells.path": torch.zeros(0, 3),
        "empty_cells.corner": torch.zeros(3),
        "empty_cells.cell_size": torch.ones(()),
    }
    view_flags = record["view_flags"] and record["view_flags"] | {"up": None}
    record = record | {"view_flags": view_flags}
    return {f"_model.{name}": value for name, value in model.items()} | {RECORD: record | {"format": 2}}


def _nerf_from_1(model: State, few_views: float) -> State:
    model = {name.replace("margin_rays.", "border_rays."): value for name, value in model.items()}
    return model | _strengths(depth=few_views, weight_decay=1 + 10 * few_views * bool(model["frame.bounded"]))


def _splats_from_1(model: State, few_views: float) -> State:
    """The extended borders were the first rows of the Gaussians."""
    model = dict(model)
    count, from_hull = int(model.pop("margin_count")), bool(model.pop("from_hull"))
    for group in _GAUSSIAN_GROUPS_1:
        rows = model[f"gauss_params.{group}"]
        model[f"borders.{group}"], model[f"gauss_params.{group}"] = rows[:count], rows[count:]
    model |= {name: rows[count:] for name, rows in model.items() if name.startswith("densifier.")}
    model["densifier.gradient_norms"] = model.pop("densifier.pulls")
    model["growth"] = torch.ones((), dtype=torch.float64)
    smoothness = few_views**0.5 * (9 if from_hull else 1)
    return model | _strengths(
        dropout=few_views**0.5,
        opacity_decay=few_views**0.75,
        smoothness=smoothness,
        size=float(not from_hull),
        scales_swing=0,
    )


def _strengths(**values: float) -> State:
    return {f"strengths.{name}": torch.tensor(value, dtype=torch.float64) for name, value in values.items()}


def _training_from_1(checkpoint: State) -> State:
    count, optimizers = int(checkpoint["pipeline"].get("_model.margin_count", 0)), dict(checkpoint["optimizers"])
    for group in optimizers.keys() & _GAUSSIAN_GROUPS_1:
        moments = {
            index: {name: value if name == "step" else value[count:].clone() for name, value in parts.items()}
            for index, parts in optimizers[group]["state"].items()
        }
        optimizers[group] = optimizers[group] | {"state": moments}
    return {
        "flags": checkpoint["flags"]
        | {"pipeline.datamanager.reads_as_format": 1}
        | {f"optimizers.{group}.optimizer.cooling": 0.0 for group in optimizers}
        | {"quality": "standard", "pipeline.auto_exposure": False, "pipeline.model.pixels_per_step": _EVERY_PIXEL},
        "optimizers": optimizers,
    }


def _config_from_1(fields: State) -> State:
    pipeline = copy.copy(fields["pipeline"])
    pipeline.auto_exposure = False
    pipeline.datamanager = copy.copy(pipeline.datamanager)
    pipeline.datamanager.reads_as_format = 1
    if hasattr(pipeline.model, "max_gaussians"):
        pipeline.model = copy.copy(pipeline.model)
        pipeline.model.pixels_per_step = _EVERY_PIXEL
    return fields | {"pipeline": pipeline}


_CURES_3 = ("correct_poses", "ignore_moving", "undo_shake")


def _choices_from_2(choices: State | None) -> State | None:
    """Fill in what a run lacks. One that began in format 1 trusted depth bounds, and read photos plainly."""
    if not isinstance(choices, dict):
        return choices
    return {"depth_bounds": True, "reading": {}, "kind": None, "in_metres": False} | choices


def _axis_from_2(axis: str | None) -> str | None:
    return f"+{axis}" if axis in ("x", "y", "z") else axis


def _stock_rules_from_2(reads_as_format: int) -> State:
    return {"chooses_reading": reads_as_format != 1, "requires_readable_split": reads_as_format != 1}


def _state_from_2(state: State) -> State:
    corrections: State = {"poses": None, "zoom": 1.0, "sweeps": {}, "moved": {}, "kernels": {}, "blur_left": {}}
    record = state[RECORD] | {"format": 3, "thumbnails": None, "from_capture": None, "corrections": corrections}
    if (flags := record["view_flags"]) is not None:
        record["view_flags"] = {"transparency": "auto"} | flags | {"up": _axis_from_2(flags["up"])}
        record["choices"] = _choices_from_2(record["choices"])
    return (_nerf_from_2 if record["method"] == "fsnerf" else _splats_from_2)(state) | {RECORD: record}


def _nerf_from_2(state: State) -> State:
    """It had evenly drawn rays that were never cut off, steps of one length, and a squared error."""
    added = {"cutoff": torch.tensor(0.0), "error_map.errors": torch.zeros(0), "error_map.sums": torch.zeros(0, 2)}
    added |= _strengths(table_rate=1, coarse_start=0, soft_errors=0)
    return state | {f"_model.{name}": value for name, value in added.items()}


def _splats_from_2(state: State) -> State:
    """The statistics had no colours and no influences. Infinite ones keep every Gaussian from being freed unjudged."""
    norms, views = state["_model.densifier.gradient_norms"], state["_model.densifier.sightings"]
    sums = torch.column_stack([norms, views, torch.full_like(views, torch.inf), views.new_zeros(len(views), 4)])
    added = {"densifier.sums": sums} | _strengths(slow_means=0, plain_colors=0)
    kept = {name: value for name, value in state.items() if not name.startswith("_model.densifier.")}
    return kept | {f"_model.{name}": value for name, value in added.items()}


def _training_from_2(checkpoint: State) -> State:
    flags = dict(checkpoint["flags"])
    rules = _stock_rules_from_2(flags.pop("pipeline.datamanager.reads_as_format"))
    flags |= {f"optimizers.{group}.optimizer.lazy": False for group in checkpoint["optimizers"]}
    flags |= {f"pipeline.{name}": False for name in _CURES_3}
    return {"flags": flags | {f"pipeline.datamanager.{name}": value for name, value in rules.items()}}


def _config_from_2(fields: State) -> State:
    pipeline = copy.copy(fields["pipeline"])
    vars(pipeline).update(dict.fromkeys(_CURES_3, False))
    datamanager = pipeline.datamanager = copy.copy(pipeline.datamanager)
    vars(datamanager).update(_stock_rules_from_2(vars(datamanager).pop("reads_as_format", 2)))
    if hasattr(datamanager.dataparser, "choices"):
        parser = datamanager.dataparser = copy.copy(datamanager.dataparser)
        parser.choices, parser.up = _choices_from_2(parser.choices), _axis_from_2(parser.up)
    return fields | {"pipeline": pipeline}


_MIGRATIONS = {
    1: Migration(_state_from_1, _training_from_1, _config_from_1),
    2: Migration(_state_from_2, _training_from_2, _config_from_2),
}
