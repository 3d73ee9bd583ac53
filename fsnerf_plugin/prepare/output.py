"""Writes placed photos as a nerfstudio capture."""

import json
from pathlib import Path

import numpy as np
import pycolmap

from fsnerf_plugin.prepare.destination import PICTURE
from fsnerf_plugin.prepare.photos import StagedPhoto
from fsnerf_plugin.prepare.plan import Plan

_OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
# In a copy that is turned to the left, the photo's right points up and its top points left.
_QUARTER_TURN = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def write_capture(out: Path, placed: list[StagedPhoto], scene: pycolmap.Reconstruction) -> Plan:
    scene.extract_colors_for_all_images(placed[0].small.parent)
    frames, points = [_frame(photo, scene) for photo in placed], list(scene.points3D.values())
    plan = Plan(
        [photo.name for photo in placed],
        np.array([frame["transform_matrix"] for frame in frames]),
        np.array([point.xyz for point in points]),
        np.array([point.color for point in points]),
    )
    (out / "images").mkdir(parents=True)
    for photo in placed:
        photo.copy.rename(out / "images" / photo.copy.name)
    scene.export_PLY(out / "points.ply")
    plan.draw(out / PICTURE)
    transforms = {"camera_model": "OPENCV", "ply_file_path": "points.ply", "frames": frames}
    (out / "transforms.json").write_text(json.dumps(transforms, indent=2), encoding="utf-8")
    return plan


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
