"""How near the subject's mesh is to the true surface, and what it costs."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import open3d as o3d
import trimesh
from scipy.spatial import KDTree

from benchmarks import figurine
from benchmarks.commands import command, measured, training

# As Seitz et al. publish it, in metres.
TEMPLE_BOX = np.array([(-0.073568, 0.021728, -0.012445), (0.028855, 0.181892, 0.062736)])
_PHOTOS = 24
_RUNS = {
    "figurine/fsnerf-splat": "--train-on-all True",
    "figurine/fsnerf": "--train-on-all True",
    "temple/fsnerf-splat": "--up +y",
    "buddha/fsnerf-splat": "",
}


def parts(scenes: Path | None, work: Path, only: str) -> Iterator[dict]:
    for name, flags in _RUNS.items():
        scene, method = name.split("/")
        if not re.search(only, name) or (scenes is None and scene != "figurine"):
            continue
        print(f"{name} ...", flush=True)
        run, file, cost_file = work / name / "run", work / name / "subject.glb", work / name / "training.json"
        if not cost_file.exists():
            data = figurine.write_figurine_capture(work / "capture", _PHOTOS) if scene == "figurine" else scenes / scene
            cost = measured(training(method, data, run, "fsnerf-data", *flags.split()), run.parent / "train.log")
            cost_file.write_text(json.dumps(cost._asdict()))
        export = [command("fsnerf"), "export", run, file, "--subject", "--frame", "capture"]
        cost, mesh = measured(export, run.parent / "export.log"), read_mesh(file)
        row = {"closed": mesh.is_watertight, "pieces": int(mesh.body_count), "faces": len(mesh.faces)}
        if scene == "figurine":
            row |= against_figurine(mesh, _PHOTOS)
        if scene == "temple":
            row["box_errors_mm"] = (1000 * (mesh.bounds - TEMPLE_BOX)).round(1).tolist()
        yield {name: row | {"training": json.loads(cost_file.read_text()), "export": cost._asdict()}}


def read_mesh(file: Path) -> trimesh.Trimesh:
    """With the vertices on a texture's seams joined again."""
    loaded = trimesh.load(file, force="mesh", process=False)
    return trimesh.Trimesh(loaded.vertices, loaded.faces)


def against_figurine(mesh: trimesh.Trimesh, photos: int) -> dict[str, float]:
    """The distances that 90% lie within, in percent of the figurine's size.

    Accuracy is from the whole mesh to the nearest of 400,000 points on the true surface, which adds up to 0.2.
    Completeness is from the true surface that any photo shows to the mesh.
    """
    truth = figurine.true_surface(100_000)
    inexact = KDTree(truth).query(trimesh.sample.sample_surface(mesh, 20_000, seed=0)[0])[0]
    seen = truth[::20][figurine.photos_that_see(truth[::20], photos) > 0]
    scene = o3d.t.geometry.RaycastingScene()
    scene.add_triangles(np.array(mesh.vertices, np.float32), np.array(mesh.faces, np.uint32))
    missing = scene.compute_distance(seen.astype(np.float32)).numpy()
    accuracy, completeness = (float(100 * np.percentile(one, 90) / figurine.SIZE) for one in (inexact, missing))
    return {"accuracy": accuracy, "completeness": completeness}
