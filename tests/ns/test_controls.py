"""Every control of the viewer, worked as its page works them."""

import queue
import random
import shutil
import sys
import threading
import time

import numpy as np
import pytest
from nerfstudio.scripts.viewer import run_viewer

from benchmarks.commands import free_port
from benchmarks.viewer_client import ViewerClient
from fsnerf_plugin.errors import FsnerfError
from tests.commands.test_viewer import eventually
from tests.runs import ns_train

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

# nerfstudio shrinks the depth of a moving frame that has more than 128x128 pixels.
SIDE = 200
REDRAWN_BY = {"Max res", "Output type", "Composite depth", "Enable", "Enable ", "Split percentage", "Crop scale"}
# The Render panel works out every frame of its path at each change.
KEPT_SMALL = {"FPS": 5, "Transition (sec)": 1}


class Started(Exception):
    """Takes the place of ns-viewer's endless wait."""


@pytest.fixture
def ns_viewer(monkeypatch):
    """Runs the command in this process, and gives its viewer."""
    viewers = []

    def waiting(self, step):
        viewers.append(self)
        raise Started

    def start(run, *flags):
        monkeypatch.setattr(sys, "argv", ["ns-viewer", "--load-config", str(run / "config.yml"), *map(str, flags)])
        monkeypatch.setattr(run_viewer.ViewerState, "update_scene", waiting)
        with pytest.raises(Started):
            run_viewer.entrypoint()
        return viewers[-1]

    yield start
    for viewer in viewers:
        for thread in list(viewer.render_statemachines.values()):
            thread.running = False
            thread.join(30)
        viewer.viser_server.stop()


def other_value(control, rng):
    kind, value = control["type"].removeprefix("GuiAdd").removesuffix("Message"), control["value"]
    if "options" in control:
        return rng.choice([option for option in control["options"] if option != value] or [value])
    if control["label"] == "Max res":
        return rng.choice([side for side in (SIDE, SIDE + 32) if side != value])
    if kind in ("Slider", "Number"):
        low = -1 if control["min"] is None else control["min"]
        high = min(low + 100 if control["max"] is None else control["max"], KEPT_SMALL.get(control["label"], 1000))
        return type(control["step"])(rng.uniform(low, high))
    if kind in ("Vector2", "Vector3"):
        return [rng.randint(50, 400) if control["label"] == "Resolution" else rng.uniform(-0.5, 2) for _ in value]
    return {"Button": True, "Checkbox": not value, "Text": "a name", "Rgb": [rng.randrange(256) for _ in range(3)]}[
        kind
    ]


def drained(client):
    while not client.frames.empty():
        client.frames.get()


def connected(viewer, pose, side):
    """viser knows a client once that has sent its camera."""
    client = ViewerClient(viewer.viser_server.get_port())
    client.look_from(pose)
    client.next_frame()
    client.set("Max res", side)
    return client


def add_keyframes(client, pose):
    """nerfstudio's Render panel fails on Play and Preview while its path has under two keyframes."""
    for shift in (0, 0.1):
        client.look_from(pose + shift * np.eye(4)[3])
        client.set("Add Keyframe", True)
        client.next_frame()


def keys_of(client):
    """Some controls are made anew as others change, so they are told apart by label and folder."""
    return {(one["label"], one["container_id"]): key for key, one in list(client.controls.items())}


def work_every_control(viewer, pose, seed):
    rng, client = random.Random(seed), connected(viewer, pose, SIDE)
    try:
        eventually(lambda: max(client.next_frame().shape) == SIDE)
        (thread,) = viewer.render_statemachines.values()
        for label, value in KEPT_SMALL.items():
            client.set(label, value)
        add_keyframes(client, pose)
        # An export would go on for long after the test. tests/editing has that.
        order = [key for key in keys_of(client) if key[0] != "Save the file"]
        assert {label for label, _ in order} >= REDRAWN_BY | {"Add Keyframe", "Camera type"}
        for label, folder in rng.sample(order, len(order)) + rng.sample(order, len(order)):
            key = keys_of(client).get((label, folder))
            if key is None:
                continue
            drained(client)
            client.set_by_id(key, other_value(client.controls[key], rng))
            if label == "Train Speed":
                client.set("Max res", SIDE)
            if label == "Play":
                client.set("Pause", True)
            if label not in REDRAWN_BY:
                client.look_from(pose, rng.uniform(0.5, 0.7))
            try:
                client.next_frame(patience=30)
            except queue.Empty:
                pytest.fail(f"no frame came after {label}")
        client.set("Pause", True)
        assert thread.is_alive()
    finally:
        client.close()


@pytest.fixture
def own_run(trained, capture, method, tmp_path):
    """The Render panel writes into the capture."""
    data = shutil.copytree(capture, tmp_path / "capture")
    return ns_train(method, data, tmp_path, "--load-dir", trained(method), "--max-num-iterations", "201")


def test_every_control_of_a_finished_run_is_followed_by_a_frame(own_run, ns_viewer, capsys):
    viewer = ns_viewer(own_run, "--viewer.websocket-port", free_port(), "--viewer.websocket-host", "127.0.0.1")
    work_every_control(viewer, viewer.original_c2w[1], seed=1)
    assert "could not draw" not in capsys.readouterr().out


def watched(start, trained, method, data, steps):
    flags = "--vis", "viewer", "--viewer.websocket-port", free_port(), "--max-num-iterations", steps
    trainer = start(method, "--load-dir", trained(method), *flags, data=data)
    return trainer, trainer.pipeline.datamanager.train_dataset.cameras.camera_to_worlds[1].numpy()


def test_so_is_every_control_during_training(start, trained, capture, method, tmp_path, capsys):
    trainer, pose = watched(start, trained, method, shutil.copytree(capture, tmp_path / "capture"), 100_000)
    trainer.config.viewer.quit_on_train_completion = True
    training = threading.Thread(target=trainer.train, daemon=True)
    training.start()
    try:
        eventually(lambda: trainer.step > 200)
        work_every_control(trainer.viewer_state, pose, seed=2)
        assert training.is_alive()
    finally:
        trainer.stop_training = True
        training.join(60)
        trainer.shutdown()
    assert "could not draw" not in capsys.readouterr().out


def test_split_screen_shows_two_outputs_and_no_size_stops_the_frames(trained, method, ns_viewer):
    viewer = ns_viewer(trained(method), "--viewer.websocket-port", free_port(), "--viewer.websocket-host", "127.0.0.1")
    client = connected(viewer, viewer.original_c2w[1], 600)

    def sharp_frame():
        while max((frame := client.next_frame(patience=30)).shape) != 600:
            pass
        return frame

    try:
        whole = sharp_frame()
        client.set("Enable", True)
        eventually(lambda: np.abs(sharp_frame() - whole)[:, 310:].mean() > 0.1)
        client.set("Output render split", "accumulation")
        eventually(lambda: np.abs(sharp_frame() - whole)[:, :290].mean() < 0.03)
        for side in (0, -5, 1):
            drained(client)
            client.set("Max res", side)
            eventually(lambda: max(client.next_frame(patience=30).shape) < 64)
    finally:
        client.close()


def test_an_untouched_page_gets_frames_during_the_run_and_one_of_its_end(start, trained, capture, method, monkeypatch):
    trainer, pose = watched(start, trained, method, capture, 204)
    viewer, step_once, ended = trainer.viewer_state, trainer.train_iteration, threading.Event()
    client, draw, drawn_at = connected(viewer, pose, 64), viewer.get_model().get_outputs_for_camera, []
    monkeypatch.setattr("fsnerf_plugin.ns.frames._SECONDS_BETWEEN_REFRESHES", 0.1, raising=False)
    viewer.get_model().get_outputs_for_camera = lambda *given, **named: (
        drawn_at.append(trainer._last_step) or draw(*given, **named)
    )

    def pausing(step):
        trainer.training_state = "paused" if step == 201 else "training"
        return step_once(step)

    def wait_for_the_test():
        ended.wait()
        raise KeyboardInterrupt

    trainer.train_iteration, viewer.training_complete = pausing, wait_for_the_test
    training = threading.Thread(target=trainer.train, daemon=True)
    try:
        eventually(lambda: viewer.render_statemachines and viewer.render_statemachines[0].state == "high")
        time.sleep(0.3)
        training.start()
        eventually(lambda: 201 in drawn_at, patience=30)
        trainer.training_state = "training"
        eventually(lambda: 203 in drawn_at, patience=30)
    finally:
        ended.set()
        trainer.shutdown()
        training.join(60)
        client.close()


@pytest.mark.parametrize(
    ("flags", "host"),
    [
        ([], "127.0.0.1"),
        (["--viewer.websocket-host", "0.0.0.0"], "0.0.0.0"),
        (["--viewer.websocket_host=0.0.0.0"], "0.0.0.0"),
    ],
)
def test_ns_viewer_listens_on_loopback_unless_a_host_is_given(trained, monkeypatch, flags, host):
    """No server is started."""
    hosts = []
    monkeypatch.setattr(run_viewer, "_start_viewer", lambda config, *_: hosts.append(config.viewer.websocket_host))
    monkeypatch.setattr("socket.socket.bind", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["ns-viewer", "--load-config", str(trained("fsnerf") / "config.yml"), *flags])
    run_viewer.entrypoint()
    assert hosts == [host]


def test_ns_viewer_refuses_a_port_that_would_hang_it(trained, ns_viewer):
    with pytest.raises(FsnerfError, match="websocket-port is 70000"):
        ns_viewer(trained("fsnerf"), "--viewer.websocket-port", 70000)
