"""Held-out scores of real ns-train runs, with pictures to check them against."""

import re
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.commands import measured, training

METHODS = ("fsnerf-splat", "fsnerf")


class Run(NamedTuple):
    name: str
    method: str
    scene: str
    flags: list[str]
    downscale: float | None
    """Of the photos on disk, for training and for scoring."""
    turn: bool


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
                yield Run(
                    f"{label}/{method}", method, entry["scene"], flags + parser, downscale, entry.get("turn", False)
                )


def measure(run: Run, scenes: Path, work: Path, source: Path | None = None) -> dict:
    """The time is that of the whole ns-train command, with Python's start, stereo and saving."""
    from benchmarks import scoring, sheets

    print(f"{run.name} ...", flush=True)
    folder, stem = work / run.name / "run", run.name.replace("/", "-")
    shutil.rmtree(folder, ignore_errors=True)
    cost = measured(training(run.method, scenes / run.scene, folder, *run.flags), folder.parent / "train.log", source)
    pipeline = scoring.open_at_size(folder / "config.yml", run.downscale or 1)
    scores, panels = zip(*(sheets.scored_panel(pipeline, i) for i in range(len(pipeline.datamanager.eval_dataset))))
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
