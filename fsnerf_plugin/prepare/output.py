"""Write placed photos as a nerfstudio capture: all of it or nothing, and over nothing unasked."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pycolmap

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.photos import StagedPhoto
from fsnerf_plugin.prepare.plan import Plan

PICTURE = "cameras.png"
# transforms.json comes last: without it, nothing takes the folder for a capture.
_PARTS = ("images", "points.ply", PICTURE, "transforms.json")
_OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
# In a copy that is turned to the left, the photo's right points up and its top points left.
_QUARTER_TURN = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def check_destination(out: Path, originals: list[Path], overwrite: bool) -> None:
    """Fail now and not after the slow part."""
    existing = next(path for path in (out, *out.resolve().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise FsnerfError(f"cannot write the capture to {out}: {existing} is not a folder that you can write to.")
    images = (out / "images").resolve()
    if any(place.resolve().is_relative_to(images) for path in originals for place in (path, path.parent)):
        raise FsnerfError(f"the capture would replace the originals in {out / 'images'}. Choose another OUT.")
    if not overwrite and out.exists() and any(out.iterdir()):
        raise FsnerfError(f"{out} is not empty. Choose another OUT, or replace the capture in it with --overwrite.")


def write_capture(out: Path, placed: list[StagedPhoto], scene: pycolmap.Reconstruction) -> Plan:
    scene.extract_colors_for_all_images(placed[0].small.parent)
    frames, points = [_frame(photo, scene) for photo in placed], list(scene.points3D.values())
    plan = Plan(
        [photo.name for photo in placed],
        np.array([frame["transform_matrix"] for frame in frames]),
        np.array([point.xyz for point in points]),
        np.array([point.color for point in points]),
    )
    new_folders = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    try:
        # Inside OUT, so that the finished parts move into place by renaming.
        with tempfile.TemporaryDirectory(dir=out, prefix=".unfinished-") as name:
            staging = Path(name)
            (staging / "images").mkdir()
            for photo in placed:
                shutil.move(photo.copy, staging / "images")
            scene.export_PLY(staging / "points.ply")
            plan.draw(staging / PICTURE)
            transforms = {"camera_model": "OPENCV", "ply_file_path": "points.ply", "frames": frames}
            (staging / "transforms.json").write_text(json.dumps(transforms, indent=2), encoding="utf-8")
            _swap_in(staging, out)
    finally:
        for folder in new_folders:
            if not any(folder.iterdir()):
                folder.rmdir()
    return plan


def _swap_in(staging: Path, out: Path) -> None:
    moves = [(out / part, staging / f"old-{part}") for part in reversed(_PARTS) if os.path.lexists(out / part)]
    moves += [(staging / part, out / part) for part in _PARTS]
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise


def _frame(photo: StagedPhoto, scene: pycolmap.Reconstruction) -> dict[str, object]:
    image = scene.find_image_with_name(photo.small.name)
    assert image is not None
    camera = scene.camera(image.camera_id)
    width, height = photo.camera.long_side, photo.camera.short_side
    small_focal, _, _, k1 = camera.params
    camera_to_world = np.vstack([image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]]) @ _OPENCV_TO_OPENGL
    focal_x, focal_y = small_focal * width / camera.width, small_focal * height / camera.height
    if photo.portrait:
        width, height, focal_x, focal_y = height, width, focal_y, focal_x
        camera_to_world = camera_to_world @ _QUARTER_TURN
    return {
        "file_path": f"images/{photo.copy.name}",
        "w": width,
        "h": height,
        "fl_x": focal_x,
        "fl_y": focal_y,
        "cx": width / 2,
        "cy": height / 2,
        "k1": k1,
        "transform_matrix": camera_to_world.tolist(),
    }
