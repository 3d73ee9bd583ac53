import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.ExifTags import Base as Tag

from benchmarks.poses import relative_rotation_errors
from fsnerf_plugin.cli.demo_scene import demo_focal_length, demo_poses
from fsnerf_plugin.cli.main import main

WIDTH, HEIGHT = 256, 192
POSES = demo_poses(7)[1:5]
FOCAL = demo_focal_length(WIDTH)


def prepare(*arguments):
    main(["prepare", *map(str, arguments)])


def frames(out):
    return json.loads((out / "transforms.json").read_text())["frames"]


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def exif_of(focal_mm, orientation=1):
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif)[Tag.FocalLengthIn35mmFilm] = focal_mm
    return exif.tobytes()


def assert_true_poses(out, poses=POSES):
    found = np.stack([frame["transform_matrix"] for frame in frames(out)])
    truth = poses[: len(found)]
    # Three photos this small leave the focal length, and so the angles between them, uncertain by a tenth.
    assert relative_rotation_errors(found[:, :3, :3], truth[:, :3, :3]).max() < 2
    # Rotations alone would not notice a mirrored or inverted position.
    found_step, true_step = ((np.linalg.inv(poses[0]) @ poses[-1])[:3, 3] for poses in (found, truth))
    assert found_step / np.linalg.norm(found_step) == pytest.approx(true_step / np.linalg.norm(true_step), abs=0.03)
