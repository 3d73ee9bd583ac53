"""Bounds, points and the vertical are used only as far as the photos and cameras bear them out."""

import numpy as np
import pytest
import torch
import tyro
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.runs.migrations import _choices_from_2
from fsnerf_plugin.training.start import Cures, starting_geometry
from tests.capture.scene import (
    POSES,
    ascii_ply,
    load,
    load_config,
    surface_points,
    write_json,
    write_llff,
    write_photos,
    write_transforms,
)
from tests.walk_around import ring

# Large enough for features to match.
SCALE = 4
CLOUD = np.concatenate([surface_points(pose)[::3] for pose in POSES[::3]])


def with_bounds(folder, bounds):
    write_llff(folder)
    write_photos(folder / "images", scale=SCALE)
    rows = np.load(folder / "poses_bounds.npy")
    rows[:, -2:] = bounds
    np.save(folder / "poses_bounds.npy", rows)
    return folder


def with_cloud(folder, cloud):
    write_transforms(folder, scale=SCALE, ply_file_path="points.ply")
    (folder / "points.ply").write_text(ascii_ply(cloud, np.zeros(cloud.shape, int)))
    return folder


def poses_of(loaded):
    return loaded.train.cameras.camera_to_worlds


@pytest.mark.parametrize("bounds", [(0.1, 500), (0.01, 10), (0.022, 0.054), (220, 540), (2.2, 2.4)])
def test_wrong_bounds_are_named_and_change_nothing(tmp_path, capsys, bounds):
    loaded = load(with_bounds(tmp_path / "wrong", bounds))
    assert "poses_bounds.npy run from" in " ".join(capsys.readouterr().out.split())
    assert "depth_bounds" not in loaded.outputs.metadata | load_config(loaded.config).outputs.metadata
    write_transforms(tmp_path / "none", scale=SCALE)
    torch.testing.assert_close(poses_of(loaded), poses_of(load(tmp_path / "none")))


def test_true_bounds_are_used(tmp_path, capsys):
    assert "depth_bounds" in load(with_bounds(tmp_path, (2.2, 5.4))).outputs.metadata
    assert "without them" not in capsys.readouterr().out


def test_a_run_from_before_bounds_were_checked_still_gets_them(tmp_path):
    config = load(with_bounds(tmp_path, (0.1, 500))).config
    del config.choices["depth_bounds"]
    config.choices = _choices_from_2(config.choices)
    assert "depth_bounds" in load_config(config).outputs.metadata


@pytest.mark.parametrize(
    "cloud",
    [
        CLOUD * 1000,
        CLOUD * 0.01,
        CLOUD * 3.28,
        CLOUD * 0.3,
        CLOUD + np.array([0, 1.5, 0]),
        CLOUD + 50,
        CLOUD[:, [0, 2, 1]],
    ],
    ids=["millimetres", "hundredth", "feet", "third", "behind", "far-off", "other-axes"],
)
def test_a_cloud_from_another_world_is_named_and_changes_nothing(tmp_path, capsys, cloud):
    loaded = load(with_cloud(tmp_path / "wrong", cloud))
    assert "points.ply" in capsys.readouterr().out
    assert "points3D_xyz" not in loaded.outputs.metadata
    write_transforms(tmp_path / "none", scale=SCALE)
    assert torch.equal(poses_of(loaded), poses_of(load(tmp_path / "none")))


def test_a_good_cloud_is_used_also_with_strays(tmp_path):
    strays = np.random.default_rng(0).normal(0, 20, (len(CLOUD) // 5, 3))
    assert "points3D_xyz" in load(with_cloud(tmp_path, np.concatenate([CLOUD, strays]))).outputs.metadata


@pytest.mark.parametrize(("unit", "used"), [(1, True), (0.3, False)])
def test_the_points_of_a_stock_dataparser_are_checked_too(tmp_path, capsys, unit, used):
    parser = NerfstudioDataParserConfig(data=with_cloud(tmp_path, CLOUD * unit), load_3D_points=True)
    starting_geometry(PhotoDataset(parser.setup().get_dataparser_outputs("train")), "photos", Cures(exposure=False))
    printed = " ".join(capsys.readouterr().out.split())
    assert ("of the capture's own" in printed, "without them" in printed) == (used, not used)


Z_TO_Y = Rotation.from_euler("x", -90, degrees=True)


def write_posed(folder, poses, world=None, quarter_turns=0, **extra):
    """Write a capture in which only the poses matter. Photos are stored turned by so many quarters, with no tag."""
    contents = write_transforms(folder, POSES[[0] * len(poses)], **extra)
    turns = Rotation.from_euler("z", 90 * np.broadcast_to(quarter_turns, len(poses))[:, None], degrees=True).as_matrix()
    world = (world or Rotation.identity()).as_matrix()
    for frame, pose, turn in zip(contents["frames"], poses, turns):
        turned = world @ np.column_stack([pose[:3, :3] @ turn, pose[:3, 3]])
        frame["transform_matrix"] = [*turned.tolist(), [0, 0, 0, 1]]
    write_json(folder / "transforms.json", contents)
    return folder


def degrees_from_upright(loaded, true_up):
    return np.degrees(np.arccos(min(loaded.outputs.dataparser_transform.numpy()[2, :3] @ true_up, 1)))


@pytest.mark.parametrize("quarter_turns", [0, 1, 3, [1] * 5 + [0] * 4])
@pytest.mark.parametrize("poses", [ring(9), ring(36)[:9]], ids=["ring", "arc"])
def test_a_phone_held_upright_gives_an_upright_world(tmp_path, poses, quarter_turns):
    assert degrees_from_upright(load(write_posed(tmp_path, poses, Z_TO_Y, quarter_turns)), [0, 1, 0]) < 1


@pytest.mark.parametrize("quarter_turns", [0, 1, 3])
def test_a_walk_around_is_upright_whatever_the_axes_of_its_file(tmp_path, quarter_turns):
    world = Rotation.from_rotvec([0.9, -0.4, 2.0])
    assert degrees_from_upright(load(write_posed(tmp_path, ring(9), world, quarter_turns)), world.apply([0, 0, 1])) < 1


@pytest.mark.parametrize(("flags", "up"), [(["--up", "+x"], [1, 0, 0]), (["--up", "-y"], [0, -1, 0])])
def test_the_up_flag_overrules_the_cameras_and_the_file(tmp_path, flags, up):
    write_posed(tmp_path, ring(9), orientation_override="none")
    loaded = load_config(tyro.cli(FsnerfDataParserConfig, args=["--data", str(tmp_path), *flags]))
    assert degrees_from_upright(loaded, up) < 0.1


@pytest.mark.parametrize("method", ["none", "up", "vertical", "pca"])
def test_orientation_override_turns_the_world_as_nerfstudio_does(tmp_path, method):
    write_posed(tmp_path, ring(12)[:5], Rotation.from_rotvec([0.9, -0.4, 2.0]), orientation_override=method)
    theirs = NerfstudioDataParserConfig(data=tmp_path).setup().get_dataparser_outputs("train").dataparser_transform
    torch.testing.assert_close(load(tmp_path).outputs.dataparser_transform[:, :3], theirs[:, :3], atol=1e-4, rtol=0)


def test_an_unknown_orientation_override_is_named(tmp_path):
    with pytest.raises(FsnerfError, match=r"transforms\.json.*orientation_override.*sideways"):
        load(write_posed(tmp_path, POSES, orientation_override="sideways"))
