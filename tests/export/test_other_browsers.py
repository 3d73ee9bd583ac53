"""The page in Firefox and WebKit, where they are installed, judged by its pixels as in Chromium."""

from dataclasses import replace

import numpy as np
import pytest

from fsnerf_plugin.export.page import encode_page
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.export.viewpoints import Viewpoint
from tests.commands.test_viewer import eventually
from tests.export.browsers import Firefox, WebKit, is_installed, started
from tests.export.pages import FRONT, HOSTILE, RED, assert_turned, centres_of_dots, content_of, spread
from tests.export.readers import drawn, psnr, read_spz
from tests.reference.splatting import random_splats

AT_REST = (
    "new Promise(requestAnimationFrame).then(() => !!document.querySelector('[data-state=live] [aria-busy=false]'))"
)


@pytest.fixture(scope="module", params=[Firefox, WebKit])
def browser(request, tmp_path_factory):
    if not is_installed(request.param):
        pytest.skip(f"this needs {request.param.program} and xvfb-run")
    with started(request.param, tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens the content that a function makes for the window's size."""

    def show(content_for):
        browser.open("about:blank")
        size = browser.evaluate("[innerWidth, innerHeight]")
        (tmp_path / "page.html").write_bytes(encode_page(content := content_for(*size)))
        browser.open((tmp_path / "page.html").as_uri())
        browser.evaluate("document.querySelectorAll('h1, footer').forEach((panel) => (panel.style.opacity = 0))")
        return content

    return show


def picture(browser):
    eventually(lambda: browser.evaluate(AT_REST))
    return browser.screenshot()


def centred(view, width, height):
    return replace(view, cx=width / 2, cy=height / 2, width=width, height=height)


@pytest.mark.parametrize(("degree", "antialiased"), [(3, False), (1, True)])
def test_it_shows_what_our_renderer_draws(browser, show, degree, antialiased):
    splats, background = random_splats(300, 6, degree, size=0.05), (0.2, 0.4, 0.6)
    view = Viewpoint("", (0.1, 0, 0.2), 3.5, 2.2, -0.6, 0.3, 400, 400, 0, 0, 0, 0)
    content = show(lambda *size: content_of(splats, [centred(view, *size)], antialiased, background))
    expected = drawn(
        read_spz(encode_spz(splats, antialiased))[0], content.tour.viewpoints[0].camera(), background, antialiased
    )
    assert psnr(picture(browser), expected) > 45


def test_the_mouse_the_keys_and_the_buttons_work_and_names_stay_text(browser, show):
    views = [FRONT, replace(FRONT, pivot=(0.4, 0, 0))]
    show(lambda *size: content_of(viewpoints=[centred(view, *size) for view in views], title=HOSTILE))
    start, at = centres_of_dots(picture(browser)), {"x": 150, "y": 120}

    def after(kind, *actions):
        browser.evaluate("document.getElementById('reset').click()")
        picture(browser)
        browser.act({"type": kind, "id": kind, "actions": actions})
        eventually(lambda: np.abs(centres_of_dots(picture(browser)) - start).max() > 2, patience=30)
        return centres_of_dots(picture(browser))

    press, release = ({"type": f"pointer{way}", "button": 0} for way in ("Down", "Up"))
    move = {"type": "pointerMove"} | at
    assert_turned(start, after("pointer", move, press, move | {"x": 230}, release), (1, 0))
    assert spread(after("wheel", {"type": "scroll", "deltaX": 0, "deltaY": -200} | at)) > 1.1 * spread(start)
    assert spread(after("key", {"type": "keyDown", "value": "-"}, {"type": "keyUp", "value": "-"})) < 0.9 * spread(
        start
    )
    button = browser.evaluate("document.getElementById('next').getBoundingClientRect().toJSON()")
    stepped = after("pointer", move | {axis: round(button[axis]) + 10 for axis in "xy"}, press, release)
    np.testing.assert_allclose(stepped[RED] - start[RED], [-30, 0], atol=0.5)
    assert browser.evaluate("[document.title, document.querySelectorAll('b').length]") == [HOSTILE, 0]
