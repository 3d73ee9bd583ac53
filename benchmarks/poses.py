"""How close `fsnerf prepare` comes to known poses, and how long it takes."""

import itertools
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.images import read_header
from fsnerf_plugin.capture.layouts.detect import read_capture
from fsnerf_plugin.capture.records import Capture, Shot
from fsnerf_plugin.capture.split import choose_split

PROTOCOL = Path(__file__).parents[1] / "configs" / "poses.yml"


def run(scenes: Path, work: Path) -> list[dict]:
    """One row for each scene and number of photos. The captures are left in `work`, as SCENE-COUNT."""
    rows = []
    for scene, counts in yaml.safe_load(PROTOCOL.read_text())["scenes"].items():
        capture = read_capture(scenes / scene, prefer_llff=True)
        for count in counts:
            rows.append({"scene": scene, **measure(choose_photos(capture, count), work / f"{scene}-{count}")})
    return rows


def choose_photos(capture: Capture, count: int) -> list[Shot]:
    if capture.layout == "LLFF":
        names, _ = choose_split(capture, count, train_on_all=False, train_photos=())
        return [view for view in capture.views if view.name in names]
    views = sorted(capture.views, key=lambda view: view.name)
    return [views[round(position)] for position in np.linspace(0, len(views) - 1, count)]


def measure(known: list[Shot], out: Path) -> dict:
    """Times are those of the whole command, from starting Python to the finished capture."""
    photos = out.with_name(f"{out.name}-photos")
    for folder in (photos, out):
        shutil.rmtree(folder, ignore_errors=True)
    photos.mkdir(parents=True)
    for view in known:
        shutil.copy(view.path, photos)
    wall, cpu = time.perf_counter(), _children_cpu_seconds()
    status = subprocess.run([sys.executable, "-m", "fsnerf_plugin.cli.main", "prepare", photos, out]).returncode
    row = {
        "photos": len(known),
        "placed": 0,
        "wall_seconds": time.perf_counter() - wall,
        "cpu_seconds": _children_cpu_seconds() - cpu,
    }
    if status != 0:
        return row
    found = read_capture(out, prefer_llff=False).views
    by_stem = {view.path.stem: view for view in known}
    truth = [by_stem[view.path.stem] for view in found]
    errors = relative_rotation_errors(*(np.stack([view.pose[:, :3] for view in views]) for views in (found, truth)))
    return row | {
        "placed": len(found),
        "median_rotation_degrees": float(np.median(errors)),
        "max_rotation_degrees": float(errors.max()),
        "focal_error_percent": 100 * (_focal_length(found[0]) / _focal_length(truth[0]) - 1),
    }


def relative_rotation_errors(
    found: Float[np.ndarray, "photos 3 3"], truth: Float[np.ndarray, "photos 3 3"]
) -> Float[np.ndarray, "pairs"]:
    """For every pair of cameras, in degrees. It does not depend on how either world is turned."""
    pairs = itertools.combinations(range(len(found)), 2)
    differences = [(found[i].T @ found[j]).T @ (truth[i].T @ truth[j]) for i, j in pairs]
    return np.degrees(Rotation.from_matrix(differences).magnitude())


def _focal_length(view: Shot) -> float:
    return view.calibration.lens_for(view.path, read_header(view.path).stored_size).fx


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
