"""Pages of a few Gaussians, and Chromium to open them in, from disk and with no network."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

from fsnerf_plugin.export.limits import Limits
from fsnerf_plugin.export.page import PageContent
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint
from fsnerf_plugin.ops.contracts import Splats
from tests.commands.test_viewer import BROWSER_FLAGS

HOSTILE = '<b>"x&<!--'
FRONT = Viewpoint("front", (0, 0, 0), 4, 0, 0, 0, 300, 300, 160, 150, 320, 300)
# Red is at the pivot, green is nearer and above it, and blue is to its right.
DOTS = Splats(
    means=torch.tensor([[0.0, 0, 0], [0, -1, 0.5], [0.6, 0, 0]]),
    quats=torch.eye(4)[:3],
    scales=torch.full((3, 3), 0.04),
    opacities=torch.ones(3),
    sh_base=3.5 * torch.eye(3) - 1.75,
    sh_rest=torch.zeros(3, 0, 3),
)
RED, GREEN, BLUE = range(3)


def content_of(splats=DOTS, viewpoints=(FRONT,), antialiased=False, background=(0, 0, 0), title="dots", **fields):
    still = np.full((30, 32, 3), (200, 120, 40), np.uint8)
    limits = Limits([[view.yaw - 0.7, view.yaw + 0.7] for view in viewpoints], [[-0.7, 0.7]] * len(viewpoints), 1.5)
    tour = Tour(list(viewpoints), 0, "one side")
    content = PageContent(title, splats, antialiased, list(background), tour, limits, viewpoints[0].fx, still)
    return replace(content, **fields)


@pytest.fixture(scope="module")
def tab():
    """One for all tests, since a new one costs more than most of them."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "this test needs Chromium, which scripts/test installs"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*BROWSER_FLAGS, "--disable-gpu-compositing"])
        page = browser.new_page(offline=True)
        page.devtools, page.faults = page.context.new_cdp_session(page), []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(("file:", "blob:")) or page.faults.append(sent.url))
        yield page
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page's bytes, after the script `before`. It must raise no error and ask for nothing."""

    def show(encoded, size=(320, 300), before="", scripts=True, phone=False, motion="reduce"):
        (tmp_path / "page.html").write_bytes(encoded.replace(b"<head>", f"<head><script>{before}</script>".encode()))
        tab.set_viewport_size({"width": size[0], "height": size[1]})
        tab.emulate_media(reduced_motion=motion)
        tab.devtools.send("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        tab.devtools.send("Emulation.setTouchEmulationEnabled", {"enabled": phone, "maxTouchPoints": 2})
        tab.goto((tmp_path / "page.html").as_uri())
        return tab

    tab.faults.clear()
    yield show
    assert tab.faults == []


def screenshot(page, **options):
    return np.array(Image.open(io.BytesIO(page.screenshot(**options))).convert("RGB")) / 255


def at_rest(page):
    # Input reaches the page with its next frame.
    page.evaluate("new Promise(requestAnimationFrame)")
    page.wait_for_selector("[data-state=live] #scene[aria-busy=false]", timeout=90_000)


def host_of(name, background="#000"):
    """A long page that starts with another in a frame."""
    frame = f'<iframe src="{name}" width="320" height="200" style="border: 0; display: block"></iframe>'
    body = f'<body style="margin: 0; height: 3000px; background: {background}">{frame}</body>'
    return f"<!doctype html><head></head>{body}".encode()


def picture(page):
    """Once the scene has come to rest, without the panels."""
    at_rest(page)
    return screenshot(page, style="h1, footer, #drawing { opacity: 0 }")


def dots(page):
    return centres_of_dots(picture(page))


def centres_of_dots(shown):
    """The x and y of each dot on the screen."""
    light = shown**4
    rows, columns = np.indices(light.shape[:2]) + 0.5
    return np.stack([np.einsum("hw,hwc->c", axis, light) for axis in (columns, rows)], 1) / light.sum((0, 1))[:, None]


def drag(page, dx, dy, button="left"):
    page.mouse.move(150, 120)
    page.mouse.down(button=button)
    page.mouse.move(150 + dx, 120 + dy, steps=2)
    page.mouse.up(button=button)


def touch(page, starts, ends):
    for kind, places in (("touchStart", starts), ("touchMove", ends), ("touchEnd", [])):
        points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(places)]
        page.devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def assert_turned(before, after, direction):
    np.testing.assert_allclose(after[RED], before[RED], atol=0.5)
    assert (after[GREEN] - before[GREEN]) @ direction > 5


def spread(found):
    return np.linalg.norm(found[BLUE] - found[RED])
