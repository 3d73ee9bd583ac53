"""Where the page opens and how far it may go, in scenes whose shapes are known."""

import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
import torch

from fsnerf_plugin.export.limits import limits_of
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.showing import Showing
from fsnerf_plugin.export.shown_files import write_page
from fsnerf_plugin.export.verdict import judge_sides
from fsnerf_plugin.export.viewpoints import tour_of
from tests.export.staged import ball, cameras_on_ring, patch, scene_of

CENTRE, RADIUS = np.array([0.15, 0, 0.3]), 0.3


def test_views_are_framed_on_a_subject_that_the_photos_show_off_centre():
    floor = patch((-2, -2, 0), (4, 0, 0), (0, 4, 0))
    tour = tour_of(scene_of([ball(CENTRE, RADIUS), floor], cameras_on_ring(range(0, 360, 30), (0, 0, 0.6)), "around"))
    for view in tour.viewpoints:
        np.testing.assert_allclose(view.pivot, CENTRE, atol=0.06)
        assert 0.33 < 2 * RADIUS / view.distance / min(view.field) < 0.9


def test_a_camera_that_circles_stays_above_the_ground():
    floor = patch((-2, -2, 0), (4, 0, 0), (0, 4, 0))
    scene = scene_of([ball(CENTRE, RADIUS), floor], cameras_on_ring(range(0, 360, 30), CENTRE), "around")
    tour = tour_of(scene)
    limits, opening = limits_of(scene, tour), tour.viewpoints[tour.opening]
    steepest, lowest = limits.pitches[tour.opening]
    assert limits.yaws is None and steepest < opening.pitch - 0.2
    assert replace(opening, pitch=lowest).position[2] > 0.2


@pytest.mark.parametrize("side", [-1, 1])
def test_a_one_sided_scene_turns_less_far_towards_a_wall(side):
    """The photos look along +y. A greater yaw takes the camera towards -x."""
    facade, wall = patch((-4, 0, -3), (8, 0, 0), (0, 0, 6)), patch((0.6 * side, -4, -1), (0, 1.8, 0), (0, 0, 2))
    scene = scene_of([facade, wall], cameras_on_ring([176, 180, 184], (0, 0, 0), height=0), "one side")
    tour = tour_of(scene)
    limits, opening = limits_of(scene, tour), tour.viewpoints[tour.opening]
    reached = [side * replace(opening, yaw=yaw).position[0] for yaw in limits.yaws[tour.opening]]
    assert max(reached) < 0.6 and -1.2 < min(reached) < -0.7
    assert torch.tensor(limits.pitches).abs().max() < np.radians(20)


@pytest.mark.parametrize("kind", ["around", "one side", "walk", "above"])
@pytest.mark.parametrize("angles", [[0], [0, 0, 90]])
def test_any_kind_gets_a_page_and_a_verdict_from_the_fewest_photos(kind, angles, tmp_path):
    scene = scene_of([patch((-1, -1, 0), (2, 0, 0), (0, 2, 0))], cameras_on_ring(angles, (0, 0, 0), height=9), kind)
    showing = Showing(scene)
    write_page(showing, tmp_path / "a.html", ExportOptions())
    settings = re.search('data-settings="([^"]*)"', (tmp_path / "a.html").read_text())[1]
    json.loads(unescape(settings), parse_constant=pytest.fail)
    assert len(judge_sides(scene, showing.tour, [], "photo")) >= min(len(angles), 3)
