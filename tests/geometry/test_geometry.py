import time
from dataclasses import replace

import numpy as np
import pytest

from fsnerf_plugin.cli.demo_scene import demo_depth, demo_focal_length, demo_photo, demo_poses
from fsnerf_plugin.geometry import aggregation, stereo, sweep
from fsnerf_plugin.geometry.borders import border_points
from fsnerf_plugin.geometry.estimate import estimate_geometry
from fsnerf_plugin.geometry.planning import choose_sources, depth_range
from fsnerf_plugin.geometry.points import shipped_points
from fsnerf_plugin.geometry.records import DepthMap, Points, View
from fsnerf_plugin.geometry.stereo import for_each

NO_POINTS = np.zeros((0, 3))


def view_from(pose, rgb, alpha=None, bounds=None):
    height, width = rgb.shape[:2]
    focal = demo_focal_length(width)
    intrinsics = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
    return View(rgb, alpha, None, intrinsics, np.linalg.inv(pose * [1, -1, -1, 1]), bounds)


@pytest.fixture(scope="module")
def scene():
    poses = demo_poses(5)
    depths = [demo_depth(pose, 128, 96) for pose in poses]
    return [view_from(p, demo_photo(p, 128, 96), bounds=(d.min(), d.max())) for p, d in zip(poses, depths)], depths


def test_stereo_finds_the_true_depth_and_knows_where_it_has(scene):
    views, truths = scene
    found = stereo.stereo_depth(views, NO_POINTS).maps[2]
    errors = np.abs(found.depths / truths[2] - 1)
    assert found.confirmed.mean() > 0.6
    assert np.median(errors[found.confirmed]) < 0.01
    assert np.median(errors[~found.confirmed]) > np.median(errors[found.confirmed])


def test_depth_falls_between_the_planes(scene, monkeypatch):
    views, truths = scene
    monkeypatch.setattr(sweep, "PLANES", 32)

    def error():
        depths, _ = sweep.sweep(views[2], [views[1], views[3]], depth_range(views[2], views, NO_POINTS))
        return np.median(np.abs(depths / truths[2] - 1))

    refined = error()
    monkeypatch.setattr(sweep, "_offset_of_minimum", lambda totals, best: 0.0)
    assert refined < 0.9 * error()


def test_aggregation_equals_the_recurrence_written_out():
    rng = np.random.default_rng(0)
    costs, grey = rng.integers(0, 256, (5, 6, 19), np.uint8), rng.random((5, 6), np.float32)

    def path(y, x, down, right):
        if not (0 <= y - down < 5 and 0 <= x - right < 6):
            return costs[y, x].astype(int)
        before = path(y - down, x - right, down, right)
        contrast = abs(grey[y, x] - grey[y - down, x - right])
        jump = max(aggregation.STEP_PENALTY, int(aggregation.JUMP_PENALTY / (1 + contrast / aggregation.EDGE_CONTRAST)))
        gaps = np.abs(np.subtract.outer(range(19), range(19)))
        prices = np.select([gaps == 0, gaps == 1], [0, aggregation.STEP_PENALTY], jump)
        return costs[y, x] + (before + prices).min(axis=1) - before.min()

    ways = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
    expected = [[sum(path(y, x, *way) for way in ways) for x in range(6)] for y in range(5)]
    np.testing.assert_array_equal(aggregation.aggregate(costs, grey), expected)


def test_sources_overlap_and_have_a_baseline(scene):
    views, _ = scene
    turned_away = replace(views[1], viewmat=np.diag([-1.0, 1, -1, 1]) @ views[1].viewmat)
    candidates = [views[2], views[2], turned_away, views[3]]
    assert choose_sources(0, candidates, depth_range(views[2], views, NO_POINTS)) == [3]


def test_without_bounds_the_depth_range_holds_the_landmarks(scene):
    views, truths = scene
    landmarks = views[2].unproject(views[2].pixel_centres(), truths[2]).reshape(-1, 3)
    near, far = depth_range(replace(views[2], depth_bounds=None), views, landmarks)
    assert 0.5 * truths[2].min() < near < truths[2].min()
    assert truths[2].max() < far < 3 * truths[2].max()


def test_the_work_is_bounded_for_hundreds_of_photos(monkeypatch):
    photo, swept = np.zeros((600, 800, 3), np.uint8), []

    def note(view, sources, depths):
        swept.append(np.prod(view.size) * len(sources))
        return np.ones(view.rgb.shape[:2]), np.zeros(view.rgb.shape[:2], bool)

    monkeypatch.setattr(stereo, "sweep", note)
    stereo.stereo_depth([view_from(pose, photo, bounds=(2, 6)) for pose in demo_poses(200)], NO_POINTS)
    assert len(swept) == stereo.MAX_MAPS
    assert sum(swept) < 4.1 * stereo.MAX_PIXELS


def test_blank_photos_still_give_a_start_and_say_so(capsys):
    views = [view_from(pose, np.full((24, 32, 3), 90, np.uint8)) for pose in demo_poses(3)]
    geometry = estimate_geometry(views, None, lambda: NO_POINTS)
    assert "random depths" in capsys.readouterr().out
    assert views[0].project(geometry.surface.positions[geometry.surface.views == 0]).inside.all()
    assert len(geometry.surface) > 1000


def test_borders_lie_where_no_photo_looks(scene):
    views, _ = scene
    borders = estimate_geometry(views, None, lambda: NO_POINTS).borders
    assert len(borders) > 1000
    assert not any(view.project(borders.positions).inside.any() for view in views)


def test_a_shipped_cloud_is_used_without_its_broken_and_repeated_points(scene):
    views, truths = scene
    good = views[2].unproject(views[2].pixel_centres(), truths[2]).reshape(-1, 3)[::40]
    cloud = np.concatenate([good, good, [[np.nan, 0, 0]]])
    alone, joined = (estimate_geometry(views[1:4], c, lambda: NO_POINTS) for c in (None, (cloud, cloud * 0)))
    assert len(joined.surface) == len(alone.surface) + len(good)
    assert joined.surface.spacings.min() > 0


@pytest.mark.parametrize("outline", ["alpha", "mask"])
def test_outlines_of_a_ball_give_a_hull_that_fits_it(outline):
    views, centre, radius = [], np.array([0.1, 0.0, 0.4]), 0.5
    for angle in np.arange(7) * 0.9:
        turn = np.eye(4)
        turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        view = view_from(turn @ demo_poses(3)[1], np.full((96, 96, 3), 200, np.uint8))
        rays = view.unproject(view.pixel_centres(), np.ones((96, 96))) - view.position
        inside = np.linalg.norm(np.cross(rays, centre - view.position), axis=-1) < radius * np.linalg.norm(
            rays, axis=-1
        )
        views.append(replace(view, **{outline: inside if outline == "mask" else inside * np.uint8(255)}))
    hull = estimate_geometry(views, None, lambda: NO_POINTS).hull
    assert 1 < (hull.spacings**3).sum() / (4 / 3 * np.pi * radius**3) < 1.4
    np.testing.assert_allclose(hull.positions.mean(axis=0), centre, atol=0.03)


def flat_map(view, depth):
    return DepthMap(view, np.broadcast_to(depth, view.rgb.shape[:2]), np.ones(view.rgb.shape[:2], bool))


def test_borders_have_the_colour_of_the_border_and_not_of_the_subject():
    rgb = np.zeros((96, 128, 3), np.uint8)
    rgb[10:-10, 10:-10] = 255
    view = view_from(np.eye(4), rgb)
    assert border_points({0: flat_map(view, 2.0)}, [view], Points()).colors.max() < 0.02


def test_borders_are_no_nearer_than_the_subject():
    view = view_from(np.eye(4), np.zeros((96, 128, 3), np.uint8))
    floor_and_wall = np.where(np.arange(96) < 70, 2.0, 0.5)[:, None]
    assert (
        view.project(border_points({0: flat_map(view, floor_and_wall)}, [view], Points()).positions).depths.min() > 1.99
    )


def test_a_border_that_is_moved_behind_takes_the_colour_of_what_is_there():
    near = np.arange(96)[:, None] >= 70
    view = view_from(
        np.eye(4), np.broadcast_to(np.where(near, 255, 0).astype(np.uint8)[..., None], (96, 128, 3)).copy()
    )
    own = flat_map(view, np.where(near, 0.5, 2.0))
    positions, colors = own.positions().reshape(-1, 3), view.rgb.reshape(-1, 3) / 255
    borders = border_points({0: own}, [view], Points(positions, colors, np.ones(96 * 128), np.zeros(96 * 128, int)))
    below = view.project(borders.positions).pixels[:, 1] > 96
    assert below.any() and borders.colors[below].max() < 0.1


def test_borders_keep_clear_of_where_other_photos_were_taken():
    view = view_from(np.eye(4), np.zeros((96, 128, 3), np.uint8))
    beside = np.eye(4)
    beside[:3, 3] = view.unproject(np.array([160.0, 48.0]), np.array(2.1))
    borders = border_points({0: flat_map(view, 2.0)}, [view, view_from(beside, view.rgb)], Points())
    assert np.linalg.norm(borders.positions - beside[:3, 3], axis=1).min() > 0.25


def test_an_interrupt_does_not_wait_for_the_other_depth_maps():
    begun = []

    def work(index):
        begun.append(index)
        if index == 0:
            raise KeyboardInterrupt
        time.sleep(0.2)

    with pytest.raises(KeyboardInterrupt):
        for_each(work, range(24))
    assert len(begun) < 24


def test_a_captures_points_that_masks_hide_in_every_photo_are_left_out():
    mask, intrinsics = np.ones((10, 10), bool), np.array([[10.0, 0, 5], [0, 10, 5], [0, 0, 1]])
    mask[:, :5] = False
    view = View(np.zeros((10, 10, 3), np.uint8), None, mask, intrinsics, np.eye(4))
    positions = np.column_stack([np.linspace(-0.45, 0.45, 10), np.zeros(10), np.ones(10)])
    assert np.array_equal(shipped_points(positions, positions, [view]).positions, positions[5:])
    assert len(shipped_points(positions, positions, [view, replace(view, mask=None)])) == 10
