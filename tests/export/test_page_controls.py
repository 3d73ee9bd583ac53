"""How the page's camera answers the hand, in Chromium: zooming, limits, walks and the ruler."""

import re
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from scipy import ndimage

from fsnerf_plugin.export.limits import Limits
from fsnerf_plugin.export.page import encode_page
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.export.viewpoints import Tour, plan_tour
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.scene.cameras import pixel_rays
from fsnerf_plugin.splat.cloud import SplatCloud
from tests.commands.test_viewer import eventually
from tests.export import pages
from tests.export.pages import (
    BLUE,
    DOTS,
    FRONT,
    GREEN,
    RED,
    at_rest,
    content_of,
    dots,
    drag,
    host_of,
    picture,
    spread,
    touch,
)
from tests.export.readers import read_spz
from tests.export.staged import patch

tab, show = pages.tab, pages.show


def wheel(page, at, *turns):
    page.mouse.move(*at)
    for turn in turns:
        page.mouse.wheel(0, turn)


def dot_of(page, color):
    """Its place, and its width in pixels. The other dots may be out of sight."""
    rows, columns = np.nonzero(picture(page)[..., color] > 0.5)
    return np.array([columns.mean(), rows.mean()]) + 0.5, np.ptp(columns) + 1


def test_zooming_keeps_the_point_under_the_pointer_and_stops_short_of_it(show):
    page = show(encode_page(content_of()))
    at, width = dot_of(page, GREEN)
    wheel(page, at, -300)
    np.testing.assert_allclose(dot_of(page, GREEN)[0], at, atol=1)
    wheel(page, at, *[-300] * 12)
    nearest, magnified = dot_of(page, GREEN)
    np.testing.assert_allclose(nearest, at, atol=1)
    assert 2 < magnified / width < 4
    wheel(page, at, *[300] * 12)
    farthest, shrunk = dot_of(page, GREEN)
    np.testing.assert_allclose(farthest, at, atol=1)
    assert 0.4 < shrunk / width < 0.9


def test_zooming_on_what_lies_behind_does_not_fly_into_what_is_beside_the_pointer(show):
    """The pointer is on a far red wall, just past the edge of a green one at the pivot."""
    green, red = patch((-2, 0, -1), (1.9, 0, 0), (0, 0, 2)), patch((-1, 20, -1), (2, 0, 0), (0, 0, 2))
    walls = DOTS.rows(torch.tensor([GREEN] * len(green) + [RED] * len(red)))
    page = show(encode_page(content_of(walls._replace(means=torch.tensor(np.vstack([green, red])).float()))))
    before = picture(page)
    wheel(page, (160, 150), *[-300] * 8)
    after = picture(page)
    assert after[150, 60, GREEN] > 0.9 and after[150, :, RED].sum() > 1.05 * before[150, :, RED].sum()


def test_backing_away_from_the_top_of_the_window_does_not_sink_the_camera(show):
    page = show(encode_page(content_of(limits=Limits(None, [[-1, -0.1]], 2))))
    at_rest(page)
    wheel(page, (160, 100), 300, 300)
    found = dots(page)
    assert spread(found) < 30 and found[RED, 1] == pytest.approx(150, abs=1)


def test_a_pinch_zooms_to_its_middle_and_a_double_tap_turns_about_its_point(show):
    page = show(encode_page(content_of()), phone=True)
    (x, y), width = dot_of(page, BLUE)
    for before, after in ((20, 24), (24, 28), (28, 32)):
        touch(page, *([(x - gap, y), (x + gap, y)] for gap in (before, after)))
    at, pinched = dot_of(page, BLUE)
    assert np.abs(at - (x, y)).max() < 3 and pinched > 1.3 * width
    page.keyboard.press("r")
    at_rest(page)
    now = time.time()
    for tap in range(2):
        for kind, points in (("touchStart", [{"x": 160, "y": 100}]), ("touchEnd", [])):
            event = {"type": kind, "touchPoints": points, "timestamp": now + tap / 10}
            page.devtools.send("Input.dispatchTouchEvent", event)
    np.testing.assert_allclose(dot_of(page, GREEN)[0], [160, 150], atol=1.5)
    touch(page, [(100, 200)], [(180, 200)])
    np.testing.assert_allclose(dot_of(page, GREEN)[0], [160, 150], atol=1.5)


@pytest.mark.parametrize("size", [(800, 500), (390, 700), (700, 260)])
def test_a_subject_opens_whole_and_clear_of_the_bars(show, size):
    corners = np.array([(x, y, z) for x in (-0.8, 0.8) for y in (-0.8, 0.8) for z in (-2.2, 0.6)])
    splats = DOTS.rows(torch.zeros(8, dtype=torch.long))._replace(means=torch.tensor(corners).float())
    tour = plan_tour([FRONT], lambda view: 4.0, "one side", corners)
    page = show(encode_page(content_of(splats, tour=tour)), size, phone=size[0] < 400)
    is_lit = picture(page)[..., RED] > 0.5
    (rows, columns), title, hint = np.nonzero(is_lit), *(page.locator(name).bounding_box() for name in ("h1", "#hint"))
    assert ndimage.label(is_lit)[1] == 8 and 0 < columns.min() < columns.max() < size[0] - 1
    assert title["y"] + title["height"] < rows.min() and rows.max() < hint["y"]
    assert np.ptp(rows) > 0.6 * (hint["y"] - title["y"] - title["height"])


@pytest.mark.parametrize("size", [(400, 150), (150, 400)])
def test_a_window_of_any_shape_shows_only_what_the_photo_saw(show, size):
    x, z = torch.meshgrid(torch.linspace(-2.13, 2.13, 30), torch.linspace(-2, 2, 30), indexing="ij")
    wall = DOTS.rows(torch.zeros(900, dtype=torch.long))
    wall = wall._replace(means=torch.stack([x, 0 * x, z], dim=-1).view(-1, 3), scales=torch.full((900, 3), 0.12))
    assert picture(show(encode_page(content_of(wall)), size))[..., RED].min() > 0.5


def test_no_drag_leaves_the_limits_or_loses_the_scene(show):
    page = show(encode_page(content_of(limits=Limits([[-0.2, 0.3]], [[-0.4, 0.1]], 1.25))))
    at_rest(page)
    for dx, dy, yaw, pitch in ((900, 900, 0.3, -0.4), (-2000, -2000, -0.2, 0.1)):
        drag(page, dx, dy)
        camera = replace(FRONT, yaw=yaw, pitch=pitch).camera()
        x, y, z = camera.intrinsics @ camera.viewmat[:3] @ torch.tensor([0, -1, 0.5, 1])
        np.testing.assert_allclose(dots(page)[GREEN], [x / z, y / z], atol=0.5)
    page.keyboard.press("r")
    drag(page, 3000, 3000, "right")
    assert (dot_of(page, RED)[0] > (180, 170)).all()


def test_small_accidents_change_nothing_and_a_photos_name_goes_with_its_view(show):
    page = show(encode_page(content_of()), motion="no-preference")
    start = dots(page)
    drag(page, 1, 1)
    np.testing.assert_array_equal(dots(page), start)
    assert page.locator("#hint").get_attribute("class") == "panel" and page.locator("#photo").inner_text() == "front"
    drag(page, 100, 0)
    expect(page.locator("#photo")).to_have_text("")
    page.evaluate(
        "reset.click(); scene.dispatchEvent(new WheelEvent('wheel', {deltaY: 1, clientX: 160, clientY: 150}))"
    )
    np.testing.assert_allclose(dots(page), start, atol=0.5)


def test_in_a_frame_the_wheel_scrolls_the_host_until_the_scene_is_clicked(show, tmp_path):
    (tmp_path / "inner.html").write_bytes(encode_page(content_of()))
    page = show(host_of("inner.html"))
    inner = page.frames[1]
    at_rest(inner)
    wheel(page, (60, 70), 30)
    page.wait_for_function("scrollY == 30")
    assert inner.locator("#photo").inner_text() == "front"
    page.mouse.click(60, 40)
    eventually(lambda: inner.evaluate("document.documentElement.className") == "")
    # A browser keeps the wheel with what it last scrolled, until the pointer moves.
    wheel(page, (160, 50), 30)
    expect(inner.locator("#photo")).to_have_text("")
    assert page.evaluate("scrollY") == 30


def walk_page(places, yaws):
    views = [replace(FRONT, pivot=(x, y, 0), distance=0, yaw=yaw).with_distance(1) for (x, y), yaw in zip(places, yaws)]
    return encode_page(content_of(tour=plan_tour(views, lambda view: 1.0, "walk"), limits=None))


def test_a_walk_goes_round_its_corner_by_drag_keys_and_buttons(show):
    """It comes along +x, and turns left at (0, -6) towards the dots, to stop where `FRONT` stands."""
    places = [(x, -6) for x in np.arange(-2, 0, 0.2)] + [(0, y) for y in np.arange(-6, -3.9, 0.2)]
    page = show(walk_page(places, [np.pi / 2] * 10 + [0] * 11))
    assert picture(page).max() == 0
    for action in (
        lambda: drag(page, 0, 60),
        lambda: page.keyboard.press("ArrowUp"),
        page.get_by_label("Walk on").click,
    ):
        page.keyboard.press("r")
        expect(page.locator("#count")).to_have_text("0%")
        action()
        expect(page.locator("#count")).to_have_text(re.compile(r"^[1-9]\d?%"))
    page.get_by_label("Place along the walk").fill("0.8")
    on_the_way = dots(page)
    assert on_the_way[RED] == pytest.approx([160, 150], abs=0.5) and 33 < spread(on_the_way) < 38
    page.get_by_label("Play the walk").click()
    expect(page.locator("#count")).to_have_text("100%", timeout=60_000)
    end = dots(page)
    assert spread(end) == pytest.approx(45, abs=1)
    wheel(page, end[GREEN], -300)
    assert dots(page)[GREEN] == pytest.approx(end[GREEN], abs=1) and spread(dots(page)) > 60


def test_a_street_that_was_filmed_sideways_is_dragged_sideways(show):
    page = show(walk_page([(x, -4) for x in np.arange(0, 5, 0.2)], [0] * 25))
    start = dots(page)
    drag(page, -100, 0)
    moved = dots(page) - start
    assert moved[GREEN, 0] < 1.2 * moved[RED, 0] < -30 and np.abs(moved[:, 1]).max() < 0.5


def test_the_ruler_finds_the_surface_where_our_renderer_does(show):
    """Flat Gaussians at a slant lie behind haze, which the ruler must look through."""
    splats = Splats(
        means=torch.tensor([[-0.8, 0.5, 0], [0.9, -0.6, 0.4], [0, -2, 0]]),
        quats=torch.tensor([[0.9, 0.3, 0, 0.3], [0.8, 0.5, 0.3, 0], [1, 0, 0, 0]]),
        scales=torch.tensor([[0.4, 0.4, 0.001], [0.3, 0.3, 0.001], [0.7, 0.01, 0.7]]),
        opacities=torch.tensor([1, 1, 0.35]),
        sh_base=DOTS.sh_base,
        sh_rest=DOTS.sh_rest,
    )
    assert not show(encode_page(content_of(splats))).get_by_label("Ruler").is_visible()
    page, pixels = show(encode_page(content_of(splats, millimetres_per_unit=100.0))), [(115, 143), (228, 125)]
    stored = SplatCloud(read_spz(encode_spz(splats.rows(torch.arange(2)), False))[0], False, 10.0)
    (origin, rays), depths = pixel_rays(FRONT.camera()), stored.surface_depth(FRONT.camera())
    a, b = (origin + rays[y, x] * depths[y, x] for x, y in pixels)
    at_rest(page)
    page.get_by_label("Ruler").click()
    page.mouse.click(10, 80)
    expect(page.locator("#measure")).to_contain_text("no surface")
    for x, y in pixels:
        page.mouse.click(x + 0.5, y + 0.5)
    label = page.locator("#drawing text")
    assert float(label.text_content().removesuffix(" mm")) == pytest.approx(100 * float((a - b).norm()), rel=0.003)
    before = label.bounding_box()
    drag(page, 30, 0, "right")
    at_rest(page)
    assert label.bounding_box()["x"] - before["x"] == pytest.approx(30, abs=3)
    page.keyboard.press("Escape")
    expect(label).to_be_hidden()


def test_it_also_looks_through_a_solid_floater_that_hangs_before_the_subject(show):
    means = torch.tensor([[-0.5, 0, 0], [0.25, -2, 0], [0.5, 0, 0]])
    corners = np.array([(-0.6, 0, -0.6), (0.6, 0, 0.6)])
    tour = Tour([FRONT], 0, "one side", corners)
    page = show(encode_page(content_of(DOTS._replace(means=means), tour=tour, millimetres_per_unit=2000.0)), (320, 400))
    # Green hides blue.
    places = dot_of(page, RED)[0], dot_of(page, GREEN)[0]
    page.keyboard.press("m")
    for x, y in places:
        page.mouse.click(x, y)
    assert float(page.locator("#drawing text").text_content().removesuffix(" m")) == pytest.approx(2, abs=0.02)
