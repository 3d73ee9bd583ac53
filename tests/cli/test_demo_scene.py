import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import map_coordinates

from fsnerf_plugin.cli.demo_scene import demo_depth, demo_focal_length, demo_photo, demo_poses, write_demo_capture


def test_the_capture_is_the_same_every_time_and_lists_its_photos(tmp_path):
    for name in "ab":
        write_demo_capture(tmp_path / name, num_photos=3, width=48, height=36)
    contents = json.loads((tmp_path / "a/transforms.json").read_text())
    assert (contents["w"], contents["h"], len(contents["frames"])) == (48, 36, 3)
    for frame in contents["frames"]:
        first, second = (np.asarray(Image.open(tmp_path / name / frame["file_path"])) for name in "ab")
        assert first.shape == (36, 48, 3) and np.array_equal(first, second)


def test_cameras_span_fifty_degrees_at_differing_heights():
    positions = demo_poses(10)[:, :3, 3]
    assert np.degrees(np.ptp(np.arctan2(positions[:, 0], -positions[:, 1]))) == pytest.approx(50)
    assert np.ptp(positions[:, 2]) > 0.3


def test_every_pixel_shows_a_textured_surface():
    for pose in demo_poses(3):
        assert np.isfinite(demo_depth(pose, 48, 36)).all()
        assert demo_photo(pose, 48, 36).reshape(6, 6, 8, 6, 3).std(axis=(1, 3)).max(axis=-1).min() > 4


def test_true_depth_carries_one_photo_onto_another():
    width, height, focal = 96, 72, demo_focal_length(96)
    first, second = demo_poses(10)[4:6]
    v, u = np.mgrid[:height, :width] + 0.5
    rays = np.stack([(u - width / 2) / focal, (height / 2 - v) / focal, -np.ones_like(u)], axis=-1)
    red, other_red = (demo_photo(pose, width, height)[..., 0].astype(float) for pose in (first, second))

    def typical_error(depth):
        to_second = np.linalg.inv(second) @ first
        x, y, z = np.moveaxis((rays * depth[..., None]) @ to_second[:3, :3].T + to_second[:3, 3], -1, 0)
        where = [height / 2 + focal * y / z - 0.5, width / 2 - focal * x / z - 0.5]
        return np.nanmedian(np.abs(map_coordinates(other_red, where, order=1, cval=np.nan) - red))

    depth = demo_depth(first, width, height)
    assert typical_error(depth) < 4
    assert typical_error(depth) < 0.7 * min(typical_error(depth * 0.9), typical_error(depth * 1.1))
