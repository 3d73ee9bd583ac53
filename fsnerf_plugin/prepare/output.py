"""Writes placed photos as a nerfstudio capture."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.layouts.transforms import read_transforms
from fsnerf_plugin.capture.records import Capture
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.destination import PICTURE, mask_name
from fsnerf_plugin.prepare.photos import StagedPhoto
from fsnerf_plugin.prepare.plan import Plan
from fsnerf_plugin.prepare.world import World, aligned, find_world

_OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
# In a copy that is turned to the left, the photo's right points up and its top points left.
_QUARTER_TURN = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def write_capture(out: Path, placed: list[StagedPhoto], scene: pycolmap.Reconstruction, earlier: Path | None) -> Plan:
    scene.extract_colors_for_all_images(placed[0].small.parent)
    plan, before = _plan(placed, scene), earlier and read_transforms(earlier / "transforms.json")
    if before:
        world = _world_of(before, placed, plan)
    else:
        world = find_world(plan.poses, plan.points, [photo.hints for photo in placed])
    scene.transform(pycolmap.Sim3d(world.scale, pycolmap.Rotation3d(world.rotation), world.shift))
    plan, frames = _plan(placed, scene, world.is_level), [_frame(photo, scene) for photo in placed]
    (out / "images").mkdir(parents=True)
    for photo in placed:
        photo.copy.rename(out / "images" / photo.copy.name)
        if photo.mask:
            photo.mask.rename(out / _mask_path(photo))
    scene.export_PLY(out / "points.ply")
    plan.draw(out / PICTURE)
    # nerfstudio reads only the shared model.
    models = [frame["camera_model"] for frame in frames]
    transforms: dict[str, Any] = {
        "camera_model": max(models, key=models.count),
        "ply_file_path": "points.ply",
        "kind": plan.kind,
    }
    transforms |= {"orientation_override": "none"} if world.is_level else {}
    transforms |= {"in_metres": True} if world.in_metres else {}
    (out / "transforms.json").write_text(json.dumps(transforms | {"frames": frames}, indent=2), encoding="utf-8")
    return plan


def _plan(placed: list[StagedPhoto], scene: pycolmap.Reconstruction, is_level: bool = False) -> Plan:
    points, images = list(scene.points3D.values()), [scene.image(number) for number in scene.reg_image_ids()]
    seen = [(image, keypoint.point3D_id) for image in images for keypoint in image.get_observation_points2D()[::10]]
    return Plan(
        [photo.name for photo in placed],
        np.array([_frame(photo, scene)["transform_matrix"] for photo in placed]),
        np.array([point.xyz for point in points]),
        np.array([point.color for point in points]),
        float(
            np.median([np.linalg.norm(scene.point3D(point).xyz - image.projection_center()) for image, point in seen])
        ),
        is_level,
    )


def _world_of(before: Capture, placed: list[StagedPhoto], plan: Plan) -> World:
    """Fit the cameras to the earlier capture's. Photos are known by name, and those that disagree have no say."""
    known = {view.path.stem: view.pose for view in before.views}
    shared = [index for index, photo in enumerate(placed) if photo.copy.stem in known]
    if len(shared) < max(0.8 * len(known), 2):
        raise FsnerfError(
            f"with the new photos, only {len(shared)} of the {len(known)} earlier ones are placed, so the scene "
            "is left as it was. Remove the new photos, or give another OUT."
        )
    ours, theirs = plan.poses[shared], np.array([known[placed[index].copy.stem] for index in shared])
    turns = Rotation.from_matrix(theirs[:, :3, :3] @ ours[:, :3, :3].transpose(0, 2, 1))
    misses = (turns * turns.mean().inv()).magnitude()
    kept = misses <= 3 * np.median(misses)
    return aligned(ours[kept], theirs[kept])._replace(is_level=before.orientation == "none", in_metres=before.in_metres)


def _mask_path(photo: StagedPhoto) -> str:
    return f"images/{mask_name(photo.copy)}"


def _frame(photo: StagedPhoto, scene: pycolmap.Reconstruction) -> dict[str, Any]:
    image = scene.find_image_with_name(photo.small.name)
    assert image is not None
    camera = scene.camera(image.camera_id)
    width, height = photo.camera.long_side, photo.camera.short_side
    small_focal, _, _, k1 = camera.params
    camera_to_world = np.vstack([image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]]) @ _OPENCV_TO_OPENGL
    focal_x, focal_y = small_focal * width / camera.width, small_focal * height / camera.height
    x, y = photo.camera.centre
    if photo.portrait:
        x, y = 1 - y, x
        width, height, focal_x, focal_y = height, width, focal_y, focal_x
        camera_to_world = camera_to_world @ _QUARTER_TURN
    return {
        "file_path": f"images/{photo.copy.name}",
        "w": width,
        "h": height,
        "fl_x": focal_x,
        "fl_y": focal_y,
        "cx": width * x,
        "cy": height * y,
        "camera_model": "OPENCV_FISHEYE" if photo.camera.is_fisheye else "OPENCV",
        "k1": k1,
        "transform_matrix": camera_to_world.tolist(),
    } | ({"mask_path": _mask_path(photo)} if photo.mask else {})
