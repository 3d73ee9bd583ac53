"""The panel, worked through the viewer's socket. test_in_browser.py works it through its page."""

import re
import shutil
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from PIL import Image

from benchmarks.commands import free_port
from benchmarks.viewer_client import ViewerClient
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ns.panel.serving import serving
from fsnerf_plugin.runs.opening import OpenedRun
from tests.commands.test_viewer import eventually, viewer_of

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


class User(ViewerClient):
    """Looks through the camera of a photo."""

    def __init__(self, viewer, camera):
        super().__init__(viewer.viser_server.get_port())
        # The viewer answers the first view with its own opening one.
        for side in (32, 64):
            self.look_from(camera.camera_to_worlds[0].numpy(), 2 * np.arctan(24 / float(camera.fy)))
            self.set("Max res", side)
            eventually(lambda side=side: self.next_frame().shape[1] == side)

    def reads(self, pattern):
        def found():
            return re.search(pattern, " ".join(self.texts.values()))

        try:
            eventually(found)
        except AssertionError:
            pytest.fail(f"the panel says {self.texts}")
        return found()

    def press(self, label, answer):
        self.texts.clear()
        self.set(label, True)
        return self.reads(answer)

    def click(self, *pixels, answer):
        self.texts.clear()
        self.point(*[((x + 0.5) / 64, (y + 0.5) / 48) for x, y in pixels])
        return self.reads(answer)


@contextmanager
def viewing(run):
    with serving(OpenedRun(run.folder), free_port()) as viewer, closing(User(viewer, camera_of(run))) as user:
        yield viewer, user


def camera_of(run):
    return list(run.cameras.values())[1]


def test_each_tool_does_what_the_api_does_and_the_picture_follows(own, method, truth):
    run = own(method)
    camera, pixels = camera_of(run), [(12, 42), (50, 42), (31, 20)]
    points = [run.point_at(camera, *pixel) for pixel in pixels]
    with viewing(run) as (_, user):
        user.press("Set the scale", "a scale needs two points")
        user.press("Measure between two points", "first point")
        user.click(pixels[0], answer="second point")
        user.click(pixels[1], answer="no scale yet")
        user.set("Millimetres", 750)
        user.press("Set the scale", "scale is set")
        user.press("Measure between two points", "first point")
        user.click(pixels[0], answer="second point")
        user.press("Put the tool down", "can be turned")
        user.press("Measure between two points", "second point")
        length = float(user.click(pixels[2], answer=r"are (\S+) mm apart")[1])
        assert run.distance(*points[:2]) == pytest.approx(750, rel=0.005)
        assert run.distance(*points[::2]) == pytest.approx(length, rel=0.005)

        user.press("Level the floor", "Click a wide")
        user.click(pixels[0], answer="Levelled")
        assert run._opened.edits().up[2] > 0.98

        def is_empty_in_the_middle():
            return user.next_frame()[20:28, 28:36].mean() < 0.5

        user.set("Output type", "accumulation")
        user.set("Colormap", "gray")
        user.set("Normalize", False)
        user.press("Erase a rectangle", "Drag")
        user.click((20, 12), (44, 36), answer="Erased")
        eventually(is_empty_in_the_middle)
        user.set("Format", "Picture of this view (.png)")
        user.set("Behind it", "transparent")
        if method == "fsnerf-splat":
            opacity = np.array(Image.open(user.press("Save the file", r"Wrote (\S+):")[1]).resize((64, 48)))[..., 3]
            assert opacity[16:32, 24:40].max() < 50 and opacity[:, :10].mean() > 200
        user.press("Undo the last edit", "erasure is undone")
        eventually(lambda: not is_empty_in_the_middle())

        user.press("Keep one object", "Click the object")
        user.click(truth.pixel(camera, truth.BALL), answer="Only that object")
        assert np.linalg.norm(truth.in_capture(np.array(run._opened.edits().kept)) - truth.BALL) < 1.4 * truth.RADIUS


def test_a_viewer_that_others_can_reach_writes_nothing(run, monkeypatch):
    """It only seems so: the server stays on loopback."""
    run.crop([0, 0, 0, 9, 9, 9])
    before = sorted(run.folder.rglob("*")), (run.folder / "edits.json").read_bytes()
    with viewing(run) as (viewer, user):
        for name, value in (("_share_tunnel", object()), ("get_host", lambda: "0.0.0.0")):
            user.press("Erase a rectangle", "Drag")
            with monkeypatch.context() as patch:
                patch.setattr(viewer.viser_server, name, value)
                user.click((20, 12), (44, 36), answer="others can reach")
                for label in ("Undo the last edit", "Save the file", "Lift the crop", "Keep one object"):
                    user.press(label, "others can reach")
    assert (sorted(run.folder.rglob("*")), (run.folder / "edits.json").read_bytes()) == before


def test_exports_replace_nothing_follow_no_link_and_can_be_stopped(run, tmp_path, monkeypatch):
    exports, elsewhere = run.folder / "exports", tmp_path / "elsewhere"
    elsewhere.mkdir()
    exports.symlink_to(elsewhere)
    with viewing(run) as (_, user):
        user.set("Format", "Splats (.ply)")
        user.press("Save the file", "leads out of the run's folder")
        exports.unlink()
        user.press("Save the file", r"scene\.ply")
        user.press("Save the file", r"scene-2\.ply")

        def endless(path, pictures, *_):
            next(pictures)
            eventually(lambda: stopped.is_set())
            list(pictures)

        stopped = threading.Event()
        monkeypatch.setattr("fsnerf_plugin.export.shown_files.write_video", endless)
        user.set("Format", "Video (.mp4)")
        user.press("Save the file", "Drawing the video")
        user.press("Stop", "Stopping")
        stopped.set()
        user.reads("Stopped")
    assert sorted(path.name for path in exports.iterdir()) == ["scene-2.ply", "scene.ply"]
    assert not list(elsewhere.iterdir())


def test_ns_viewer_has_the_panel_and_leaves_a_damaged_file_alone(run):
    (run.folder / "edits.json").write_text("{oops")
    viewer = viewer_of(run.folder, free_port())
    try:
        with closing(User(viewer, camera_of(run))) as user:
            user.reads(r"edits\.json is damaged")
            user.press("Lift the crop", r"edits\.json is damaged")
            assert (run.folder / "edits.json").read_text() == "{oops"
            (run.folder / "edits.json").unlink()
            user.press("Crop to a box", "Move the box")
            user.press("Keep what is in the box", "Cropped")
    finally:
        viewer.viewer_controls[0].stop_drawing()
        viewer.viser_server.stop()
    assert run._opened.edits().crop.scale == (2, 2, 2)


def test_ns_train_offers_the_panel_once_it_has_ended(start):
    trainer = start(
        "fsnerf-splat", "--max-num-iterations", 2, "--vis", "viewer", "--viewer.websocket-port", free_port()
    )
    viewer = trainer.viewer_state
    trainer._train_complete_viewer = viewer.training_complete
    with closing(User(viewer, trainer.pipeline.datamanager.train_dataset.cameras[1:2])) as user:
        assert "Save the file" not in [control["label"] for control in user.controls.values()]
        trainer.train()
        user.press("Clean up, measure and save", "Edits are stored")
        user.set("Format", "Splats (.spz)")
        user.press("Save the file", "Wrote")
    trainer.shutdown()
    assert (trainer.base_dir / "exports" / "scene.spz").exists()


def test_view_needs_no_photos_and_runs_no_code_from_the_run(stored, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = stored / "runs" / "fsnerf-splat" / "stored"
    shutil.rmtree(stored / "capture")
    with serving(OpenedRun(folder), None) as viewer:
        assert viewer.viser_server.get_host() == "127.0.0.1" and "will show no photos" in capsys.readouterr().out
    with (folder / "config.yml").open("a") as file:
        file.write("extra: !!python/object/apply:os.mkdir [made]\n")
    with pytest.raises(FsnerfError, match="which fsnerf does not build"), serving(OpenedRun(folder), None):
        pass
    assert not (tmp_path / "made").exists()
