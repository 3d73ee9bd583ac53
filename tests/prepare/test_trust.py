import copy

from fsnerf_plugin.cli.demo_scene import demo_photo, demo_poses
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
