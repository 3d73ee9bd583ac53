import numpy as np
import pytest
from PIL import Image

from fsnerf_plugin.capture.checks import check_capture
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import POSES, TO_OPENCV, load, render, write_json, write_transforms


def check(root, **flags):
    loaded = load(root, **flags)
    check_capture(loaded.train, loaded.held_out)


def write_with_stated_poses(root, true_poses, stated_poses, scale=3):
    contents = write_transforms(root, true_poses, scale)
    for frame, pose in zip(contents["frames"], stated_poses):
        frame["transform_matrix"] = pose.tolist()
    write_json(root / "transforms.json", contents)


def panned(pose, degrees, sideways=0.0):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return pose @ np.array([[cos, 0, sin, sideways], [0, 1, 0, 0], [-sin, 0, cos, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("scale", [1, 3])
def test_a_good_capture_passes_in_silence(tmp_path, capsys, scale):
    write_transforms(tmp_path, POSES[:3], scale)
    check(tmp_path)
    assert "warning" not in capsys.readouterr().out


def test_opencv_axes_are_noticed_and_named(tmp_path, capsys):
    write_with_stated_poses(tmp_path, POSES[:2], POSES[:2] @ TO_OPENCV)
    check(tmp_path)
    assert "OpenCV's and OpenGL's axes are mixed up" in capsys.readouterr().out


def test_world_to_camera_matrices_are_noticed(tmp_path, capsys):
    write_with_stated_poses(tmp_path, POSES[:3], np.linalg.inv(POSES[:3]))
    check(tmp_path)
    assert "disagree with their poses" in capsys.readouterr().out


def test_one_photo_is_explained(tmp_path):
    write_transforms(tmp_path, POSES[:1])
    with pytest.raises(FsnerfError, match=r"only .*000\.png to train on, and depth takes at least two"):
        check(tmp_path)


def test_photos_from_one_spot_are_explained(tmp_path):
    write_transforms(tmp_path, [POSES[1], panned(POSES[1], 20)])
    with pytest.raises(FsnerfError, match="no baseline"):
        check(tmp_path)


@pytest.mark.parametrize(("scale", "step", "is_too_short"), [(1, 1e-3, True), (3, 1e-3, True), (1, 0.1, False)])
def test_a_panorama_whose_poses_jitter_gets_a_warning_and_a_real_step_none(tmp_path, capsys, scale, step, is_too_short):
    write_transforms(tmp_path, [POSES[1], panned(POSES[1], 8, sideways=step)], scale)
    check(tmp_path)
    assert ("next to no parallax" in capsys.readouterr().out) == is_too_short


def test_views_that_share_nothing_are_explained(tmp_path):
    write_transforms(tmp_path, [panned(POSES[1], 35, -0.2), panned(POSES[1], -35, 0.2)])
    with pytest.raises(FsnerfError, match="do not overlap"):
        check(tmp_path)


@pytest.mark.parametrize("is_mixed_up", [False, True])
def test_without_features_only_cameras_that_look_away_from_one_point_raise_an_alarm(tmp_path, capsys, is_mixed_up):
    write_with_stated_poses(tmp_path, POSES[:3], POSES[:3] @ TO_OPENCV if is_mixed_up else POSES[:3], scale=1)
    for path in (tmp_path / "images").iterdir():
        Image.new("RGB", (48, 36), "grey").save(path)
    check(tmp_path)
    printed = capsys.readouterr().out
    assert ("warning" in printed) == ("all look away from one point" in printed) == is_mixed_up


@pytest.mark.parametrize("name", ["000.png", "001.png"], ids=["training", "held out"])
def test_a_truncated_photo_stops_the_run_before_training(tmp_path, name):
    write_transforms(tmp_path, test_filenames=["images/001.png"])
    path = tmp_path / "images" / name
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(FsnerfError, match=f"{name} is cut short"):
        check(tmp_path)


def test_an_empty_mask_is_a_warning_until_too_little_is_left(tmp_path, capsys):
    contents = write_transforms(tmp_path, POSES[:3])
    Image.fromarray(render(POSES[0]) * 0).save(tmp_path / "black.png")
    contents["frames"][0]["mask_path"] = "black.png"
    write_json(tmp_path / "transforms.json", contents)
    check(tmp_path)
    assert "nothing is left of 000.png" in capsys.readouterr().out
    with pytest.raises(FsnerfError, match="fewer than two photos have anything left"):
        check(tmp_path, train_photos=("000", "001"))
