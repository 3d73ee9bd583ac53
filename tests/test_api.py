import json
import re
import shutil
from pathlib import Path

import nerfstudio.configs.base_config  # noqa: F401 (nerfstudio's writer fails if it is imported first)
import numpy as np
import pytest
import torch
from nerfstudio.utils import writer
from PIL import Image

from fsnerf_plugin import api
from fsnerf_plugin.cli.demo_scene import demo_photo, demo_poses
from fsnerf_plugin.export import shown_files
from fsnerf_plugin.training.budgets import Budget
from tests.runs import ns_eval


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_examples_in_the_docs_run_and_only_they_print(tmp_path, monkeypatch, capfd):
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Budget, "steps", lambda *_: 4)
    monkeypatch.setattr(shown_files, "FRAMES_PER_SECOND", 1)
    Path("photos").mkdir()
    for index, pose in enumerate(demo_poses(7)[1:4]):
        Image.fromarray(demo_photo(pose, 256, 192)).save(f"photos/{index}.png")
    printed = []
    names = {"print": lambda *values: printed.append(" ".join(map(str, values)))}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert capfd.readouterr() == ("", "")
    assert printed[1] == "placed 3 photos, and left out []" and "already holds a run" in printed[-1]
    assert json.loads(printed[-2])["cc_psnr"] > 10 and "training fsnerf-splat: 4 of 4" in printed
    assert names["depth"].shape[:2] == np.array(Image.open("higher.png")).shape[:2]
    assert Path("statue/index.html").exists() and "<title>The statue" in Path("scene.html").read_text()


def test_a_second_run_leaves_the_first_and_the_process_untouched(capture, tmp_path):
    writers, random_state = writer.EVENT_WRITERS[:], torch.get_rng_state()
    first = api.train(capture, tmp_path / "first", steps=12, num_views=2)
    camera = next(iter(first.cameras.values()))
    before, picture = contents(first.folder), first.render(camera)
    second = api.train(capture, tmp_path / "second", method="fsnerf", steps=12, num_views=3)
    assert contents(first.folder) == before and np.array_equal(first.render(camera), picture)
    assert (len(first.cameras), len(second.cameras)) == (2, 3)
    assert writers == writer.EVENT_WRITERS and torch.equal(torch.get_rng_state(), random_state)


def test_scores_are_those_of_ns_eval(trained, method, tmp_path):
    scores, expected = api.open_run(trained(method)).score(), ns_eval(trained(method), tmp_path)
    assert scores.held_out and [photo.name for photo in scores.photos] == ["000.png", "008.png"]
    assert (scores.psnr, scores.ssim) == pytest.approx((expected["psnr"], expected["ssim"]), abs=1e-4)


def test_changing_a_camera_does_not_change_the_run(trained):
    run = api.open_run(trained("fsnerf-splat"))
    for cameras in (lambda: run.cameras, lambda: run.held_out_cameras):
        before = [(camera.camera_to_worlds.tolist(), float(camera.fx)) for camera in cameras().values()]
        for camera in cameras().values():
            camera.camera_to_worlds += 1
            camera.fx *= 2
        assert [(camera.camera_to_worlds.tolist(), float(camera.fx)) for camera in cameras().values()] == before


def test_errors_do_not_end_a_notebook(trained, capture, tmp_path):
    run = api.open_run(trained("fsnerf-splat"))
    (tmp_path / "config.yml").write_text("another: program")
    for call, message in [
        (lambda: api.prepare(tmp_path / "nowhere", tmp_path / "out"), "nowhere"),
        (lambda: api.train(tmp_path / "nowhere", tmp_path / "out"), "nowhere does not exist"),
        (lambda: api.train(capture, tmp_path / "out", quality="good"), "Give one of draft, standard, best"),
        (lambda: api.train(capture, tmp_path), r"config\.yml cannot be read"),
        (lambda: api.train(capture, tmp_path / ("a" * 300)), "too long"),
        (lambda: api.open_run(tmp_path / "nowhere"), "there is no"),
        (lambda: run.render(next(iter(run.cameras.values())), "colour"), "Give one of rgb, depth"),
        (lambda: run.export(tmp_path / "scene.txt"), "chooses the format"),
    ]:
        with pytest.raises(api.ApiError, match=message) as raised:
            call()
        assert not isinstance(raised.value, SystemExit)
    assert (tmp_path / "config.yml").read_text() == "another: program"


def test_resume_never_hands_back_another_run_than_was_asked_for(capture, tmp_path):
    out, other = tmp_path / "run", shutil.copytree(capture, tmp_path / "other")
    transforms = json.loads((other / "transforms.json").read_text())
    for frame in transforms["frames"]:
        frame["transform_matrix"][0][3] += 1
    (other / "transforms.json").write_text(json.dumps(transforms))
    api.train(capture, out, steps=2, num_views=2, name="Fruit")
    for data, flags, message in [
        (other, {}, "was trained on other poses"),
        (capture, {"method": "fsnerf"}, "has method='fsnerf-splat'"),
        (capture, {"quality": "best"}, "has quality='standard'"),
        (capture, {"num_views": 3}, "has num_views=2"),
        (capture, {"steps": 0}, "steps is 0"),
    ]:
        with pytest.raises(api.ApiError, match=message):
            api.train(data, out, resume=True, **flags)
    assert len(api.train(capture, out, resume=True).cameras) == 2


def test_a_resumed_run_keeps_its_name(capture, tmp_path):
    api.train(capture, tmp_path / "run", steps=2, num_views=2, name="Fruit")
    page = api.train(capture, tmp_path / "run", steps=3, resume=True).export(tmp_path / "a.html").file
    assert "<title>Fruit</title>" in page.read_text()


@pytest.mark.parametrize("steps", [None, 3], ids=["finished", "to be extended"])
def test_resume_refuses_another_quality_also_if_that_is_the_default(capture, tmp_path, steps):
    api.train(capture, tmp_path, quality="draft", steps=2, train_on_all=True)
    for arguments in ({"quality": "standard"}, {"train_on_all": False}):
        with pytest.raises(api.ApiError, match=r"quality|train_on_all|other photos"):
            api.train(capture, tmp_path, resume=True, steps=steps, **arguments)
    with pytest.raises(api.ApiError, match="has max_num_iterations=2"):
        api.train(capture, tmp_path, resume=True, steps=1)


def test_values_that_plainly_mean_the_right_thing_are_taken_and_others_refused_at_once(trained, tmp_path):
    run = api.open_run(trained("fsnerf-splat"))
    camera = next(iter(run.cameras.values()))
    assert "<title>2024</title>" in run.export(tmp_path / "a.html", title=2024).file.read_text()
    assert run.export(tmp_path / "a.stl", faces=1e3, box=np.array([0, 0, 0, 4, 4, 4])).counts["faces"] <= 1000
    assert np.array_equal(run.render(camera, "rgba")[..., 3:], run.render(camera, "accumulation").clip(0, 1))
    for call, message in [
        (lambda: run.export(tmp_path / "b.stl", faces=999.5), "faces is 999.5"),
        (lambda: run.export(tmp_path / "b.mp4", seconds="long"), "seconds is 'long'"),
        (lambda: run.export(tmp_path / "b.spz", box=3), "box is 3"),
        (lambda: run.export(None), "file is None. Give a path"),
        (lambda: run.render("photo.jpg"), "takes one camera"),
        (lambda: api.train("a\0", tmp_path), "Give a path"),
        (lambda: api.train(tmp_path, tmp_path, flags="--quality best"), "flags is"),
        (lambda: api.make(tmp_path, tmp_path / "out", on_event=3), "on_event is 3"),
    ]:
        with pytest.raises(api.ApiError, match=message):
            call()


def test_train_takes_any_flag_of_ns_train_and_reports_events(capture, tmp_path, capfd):
    events, flags = [], ["--pipeline.model.max-gaussians", 900, "fsnerf-data", "--downscale-factor", "2"]
    run = api.train(capture, tmp_path / "run", steps=3, num_views=3, flags=flags, on_event=events.append)
    assert [int(camera.width) for camera in run.cameras.values()] == [32] * 3
    assert 0 < run.export(tmp_path / "a.spz").counts["gaussians"] <= 900
    steps = [event for event in events if isinstance(event, api.ProgressEvent) and event.task.startswith("training")]
    assert [(event.done, event.ended) for event in steps] == [(0, False), (1, False), (2, False), (3, False), (3, True)]
    assert steps[-1].fraction == 1 and api.NoteEvent in map(type, events)
    for flags, message in [(["--no-such-flag"], "no-such-flag"), (["--output-dir", "x"], "--output-dir is set by")]:
        for call in (api.train, api.make):
            with pytest.raises(api.ApiError, match=message):
                call(capture, tmp_path / "other", flags=flags)
    assert capfd.readouterr() == ("", "") and not (tmp_path / "other").exists()


def test_results_turn_into_json_whole_and_make_keeps_its_own(capture, tmp_path, monkeypatch):
    monkeypatch.setattr(shown_files, "FRAMES_PER_SECOND", 1)
    run = api.make(capture, tmp_path, quality="draft", steps=2, flags=["fsnerf-data", "--num-views", "3"])
    scores, made = json.loads(run.score().to_json()), json.loads(run.made.to_json())
    assert scores["cc_psnr"] == pytest.approx(ns_eval(run.folder, tmp_path)["cc_psnr"], abs=0.01)
    assert scores["psnr"] == pytest.approx(np.mean([photo["psnr"] for photo in scores["photos"]]))
    assert len(made["placed"]) == 3 and made["seconds"].keys() == {"capture", "run", "files"}
    assert made.items() <= json.loads((tmp_path / "make.json").read_text()).items()
    exported = json.loads(run.export(tmp_path / "a.mp4", seconds=2).to_json())
    assert exported["counts"] == {"frames": 2, "width": 128, "height": 96}
    assert exported["bytes"] == Path(exported["file"]).stat().st_size


def test_a_keyword_of_our_dataparser_is_not_dropped_for_another(capture, tmp_path):
    with pytest.raises(api.ApiError, match="num_views is for fsnerf-data"):
        api.train(capture, tmp_path / "run", steps=1, num_views=3, flags=["nerfstudio-data"])
