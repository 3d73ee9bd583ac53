"""How close `fsnerf prepare` comes to known poses, and how long it takes."""

import itertools
import os
import re
import resource
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import yaml
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from benchmarks.commands import command
from fsnerf_plugin.capture.images import read_header
from fsnerf_plugin.capture.layouts.detect import read_capture
from fsnerf_plugin.capture.records import Shot
from fsnerf_plugin.capture.split import choose_split

PROTOCOL = yaml.safe_load((Path(__file__).parents[1] / "configs" / "poses.yml").read_text())
# Finding the largest group of right cameras tries every group.
_MOST_TO_SEARCH = 16


def photo_sets(scenes: Path) -> Iterator[tuple[str, list[Shot]]]:
    @cache
    def views_of(scene: str) -> list[Shot]:
        return sorted(read_capture(scenes / scene, prefer_llff=True).views, key=lambda view: view.name)

    for scene, counts in PROTOCOL["spread"].items():
        views = views_of(scene)
        for count in counts:
            yield f"{scene}-{count}", [views[round(place)] for place in np.linspace(0, len(views) - 1, count)]
    for scene, counts in PROTOCOL["training_views"].items():
        capture = read_capture(scenes / scene, prefer_llff=True)
        for count in counts:
            names, _ = choose_split(capture, count, train_on_all=False, train_photos=())
            yield f"{scene}-{count}", [view for view in capture.views if view.name in names]
    subsets = PROTOCOL["subsets"]
    # RandomState's stream is frozen, so the subsets are the same under every numpy.
    random = np.random.RandomState(subsets["seed"])
    for index, scene in zip(range(subsets["count"]), itertools.cycle(subsets["scenes"])):
        views = views_of(scene)
        drawn = random.choice(len(views), random.randint(subsets["fewest"], subsets["most"] + 1), replace=False)
        yield f"subset-{index:02d}-{scene}", [views[place] for place in sorted(drawn)]


def measure(name: str, known: list[Shot], work: Path, source: Path | None) -> dict:
    """The capture and the log are left in `work`."""
    out, photos = work / name, work / f"{name}-photos"
    shutil.rmtree(photos, ignore_errors=True)
    photos.mkdir(parents=True)
    for view in known:
        shutil.copy(view.path, photos)
    row = {"name": name, "photos": len(known), **timed_prepare(photos, out, source)}
    if not out.exists():
        return row | {"placed": [], "right": []}
    found = read_capture(out, prefer_llff=False).views
    by_stem = {view.path.stem: view for view in known}
    truth = [by_stem[view.path.stem] for view in found]
    stated = re.search(r"known to about ([\d.]+) degrees", out.with_suffix(".log").read_text())
    row["stated_degrees"] = stated and float(stated[1])
    return row | compare(found, np.stack([view.pose for view in truth]), np.array([*map(focal_length, truth)]))


def timed_prepare(given: Path, out: Path, source: Path | None) -> dict:
    """Times are those of the whole command. `source` is a folder with another version of the plugin to run."""
    shutil.rmtree(out, ignore_errors=True)
    environment = os.environ | ({"PYTHONPATH": str(source.absolute())} if source else {})
    wall, cpu = time.perf_counter(), _children_cpu_seconds()
    with out.with_suffix(".log").open("w") as log:
        subprocess.run([command("fsnerf"), "prepare", given, out], stdout=log, stderr=log, env=environment)
    return {
        "wall_seconds": time.perf_counter() - wall,
        "cpu_seconds": _children_cpu_seconds() - cpu,
        "crashed": any(sign in out.with_suffix(".log").read_text() for sign in ("Traceback", "*** Aborted")),
    }


def compare(
    found: Sequence[Shot], poses: Float[np.ndarray, "photos 3 4"], focal_lengths: Float[np.ndarray, "photos"]
) -> dict:
    errors = relative_rotation_errors(np.stack([view.pose[:, :3] for view in found]), poses[:, :3, :3])
    focal_errors = 100 * (np.array([*map(focal_length, found)]) / focal_lengths - 1)
    return {
        "placed": [view.path.stem for view in found],
        "right": [found[index].path.stem for index in right_cameras(errors, focal_errors)],
        "median_rotation_degrees": float(np.median(errors)),
        "max_rotation_degrees": float(errors.max()),
        "max_position_percent": 100 * position_error(np.stack([view.pose for view in found]), poses),
        "focal_error_percent": float(max(focal_errors, key=abs)),
    }


def relative_rotation_errors(
    found: Float[np.ndarray, "photos 3 3"], truth: Float[np.ndarray, "photos 3 3"]
) -> Float[np.ndarray, "pairs"]:
    """For every pair of cameras, in degrees. It does not depend on how either world is turned."""
    pairs = itertools.combinations(range(len(found)), 2)
    differences = [(found[i].T @ found[j]).T @ (truth[i].T @ truth[j]) for i, j in pairs]
    return np.degrees(Rotation.from_matrix(differences).magnitude())


def position_error(found: Float[np.ndarray, "photos 3 4"], truth: Float[np.ndarray, "photos 3 4"]) -> float:
    """The worst camera's, as a share of the distance across all, once the orientations have aligned the worlds."""
    turn = Rotation.from_matrix(truth[:, :3, :3] @ found[:, :3, :3].transpose(0, 2, 1)).mean()
    ours, theirs = (places - places.mean(axis=0) for places in (turn.apply(found[:, :3, 3]), truth[:, :3, 3]))
    misses = ours * np.linalg.norm(theirs) / np.linalg.norm(ours) - theirs
    return float(np.linalg.norm(misses, axis=1).max() / np.linalg.norm(theirs[:, None] - theirs, axis=2).max())


def right_cameras(errors: Float[np.ndarray, "pairs"], focal_errors: Float[np.ndarray, "photos"]) -> tuple[int, ...]:
    """The largest group in which every focal length, and the rotation between every two, is right."""
    limits, count = PROTOCOL["right"], len(focal_errors)
    wrong = {pair for pair, error in zip(itertools.combinations(range(count), 2), errors) if error > limits["degrees"]}
    candidates = np.flatnonzero(np.abs(focal_errors) <= limits["focal_percent"]).tolist()
    if count > _MOST_TO_SEARCH:
        return tuple(index for index in candidates if not any(index in pair for pair in wrong))
    groups = (group for size in range(count, 1, -1) for group in itertools.combinations(candidates, size))
    return next((group for group in groups if wrong.isdisjoint(itertools.combinations(group, 2))), ())


def summary(rows: list[dict], baseline: list[dict]) -> dict:
    """Of the subsets. `baseline` holds the rows of another version."""
    subsets = {row["name"]: row for row in rows if row["name"].startswith("subset")}
    earlier = [(row["name"], photo) for row in baseline if row["name"] in subsets for photo in row["right"]]
    return {
        "subsets": len(subsets),
        "written": sum(bool(row["placed"]) for row in subsets.values()),
        "written_with_a_wrong_camera": sum(row["placed"] != row["right"] for row in subsets.values()),
        "within_the_stated_error": sum(
            row["max_rotation_degrees"] <= stated for row in subsets.values() if (stated := row.get("stated_degrees"))
        ),
        "right_cameras": sum(len(row["right"]) for row in subsets.values()),
        "right_in_baseline": len(earlier),
        "of_those_still_placed": sum(photo in subsets[name]["placed"] for name, photo in earlier),
    }


def focal_length(view: Shot) -> float:
    return view.calibration.lens_for(view.path, read_header(view.path).stored_size).fx


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
