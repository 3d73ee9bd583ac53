"""No command loses a file, uses another scene's photos, or puts anything private into a file for sending."""

import base64
import errno
import hashlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from fsnerf_plugin import api
from fsnerf_plugin.cli.demo_scene import demo_photo, demo_poses
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export import shown_files
from fsnerf_plugin.workspace import Workspace
from tests.runs import checkpoints_of, ns_eval, ns_train, open_run

STORED = Path(__file__).parents[1] / "training" / "stored"


def fsnerf(*words):
    main([str(word) for word in words])


def make(source, out, *flags):
    fsnerf("make", source, out, "--quality", "draft", "--steps", "2", *flags)


@pytest.fixture(autouse=True)
def short_videos(monkeypatch):
    monkeypatch.setattr(shown_files, "FRAMES_PER_SECOND", 1)


@pytest.fixture
def scene(capture, tmp_path):
    return shutil.copytree(capture, tmp_path / "a")


@pytest.fixture
def negative(capture, tmp_path):
    """The same names and poses, and other pictures."""
    folder = shutil.copytree(capture, tmp_path / "b")
    for path in (folder / "images").iterdir():
        ImageOps.invert(Image.open(path)).save(path)
    return folder


def train(capture, out):
    return api.train(capture, out, steps=2, num_views=4)


def test_a_moved_run_takes_the_capture_that_moved_with_it(scene, negative, tmp_path):
    (tmp_path / "x").mkdir()
    before = train(scene.rename(tmp_path / "x" / "capture"), tmp_path / "x" / "run").score()
    old = (tmp_path / "x").rename(tmp_path / "old")
    shutil.copytree(negative, tmp_path / "x" / "capture")
    assert api.open_run(old / "run").score().psnr == before.psnr
    # The viewer's Render panel writes its paths there.
    assert open_run(old / "run").datamanager.get_datapath() == old / "capture"


def test_a_run_that_moved_alone_passes_over_a_stranger_beside_it(scene, negative, tmp_path):
    before = train(scene, tmp_path / "run").score()
    shutil.copytree(negative, tmp_path / "elsewhere" / "a")
    assert api.open_run(shutil.move(tmp_path / "run", tmp_path / "elsewhere")).score().psnr == before.psnr


@pytest.mark.parametrize("swapped", ["all", "one"])
def test_photos_that_are_not_a_runs_own_are_never_used(scene, negative, tmp_path, swapped):
    run = train(scene, tmp_path / "run")
    for path in list(run.cameras)[1:2] if swapped == "one" else (scene / "images").iterdir():
        shutil.copy(negative / "images" / path.name, path)
    with pytest.raises(FsnerfError, match="is not the photo that this run was trained on"):
        fsnerf("export", run.folder, tmp_path / "a.glb")
    with pytest.raises(api.ApiError, match="is not the photo"):
        api.train(scene, run.folder, steps=3, resume=True)
    assert not (tmp_path / "a.glb").exists()


def test_nor_are_those_of_another_small_thing_before_the_same_backdrop(scene, tmp_path):
    run = train(scene, tmp_path / "run")
    for path in (scene / "images").iterdir():
        photo = Image.open(path)
        photo.paste((0, 0, 255), (28, 20, 36, 28))
        photo.save(path)
    with pytest.raises(FsnerfError, match="is not the photo that this run was trained on"):
        ns_eval(run.folder, tmp_path)


def test_a_run_is_not_scored_against_poses_that_have_changed(scene, tmp_path):
    run = train(scene, tmp_path / "run").folder
    transforms = json.loads((scene / "transforms.json").read_text())
    for frame in transforms["frames"]:
        frame["transform_matrix"][0][3] += 0.2
    (scene / "transforms.json").write_text(json.dumps(transforms))
    with pytest.raises(api.ApiError, match="was trained on other poses"):
        api.open_run(run).score()
    with pytest.raises(FsnerfError, match="was trained on other poses"):
        ns_eval(run, tmp_path)


def test_a_shape_is_found_without_the_photos_but_a_texture_is_refused(scene, tmp_path):
    run = api.train(scene, tmp_path / "run", steps=20).folder
    shutil.rmtree(scene / "images")
    exported = api.open_run(run).export(tmp_path / "a.stl", faces=500)
    assert exported.counts["faces"] > 100 and "found from renders" in exported.warnings[0]
    with pytest.raises(api.ApiError, match="photos"):
        api.open_run(run).export(tmp_path / "a.glb")


def test_a_scene_is_never_named_after_the_home_folder(scene, tmp_path, monkeypatch):
    home = tmp_path / "alice"
    home.mkdir()
    monkeypatch.setattr(Path, "home", lambda: home)
    run = ns_train("fsnerf-splat", scene.rename(home / "capture"), tmp_path / "outputs", "--max-num-iterations", "1")
    assert "<title>capture" in api.open_run(run).export(tmp_path / "a.html").file.read_text()


def test_files_are_written_on_a_disk_without_locks(trained, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    run = api.open_run(trained("fsnerf-splat"))
    monkeypatch.setattr("fcntl.flock", refuse)
    assert run.export(tmp_path / "a.spz").bytes > 1000 and os.listdir(tmp_path) == ["a.spz"]


def test_photos_that_were_saved_again_are_still_its_own(scene, tmp_path):
    run = train(scene, tmp_path / "run")
    for path in (scene / "images").iterdir():
        Image.open(path).copy().save(path, "JPEG", quality=70)
    assert ns_eval(run.folder, tmp_path)["psnr"] > 10


def test_a_run_without_thumbnails_goes_by_its_poses(tmp_path):
    folder = shutil.copytree(STORED / "format-2", tmp_path / "stored")
    transforms = json.loads((folder / "capture" / "transforms.json").read_text())
    transforms["frames"][1]["transform_matrix"][0][3] += 0.5
    (folder / "capture" / "transforms.json").write_text(json.dumps(transforms))
    with pytest.raises(FsnerfError, match="was trained on other poses"):
        fsnerf("export", folder / "runs" / "fsnerf-splat" / "stored", tmp_path / "a.glb")


def test_a_scene_whose_capture_was_moved_and_given_again_finds_it(scene, tmp_path):
    make(scene, tmp_path / "out")
    make(scene.rename(tmp_path / "moved"), tmp_path / "out")
    fsnerf("export", tmp_path / "out" / "run", tmp_path / "a.spz")
    assert all(photo.exists() for photo in api.open_run(tmp_path / "out" / "run").cameras)


@pytest.mark.parametrize("name", ["a.ply", "a.spz", "a.html", "a.mp4"])
def test_an_export_that_was_edited_is_replaced_only_on_request(trained, tmp_path, name):
    run, file = trained("fsnerf-splat"), tmp_path / name
    fsnerf("export", run, file)
    exported = file.read_bytes()
    for edited in (exported + b"\n", exported[:-9] + bytes([exported[-9] ^ 1]) + exported[-8:]):
        file.write_bytes(edited)
        with pytest.raises(FsnerfError, match=r"has been changed since.*--overwrite"):
            fsnerf("export", run, file)
        assert file.read_bytes() == edited
    fsnerf("export", run, file, "--overwrite")
    assert file.read_bytes() == exported


def test_make_keeps_an_edited_page_also_in_a_copy_of_its_folder(scene, tmp_path):
    make(scene, tmp_path / "out")
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", symlinks=True, copy_function=shutil.copy)
    edited = (copy / "index.html").read_text().replace("</body>", "<p>Mine</p></body>")
    (copy / "index.html").write_text(edited)
    make(scene, copy)
    with pytest.raises(FsnerfError, match=r"index\.html .* changed since\. Move it away"):
        make(scene, copy, "--title", "Another")
    assert (copy / "index.html").read_text() == edited


def one_digest(paths):
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@pytest.mark.parametrize("added", [[], ["walk.mp4"], ["c.jpg"]])
def test_a_format_2_folder_knows_its_photos_whether_a_clip_lay_beside_them_or_one_is_added(tmp_path, added):
    photos, out = tmp_path / "photos", tmp_path / "out"
    names = [f"photos/{name}" for name in ("a.jpg", "b.jpg", *added)]
    for name in (*names, "out/capture/transforms.json", "out/capture/images/a.jpg", "out/capture/images/b.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    record = {"input": one_digest([photos / "a.jpg", photos / "b.jpg"]), "flags": {}, "warnings": {}, "files": {}}
    (out / "make.json").write_text(json.dumps(record))
    with Workspace.claimed(out, photos, {"num_frames": None}, {}, {}) as workspace, workspace.building() as site:
        assert (site is not workspace) == (added == ["c.jpg"])


def test_a_folder_that_make_wrote_in_format_2_is_carried_on_and_loses_no_file(tmp_path):
    folder = shutil.copytree(STORED / "format-2", tmp_path / "stored")
    out, look = tmp_path / "out", {"title": "Fruit", "subject": False}
    make(folder / "capture", out, "--title", "Fruit")
    shutil.rmtree(out / "run")
    shutil.copytree(folder / "runs" / "fsnerf-splat" / "stored", out / "run")
    record = json.loads((out / "make.json").read_text())
    flags = {"num_frames": None, "quality": "draft", "steps": 2, "up": None}
    written = {
        name: look | {"checkpoints": [checkpoints_of(out / "run")[0].stat().st_mtime_ns]} for name in record["files"]
    }
    given = [folder / "capture" / "transforms.json", *sorted((folder / "capture" / "images").iterdir())]
    (out / "make.json").write_text(
        json.dumps({"input": one_digest(given), "flags": flags, "warnings": {}, "files": written})
    )
    for name in written:
        (out / name).write_text("made by fsnerf export, and then edited")
    make(folder / "capture", out, "--title", "Fruit")
    assert (out / "index.html").read_text().endswith("edited")
    assert sorted(path.name for path in out.glob("*-earlier.*")) == ["report-earlier.html", "scene-earlier.spz"]
    make(folder / "capture", out, "--title", "Bowl")
    assert "<title>Bowl" in (out / "index.html").read_text()
    assert [path.read_text()[-6:] for path in out.glob("*-earlier.*")] == ["edited"] * 4


def test_a_photo_put_into_the_capture_after_a_failed_make_is_kept(tmp_path):
    photos, mine = tmp_path / "photos", tmp_path / "out" / "capture" / "images" / "mine.jpg"
    photos.mkdir()
    with pytest.raises(FsnerfError, match="holds 0 readable"):
        make(photos, tmp_path / "out")
    for index, pose in enumerate(demo_poses(7)[1:4]):
        Image.fromarray(demo_photo(pose, 256, 192)).save(photos / f"{index}.png")
    mine.parent.mkdir(parents=True)
    mine.write_text("the only copy")
    (tmp_path / "out" / "capture" / ".unfinished-1").mkdir()
    (tmp_path / "out" / "capture" / ".unfinished-1" / "left by a crash").touch()
    with pytest.raises(FsnerfError, match=r"mine\.jpg is not from `fsnerf make`"):
        make(photos, tmp_path / "out")
    assert mine.read_text() == "the only copy"


@pytest.mark.parametrize("is_relative", [False, True])
def test_the_report_holds_no_folder_and_nothing_that_a_mask_hid(capture, tmp_path, monkeypatch, is_relative):
    monkeypatch.chdir(tmp_path)
    scene = shutil.copytree(capture, (Path() if is_relative else tmp_path) / "Dr. Jo Bloggs, Esq" / "scans" / "fruit")
    (scene / "masks").mkdir()
    for path in (scene / "images").iterdir():
        photo, mask = Image.open(path), Image.new("L", (64, 48), 255)
        photo.paste((255, 0, 255), (0, 0, 20, 20))
        mask.paste(0, (0, 0, 22, 22))
        photo.save(path), mask.save(scene / "masks" / path.name)
    shutil.copy(path, scene / "images" / "unposed.png")
    make(scene, tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    text = re.sub(r'base64,[^"]*', "", page)
    assert "transforms.json has no pose for unposed.png" in text
    assert not re.search(f"Bloggs|Esq|scans|{tmp_path.name}", text)
    photos = re.findall(r'base64,([^"]*)" alt="Photo"', page)
    corners = np.array([Image.open(io.BytesIO(base64.b64decode(photo))).getpixel((8, 8)) for photo in photos])
    assert len(corners) == 10 and np.ptp(corners, axis=1).max() < 10


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (
            "/Users/Jo Bloggs/My scans/a.jpg is 8x8, but was posed (/Users/Jo Bloggs/t.json)",
            "a.jpg is 8x8, but was posed (t.json)",
        ),
        (r"the mask C:\Users\jo.b\masks\a.png is wrong. See ../../jo/b.txt", "the mask a.png is wrong. See b.txt"),
        (
            "/home/jo/t.json has no pose for images/a.jpg; 1/3 of them",
            "t.json has no pose for images/a.jpg; 1/3 of them",
        ),
    ],
)
def test_so_are_folders_that_it_does_not_know(text, left):
    from fsnerf_plugin.export.privacy import without_folders

    assert without_folders(text, []) == left


KILLED_WHILE_DRAWING = """
import os, sys
from fsnerf_plugin import api
from fsnerf_plugin.export import shown_files
def dying(path, *_):
    path.write_text("half a video")
    os.kill(os.getpid(), int(sys.argv[3]))
shown_files.write_video = dying
api.open_run(sys.argv[1]).export(sys.argv[2])
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_export_that_is_killed_leaves_nothing_for_good(trained, tmp_path, number):
    (tmp_path / ".unfinished-mine").mkdir()
    line = [sys.executable, "-c", KILLED_WHILE_DRAWING, trained("fsnerf-splat"), tmp_path / "a.mp4", str(int(number))]
    assert subprocess.run(line).returncode in (128 + number, -number)
    if number == signal.SIGKILL:
        fsnerf("export", trained("fsnerf-splat"), tmp_path / "a.spz")
    assert set(os.listdir(tmp_path)) - {"a.spz"} == {".unfinished-mine"}
