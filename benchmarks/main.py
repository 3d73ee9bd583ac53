"""`scripts/benchmark`: where every published figure comes from."""

import functools
import json as json_format
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.commands import machine, source_at

WORK = Path("outputs/benchmark")
CONFIGS = Path(__file__).parents[1] / "configs"


def quality(
    scenes: Path,
    json: Path,
    protocol: Path = CONFIGS / "quality.yml",
    only: str = "",
    work: Path = WORK,
    commit: str | None = None,
) -> None:
    """Train with ns-train, and score at full size. Runs that are in the JSON file already are not repeated.

    Args:
        scenes: The folder of captures.
        json: Where the results go. A table goes beside it.
        protocol: The runs to make.
        only: A regular expression for the names of the runs to make, such as fern-3/fsnerf-splat.
        work: Where runs, logs and contact sheets go.
        commit: Train with the plugin as it was at this commit. Give it a JSON file of its own.
    """
    from benchmarks import quality

    rows = json_format.loads(json.read_text())["runs"] if json.exists() else []
    # A file from before the protocol scored at full size has no worst view.
    rows = [row for row in rows if "worst_psnr" in row]
    source = None if commit is None else source_at(commit, work)
    for run in quality.planned(protocol, only):
        if run.name not in {row["name"] for row in rows}:
            rows.append(quality.measure(run, scenes, work, source))
            _write(json, {"runs": rows})
    json.with_suffix(".md").write_text(quality.table(rows))
    print(quality.table(rows))


def casual(scenes: Path, json: Path, only: str = "", work: Path = WORK, commit: str | None = None) -> None:
    """Spoil church and bonsai as casual photographers do, and score each case beside the clean one.

    Args:
        scenes: The folder of captures.
        json: Where the results go. A table goes beside it.
        only: A regular expression for the names of the runs to make, such as church-shake-all/fsnerf-splat.
        work: Where the spoiled captures, runs, logs and contact sheets go.
        commit: Train with the plugin as it was at this commit. Give it a JSON file of its own.
    """
    from benchmarks.spoiling import write_cases

    write_cases(scenes, work / "casual")
    quality(work / "casual", json, CONFIGS / "casual.yml", only, work, commit)


def speed(
    scenes: Path,
    json: Path,
    opensplat: Path | None = None,
    only: str = "",
    rounds: int = 3,
    work: Path = WORK,
    commit: str | None = None,
) -> None:
    """Time steps, frames and start-up, beside the peers. Results are added to the JSON file.

    Args:
        scenes: The folder of captures. Fern is used.
        json: Where the results go.
        opensplat: A CPU build of OpenSplat to compare with.
        only: A regular expression for the parts to run.
        rounds: How often the things compared take turns. Medians are reported.
        work: Where runs go.
        commit: Then run the same parts as they were at this commit, and store the results under its name.
    """
    from benchmarks import speed
    from benchmarks.timing import Bench

    _add(json, speed.parts(Bench(scenes / "fern", work.absolute(), rounds, opensplat), only))
    if commit is not None:
        _add(json, [{commit: speed.at_commit(commit, scenes, only, rounds, work)}])


def runs(
    scene: Path,
    json: Path,
    commit: str | None = None,
    score: Literal["psnr", "ssim"] = "psnr",
    steps: tuple[int, ...] = (1000, 1500, 2200, 3300, 5000),
    work: Path = WORK,
) -> None:
    """Say where a default run of the splats spends its time, or race an older commit. Results are added to the file.

    Args:
        scene: One capture.
        json: Where the results go.
        commit: Instead, find how soon a run scores as much as this commit's default one.
        score: What the race goes by.
        steps: The lengths of run that the race tries.
        work: Where runs go.
    """
    from benchmarks import whole_runs

    if commit is None:
        _add(json, [{f"{scene.name} profile": whole_runs.profile(scene, work.absolute())}])
    else:
        _add(json, [{f"{scene.name} race": whole_runs.race(scene, work, source_at(commit, work), score, steps)}])


def endurance(json: Path, steps: int = 2000, kills: int = 20, only: str = "", work: Path = WORK) -> None:
    """On the demo scene: train under a busy viewer, kill training while it saves, and time ns-train --help.

    Args:
        json: Where the results go.
        steps: Of each method under the viewer.
        kills: How often training is killed.
        only: A regular expression for the parts to run: soak, kills or help.
        work: Where runs go.
    """
    from benchmarks import endurance

    _add(json, endurance.parts(work.absolute() / "endurance", steps, kills, only))


def poses(
    scenes: Path,
    json: Path,
    only: str = "",
    work: Path = WORK,
    commit: str | None = None,
    baseline: Path | None = None,
) -> None:
    """Compare the poses that `fsnerf prepare` finds with known ones. Runs in the JSON file already are not repeated.

    Args:
        scenes: The folder of captures.
        json: Where the results go.
        only: A regular expression for the names of the runs to make, such as buddha-13, subset or video.
        work: Where the prepared captures and the logs go.
        commit: Prepare with the plugin as it was at this commit. Give it a JSON file of its own.
        baseline: The JSON file of such a run, to count how many of its right cameras are still placed.
    """
    from benchmarks import poses, video_poses

    rows, earlier = (json_format.loads(p.read_text())["runs"] if p and p.exists() else [] for p in (json, baseline))
    source = None if commit is None else source_at(commit, work)
    runs = {name: functools.partial(poses.measure, name, known) for name, known in poses.photo_sets(scenes)}
    runs |= {name: functools.partial(video_poses.measure, name, scenes) for name in video_poses.NAMES}
    for name, measure in runs.items():
        if re.search(only, name) and name not in {row["name"] for row in rows}:
            rows.append(measure(work / "poses", source))
            _write(json, {"runs": rows, "summary": poses.summary(rows, earlier)})
    print(json_format.dumps(poses.summary(rows, earlier), indent=2))


def mesh(json: Path, scenes: Path | None = None, only: str = "", work: Path = WORK) -> None:
    """Train, export the subject as a mesh, and compare that with the true surface. Results are added to the JSON file.

    Args:
        json: Where the results go.
        scenes: The folder of captures, for temple and buddha. Without it, only the generated figurine is used.
        only: A regular expression for the names of the runs to make, such as figurine/fsnerf-splat.
        work: Where runs and meshes go. A run that is there already is used again.
    """
    from benchmarks import mesh

    _add(json, mesh.parts(scenes, work.absolute() / "mesh", only))


def _add(path: Path, parts: Iterable[dict]) -> None:
    results = json_format.loads(path.read_text()) if path.exists() else {}
    for part in parts:
        results |= part
        _write(path, results)
        print(json_format.dumps(part, indent=2))


def _write(path: Path, results: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json_format.dumps(results | {"machine": machine()}, indent=2) + "\n")
    partial.replace(path)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (quality, casual, speed, runs, endurance, poses, mesh)}
    tyro.extras.subcommand_cli_from_dict(commands, prog="scripts/benchmark")
