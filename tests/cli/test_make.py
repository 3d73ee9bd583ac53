import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from benchmarks.commands import command
from fsnerf_plugin import api
from fsnerf_plugin.cli.demo_scene import demo_photo, demo_poses
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export import files, shown_files
from fsnerf_plugin.runs.config_file import read_config
from fsnerf_plugin.training.trainer import FsnerfTrainer
from fsnerf_plugin.workspace import Workspace
from tests.export.readers import read_spz
from tests.runs import checkpoints_of, differing, model_state

FILES = ["index.html", "report.html", "scene.spz", "turntable.mp4"]
FLAGS = ["--quality", "draft", "--steps", "12"]


def make(source, out, *flags):
    main(["make", str(source), str(out), *FLAGS, *flags])


def stamps(out):
    paths = [*(out / name for name in FILES), *checkpoints_of(out / "run"), out / "capture" / "transforms.json"]
    return {path.name: path.stat().st_mtime_ns for path in paths}


@pytest.fixture(autouse=True)
def short_videos(monkeypatch):
    monkeypatch.setattr(shown_files, "FRAMES_PER_SECOND", 1)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The photos, the folder that the real command made of them, and its output."""
    photos = tmp_path_factory.mktemp("make") / "my statue"
    photos.mkdir()
    for index, pose in enumerate(demo_poses(7)[1:4]):
        Image.fromarray(demo_photo(pose, 256, 192)).save(photos / f"{index}.png")
    out = photos.with_name("out")
    return photos, out, subprocess.run([command("fsnerf"), "make", photos, out, *FLAGS], capture_output=True, text=True)


def test_the_real_command_goes_from_photos_to_every_file(made):
    _, out, done = made
    assert done.returncode == 0, done.stderr
    assert all(line.startswith("fsnerf: ") for line in done.stdout.splitlines())
    assert f"Open {out / 'index.html'}" in done.stdout
    assert "<title>my statue</title>" in (out / "index.html").read_text()
    assert "Made from 3 photos" in (out / "report.html").read_text()
    assert len(read_spz((out / "scene.spz").read_bytes())[0].means) > 1000
    with av.open(str(out / "turntable.mp4")) as video:
        assert video.streams.video[0].frames == 240
    config = read_config(out / "run" / "config.yml")
    assert (config.quality, config.max_num_iterations, config.data) == ("draft", 12, out / "capture")


def test_again_it_writes_only_what_is_missing_though_everything_was_moved(made, tmp_path):
    photos, out = (shutil.copytree(folder, tmp_path / folder.name) for folder in made[:2])
    before = stamps(out)
    (out / "scene.spz").unlink()
    make(photos, out)
    assert [name for name, stamp in stamps(out).items() if stamp != before[name]] == ["scene.spz"]


def test_other_photos_or_flags_are_refused_and_change_nothing(made, tmp_path):
    photos, out = (shutil.copytree(folder, tmp_path / folder.name) for folder in made[:2])
    before = stamps(out), (out / "make.json").read_text()
    with pytest.raises(FsnerfError, match="was begun with --quality draft"):
        make(photos, out, "--quality", "best")
    Image.open(photos / "0.png").rotate(1).save(photos / "0.png")
    with pytest.raises(FsnerfError, match="made from other input"):
        make(photos, out)
    assert (stamps(out), (out / "make.json").read_text()) == before


def test_added_photos_join_the_old_world_and_the_scene_stays_whole_until_then(made, tmp_path, monkeypatch):
    def poses(capture):
        return np.array(
            [one["transform_matrix"] for one in json.loads((capture / "transforms.json").read_text())["frames"]]
        )

    def places(run):
        return np.array([camera.camera_to_worlds[0, :, 3] for camera in run.cameras.values()])

    def interrupt(*_):
        raise KeyboardInterrupt

    photos, out = (shutil.copytree(folder, tmp_path / folder.name) for folder in made[:2])
    Image.fromarray(demo_photo(demo_poses(7)[4], 256, 192)).save(photos / "3.png")
    before, page, run = stamps(out), (out / "index.html").read_bytes(), api.open_run(out / "run")
    # It is begun with other flags first, and a user leaves a file in what was begun.
    for flags in (["--up", "+x"], []):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(FsnerfTrainer, "train_iteration", interrupt)
            make(photos, out, *flags)
        (out / ".adding" / "mine.jpg").write_text("a photo")
    assert stamps(out) == before
    run.set_scale(*places(run)[[0, 2]], 500)
    run.erase(next(iter(run.cameras.values())), 100, 70, 150, 120)
    # This comes between moving the old capture away and the new one in.
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        rename = Path.rename
        patch.setattr(Path, "rename", lambda a, b: interrupt() if b == out / "capture" else rename(a, b))
        make(photos, out)
    make(photos, out)
    old, new = poses(out / "earlier-1/capture"), poses(out / "capture")
    assert len(new) == 4 and np.abs(new[:3] - old).max() < 0.02 * np.linalg.norm(old[0, :3, 3] - old[2, :3, 3])
    assert "Made from 4 photos" in (out / "report.html").read_text() and (out / "index.html").read_bytes() != page
    run = api.open_run(out / "run")
    assert len(run.cameras) == 4 and not (out / ".adding").exists()
    assert {path.parent.name for path in out.rglob("mine.jpg")} == {"unfinished-1", "earlier-1"}
    assert run.distance(*places(run)[[0, 2]]) == pytest.approx(500, rel=0.02)
    with pytest.raises(api.ApiError, match="no surface"):
        run.point_at(next(iter(run.cameras.values())), 125, 95)


def test_after_ctrl_c_it_carries_on_to_the_same_bits_and_a_new_title_needs_no_training(capture, tmp_path, monkeypatch):
    steps, train_iteration = [], FsnerfTrainer.train_iteration

    def interrupted(self, step):
        steps.append(step)
        if len(steps) == 5:
            signal.raise_signal(signal.SIGINT)
        return train_iteration(self, step)

    whole = api.train(capture, tmp_path / "whole", quality="draft", steps=12, train_on_all=True)
    monkeypatch.setattr(FsnerfTrainer, "train_iteration", interrupted)
    with pytest.raises(SystemExit, match="130"):
        make(capture, tmp_path / "out")
    assert not (tmp_path / "out" / "index.html").exists()
    make(capture, tmp_path / "out")
    make(capture, tmp_path / "out", "--title", "Fruit")
    assert steps == list(range(12))
    assert differing(model_state(whole.folder), model_state(tmp_path / "out" / "run")) == []
    assert "<title>Fruit</title>" in (tmp_path / "out" / "index.html").read_text()
    assert (tmp_path / "out" / "capture" / "transforms.json").samefile(capture / "transforms.json")


@pytest.mark.parametrize("name", ["index.html", "capture", "run", "make.json"])
def test_someone_elses_file_is_kept(capture, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FsnerfError, match=name):
        make(capture, tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_bad_requests_name_their_cure(capture, tmp_path):
    with pytest.raises(FsnerfError, match="nowhere does not exist"):
        make(tmp_path / "nowhere", tmp_path / "out")
    with pytest.raises(FsnerfError, match="--steps is 0"):
        make(capture, tmp_path / "out", "--steps", "0")
    assert os.listdir(tmp_path) == []
    with pytest.raises(FsnerfError, match="--num-frames is for a video"):
        make(capture, tmp_path, "--num-frames", "9")
    with FileLock(tmp_path / ".lock"), pytest.raises(FsnerfError, match="another `fsnerf make` is at work"):
        make(capture, tmp_path)


@pytest.mark.parametrize("inside", ["", "out"])
def test_photos_in_subfolders_are_the_input_too_and_what_is_made_among_them_is_not(tmp_path, inside):
    def claim():
        with Workspace.claimed(tmp_path / inside, tmp_path, {"num_frames": None}, {}, {}):
            pass

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    write("DCIM/100/a.jpg", "a statue")
    claim()
    for name in ("capture/transforms.json", "capture/images/a.jpg", "run/config.yml", "run/verdict.png"):
        write(os.path.join(inside, name), "made")
    claim()
    write("DCIM/100/a.jpg", "a vase")
    with pytest.raises(FsnerfError, match="made from other input"):
        claim()


@pytest.mark.parametrize("edit", [{"flags": None}, {"files": []}, {"warnings": None}, {"warnings": {"run": "text"}}])
def test_a_damaged_record_is_named(capture, tmp_path, edit):
    with Workspace.claimed(tmp_path, capture, {"num_frames": None}, {}, {}):
        record = json.loads((tmp_path / "make.json").read_text())
    (tmp_path / "make.json").write_text(json.dumps(record | edit))
    with pytest.raises(FsnerfError, match=r"make\.json is damaged"):
        make(capture, tmp_path)


def test_a_finished_scene_follows_its_moved_capture_and_keeps_the_warnings_of_its_files(capture, tmp_path, monkeypatch):
    source, out, export = shutil.copytree(capture, tmp_path / "here"), tmp_path / "out", files.export
    monkeypatch.setattr(files, "export", lambda *given: warn("too large") or export(*given))
    assert api.make(source, out, quality="draft", steps=2).warnings.count("too large") == 1
    assert "too large" in (out / "report.html").read_text()
    api.make(source.rename(tmp_path / "there"), out, quality="draft", steps=2)
    assert "<title>there</title>" in (out / "index.html").read_text()


def test_a_path_that_the_system_refuses_is_named_by_any_command(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FsnerfError, match="file/capture-160/images cannot be used"):
        main(["demo", "--output-dir", str(tmp_path / "file")])
