"""`fsnerf prepare`: what it writes and says, and how it fails."""

import json
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.layouts.detect import read_capture
from fsnerf_plugin.cli.demo_scene import demo_photo
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.errors import FsnerfError
from tests.cli.prepare.helpers import HEIGHT, POSES, WIDTH, assert_true_poses, contents, exif_of, frames, prepare
from tests.prepare.floor import blotches


def test_the_command_finds_the_true_poses_quietly_and_ends_with_the_next_line(photos, out):
    originals = contents(photos)
    command = [sys.executable, "-m", "fsnerf_plugin.cli.main", "prepare", photos, out]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.endswith(f"ns-train fsnerf-splat --data '{out}'\n")
    assert done.stderr == ""
    assert contents(photos) == originals
    assert sorted(path.name for path in out.iterdir()) == ["cameras.png", "images", "points.ply", "transforms.json"]
    assert len(frames(out)) == 3
    assert_true_poses(out)

    capture = read_capture(out, prefer_llff=False)
    points, view = capture.read_points(), capture.views[1]
    x, y, z = ((points.xyz - view.pose[:, 3]) @ view.pose[:, :3]).T
    columns, rows = WIDTH / 2 - view.calibration.fx * x / z, HEIGHT / 2 + view.calibration.fy * y / z
    seen = np.asarray(Image.open(view.path))[rows.astype(int) % HEIGHT, columns.astype(int) % WIDTH]
    assert len(seen) > 100 and np.median(np.abs(seen.astype(int) - points.rgb)) < 6


def test_a_second_camera_is_placed_and_each_useless_photo_is_named_with_advice(photos, out, pictures, capsys):
    pictures[3].resize((320, 240), Image.Resampling.BICUBIC).save(photos / "3.png")
    Image.new("RGB", (WIDTH, HEIGHT), "grey").save(photos / "wall.png")
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    Image.fromarray(noise).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(photos / "elsewhere.png")
    (photos / "cut.jpg").write_bytes(b"\xff\xd8")
    prepare(photos, out)
    said = capsys.readouterr().out
    assert "wall.png was not placed. It has almost no detail" in said
    assert "elsewhere.png was not placed. It shares nothing" in said
    assert "cut.jpg is damaged" in said and "placed 4 of 7" in said
    assert sorted(path.name for path in (out / "images").iterdir()) == ["0.png", "1.png", "2.png", "3.png"]
    assert frames(out)[3]["fl_x"] / frames(out)[0]["fl_x"] == pytest.approx(320 / WIDTH, rel=0.05)


def test_turning_on_the_spot_writes_nothing_and_says_to_step_sideways(tmp_path, out, capsys):
    for degrees in (0, 6, 12):
        pose = POSES[1].copy()
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("y", degrees, degrees=True).as_matrix()
        Image.fromarray(demo_photo(pose, WIDTH, HEIGHT)).save(tmp_path / f"{degrees}.png")
    with pytest.raises(FsnerfError, match="no two photos"):
        prepare(tmp_path, out)
    assert "Step sideways" in capsys.readouterr().out
    assert not out.exists()


def test_an_earlier_capture_is_replaced_only_on_request_and_only_whole(photos, out, monkeypatch):
    (out / "images").mkdir(parents=True)
    for name in ("images/old.png", "images/0.png", "notes.txt"):
        (out / name).write_text("old")
    (out / "images/painted.png").write_text("the user's own mask")
    frame = {"file_path": "images/old.png", "mask_path": "images/painted.png", "transform_matrix": np.eye(4).tolist()}
    (out / "transforms.json").write_text(json.dumps({"fl_x": 100, "frames": [frame]}))
    before = contents(out)
    with pytest.raises(FsnerfError, match="--overwrite"):
        prepare(photos, out)

    def rename(source, target, real=Path.rename):
        if source.name == "transforms.json" and source.parent != out:
            raise OSError("No space left on device")
        return real(source, target)

    with monkeypatch.context() as patch, pytest.raises(FsnerfError, match="No space left"):
        patch.setattr(Path, "rename", rename)
        prepare(photos, out, "--overwrite")
    assert contents(out) == before

    prepare(photos, out, "--overwrite")
    assert len(frames(out)) == 3 and not (out / "images/old.png").exists()
    assert (out / "notes.txt").read_text() == (out / "images/0.png").read_text() == "old"
    assert (out / "images/painted.png").exists()


def test_an_interrupt_while_writing_leaves_no_folder(photos, out, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "move", interrupt)
    with pytest.raises(SystemExit, match="130"):
        prepare(photos, out)
    assert not out.exists()


@pytest.mark.parametrize("through_links", [False, True])
def test_not_even_overwrite_replaces_the_originals(photos, out, through_links):
    shutil.copytree(photos, out / "images")
    for path in photos.iterdir():
        path.unlink()
        path.symlink_to(out / "images" / path.name)
    with pytest.raises(FsnerfError, match="would replace the originals"):
        prepare(photos if through_links else out / "images", out, "--overwrite")


def test_bad_paths_are_named(photos, out, tmp_path):
    with pytest.raises(FsnerfError, match="absent is not a folder"):
        prepare(tmp_path / "absent", out)
    (tmp_path / "empty").mkdir()
    with pytest.raises(FsnerfError, match="empty holds 0 readable"):
        prepare(tmp_path / "empty", out)
    with pytest.raises(FsnerfError, match="--num-frames is for a video"):
        prepare(photos, out, "--num-frames", 5)
    with pytest.raises(FsnerfError, match=r"0\.png is not a folder that you can write to"):
        prepare(photos, photos / "0.png" / "scene")


def test_without_the_extra_it_says_what_to_install(photos, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(FsnerfError, match="pip install pycolmap"):
        prepare(photos, out)
    for name, value in (("system", "Darwin"), ("machine", "arm64"), ("release", "22.6.0")):
        monkeypatch.setattr(platform, name, lambda value=value: value)
    with pytest.raises(FsnerfError, match=r"pycolmap has wheels only for.*give fsnerf that capture"):
        prepare(photos, out)


def test_when_most_photos_cannot_be_placed_one_cause_is_given_and_make_stops(photos, out, capsys):
    for index in range(8):
        Image.fromarray(blotches(index, WIDTH, HEIGHT)).save(photos / f"other-{index}.png")
    with pytest.raises(FsnerfError, match=r"8 of the 11 photos .* could not be placed.*overlap too little"):
        main(["make", str(photos), str(out)])
    assert "done" not in capsys.readouterr().out and not (out / "capture").exists()
    prepare(photos, out / "capture")
    assert capsys.readouterr().out.count("warning") == 1 and len(frames(out / "capture")) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_with_one_line_and_leaves_nothing(photos, out, tmp_path, monkeypatch, capfd, request, number):
    # A shell starts its background jobs deaf to Ctrl-C.
    before = signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(number, before or signal.SIG_DFL))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr("fsnerf_plugin.prepare.graph.find_features", lambda *_: signal.raise_signal(number))
    with pytest.raises(SystemExit):
        prepare(photos, out)
    said = capfd.readouterr()
    assert said.out.endswith("fsnerf: interrupted\n") and said.err == ""
    assert not out.exists() and not any(scratch.iterdir())


def test_two_photos_that_leave_the_focal_length_open_are_placed_only_with_exif(tmp_path, out, pictures, capsys):
    """Two cameras that look at one point from one distance fit any focal length."""
    for index, picture in enumerate(pictures[:2]):
        picture.save(tmp_path / f"{index}.jpg", quality=95)
    with pytest.raises(FsnerfError, match="no two photos"):
        prepare(tmp_path, out)
    assert "leave its focal length open" in capsys.readouterr().out
    for index, picture in enumerate(pictures[:2]):
        picture.save(tmp_path / f"{index}.jpg", exif=exif_of(39), quality=95)
    prepare(tmp_path, out)
    assert_true_poses(out)
