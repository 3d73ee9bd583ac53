import copy

import numpy as np
import pytest

from fsnerf_plugin.cli import demo_scene
from fsnerf_plugin.cli.demo_scene import demo_focal_length, demo_photo, demo_poses
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.mapping import adjusted, remove
from fsnerf_plugin.prepare.poses import place_photos
from fsnerf_plugin.prepare.trust import Placement, better_of
from tests.prepare.floor import staged


def test_more_cameras_win_unless_their_lens_fits_the_matches_worse(tmp_path):
    graph = MatchGraph(staged(tmp_path, [demo_photo(pose, 256, 192) for pose in demo_poses(7)[1:5]]))
    whole = place_photos(graph, tmp_path).best
    scene = copy.deepcopy(whole.fit.scene)
    wrong = Placement(adjusted(scene, {1: 0.4 * scene.camera(1).focal_length}, False), whole.uncertainty)
    remove(scene, [3])
    part = Placement(adjusted(scene, {}, False), whole.uncertainty)
    assert better_of(part, whole, graph) is whole
    assert better_of(wrong, part, graph) is part


def test_a_floor_that_fits_a_wrong_lens_too_gives_no_wrong_camera(tmp_path, monkeypatch):
    monkeypatch.setattr(demo_scene, "ARC", np.radians(230))
    poses = demo_poses(24)[[5, 10, 15]]
    best = place_photos(MatchGraph(staged(tmp_path, [demo_photo(pose, 400, 300) for pose in poses])), tmp_path).best
    assert best is None or best.fit.scene.camera(1).focal_length == pytest.approx(demo_focal_length(400), rel=0.1)
