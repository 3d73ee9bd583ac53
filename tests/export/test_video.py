import json
import subprocess
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from fsnerf_plugin.export.files import export
from fsnerf_plugin.export.loop import loop_through
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.video import write_video
from fsnerf_plugin.export.viewpoints import plan_tour, tour_of, viewpoint_of
from fsnerf_plugin.kinds import kind_of
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.scene.cameras import pinhole_at, to_pose
from tests.export.readers import psnr


def camera_at(position, target=(0, 0, 0), roll=0):
    back = np.subtract(position, target) / np.linalg.norm(np.subtract(position, target))
    right = np.cross([0, 0, 1], back) / np.linalg.norm(back[:2])
    axes = np.stack([right, np.cross(back, right), back], axis=1) @ Rotation.from_euler("z", roll, True).as_matrix()
    return pinhole_at(torch.tensor(np.column_stack([axes, position])).float(), 50.0, 50.0, 32.0, 24.0, 64, 48)


def on_ring(degrees, radius=3, height=1):
    return np.array([radius * np.sin(np.radians(degrees)), radius * np.cos(np.radians(degrees)), height])


def planned(cameras):
    views = [viewpoint_of(camera, "") for camera in cameras]
    kind = kind_of(np.array([view.position for view in views]), np.array([view.forward for view in views]), 3.0)
    return plan_tour(views, lambda viewpoint: 3.0, kind)


def poses_of_loop(cameras):
    """Whatever the photos, a loop is level, and has no jolt, not even where it joins."""
    poses = np.stack([to_pose(view.camera().viewmat) for view in loop_through(planned(cameras), 120)])
    assert np.abs(poses[:, 2, 0]).max() < 1e-6 and poses[:, 2, 1].min() > 0
    steps = np.roll(poses, -1, axis=0) - poses
    assert np.abs(np.roll(steps, -1, axis=0) - steps).max() <= 0.2 * np.abs(steps).max()
    return poses


def test_a_viewpoint_is_its_photos_camera():
    camera = camera_at([1, -2, 3], target=[0.5, 0, 1], roll=17)
    again = viewpoint_of(camera, "").with_distance(4).camera()
    torch.testing.assert_close(again.viewmat, camera.viewmat)


def test_photos_on_their_sides_are_stood_up_and_do_not_open_the_tour():
    tour = planned([camera_at(on_ring(angle), roll=roll) for angle, roll in [(-20, 90), (0, -88), (10, 180), (25, 4)]])
    assert [(view.width, view.roll) for view in tour.viewpoints[:3]] == [(48, 0), (48, 0), (64, 0)]
    assert tour.opening == 3


def test_a_walk_around_gets_a_full_turn_at_the_photos_distance_and_height():
    angles = [10, 200, 50, 95, 170, 260, 330]
    poses = poses_of_loop([camera_at(on_ring(a, 3 + i % 2 / 2, 1 + i % 3 / 4), roll=5) for i, a in enumerate(angles)])
    x, y, z = poses[:, :, 3].T
    assert np.degrees(np.ptp(np.unwrap(np.arctan2(x, y)))) == pytest.approx(357, abs=1)
    assert 2.95 < np.hypot(x, y).min() < np.hypot(x, y).max() < 3.55 and 0.95 < z.min() < z.max() < 1.55
    assert np.abs(np.cross(poses[:, :, 3], poses[:, :, 2])).max() < 1e-3


@pytest.mark.parametrize("angles", [[-10, 10], [165, 180, 195], [-50, 0, 50], range(-90, 91, 10)])
def test_an_arc_gets_a_gentle_sway_within_it(angles):
    poses = poses_of_loop([camera_at(on_ring(angle)) for angle in angles])
    x, y, _ = poses[:, :, 3].T
    seen = (np.degrees(np.arctan2(x, y)) - min(angles)) % 360
    assert seen.max() <= np.ptp(angles) and 12 < np.ptp(seen) < 60
    np.testing.assert_allclose(np.hypot(x, y), 3, atol=0.1)


def test_photos_that_face_one_way_get_a_sway_among_them():
    places = [(x, 0, z) for x in (-0.4, 0, 0.4) for z in (-0.2, 0.2)]
    positions = poses_of_loop([camera_at(place, np.add(place, [0, 1, 0])) for place in places])[:, :, 3]
    assert (np.abs(positions).max(axis=0) <= [0.4, 1e-5, 0.2]).all() and np.ptp(positions[:, 0]) > 0.4


def test_a_camera_that_turned_on_the_spot_stays_there():
    poses = poses_of_loop([camera_at([0, 0, 1], on_ring(angle)) for angle in range(0, 360, 20)])
    assert np.abs(poses[:, :, 3] - [0, 0, 1]).max() < 0.15 and np.ptp(poses[:, :, 2], axis=0).max() > 0.2


def decoded(path):
    """By the system's FFmpeg, which obeys the colour tags."""
    probe = subprocess.check_output(["ffprobe", "-v", "error", "-show_streams", "-of", "json", path])
    (stream,) = json.loads(probe)["streams"]
    assert (stream["codec_name"], stream["pix_fmt"], stream["color_space"]) == ("h264", "yuv420p", "bt709")
    raw = subprocess.check_output(["ffmpeg", "-v", "error", "-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"])
    return np.frombuffer(raw, np.uint8).reshape(-1, stream["height"], stream["width"], 3) / 255


def test_strong_colours_survive_and_the_index_comes_first(tmp_path):
    pictures = np.tile(np.uint8([[220, 30, 30], [30, 220, 30], [30, 30, 220]])[:, None, None], (1, 32, 32, 1))
    write_video(tmp_path / "a.mp4", pictures, 32, 32)
    np.testing.assert_allclose(decoded(tmp_path / "a.mp4"), pictures / 255, atol=0.025)
    assert (tmp_path / "a.mp4").read_bytes().index(b"moov") < (tmp_path / "a.mp4").read_bytes().index(b"mdat")


def test_both_methods_give_a_video_of_their_loop(stored, method, tmp_path):
    run = OpenedRun(stored / "runs" / method / "stored")
    frames = decoded(export(run, tmp_path / "a.mp4", ExportOptions(seconds=1)).file)
    views = loop_through(tour_of(run.scene), 30)
    assert len(frames) == 30
    for index, other in ((7, 22), (22, 7)):
        picture = run.scene.picture(views[index].resized(frames.shape[2] / views[index].width).camera()) / 255
        assert psnr(frames[index], picture) > max(28, psnr(frames[other], picture) + 1)


def test_a_walk_follows_its_corridors_round_the_corner():
    places = [(0, y, 1.5) for y in range(12)] + [(x, 12, 1.5) for x in range(12)]
    tour = planned([camera_at(a, target=np.add(a, (a[1] == 12, a[1] < 12, 0))) for a in np.array(places, float)])
    x, y, _ = np.array([view.position for view in loop_through(tour, 100)]).T
    assert tour.kind == "walk" and np.minimum(np.abs(x), np.abs(y - 12)).max() < 0.5
    assert y[0] < 1 and x[-1] > 10 and np.hypot(np.diff(x), np.diff(y)).max() < 0.4


def test_a_survey_is_circled_from_above():
    tour = planned([camera_at([x, y, 3], target=[x + 0.01, y, 0]) for x in range(5) for y in range(4)])
    poses = np.stack([to_pose(view.camera().viewmat) for view in loop_through(tour, 40)])
    assert tour.kind == "above" and poses[:, 2, 2].min() > 0.9 and poses[:, 2, 3].min() > 2.5
    assert poses[:, :2, 3].mean(axis=0) == pytest.approx([2, 1.5], abs=0.1)


def test_a_walk_jumps_between_clips_and_does_not_fly_through_the_wall():
    """Two corridors run along +y, at x = 0 and x = 4, with a wall at x = 2."""

    def depth(view):
        to_wall = (2 - view.position[0]) / view.forward[0] if abs(view.forward[0]) > 0.01 else -1
        return to_wall if to_wall > 0 else 3.0

    def xs_of_walk(surface_depth):
        views = [viewpoint_of(camera_at((x, y, 1), (x, y + 1, 1)), "") for x in (0, 4) for y in range(10)]
        return np.array([view.position[0] for view in loop_through(plan_tour(views, surface_depth, "walk"), 100)])

    assert set(xs_of_walk(depth).round(3)) == {0, 4}
    assert (np.abs(xs_of_walk(lambda view: 3.0 if view.forward[1] > 0.99 else 20.0) - 2) < 1).any()


def test_a_long_walk_keeps_the_corners_that_lie_between_its_viewpoints():
    corners = np.array([(2 * (i // 2), 2 * ((i + 1) // 2), 1) for i in range(60)], float)
    places = np.concatenate([np.linspace(a, b, 8, endpoint=False) for a, b in pairwise(corners)])
    views = [viewpoint_of(camera_at(place, place + np.array([1, 1, 0])), "") for place in places]
    path = np.array([view.position for view in loop_through(plan_tour(views, lambda view: 1.0, "walk"), 2000)])
    assert np.linalg.norm(path[:, None] - corners[1:-1], axis=2).min(axis=0).max() < 0.15


@pytest.mark.parametrize("pixels", [(96, 32), (32, 96)])
def test_a_video_of_any_shape_holds_a_part_whole_on_its_background(splat_run, tmp_path, pixels):
    options = ExportOptions(box=(0, 0, 0, 0.5, 0.5, 0.5), seconds=1, pixels=pixels, background="#00ff00")
    frames = decoded(export(splat_run, tmp_path / "a.mp4", options).file)
    is_part = np.abs(frames - (0, 1, 0)).max(axis=3) > 0.5
    assert frames.shape[:0:-1][1:] == pixels and is_part.mean(axis=(1, 2)).min() > 0.02
    assert not is_part[:, [0, -1]].any() and not is_part[:, :, [0, -1]].any()
