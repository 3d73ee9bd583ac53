"""The record of a run's photos and cameras that each checkpoint holds, and how a capture is checked against it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from nerfstudio.engine.trainer import TrainerConfig

from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.console import heard_by
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.runs.migrations import FORMAT
from fsnerf_plugin.runs.places import capture_places

Record = dict[str, Any]

VIEW_FLAGS = ("num_views", "downscale_factor", "train_on_all", "train_photos", "up", "transparency")
OTHER_SIZE = "photos of another size"
_PHOTOS_CHECKED_AT_ONCE = 3


def run_record(method: str, dataset: PhotoDataset, parser: Any) -> Record:
    """Describe the training photos. `parser` is the config of the dataparser that gave them."""
    ours = isinstance(parser, FsnerfDataParserConfig)
    return {
        "format": FORMAT,
        "method": method,
        "view_flags": {name: getattr(parser, name) for name in VIEW_FLAGS} if ours else None,
        "choices": parser.choices if ours else None,
        "thumbnails": dataset.thumbnails(),
        "from_capture": dataset.from_capture(),
        "corrections": dict(vars(dataset.corrections)),
    } | _views(dataset)


def other_views(dataset: PhotoDataset, record: Record) -> str | None:
    """Say what the run was trained on, if that is not what the dataset has."""
    now = _views(dataset)
    if now["photos"] != record["photos"]:
        return f"other photos ({len(record['photos'])} of them, from {record['photos'][0]})"
    if not torch.allclose(now["poses"], record["poses"], atol=1e-4):
        return "other poses"
    if not torch.equal(now["sizes"], record["sizes"]):
        return OTHER_SIZE
    return None if torch.allclose(now["intrinsics"], record["intrinsics"], rtol=1e-3, atol=0.01) else "other lenses"


def require_own_photos(dataset: PhotoDataset, record: Record) -> None:
    """Refuse a capture that is not the run's. A few photos are checked now, and each of the others as it is read."""
    if fault := misfit(dataset, record):
        raise FsnerfError(f"{fault}. Restore the capture, or train a new run.")
    if record["thumbnails"] is not None:
        dataset.expect(record["thumbnails"])
        for index in evenly_spread(len(dataset), _PHOTOS_CHECKED_AT_ONCE):
            dataset.photo(index)


def misfit(dataset: PhotoDataset, record: Record) -> str | None:
    """Say how the capture's cameras differ from the run's. Another size is no fault: ns-render can ask for it."""
    if (difference := other_views(dataset, record)) in (None, OTHER_SIZE):
        return None
    return f"this run was trained on {difference} than its capture has now, in {dataset.image_filenames[0].parent}"


def point_at_own_capture(config: TrainerConfig, folder: Path, record: Record) -> None:
    """Give the config of the run in `folder` the first place that has that run's own photos."""
    datamanager = config.pipeline.datamanager
    places = capture_places(folder, datamanager.data, config.capture_from_run)
    if not (present := [place for place in places if place.exists()]):
        raise FsnerfError(
            f"this needs the photos of the run in {folder}, and its capture is not at {_or(places)}. "
            "Put it, or a link to it, there."
        )
    for place in present:
        config.data = datamanager.data = place
        if len(present) == 1:
            return
        try:
            with heard_by():
                return require_own_photos(datamanager.setup(test_mode="test").train_dataset, record)
        except FsnerfError:
            continue
    config.data = datamanager.data = present[0]


def _or(places: Sequence[Path]) -> str:
    return " or at ".join(map(str, places))


def _views(dataset: PhotoDataset) -> Record:
    cameras = dataset.given_cameras
    return {
        "photos": [path.name for path in dataset.image_filenames],
        "poses": cameras.camera_to_worlds.cpu(),
        "sizes": torch.cat([cameras.width, cameras.height], dim=1).cpu(),
        "intrinsics": torch.cat([cameras.fx, cameras.fy, cameras.cx, cameras.cy], dim=1).cpu(),
    }
