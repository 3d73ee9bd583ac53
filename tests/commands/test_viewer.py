import io
import shutil
import subprocess
import threading
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.commands import command, free_port, is_listening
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


def test_a_browser_shows_the_run_and_the_picture_follows_the_camera(trained, method, tmp_path):
    run, port = shutil.copytree(trained(method), tmp_path / "run"), free_port()
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser_path, "this test needs Chromium, which scripts/test installs"
    flags = "--load-config", run / "config.yml", "--viewer.websocket-host", "127.0.0.1", "--viewer.websocket-port"
    viewer = subprocess.Popen([command("ns-viewer"), *flags, str(port)])
    try:
        eventually(lambda: is_listening(port))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=browser_path, args=BROWSER_FLAGS)
            page = browser.new_page(viewport={"width": 800, "height": 400})
            page.goto(f"http://127.0.0.1:{port}")
            page.get_by_text("Hide Train Cams").click(timeout=90_000)

            def picture():
                shot = page.screenshot(clip={"x": 0, "y": 60, "width": 440, "height": 320}, timeout=90_000)
                (tmp_path / "browser.png").write_bytes(shot)
                return np.array(Image.open(io.BytesIO(shot)).convert("RGB")) / 255

            def shows_the_scene(image):
                """Colourful, and with detail: from inside the subject there is only a blur."""
                details = np.abs(image[:, 4:] - image[:, :-4]).max(axis=2) > 0.06
                return (np.ptp(image, axis=2) > 0.15).mean() > 0.2 and details.mean() > 0.03

            eventually(lambda: shows_the_scene(picture()))
            before = picture()
            page.mouse.move(200, 220)
            page.mouse.down()
            page.mouse.move(215, 220, steps=2)
            page.mouse.up()
            eventually(lambda: shows_the_scene(after := picture()) and np.abs(after - before).mean() > 0.02)
            browser.close()
    finally:
        viewer.kill()
        viewer.wait()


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
