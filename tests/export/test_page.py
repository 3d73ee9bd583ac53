"""The page in Chromium, judged by its pixels: what it draws, and its looks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from fsnerf_plugin.export.files import export
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.page import encode_page, fit_page
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.export.viewpoints import Viewpoint
from tests.commands.test_viewer import eventually
from tests.export import pages
from tests.export.pages import (
    BLUE,
    FRONT,
    GREEN,
    HOSTILE,
    RED,
    assert_turned,
    at_rest,
    centres_of_dots,
    content_of,
    dots,
    drag,
    host_of,
    picture,
    screenshot,
    spread,
    touch,
)
from tests.export.readers import drawn, psnr, read_spz
from tests.reference.splatting import random_splats

tab, show = pages.tab, pages.show


def test_each_photos_viewpoint_shows_what_our_renderer_draws(splat_run, show, tmp_path):
    page = show(export(splat_run, tmp_path / "scene.html").file.read_bytes(), size=(256, 192))
    dataset, seen = splat_run.photos.train_dataset, []
    names = [path.name for path in dataset.image_filenames]
    for _ in names:
        shown = picture(page)
        seen.append(names.index(page.locator("#photo").text_content()))
        camera = dataset.cameras[seen[-1]].reshape((1,))
        camera = replace(camera, fx=4 * camera.fx, fy=4 * camera.fy, cx=128.0, cy=96.0, width=256, height=192)
        assert psnr(shown, splat_run.model.get_outputs_for_camera(camera)["rgb"]) > 32
        page.get_by_label("Next photo").click()
    assert seen in ([1, 2, 3, 0], [2, 3, 0, 1])
    assert page.title() == "still-life"


@pytest.mark.parametrize(
    ("degree", "antialiased", "has_floats"), [(3, False, True), (2, True, True), (0, False, False)]
)
def test_so_do_other_harmonics_antialiasing_and_a_gpu_without_floats(show, degree, antialiased, has_floats):
    splats = random_splats(300, 6, degree, size=0.02 if antialiased else 0.12)
    view = Viewpoint("", (0.1, 0, 0.2), 3.5, 2.2, -0.6, 0.3, 90, 100, 55, 50, 120, 90)
    before = "" if has_floats else "WebGL2RenderingContext.prototype.getExtension = () => null"
    page = show(encode_page(content_of(splats, [view], antialiased, (0.2, 0.4, 0.6))), (120, 90), before)
    stored, _ = read_spz(encode_spz(splats, antialiased))
    expected = drawn(stored, view.camera(), (0.2, 0.4, 0.6), antialiased)
    assert psnr(picture(page), expected) > (50 if has_floats else 40)


def test_the_mouse_and_the_keys_turn_pan_and_zoom(show):
    page = show(encode_page(content_of()))
    start = dots(page)
    np.testing.assert_allclose(start, [[160, 150], [160, 100], [205, 150]], atol=0.5)
    assert "scroll to zoom" in page.locator("#hint").inner_text()

    def after(action):
        page.keyboard.press("r")
        action()
        return dots(page)

    assert_turned(start, after(lambda: drag(page, 40, 0)), (1, 0))
    assert_turned(start, after(lambda: drag(page, 0, 40)), (0, 1))
    assert_turned(start, after(lambda: page.keyboard.press("ArrowLeft")), (-1, 0))
    np.testing.assert_allclose(after(lambda: drag(page, 30, -20, "right"))[RED], [190, 130], atol=0.5)
    np.testing.assert_allclose(after(lambda: page.keyboard.press("Shift+ArrowDown"))[RED], [160, 165], atol=0.5)
    assert spread(after(lambda: page.mouse.wheel(0, -200))) > 1.2 * spread(start)
    assert spread(after(lambda: page.keyboard.press("-"))) < 0.9 * spread(start)
    # A quarter of a turn or more would put blue over red, or to its left.
    assert np.diff(after(lambda: drag(page, 600, 0))[[RED, BLUE], 0]) > 20


def test_fingers_do_the_same_and_the_page_fits_a_phone(show):
    content = content_of(viewpoints=[replace(FRONT, name="long" * 50)], title="long" * 50, millimetres_per_unit=1.0)
    page = show(encode_page(content), size=(320, 568), phone=True)
    start = dots(page)
    assert "pinch" in page.locator("#hint").inner_text()
    for part in page.locator("h1, #hint, button:visible").all():
        box = part.bounding_box()
        assert 0 <= box["x"] <= 320 - box["width"] and 0 <= box["y"] <= 568 - box["height"]
    touch(page, [(100, 200)], [(140, 200)])
    assert_turned(start, dots(page), (1, 0))
    reset = page.get_by_label("Reset the view").bounding_box()
    touch(page, *[[(reset["x"] + 20, reset["y"] + 20)]] * 2)
    touch(page, [(120, 284), (200, 284)], [(100, 284), (220, 284)])
    pinched = dots(page)
    assert spread(pinched) == pytest.approx(1.5 * spread(start), rel=0.02)
    touch(page, [(100, 200), (220, 200)], [(100, 230), (220, 230)])
    np.testing.assert_allclose(dots(page)[RED] - pinched[RED], [0, 30], atol=1)


def test_the_buttons_step_reset_and_fill_the_screen(show):
    views = [FRONT, replace(FRONT, pivot=(0.4, 0, 0)), replace(FRONT, pivot=(0, 0, 0.4))]
    page = show(encode_page(content_of(viewpoints=views)), motion="no-preference")
    for label, red, count in [("Next photo", [130, 150], 2), ("Reset", [160, 150], 1), ("Previous", [160, 180], 3)]:
        page.get_by_label(label).click()
        np.testing.assert_allclose(dots(page)[RED], red, atol=0.5)
        assert page.locator("#count").text_content() == f"Photo {count} of 3"
    for full in (1, 0):
        page.get_by_label("Full screen").click()
        expect(page.locator(":fullscreen")).to_have_count(full)


def test_the_scene_comes_back_after_a_phone_took_its_context(show):
    page = show(encode_page(content_of()))
    before = dots(page)
    page.evaluate("window.loss = scene.getContext('webgl2').getExtension('WEBGL_lose_context'); loss.loseContext()")
    expect(page.locator("#still")).to_be_visible()
    page.evaluate("loss.restoreContext()")
    np.testing.assert_allclose(dots(page), before, atol=0.1)


@pytest.mark.parametrize(
    ("options", "lost_bytes", "advice"),
    [
        ({"scripts": False}, 0, "JavaScript on"),
        ({"before": "HTMLCanvasElement.prototype.getContext = () => null"}, 0, "WebGL2 on"),
        ({}, 60, "ask for the file again"),
    ],
)
def test_where_it_cannot_draw_it_shows_a_still_and_says_why(show, options, lost_bytes, advice):
    page = show(encode_page(content_of())[: -lost_bytes or None], **options)
    expect(page.locator("#note")).to_contain_text(advice)
    assert page.locator("#note").is_visible() and not page.locator("nav").is_visible()
    np.testing.assert_allclose(255 * screenshot(page)[100, 160], (200, 120, 40), atol=4)


def test_names_stay_text(show):
    title, photo = f"{HOSTILE} $spz </title></script>", f"{HOSTILE}'</script>\udcff.jpg"
    page = show(encode_page(content_of(viewpoints=[replace(FRONT, name=photo)], title=title)))
    assert spread(dots(page)) == pytest.approx(45, abs=1)
    assert page.title() == page.locator("h1").inner_text() == page.locator("#still").get_attribute("alt") == title
    assert page.locator("#photo").inner_text().startswith(f"{HOSTILE}'</script>")
    assert page.locator("b").count() == 0


def test_a_plain_page_has_no_names_or_bars_and_turns_until_it_is_touched(splat_run, show, tmp_path):
    encoded = export(splat_run, tmp_path / "plain.html", ExportOptions(plain=True)).file.read_bytes()
    assert not any(name.encode() in encoded for name in [*splat_run.scene.photo_names, "still-life"])
    page = show(encode_page(content_of(plain=True, millimetres_per_unit=1.0)), motion="no-preference")
    page.wait_for_selector("[data-state=live]")
    assert not any(part.is_visible() for part in page.locator("h1, nav, #hint, #note").all())
    eventually(lambda: abs(centres_of_dots(screenshot(page))[GREEN, 0] - 160) > 10)
    page.mouse.click(20, 20)
    stopped = dots(page)
    np.testing.assert_allclose(stopped[RED], [160, 150], atol=0.5)
    np.testing.assert_array_equal(dots(page), stopped)


@pytest.mark.parametrize("scripts", [True, False])
def test_a_transparent_page_lets_its_host_show_through(splat_run, show, tmp_path, scripts):
    box = (0, 0, 0, 0.8, 0.8, 0.8)
    for name, color in (("inner", "transparent"), ("blue", "#2040c0")):
        export(splat_run, tmp_path / f"{name}.html", ExportOptions(box=box, background=color, plain=True))
    shown = []
    for name in ("inner", "blue"):
        page = show(host_of(f"{name}.html", "#2040c0"), scripts=scripts)
        if scripts:
            at_rest(page.frames[1])
        shown.append(screenshot(page)[:200])
    np.testing.assert_allclose(255 * shown[0][2, 2], (0x20, 0x40, 0xC0), atol=2)
    assert np.abs(shown[0] - shown[0][2, 2]).max() > 0.3 and psnr(*shown) > 30


def test_a_page_that_is_too_large_loses_high_harmonics_first_and_then_the_least_important():
    content = content_of(random_splats(3000, 7, degree=3))
    whole = len(encode_page(content))
    page, kept = fit_page(content, (whole - 1000) / 1e6, lambda: pytest.fail("no Gaussian needs to go"))
    assert kept.sh_rest.shape == (3000, 3, 3)
    limit = len(page) - 40_000
    page, kept = fit_page(content, limit / 1e6, lambda: torch.arange(3000.0))
    assert 0.97 * limit < len(page) <= limit
    assert torch.equal(kept.means, content.splats.means[-len(kept.means) :])


def test_a_run_that_is_too_large_for_its_page_says_so_and_still_looks_right(splat_run, show, tmp_path):
    whole = export(splat_run, tmp_path / "whole.html")
    megabytes = 0.85 * whole.file.stat().st_size / 1e6
    smaller = export(splat_run, tmp_path / "smaller.html", ExportOptions(max_megabytes=megabytes))
    assert whole.warnings == () and "--max-megabytes" in smaller.warnings[0]
    assert psnr(*(picture(show(one.file.read_bytes(), size=(64, 48))) for one in (whole, smaller))) > 30
