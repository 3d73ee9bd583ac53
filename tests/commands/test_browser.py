"""ns-viewer's page in Chromium. Each method has one viewer and one tab, since both are slow to start."""

import io
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse

import cv2
import numpy as np
import pytest
import tyro
import yaml
from nerfstudio.scripts import exporter, render
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from plyfile import PlyData

from benchmarks.commands import command, free_port, is_listening
from tests.commands.test_viewer import BROWSER_FLAGS, eventually


@dataclass
class Tab:
    page: Page
    hosts: set

    def picture(self):
        shot = self.page.screenshot(clip={"x": 0, "y": 60, "width": 440, "height": 320})
        return np.array(Image.open(io.BytesIO(shot)).convert("RGB")) / 255

    def turn(self):
        self.page.mouse.move(200, 220)
        self.page.mouse.down()
        self.page.mouse.move(215, 220, steps=2)
        self.page.mouse.up()

    def press(self, name, index=0, role="button"):
        """Without Playwright's wait for still frames, which are slow to come from software rendering."""
        self.page.get_by_role(role, name=name).nth(index).dispatch_event("click")

    def generated_command(self, index=0):
        self.press("Generate Command", index)
        line = self.page.get_by_role("dialog").get_by_text("--load-config").inner_text()
        self.press("Close")
        self.page.get_by_role("dialog").wait_for(state="detached")
        return shlex.split(line)


def with_own_capture(run, folder):
    """The Render panel writes its path into the capture."""
    run = shutil.copytree(run, folder / "run")
    config = yaml.load((run / "config.yml").read_text(), yaml.Loader)
    config.data = config.pipeline.datamanager.data = shutil.copytree(config.data, folder / "capture")
    (run / "config.yml").write_text(yaml.dump(config))
    return run


@pytest.fixture
def tab(trained, method, tmp_path):
    run, port, hosts = with_own_capture(trained(method), tmp_path), free_port(), set()
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser_path, "this test needs Chromium, which scripts/test installs"
    flags = "--load-config", run / "config.yml", "--viewer.websocket-host", "127.0.0.1", "--viewer.websocket-port"
    viewer = subprocess.Popen([command("ns-viewer"), *flags, str(port)])

    def refuse(route):
        hosts.add(urlparse(route.request.url).hostname)
        route.abort()

    try:
        eventually(lambda: is_listening(port), patience=240)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=browser_path, args=BROWSER_FLAGS)
            page = browser.new_page(viewport={"width": 800, "height": 400})
            page.set_default_timeout(90_000)
            page.route(lambda url: urlparse(url).hostname not in ("127.0.0.1", None), refuse)
            page.goto(f"http://127.0.0.1:{port}")
            yield Tab(page, hosts)
            browser.close()
    finally:
        viewer.kill()
        viewer.wait()


def shows_the_scene(image):
    """Colourful, and with detail: from inside the subject there is only a blur."""
    details = np.abs(image[:, 4:] - image[:, :-4]).max(axis=2) > 0.06
    return (np.ptp(image, axis=2) > 0.15).mean() > 0.2 and details.mean() > 0.03


def run_line(line, *flags):
    """The flags make the result small enough for a test."""
    commands = {"ns-export": exporter.Commands, "ns-render": render.Commands}[line[0]]
    tyro.cli(commands, args=[*line[1:], *flags]).main()


def test_the_picture_follows_the_camera_and_the_panels_commands_work(tab, method, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tab.press("Hide Train Cams")
    eventually(lambda: shows_the_scene(tab.picture()))
    before = tab.picture()
    tab.press("Render", role="tab")
    tab.press("Add Keyframe")
    tab.turn()
    eventually(lambda: shows_the_scene(after := tab.picture()) and np.abs(after - before).mean() > 0.02)
    tab.press("Add Keyframe")
    tab.page.get_by_role("button", name="Preview Render", disabled=False).wait_for()
    video = tab.generated_command()
    tab.press("Export", role="tab")
    tab.page.get_by_text("Point Cloud", exact=True).wait_for()
    exports = [tab.generated_command(index) for index in range(2 if method == "fsnerf" else 1)]
    tab.page.close()

    docs = (Path(__file__).parents[2] / "docs/runs.md").read_text()
    assert tab.hosts and [host for host in tab.hosts if host not in docs] == []

    run_line(video, "--downscale-factor", "30")
    reader = cv2.VideoCapture(video[video.index("--output-path") + 1])
    frames = [reader.read()[1] / 255 for _ in range(int(reader.get(cv2.CAP_PROP_FRAME_COUNT)))]
    assert len(frames) == 60 and frames[0].shape == (36, 64, 3)
    assert shows_the_scene(frames[0]) and np.abs(frames[0] - frames[-1]).mean() > 0.005

    if method == "fsnerf":
        few = "--num-points", "3000", "--num-rays-per-batch", "3000"
        run_line(exports[0], *few)
        run_line(exports[1], *few, "--target-num-faces", "100", "--num-pixels-per-side", "32")
        assert "--unwrap-method custom" in capsys.readouterr().out and Path("exports/mesh/mesh.obj").exists()
        files = "exports/pcd/point_cloud.ply", "exports/mesh/poisson_mesh.ply"
    else:
        run_line(exports[0])
        files = ("exports/splat/splat.ply",)
    assert all(PlyData.read(file)["vertex"].count > 500 for file in files)
