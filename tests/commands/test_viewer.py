import re
import socket
import threading
import time

import numpy as np
import pytest
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.utils.colormaps import apply_colormap
from nerfstudio.viewer.viewer import Viewer

from benchmarks.commands import free_port
from benchmarks.viewer_client import ViewerClient
from tests.runs import differing, held_out_psnr, model_state, open_run

# The last flag keeps the page from calling anyone but us.
BROWSER_FLAGS = [
    "--no-sandbox",
    "--no-proxy-server",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]


def eventually(condition, patience=90):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def shows(client, photo):
    frame = client.next_frame()
    return frame.shape == photo.shape and np.abs(frame - photo).mean() < 0.05


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_two_clients_use_the_controls_during_training_and_change_nothing(trained, start, method):
    port = free_port()
    flags = "--vis", "viewer+tensorboard", "--viewer.websocket-port", port, "--viewer.quit-on-train-completion", "True"
    trainer = start(method, "--max-num-iterations", "200", "--steps-per-eval-all-images", "199", *flags)
    assert trainer.viewer_state.viser_server.get_host() == "127.0.0.1"
    dataset, step_once = trainer.pipeline.datamanager.train_dataset, trainer.train_iteration
    poses, fov = dataset.cameras.camera_to_worlds.numpy(), 2 * np.arctan(24 / float(dataset.cameras.fy[0]))
    first, second = clients = ViewerClient(port), ViewerClient(port)

    def pausing_once(step):
        if step == 120:
            first.set("Pause Training", True)
        return step_once(step)

    trainer.train_iteration = pausing_once
    # Scored by the loop, under the lock that the viewer holds while its crop colour replaces the background.
    score, scores = trainer.pipeline.get_average_eval_image_metrics, []
    trainer.pipeline.get_average_eval_image_metrics = lambda step: scores.append(score(step)) or scores[-1]
    training = threading.Thread(target=trainer.train, daemon=True)
    try:
        for client, view in ((first, 0), (second, 3)):
            client.look_from(poses[view], fov)
        first.set("Max res", 64)
        training.start()
        eventually(lambda: trainer.training_state == "paused")
        for client, view in ((first, 3), (second, 0)):
            client.look_from(poses[view], fov)
            eventually(lambda client=client, view=view: shows(client, dataset[view]["image"].numpy()))
        first.set("Max res", 128)
        eventually(lambda: first.next_frame().shape == (96, 128, 3))
        first.set("Max res", 64)
        for output in ("depth", "accumulation", "coverage"):
            first.set("Output type", output)
            eventually(lambda: not shows(first, dataset[3]["image"].numpy()))
        first.set("Output type", "rgb")
        first.set("Enable ", True)
        first.set("Crop scale", [0.3, 0.3, 0.3])
        first.set("Background color", [255, 0, 0])
        eventually(lambda: np.abs(first.next_frame()[0, 0] - [1, 0, 0]).max() < 0.1)
        assert trainer.step < 199
        first.set("Resume Training", True)
        drawing = list(trainer.viewer_state.render_statemachines.values())
        training.join(120)
        assert [thread.is_alive() for thread in drawing] == [False, False]
    finally:
        for client in clients:
            client.close()
        trainer.shutdown()
    assert not differing(model_state(trainer.base_dir), model_state(trained(method)))
    assert [found["psnr"] for found in scores] == [held_out_psnr(open_run(trained(method)))]


def viewer_of(run, port):
    """As ns-viewer builds it."""
    config = ViewerConfig(websocket_host="127.0.0.1", websocket_port=port)
    return Viewer(config, run / "viewer_log.txt", run, open_run(run), train_lock=threading.Lock())


def test_a_port_that_is_taken_is_named_with_the_one_in_use(trained, capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        viewer = viewer_of(trained("fsnerf-splat"), port)
    address = f"http://127.0.0.1:{viewer.viser_server.get_port()}"
    viewer.viser_server.stop()
    assert viewer.viewer_info == [f"Viewer running locally at: {address}"]
    assert re.search(f"--viewer.websocket-port {port} is in use.* {address}", capsys.readouterr().out)


def test_coverage_has_the_colours_of_ns_render_though_all_in_view_is_well_seen(trained, start, method):
    port, fov = free_port(), 0.05
    flags = "--max-num-iterations", "201", "--vis", "viewer", "--viewer.websocket-port", port
    trainer = start(method, "--load-dir", trained(method), *flags)
    camera = trainer.pipeline.datamanager.train_dataset.cameras[1:2]
    camera.fx = camera.fy = camera.cy / np.tan(fov / 2)
    numbers = trainer.pipeline.model.get_outputs_for_camera(camera)["coverage"]
    assert numbers.shape == (48, 64, 1) and numbers.min() > 0.99
    client = ViewerClient(port)
    try:
        client.look_from(camera.camera_to_worlds[0].numpy(), fov)
        client.set("Max res", 64)
        client.next_frame()
        client.set("Output type", "coverage")
        eventually(lambda: np.ptp(client.next_frame(), axis=(0, 1)).max() < 0.05)
        client.look_from(camera.camera_to_worlds[0].numpy(), fov)
        np.testing.assert_allclose(client.next_frame()[0, 0], apply_colormap(numbers)[0, 0], atol=0.03)
    finally:
        trainer.pipeline.viewer_hooks.stop_drawing()
        client.close()
        trainer.shutdown()


def test_ctrl_c_closes_the_viewer_of_a_finished_run_quietly(start):
    trainer = start(
        "fsnerf-splat", "--max-num-iterations", "2", "--vis", "viewer", "--viewer.websocket-port", free_port()
    )

    def interrupt():
        raise KeyboardInterrupt

    trainer.viewer_state.training_complete = interrupt
    try:
        trainer.train()
    except KeyboardInterrupt:
        pytest.fail("nerfstudio would print a traceback")
    finally:
        trainer.shutdown()
    assert model_state(trainer.base_dir)
