"""Held-out scores from the real commands, with pictures to check them against."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.commands import command, measured, training

METHODS = ("fsnerf-splat", "fsnerf")


class Run(NamedTuple):
    name: str
    method: str
    scene: str
    flags: list[str]


def planned(protocol: Path, only: str) -> Iterator[Run]:
    plan = yaml.safe_load(protocol.read_text())
    for entry in plan["runs"]:
        label = "-".join(str(part) for part in (entry["scene"], entry.get("views", "all"), entry.get("name")) if part)
        views = {"--num-views": entry.get("views"), "--downscale-factor": (plan | entry).get("downscale")}
        parser = ["fsnerf-data", *(f"{flag}={value}" for flag, value in views.items() if value)]
        for method in [entry["method"]] if "method" in entry else METHODS:
            flags = f"{plan.get('flags', {}).get(method, '')} {entry.get('flags', '')}".split()
            if re.search(only, f"{label}/{method}"):
                yield Run(f"{label}/{method}", method, entry["scene"], flags + parser)


def measure(run: Run, scenes: Path, work: Path) -> dict:
    """The time is that of the whole ns-train command, with Python's start, stereo and saving."""
    from benchmarks.sheets import write_contact_sheet

    print(f"{run.name} ...", flush=True)
    folder = work / run.name / "run"
    shutil.rmtree(folder, ignore_errors=True)
    cost = measured(training(run.method, scenes / run.scene, folder, *run.flags), folder.parent / "train.log")
    scores = folder.parent / "scores.json"
    scoring = command("ns-eval"), "--load-config", folder / "config.yml", "--output-path", scores
    measured(scoring, folder.parent / "eval.log")
    write_contact_sheet(folder / "config.yml", work / f"{run.name.replace('/', '-')}.png")
    results = json.loads(scores.read_text())["results"]
    return {
        "name": run.name,
        **{key: results[key] for key in ("psnr", "ssim", "lpips") if key in results},
    } | cost._asdict()


def table(rows: list[dict]) -> str:
    lines = ["| Run | PSNR | SSIM | Seconds | Peak GB |", "|---|---|---|---|---|"]
    lines += [
        "| {name} | {psnr:.2f} | {ssim:.3f} | {seconds:.0f} | {peak_gigabytes:.1f} |".format(**row) for row in rows
    ]
    return "\n".join(lines) + "\n"
