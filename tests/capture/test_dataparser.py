import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import tyro
import yaml
from PIL import Image

from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.capture.lens import Lens
from fsnerf_plugin.capture.world import sees
from fsnerf_plugin.cli.demo_scene import demo_poses
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import (
    FOCAL,
    HEIGHT,
    POSES,
    WIDTH,
    assert_is_clean,
    load,
    load_config,
    sideways_poses,
    surface_points,
    write_blender,
    write_colmap,
    write_json,
    write_llff,
    write_transforms,
)


def numbers(loaded, split):
    return [int(Path(name).stem.removeprefix("r_")) for name in loaded.config.choices[split]]


@pytest.mark.parametrize(("count", "expected"), [(20, [1, 10, 19]), (34, [1, 17, 33]), (41, [1, 20, 39])])
def test_llff_views_are_the_published_ones(tmp_path, count, expected):
    write_llff(tmp_path, POSES[np.arange(count) % 4])
    loaded = load(tmp_path, num_views=3)
    assert numbers(loaded, "train") == expected
    assert numbers(loaded, "held_out") == list(range(0, count, 8))


def test_blenders_eight_views_are_the_published_ones(tmp_path):
    write_blender(tmp_path, "train", POSES[np.arange(100) % 4])
    write_blender(tmp_path, "test")
    assert numbers(load(tmp_path, num_views=8), "train") == [26, 86, 2, 55, 75, 93, 16, 73]


def test_other_captures_give_spread_views_and_the_usual_held_out_ones(tmp_path):
    write_transforms(tmp_path, demo_poses(10))
    assert numbers(load(tmp_path), "train") == [1, 2, 3, 4, 5, 6, 7, 9]
    few = load(tmp_path, num_views=3)
    assert (numbers(few, "train"), numbers(few, "held_out")) == ([1, 5, 9], [0, 8])


def test_views_are_spread_in_space_even_where_the_photographer_lingered(tmp_path):
    azimuths = np.radians([*range(12), *range(20, 360, 20)])
    turns = [
        np.array([[c, -s, 0, 0], [s, c, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
        for c, s in zip(np.cos(azimuths), np.sin(azimuths))
    ]
    contents = write_transforms(tmp_path, POSES[[0] * len(turns)])
    for frame, turn in zip(contents["frames"], turns):
        frame["transform_matrix"] = (turn @ POSES[0]).tolist()
    write_json(tmp_path / "transforms.json", contents)
    chosen = np.degrees(azimuths[numbers(load(tmp_path, num_views=4), "train")])
    assert np.diff(chosen, append=chosen[0] + 360).min() >= 60


@pytest.mark.parametrize(("count", "flags"), [(2, {}), (9, {}), (10, {"train_on_all": True})])
def test_with_nothing_held_out_the_training_photos_are_scored(tmp_path, count, flags):
    write_transforms(tmp_path, POSES[np.arange(count) % 4])
    loaded = load(tmp_path, **flags)
    assert len(loaded.train) == count and loaded.config.choices["held_out"] == []
    assert loaded.held_out.image_filenames == loaded.train.image_filenames


def test_named_photos_train_and_are_never_scored(tmp_path):
    write_transforms(tmp_path, demo_poses(10))
    loaded = load(tmp_path, train_photos=("009.PNG,images/000.png", "004"))
    assert (numbers(loaded, "train"), numbers(loaded, "held_out")) == ([0, 4, 9], [8])


@pytest.mark.parametrize(
    ("lists", "train", "held_out"),
    [
        ({"train": [0, 1, 3], "val": [], "test": [2]}, [0, 1, 3], [2]),
        ({"val": [1]}, [0, 2, 3], [1]),
        ({"train": [0, 2, 3], "test": [0, 1]}, [0, 2, 3], [1]),
    ],
)
def test_a_captures_own_split_stands(tmp_path, lists, train, held_out):
    write_transforms(tmp_path, **{f"{key}_filenames": [f"./images/00{i}.png" for i in lists[key]] for key in lists})
    loaded = load(tmp_path)
    assert (numbers(loaded, "train"), numbers(loaded, "held_out")) == (train, held_out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"num_views": 5}, "--num-views is 5, but .* has 4 photos"),
        ({"num_views": 0}, "--num-views is 0"),
        ({"num_views": 2, "train_on_all": True}, "--num-views and --train-on-all"),
        ({"train_photos": ("9.png",)}, "--train-photos names 9.png"),
        ({"downscale_factor": 0}, "--downscale-factor is 0"),
        ({"downscale_factor": float("nan")}, "--downscale-factor is nan"),
        ({"downscale_factor": 100}, "Give a smaller --downscale-factor"),
    ],
)
def test_a_flag_out_of_range_is_named(tmp_path, flags, message):
    write_transforms(tmp_path)
    with pytest.raises(FsnerfError, match=message):
        load(tmp_path, **flags)


def test_flags_parse_and_internal_fields_are_not_flags(capsys):
    config = tyro.cli(FsnerfDataParserConfig, args=["--train-photos", "a", "b", "--downscale-factor", "2"])
    assert (config.train_photos, config.downscale_factor) == (("a", "b"), 2)
    with pytest.raises(SystemExit):
        tyro.cli(FsnerfDataParserConfig, args=["--help"])
    printed = capsys.readouterr().out
    assert "--num-views" in printed and "--choices" not in printed and "--max-pixels" not in printed


def test_a_stored_run_keeps_its_choices_when_the_capture_and_the_device_change(tmp_path, capsys):
    write_colmap(tmp_path)
    first = load(tmp_path)
    assert capsys.readouterr().out.count("training on 4 of 4 photos at 48x36") == 1
    assert json.loads(json.dumps(first.config.choices)) == yaml.safe_load(yaml.dump(first.config.choices))
    stored = yaml.load(yaml.dump(first.config), Loader=yaml.Loader)
    stored.max_pixels = 500
    write_colmap(tmp_path, names=[f"00{i}.png" for i in range(5)], poses=np.stack([*POSES, sideways_poses()[0]]))
    write_transforms(tmp_path, POSES[:2])
    again = load_config(stored)
    assert_is_clean(again)
    assert torch.equal(again.train.cameras.camera_to_worlds, first.train.cameras.camera_to_worlds)
    assert capsys.readouterr().out == ""


def test_a_factor_set_after_the_run_changes_the_size_and_nothing_else(tmp_path):
    write_transforms(tmp_path)
    first = load(tmp_path)
    first.config.downscale_factor = 1.5
    again = load_config(first.config)
    assert again.train.photo(0).rgb.shape == (24, 32, 3)
    assert torch.equal(again.train.cameras.camera_to_worlds, first.train.cameras.camera_to_worlds)


def test_a_photo_that_has_gone_since_the_run_is_named(tmp_path):
    write_transforms(tmp_path)
    config = load(tmp_path).config
    (tmp_path / "images/002.png").unlink()
    with pytest.raises(FsnerfError, match=r"this run uses images/002\.png, now gone"):
        load_config(config)


@pytest.mark.parametrize("flags", [{"num_views": 3}, {"train_photos": ("000", "001", "003")}])
def test_few_view_runs_never_open_the_shipped_points(tmp_path, flags):
    (write_colmap(tmp_path) / "points3D.bin").write_bytes(b"junk")
    assert "points3D_xyz" not in load(tmp_path, **flags).outputs.metadata


def assert_the_surface_fills_the_box(loaded, pose, seen_from=()):
    points = surface_points(pose)
    for other in seen_from:
        points = points[sees(other[:3], Lens(FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2, WIDTH, HEIGHT), points)]
    transform, scale = loaded.outputs.dataparser_transform.numpy(), loaded.outputs.dataparser_scale
    surface = scale * (points @ transform[:, :3].T + transform[:, 3])
    assert (np.abs(surface).max(axis=1) <= 1).mean() > 0.85
    assert np.ptp(surface, axis=0).max() > 1.2


@pytest.mark.parametrize("write", [write_llff, write_colmap])
def test_bounds_or_points_find_the_subject_of_parallel_cameras(tmp_path, write):
    write(tmp_path, poses=sideways_poses())
    assert_the_surface_fills_the_box(load(tmp_path), sideways_poses()[1])


def test_features_of_the_training_photos_alone_find_it_otherwise(tmp_path):
    write_transforms(tmp_path, sideways_poses(), scale=3, test_filenames=["images/001.png"])
    loaded = load(tmp_path)
    # Matches say nothing about what only one photo sees.
    assert_the_surface_fills_the_box(loaded, sideways_poses()[1], seen_from=sideways_poses()[::2])
    noise = np.random.default_rng(0).integers(0, 256, (900, 1200, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "images/001.png", compress_level=0)
    assert load(tmp_path).config.choices == loaded.config.choices


def test_axes_that_cross_in_mid_air_are_not_taken_for_the_subject(tmp_path):
    poses = np.repeat(sideways_poses()[1:2], 2, axis=0)
    for pose, side in zip(poses, (-1, 1)):
        cos, sin = np.cos(0.2), side * np.sin(0.2)
        pose[:] = pose @ [[cos, 0, sin, 0.1 * side], [0, 1, 0, 0], [-sin, 0, cos, 0], [0, 0, 0, 1]]
    write_colmap(tmp_path, poses=poses)
    assert_the_surface_fills_the_box(load(tmp_path), POSES[1])


def test_reading_leaves_a_read_only_capture_as_it_was(tmp_path):
    write_colmap(tmp_path)
    paths = [tmp_path, *tmp_path.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in paths}
    try:
        assert load(tmp_path, downscale_factor=2).train[0]["image"].shape == (18, 24, 3)
        assert {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]} == before
    finally:
        for path in paths:
            path.chmod(0o755)


def test_the_entry_point_imports_no_datamanager_and_none_of_the_readers():
    program = "import sys, fsnerf_plugin.capture.dataparser; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=Path(__file__).parents[2]).split()
    assert not [name for name in modules if "datamanager" in name or name in ("numba", "fsnerf_plugin.capture.parse")]
