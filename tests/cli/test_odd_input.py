"""Odd names work and stay text, and what cannot work is refused at once."""

import json
import os
import shutil

import pytest
from PIL import Image

from fsnerf_plugin import api
from fsnerf_plugin.cli.demo_scene import demo_photo, demo_poses
from fsnerf_plugin.errors import FsnerfError
from tests.cli.test_safety import fsnerf, make, short_videos  # noqa: F401
from tests.prepare.test_video import sliding
from tests.runs import ns_eval, ns_train

ODD_NAMES = ["two\nlines.png", "back\\slash \x1b[31m.png", "caf\udce9 [bold].png"]


def test_odd_names_of_photos_and_folders_go_through_make(tmp_path, capfd):
    photos, out = tmp_path / "\x1b[2Jphotos", tmp_path / "sc\udce8ne"
    photos.mkdir()
    for name, pose in zip(ODD_NAMES, demo_poses(7)[1:4]):
        Image.fromarray(demo_photo(pose, 256, 192)).save(photos / name, "PNG")
    (photos / "\x1b]0;title\x07\nfsnerf: forged.jpg").write_text("no photo")
    make(photos, out)
    said = capfd.readouterr().out
    assert sorted(photo.name for photo in api.open_run(out / "run").cameras) == sorted(ODD_NAMES)
    assert (out / "turntable.mp4").stat().st_size and "skipping" not in said
    assert "\x1b" not in said and "\nfsnerf: forged" not in said and r"\x1b]0;title\x07\nfsnerf: forged.jpg" in said
    with pytest.raises(FsnerfError) as raised:
        make(tmp_path / "\x1b[2Jabsent", out)
    assert "\x1b" not in raised.value.code


def test_so_does_ns_train_into_a_folder_that_is_not_utf_8(capture, tmp_path):
    run = ns_train("fsnerf-splat", capture, tmp_path / "sc\udce8ne", "--max-num-iterations", "2")
    assert any(run.glob("events.*")) and ns_eval(run, tmp_path)["psnr"] > 10


@pytest.mark.parametrize(
    ("data", "name"), [("statue/capture", "statue"), ("a/statue/capture/transforms.json", "statue"), ("bust", "bust")]
)
def test_a_run_is_filed_under_its_scenes_name(capture, tmp_path, data, name):
    shutil.copytree(capture, tmp_path / data.removesuffix("/transforms.json"))
    run = ns_train("fsnerf-splat", tmp_path / data, tmp_path / "outputs", "--max-num-iterations", "1")
    assert run == tmp_path / "outputs" / name / "fsnerf-splat" / "now"


def test_a_video_that_is_too_long_or_a_pipe_is_refused_before_it_is_read(tmp_path, monkeypatch):
    video = sliding(tmp_path / "walk.mp4", range(20))
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.setattr("fsnerf_plugin.prepare.video.MAX_MINUTES", 0.01)
    monkeypatch.setattr("hashlib.sha256", lambda *_: pytest.fail("the input is being read"))
    for source, message in ((video, "over the limit"), (tmp_path / "pipe", "is not a folder or a file")):
        with pytest.raises(FsnerfError, match=message):
            make(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_so_are_more_steps_than_any_run_could_take(capture, tmp_path, monkeypatch):
    monkeypatch.setattr("fsnerf_plugin.capture.checks.check_capture", lambda *_: pytest.fail("the run has started"))
    with pytest.raises(FsnerfError, match=r"--steps is 1000000000\. Give 1 to"):
        fsnerf("make", capture, tmp_path / "out", "--steps", 10**9)
    with pytest.raises(FsnerfError, match=r"--max-num-iterations is 1000000000\. Give 1 to"):
        ns_train("fsnerf", capture, tmp_path, "--max-num-iterations", 10**9)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("text", ["# Number of points: 20000000\n", "1 0 0 0 9 9 9 0\r\n" * 30])
def test_so_are_too_many_points_before_their_file_is_decoded(tmp_path, monkeypatch, text, encoding):
    from fsnerf_plugin.capture.layouts import colmap_text

    (tmp_path / "points3D.txt").write_bytes(text.encode(encoding))
    monkeypatch.setattr("fsnerf_plugin.capture.limits.MAX_POINTS", 10)
    monkeypatch.setattr("fsnerf_plugin.capture.layouts.text.from_bytes", lambda *_, **__: pytest.fail("it is decoded"))
    with pytest.raises(FsnerfError, match="the limit is 10"):
        colmap_text.read_points(tmp_path / "points3D.txt")


def test_a_file_of_splats_is_not_taken_for_a_run(trained, tmp_path):
    fsnerf("export", trained("fsnerf-splat"), tmp_path / "scene.ply")
    with pytest.raises(FsnerfError, match=r"scene\.ply is not a run.*Give a run's folder"):
        fsnerf("export", tmp_path / "scene.ply", tmp_path / "a.html")


def test_a_pasted_windows_path_and_a_name_with_a_newline_are_told_apart(capture, tmp_path):
    from fsnerf_plugin.capture.layouts.detect import read_capture

    data = shutil.copytree(capture, tmp_path / "capture")
    transforms = json.loads((data / "transforms.json").read_text())
    for frame, name, listed in zip(
        transforms["frames"], ("a\nb.png", "new.png"), ("images/a\nb.png", "images\new.png")
    ):
        (data / frame["file_path"]).rename(data / "images" / name)
        frame["file_path"] = listed
    (data / "transforms.json").write_text(json.dumps(transforms))
    assert {"images/a\nb.png", "images/new.png"} <= {view.name for view in read_capture(data).views}
