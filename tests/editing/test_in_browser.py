"""`fsnerf view` in Chromium, from a raw scene to its files."""

import base64
import json
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from html import unescape

import numpy as np
import pytest
import trimesh
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.commands import command, free_port, is_listening
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.ns.panel.serving import serving
from fsnerf_plugin.runs.opening import OpenedRun
from tests.commands.test_browser import Tab
from tests.commands.test_viewer import BROWSER_FLAGS, eventually
from tests.export.readers import read_spz


@contextmanager
def real_command(run, port):
    # A shell's background job ignores Ctrl-C, and so would its children.
    line = [command("fsnerf"), "view", run, "--port", str(port)]
    process = subprocess.Popen(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        eventually(lambda: is_listening(port), patience=240)
        yield
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 0
    finally:
        process.kill()
        process.wait()


class PanelTab(Tab):
    def do(self, button, answer):
        self.press(button)
        self.reads(answer)

    def reads(self, answer):
        status = self.page.get_by_text(re.compile(f"{re.escape(answer)}|Not done|That failed")).inner_text()
        assert answer in status
        return status

    def wait_for_rest(self):
        """The camera glides to its opening view."""
        eventually(lambda: np.ptp(now := self.picture(), axis=2).max() > 0.3 and np.array_equal(now, self.picture()))

    def choose(self, label, option):
        self.page.get_by_label(label, exact=True).dispatch_event("click")
        self.page.get_by_role("option", name=option).dispatch_event("click")

    def save(self, kind):
        self.press("Save", role="tab")
        self.choose("Format", kind)
        self.do("Save the file", f"scene{kind}:")

    def at(self, x, y):
        """Move the pointer to these shares of the picture's width and height."""
        box = self.page.locator("canvas").last.bounding_box()
        self.page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=2)

    def click(self, x, y, answer):
        self.at(x, y)
        self.page.mouse.down()
        self.page.mouse.up()
        return self.reads(answer)


@pytest.fixture
def opening():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)

        @contextmanager
        def tab(port):
            with browser.new_page(viewport={"width": 760, "height": 360}) as page:
                page.set_default_timeout(90_000)
                page.goto(f"http://127.0.0.1:{port}")
                yield PanelTab(page, set())

        yield tab
        browser.close()


def test_edits_made_in_the_panel_are_in_the_page_the_mesh_and_the_still(run, truth, opening, tmp_path):
    run.folder.rename(folder := tmp_path / "a {run} <b>*of mine*")
    port, sides, (left, top, right, bottom) = free_port(), (1.6, 1.2, 1.4), (0.5, 0.3, 0.62, 0.55)
    with real_command(folder, port), opening(port) as tab:
        tab.wait_for_rest()
        tab.do("Crop to a box", "Move the box")
        fields = tab.page.get_by_text("Box size").locator("xpath=../../..").locator("input")
        for index, side in enumerate(sides):
            fields.nth(index).fill(str(side))
        tab.do("Keep what is in the box", "Cropped")
        tab.do("Erase a rectangle", "Drag a rectangle")
        tab.at(left, top)
        tab.page.mouse.down()
        tab.at(right, bottom)
        tab.page.mouse.up()
        tab.reads("Erased")
        tab.press("Measure", role="tab")
        tab.do("Measure between two points", "first point")
        tab.click(0.44, 0.5, "second point")
        tab.click(0.55, 0.66, "no scale yet")
        tab.page.get_by_label("Millimetres").fill("123.5")
        tab.do("Set the scale", "scale is set")
        tab.save(".html")
        assert str(folder) in tab.reads("scene.html:")

    with serving(OpenedRun(folder), port := free_port()) as viewer, opening(port) as tab:
        tab.reads("This run has 3 edits")
        tab.wait_for_rest()
        tab.press("Measure", role="tab")
        tab.do("Measure between two points", "first point")
        tab.click(0.44, 0.5, "second point")
        assert float(tab.click(0.55, 0.66, "mm apart").split()[3]) == pytest.approx(123.5, rel=0.05)
        tab.save(".glb")
        tab.choose("Format", ".png")
        tab.choose("Behind it", "transparent")
        tab.do("Save the file", "scene.png:")
        view = viewer.get_camera_state(*viewer.viser_server.get_clients().values())

    def check(points):
        x, y, z = ((points - view.c2w[:, 3].numpy()) @ view.c2w[:, :3].numpy()).T
        across, down = 0.5 + np.array([-x / view.aspect, y]) / z / np.tan(view.fov / 2) / 2
        is_in_rows = (top + 0.01 < down) & (down < bottom - 0.01)
        assert not (is_in_rows & (left + 0.01 < across) & (across < right - 0.01)).any()
        assert (is_in_rows & (across < left)).sum() > 20 and (np.abs(points) < 0.505 * np.array(sides)).all()

    scale = json.loads((folder / "edits.json").read_text())["steps"][-1]
    millimetres = 123.5 / np.linalg.norm(np.subtract(scale["a"], scale["b"]))
    page = (folder / "exports" / "scene.html").read_text()
    check(read_spz(base64.b64decode(re.search(r"H4sI[\w+/=]+", page)[0]))[0].means.numpy())
    settings = json.loads(unescape(re.search('data-settings="([^"]*)"', page)[1]))
    assert settings["millimetresPerUnit"] == pytest.approx(millimetres)

    # The panel's mesh stands on the origin, so the same one in the capture's frame says where it was.
    main(["export", str(folder), str(tmp_path / "a.glb"), "--frame", "capture"])
    placed, saved = (trimesh.load(file, force="mesh") for file in (tmp_path / "a.glb", folder / "exports/scene.glb"))
    in_run = np.array([truth.in_run(vertex) for vertex in placed.vertices])
    check(in_run)
    assert len(saved.faces) == len(placed.faces)
    assert 1000 * saved.extents == pytest.approx(millimetres * np.ptp(in_run, axis=0)[[0, 2, 1]], rel=1e-3)

    opacity = np.array(Image.open(folder / "exports" / "scene.png").resize((100, 100)))[..., 3] / 255
    assert opacity[33:52, 53:59].max() < 0.1 and opacity[:, :5].max() < 0.1 and opacity[45:55, 42:47].mean() > 0.7
