"""Geometry from twelve photos around a table, against the ray tracer's depth."""

from dataclasses import replace

import numpy as np
import pytest

from fsnerf_plugin.geometry import patchmatch, sweep
from fsnerf_plugin.geometry.backdrop import fit_backdrop
from fsnerf_plugin.geometry.estimate import estimate_geometry
from fsnerf_plugin.geometry.exposure import abrupt_part, log_gains
from fsnerf_plugin.geometry.filling import filled
from fsnerf_plugin.geometry.free_space import find_free_space
from fsnerf_plugin.geometry.records import DepthMap
from tests.geometry.test_geometry import view_from
from tests.walk_around import HELD_OUT, TRAINING, depth_at, photo_at, pose_at, ring


@pytest.fixture(scope="module")
def views():
    return [view_from(pose, photo_at(pose)) for pose in TRAINING]


@pytest.fixture(scope="module")
def truths(views):
    depths = [depth_at(pose) for pose in TRAINING]
    return {index: DepthMap(view, depths[index], depths[index] > 0) for index, view in enumerate(views)}


@pytest.fixture(scope="module")
def geometry(views, truths):
    landmarks = np.concatenate([own.positions()[own.depths < 5][::50] for own in truths.values()])
    return estimate_geometry(views, None, lambda: landmarks)


def over_the_truth(geometry, truths):
    maps = geometry.depth_maps
    return np.stack([maps[i].depths / truths[i].depths for i in maps]), np.stack([maps[i].confirmed for i in maps])


def test_most_of_the_table_is_confirmed_at_its_true_depth(geometry, truths):
    ratios, confirmed = over_the_truth(geometry, truths)
    table = np.stack([np.abs(own.positions()[..., 2]) < 1e-3 for own in truths.values()])
    assert confirmed[table].mean() > 0.75
    assert (np.abs(ratios[confirmed & table] - 1) < 0.05).mean() > 0.9


def test_guesses_lie_behind_the_subject(geometry, truths):
    far = [own.depths[~own.confirmed & (truths[i].depths > 6)] for i, own in geometry.depth_maps.items()]
    assert sum(map(len, far)) > 5000
    assert (np.concatenate(far) > 4).mean() > 0.9


def test_free_space_holds_the_cameras_way_and_no_true_surface(geometry, truths):
    assert geometry.free_space.holds(HELD_OUT[:, :3, 3]).all()
    surface = np.concatenate([own.positions().reshape(-1, 3) for own in truths.values()])
    assert geometry.free_space.holds(surface).mean() < 0.005


def test_slanted_windows_find_a_table_from_45_degrees_apart():
    poses = [pose_at(degrees, 25, 2.6) for degrees in (0, -45, 45)]
    view, *sources = (view_from(pose, photo_at(pose)) for pose in poses)
    truth, depths = depth_at(poses[0]), (1.0, 8.0)
    points = view.unproject(view.pixel_centres(), truth)
    table = (np.abs(points[..., 2]) < 1e-3) & np.any([source.project(points).inside for source in sources], axis=0)
    planes, _ = patchmatch.improve_planes(view, sources, depths, patchmatch.random_planes(view, depths), 8)
    assert (np.abs(1 / planes[..., 0] / truth - 1) < 0.03)[table].mean() > 0.55


def test_a_source_sees_nothing_behind_its_camera(views):
    # The same photo from a camera that is mirrored through the first: all lands in its frame, from behind.
    mirrored = replace(views[0], viewmat=np.diag([-1.0, -1, -1, 1]) @ views[0].viewmat)
    assert not sweep.sweep(views[0], [mirrored], (1.0, 8.0))[1].any()


def test_the_backdrop_finds_the_floor_and_passes_over_the_table(views, truths):
    surface = np.concatenate([own.positions().reshape(-1, 3) for own in truths.values()])
    heights = [-plane[3] for plane in fit_backdrop(surface, views).planes if plane[2] > 0.99]
    assert heights == pytest.approx([-1.5], abs=0.05)


def test_gains_are_found_for_each_channel_also_of_photos_without_a_map(views, truths):
    gains = np.random.default_rng(0).uniform(-0.2, 0.2, (len(views), 3))
    exposed = [view.divided_by(np.exp(-gain)) for view, gain in zip(views, gains)]
    maps = {index: replace(truths[index], view=exposed[index]) for index in range(0, len(views), 2)}
    np.testing.assert_allclose(log_gains(exposed, maps), gains - gains.mean(axis=0), atol=0.04)


def test_jumps_in_exposure_are_told_from_light_that_turns_with_the_viewpoint():
    views = [view_from(pose, np.zeros((4, 4, 3), np.uint8)) for pose in ring(24)]
    turning = 0.15 * np.cos(np.arange(24) * np.pi / 12)[:, None] * np.ones(3)
    jumps = np.random.default_rng(0).uniform(-0.15, 0.15, (24, 1)) * np.ones(3)
    jumps -= jumps.mean()
    assert np.abs(abrupt_part(turning, views)).max() < 0.01
    assert np.abs(abrupt_part(jumps / 10, views)).max() < 0.003
    np.testing.assert_allclose(abrupt_part(jumps, views), jumps, atol=0.015)
    assert np.std(abrupt_part(turning + jumps, views) - jumps) < 0.5 * jumps.std()


@pytest.mark.parametrize("count", [1, 2, 3])
def test_gains_of_very_few_photos_from_one_place_stay_finite(views, count):
    gains = np.linspace(-0.1, 0.1, count)[:, None] * np.ones(3)
    assert np.isfinite(abrupt_part(gains, [views[0]] * count)).all()


@pytest.mark.parametrize(("degrees", "sinks"), [(15, False), (90, True)])
def test_without_a_wall_guesses_sink_only_if_the_scene_is_seen_from_another_side(degrees, sinks):
    grey = np.full((48, 64, 3), 128, np.uint8)
    views = [view_from(pose_at(angle, 25, 2.6), grey) for angle in (0, degrees)]
    # A cloud with no plane in it, and a map whose upper half nothing confirms.
    surface, confirmed = np.random.default_rng(0).normal(size=(2000, 3)) * 2, np.indices((48, 64))[0] >= 24
    backdrop = fit_backdrop(surface, views)
    assert len(backdrop.planes) == 0
    own = DepthMap(views[0], np.full((48, 64), 2.6), confirmed)
    guesses = filled(own, backdrop, find_free_space(surface, 0.1, views)).depths[0]
    assert (guesses > 3.5).all() if sinks else guesses == pytest.approx(2.6, rel=0.05)
