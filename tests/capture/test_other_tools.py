"""Captures as BlenderNeRF, RealityScan, Metashape, VGGT and their like write them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from fsnerf_plugin.capture.checks import check_capture
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.folder import find_originals
from fsnerf_plugin.runs.migrations import _choices_from_2
from tests.capture.scene import (
    FOCAL,
    HEIGHT,
    NAMES,
    POSES,
    WIDTH,
    assert_has_the_points,
    assert_is_clean,
    intrinsics,
    load,
    load_config,
    mean_error,
    render,
    write_blender,
    write_colmap,
    write_json,
    write_llff,
    write_transforms,
)
from tests.prepare.test_color_profile import IN_P3, IN_SRGB, display_p3

TEN_POSES = POSES[np.arange(10) % 4]
MASK = np.zeros((HEIGHT, WIDTH), bool)
MASK[7:29, 11:37] = True


def as_format_1(config):
    del config.choices["reading"]
    config.choices = _choices_from_2(config.choices)
    return load_config(config)


@pytest.mark.parametrize("names_files", [True, False])
def test_blender_test_cameras_without_photos_give_the_usual_split(tmp_path, capsys, names_files):
    write_blender(tmp_path, "train", TEN_POSES)
    write_blender(tmp_path, "test")
    shutil.rmtree(tmp_path / "test")
    if not names_files:
        write_json(tmp_path / "transforms_test.json", {"frames": [{"transform_matrix": POSES[0].tolist()}]})
    loaded = load(tmp_path)
    assert loaded.config.choices["held_out"] == ["train/r_0.png", "train/r_8.png"] and len(loaded.train) == 8
    assert "transforms_test.json has a photo" in capsys.readouterr().out
    write_blender(tmp_path, "val", POSES[:1])
    assert load(tmp_path).config.choices["held_out"] == ["val/r_0.png"]


@pytest.mark.parametrize("lists_train", [True, False])
def test_so_do_listed_test_cameras_without_photos(tmp_path, lists_train):
    contents = write_transforms(tmp_path, TEN_POSES, test_filenames=["images/path.png"])
    if lists_train:
        contents["train_filenames"] = [frame["file_path"] for frame in contents["frames"]]
    contents["frames"].append({"file_path": "images/path.png", "transform_matrix": POSES[0].tolist()})
    write_json(tmp_path / "transforms.json", contents)
    assert load(tmp_path).config.choices["held_out"] == ["images/000.png", "images/008.png"]


@pytest.mark.parametrize("write", [write_transforms, write_colmap, write_llff])
@pytest.mark.parametrize(
    "name",
    [
        "images/002.png.mask.png",
        "images/002.png.MASK.tif",
        "images/002.mask.png",
        "images/002_mask.png",
        "images/002-mask.png",
        "images/002.png.png",
        "images/masks/002.png",
        "masks/002.png.mask.png",
        "masks/images/002.png",
        ".mask/002.png",
        "_mask/002.png",
    ],
)
def test_a_mask_is_used_under_each_tools_name_but_not_by_format_1(tmp_path, capsys, write, name):
    write(tmp_path)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(MASK).save(tmp_path / name)
    config = load(tmp_path).config
    dataset = load_config(config).train
    assert np.array_equal(dataset.photo(2).mask, MASK) and dataset.photo(1).mask is None
    assert "warning" not in capsys.readouterr().out
    assert as_format_1(config).train.photo(2).mask is None


def test_a_mask_goes_to_no_namesake_of_its_photo(tmp_path):
    for split in ("train", "test"):
        write_blender(tmp_path, split)
    (tmp_path / "masks/train").mkdir(parents=True)
    for name in ("masks/train/r_1.png", "masks/r_2.png"):
        Image.fromarray(MASK).save(tmp_path / name)
    loaded = load(tmp_path)
    masked = [source.path for source in loaded.train.sources + loaded.held_out.sources if source.mask]
    assert masked == [tmp_path / "train/r_1.png"]


def test_prepare_takes_no_mask_for_a_photo(tmp_path, capsys):
    for name in ("a.jpg", "a.jpg.mask.png", "b.jpg", "b_mask.png", "death_mask.jpg"):
        (tmp_path / name).touch()
    assert [path.name for path in find_originals(tmp_path, tmp_path / "out")] == ["a.jpg", "b.jpg", "death_mask.jpg"]
    assert "leaving out" not in capsys.readouterr().out


def test_a_posed_photo_is_no_mask_whatever_its_name(tmp_path):
    write_transforms(tmp_path, names=["a.png", "a_mask.png", "b.png", "c.png"])
    assert [source.mask for source in load(tmp_path).train.sources] == [None] * 4


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_a_photo_is_converted_by_its_colour_profile_but_not_in_format_1(tmp_path, suffix):
    write_transforms(tmp_path)
    (tmp_path / "images/000.png").unlink()
    Image.new("RGB", (WIDTH, HEIGHT), IN_P3).save(
        tmp_path / f"images/000{suffix}", icc_profile=display_p3(), quality=98
    )
    loaded = load(tmp_path, downscale_factor=2)
    assert mean_error(loaded.train.photo(0), IN_SRGB) < 1.5
    assert mean_error(as_format_1(loaded.config).train.photo(0), IN_P3) < 1.5


def resize_photos(root, size):
    for path in (root / "images").iterdir():
        Image.open(path).resize(size, Image.Resampling.BICUBIC).save(path)


def write_posed_at(root, size, square_pixels=False):
    x, y = size[0] / WIDTH, size[1] / HEIGHT
    camera = {"fl_x": FOCAL * x, "fl_y": FOCAL * (x if square_pixels else y), "w": size[0], "h": size[1]}
    write_transforms(root, **camera, cx=size[0] / 2, cy=size[1] / 2)


@pytest.mark.parametrize(
    ("posed", "present"),
    [
        ((4032, 3024), (518, 392)),
        ((640, 480), (518, 392)),
        ((518, 392), (640, 480)),
        ((1600, 1200), (496, 384)),
        ((518, 518), (320, 240)),
    ],
)
def test_photos_squeezed_for_a_network_keep_their_field_of_view(tmp_path, capsys, posed, present):
    write_posed_at(tmp_path, posed)
    resize_photos(tmp_path, present)
    (tmp_path / "masks").mkdir()
    Image.fromarray(MASK.repeat(20, 0).repeat(20, 1)).save(tmp_path / "masks/001.png")
    dataset, (width, height) = load(tmp_path, downscale_factor=1).train, present
    expected = [FOCAL * width / WIDTH, FOCAL * height / HEIGHT, width / 2, height / 2, width, height]
    np.testing.assert_allclose(intrinsics(dataset.cameras)[0], expected, rtol=1e-5)
    assert dataset.photo(1).mask.float().mean() == pytest.approx(MASK.mean(), abs=0.01)
    assert "taken as squeezed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("posed", "present"),
    [((504, 378), (504, 370)), ((640, 480), (640, 464)), ((4032, 3024), (518, 294)), ((512, 336), (600, 400))],
)
def test_cropped_photos_are_still_refused(tmp_path, posed, present):
    write_posed_at(tmp_path, posed, square_pixels=True)
    resize_photos(tmp_path, present)
    with pytest.raises(FsnerfError, match="cropped or turned"):
        load(tmp_path)


_Y, _X = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
BLANKS = {
    "corners": np.hypot(_X, _Y) > 1.15,
    "bowed sides": (abs(_X) > 0.85 + 0.15 * _Y**2) | (abs(_Y) > 0.85 + 0.15 * _X**2),
    "bars": abs(_Y) > 0.8,
    "an erased passer-by": (abs(_X - 0.4) < 0.2) & (abs(_Y) < 0.7),
}
OUTLINES = {"cut-out": np.hypot(_X, _Y) > 0.6, "sky": _Y < -0.5}


def make_transparent(root, blank):
    for path in (root / "images").iterdir():
        Image.fromarray(np.dstack([np.array(Image.open(path)), ~blank * np.uint8(255)])).save(path)


@pytest.mark.parametrize("blank", BLANKS)
def test_transparency_that_outlines_nothing_is_a_mask_but_not_in_format_1(tmp_path, capsys, blank):
    write_transforms(tmp_path)
    make_transparent(tmp_path, BLANKS[blank])
    loaded = load(tmp_path)
    photo = loaded.train.photo(0)
    assert photo.alpha is None and np.array_equal(photo.mask, ~BLANKS[blank])
    assert np.array_equal(photo.rgb[photo.mask], render(POSES[0])[~BLANKS[blank]])
    check_capture(loaded.train, loaded.held_out)
    assert "--transparency empty" in capsys.readouterr().out
    for other in (as_format_1(loaded.config), load(tmp_path, transparency="empty")):
        assert other.train.photo(0).mask is None and np.array_equal(other.train.photo(0).alpha == 0, BLANKS[blank])


@pytest.mark.parametrize("blank", OUTLINES)
def test_transparency_around_something_is_empty_unless_the_flag_says_otherwise(tmp_path, blank):
    write_transforms(tmp_path)
    make_transparent(tmp_path, OUTLINES[blank])
    assert np.array_equal(load(tmp_path).train.photo(0).alpha == 0, OUTLINES[blank])
    assert np.array_equal(load(tmp_path, transparency="unknown").train.photo(0).mask, ~OUTLINES[blank])


def blacken(root, blanks):
    for name, blank in zip(NAMES, blanks):
        pixels = np.array(Image.open(root / "images" / name)) * ~blank[..., None]
        Image.fromarray(pixels).save(root / "images" / name)


@pytest.mark.parametrize("blank", ["corners", "bowed sides", "bars"])
def test_a_black_rim_is_a_mask_too_but_not_in_format_1(tmp_path, blank):
    write_transforms(tmp_path)
    blacken(tmp_path, [BLANKS[blank]] * 4)
    loaded = load(tmp_path)
    photo = loaded.train.photo(0)
    assert not photo.mask[BLANKS[blank]].any() and photo.mask[8:-8, 8:-8].all()
    assert as_format_1(loaded.config).train.photo(0).mask is None


@pytest.mark.parametrize(
    "blanks",
    [[OUTLINES["cut-out"]] * 4, [_Y < -0.93] * 4, [BLANKS["bars"], abs(_X) > 0.8] * 2],
    ids=["backdrop", "night sky", "moving"],
)
def test_what_is_black_in_the_scene_stays(tmp_path, blanks):
    write_transforms(tmp_path)
    blacken(tmp_path, blanks)
    photo = load(tmp_path).train.photo(0)
    assert photo.mask is None and mean_error(photo, render(POSES[0]) * ~blanks[0][..., None]) == 0


def test_stored_choices_read_the_points_only_when_they_are_asked_for(tmp_path):
    model = write_colmap(tmp_path)
    first = load(tmp_path)
    assert_has_the_points(first)
    points = load_config(first.config).train.starting_points()["points3D_xyz"]
    assert points.equal(first.outputs.metadata["points3D_xyz"])
    (model / "points3D.bin").write_bytes(b"junk")
    assert_is_clean(load_config(first.config))
    assert json.loads(json.dumps(first.config.choices)) == first.config.choices
