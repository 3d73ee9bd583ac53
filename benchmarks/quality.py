"""Held-out scores of real ns-train runs, with pictures to check them against."""

import re
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from benchmarks.commands import measured, training

METHODS = ("fsnerf-splat", "fsnerf")
LOWER_PHOTOS, HIGHEST_PHOTOS = 24, 8


class Run(NamedTuple):
    name: str
    method: str
    scene: str
    flags: list[str]
    downscale: float | None
    """Of the photos on disk, for training and for scoring."""
    turn: bool
    from_above: bool
    """Train on cameras of the lower half, and score the highest held-out ones."""


def planned(protocol: Path, only: str) -> Iterator[Run]:
    plan = yaml.safe_load(protocol.read_text())
    for entry in plan["runs"]:
        label = "-".join(str(part) for part in (entry["scene"], entry.get("views", "all"), entry.get("name")) if part)
        downscale = (plan | entry).get("downscale")
        views = {"--num-views": entry.get("views"), "--downscale-factor": downscale}
        parser = ["fsnerf-data", *(f"{flag}={value}" for flag, value in views.items() if value)]
        for method in [entry["method"]] if "method" in entry else METHODS:
            flags = f"{plan.get('flags', {}).get(method, '')} {entry.get('flags', '')}".split()
            if re.search(only, f"{label}/{method}"):
                views_of = entry.get("turn", False), entry.get("from_above", False)
                yield Run(f"{label}/{method}", method, entry["scene"], flags + parser, downscale, *views_of)


def _lower_photos(capture: Path) -> list[str]:
    """Spread the training photos over the half of them that look down least."""
    from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig

    photos = FsnerfDataParserConfig(data=capture).setup().get_dataparser_outputs("train")
    rises = photos.cameras.camera_to_worlds[:, 2, 2].numpy()
    lower = np.flatnonzero(rises <= np.median(rises))
    return [photos.image_filenames[lower[round(i)]].name for i in np.linspace(0, len(lower) - 1, LOWER_PHOTOS)]


def measure(run: Run, scenes: Path, work: Path, source: Path | None = None) -> dict:
    """The time is that of the whole ns-train command, with Python's start, stereo and saving."""
    from benchmarks import scoring, sheets

    print(f"{run.name} ...", flush=True)
    folder, stem = work / run.name / "run", run.name.replace("/", "-")
    shutil.rmtree(folder, ignore_errors=True)
    flags = [*run.flags, "--train-photos", *_lower_photos(scenes / run.scene)] if run.from_above else run.flags
    cost = measured(training(run.method, scenes / run.scene, folder, *flags), folder.parent / "train.log", source)
    pipeline = scoring.open_at_size(folder / "config.yml", run.downscale or 1)
    rises = pipeline.datamanager.eval_dataset.cameras.camera_to_worlds[:, 2, 2]
    scored = rises.argsort()[-HIGHEST_PHOTOS:].tolist() if run.from_above else range(len(rises))
    scores, panels = zip(*(sheets.scored_panel(pipeline, i) for i in scored))
    worst_first = sorted(range(len(scores)), key=lambda index: scores[index]["psnr"])
    sheets.write_contact_sheet([panels[index] for index in worst_first], work / f"{stem}.png")
    sheets.write_orbit(pipeline, run.turn, work / f"{stem}-orbit.png")
    means = {key: statistics.mean(score[key] for score in scores) for key in scores[0]}
    return {"name": run.name, **means, "worst_psnr": scores[worst_first[0]]["psnr"]} | cost._asdict()


def table(rows: list[dict]) -> str:
    columns = {
        "Run": "{name}",
        "PSNR": "{psnr:.2f}",
        "Worst view": "{worst_psnr:.1f}",
        "After a colour fit": "{cc_psnr:.2f}",
        "SSIM": "{ssim:.3f}",
        "Seconds": "{seconds:.0f}",
        "CPU seconds": "{cpu_seconds:.0f}",
        "Peak GB": "{peak_gigabytes:.1f}",
    }
    lines = [
        list(columns),
        ["---"] * len(columns),
        *([cell.format(**row) for cell in columns.values()] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
