"""The steps from depth to a mesh, on the figurine's true depth."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from benchmarks import figurine
from fsnerf_plugin.cli.demo_scene import Ball, Block, Paint, demo_depth, demo_focal_length, demo_photo
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.geometry.records import DepthMap, View
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.scene.cameras import to_viewmat
from fsnerf_plugin.splat.cloud import SplatCloud
from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.observations import Observation, pinhole_of
from fsnerf_plugin.surface.outlines import with_outlines
from fsnerf_plugin.surface.painter import Painter
from fsnerf_plugin.surface.region import find_region
from fsnerf_plugin.surface.segmentation import with_guessed_outlines
from fsnerf_plugin.surface.simplifying import simplified
from fsnerf_plugin.surface.solid import solid_of

WIDTH, HEIGHT = 96, 72
POSES = figurine.poses_around(10)
FOCAL = demo_focal_length(WIDTH)
INTRINSICS = np.array([[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]])
BLUE = Paint((0.1, 0.2, 0.7), (0.3, 0.5, 1.0), 9)
BALL = [(Ball((0, 0, 0.5), 0.5), BLUE)]


def observation(pose, objects=figurine.FIGURINE, room=figurine.HALL):
    viewmat = to_viewmat(torch.from_numpy(pose[:3])).numpy()
    view = View(demo_photo(pose, WIDTH, HEIGHT, room, objects), None, None, INTRINSICS, viewmat)
    depths = demo_depth(pose, WIDTH, HEIGHT, room, objects)
    return Observation(view, DepthMap(view, depths, np.isfinite(depths)))


def outline(pose, objects=figurine.FIGURINE):
    return np.isfinite(demo_depth(pose, WIDTH, HEIGHT, [], objects))


def changed(one, **fields):
    view = replace(one.photo, **fields)
    return Observation(view, replace(one.drawn, view=view))


def closed_mesh(observations, region):
    mesh = solid_of(region, observations, [one.drawn for one in observations]).surface()
    return trimesh.Trimesh(mesh.vertices, mesh.faces)


@pytest.fixture(scope="module")
def observations():
    return [observation(pose) for pose in POSES]


def test_things_beside_the_subject_are_left_out_and_things_with_it_are_kept():
    pair = [(Ball((-0.35, 0, 0.4), 0.4), BLUE), (Block((0.5, 0, 0.3), (0.12, 0.12, 0.3)), BLUE)]
    points = find_region([observation(pose, [*pair, (Ball((1.1, 1.1, 0.15), 0.15), BLUE)]) for pose in POSES]).points
    np.testing.assert_allclose(
        [points.min(axis=0)[:2], points.max(axis=0)[:2]], [(-0.75, -0.4), (0.62, 0.4)], atol=0.03
    )


def test_photos_of_one_side_of_an_empty_table_or_looking_outwards_have_no_subject(observations):
    with pytest.raises(FsnerfError, match="circle nothing: they go 108 degrees round"):
        find_region(observations[:4])
    with pytest.raises(FsnerfError, match="no object at the place that they circle"):
        find_region([observation(pose, [(Ball((0, 0, -9), 0.1), BLUE)]) for pose in POSES])
    with pytest.raises(FsnerfError, match="circle nothing: they do not look at one place"):
        find_region([changed(one, viewmat=np.diag([-1, 1, -1, 1]) @ one.photo.viewmat) for one in observations])


@pytest.mark.parametrize("kind", ["mask", "alpha"])
def test_masks_or_alpha_decide(observations, kind):
    """These hold the head alone, which no other rule would part from the body."""
    masks = [outline(pose, figurine.FIGURINE[4:5]) for pose in POSES]
    given = [
        changed(one, **{kind: mask if kind == "mask" else np.uint8(255) * mask})
        for one, mask in zip(observations, masks)
    ]
    cut_out = with_outlines(given)
    mesh = closed_mesh(cut_out, find_region(cut_out))
    assert mesh.is_volume and mesh.bounds[0, 2] > 0.6
    np.testing.assert_allclose(mesh.bounds[1], (0.28, 0.28, 1.2), atol=0.05)


def test_a_plain_backdrop_is_clear_through_gaps_too_but_a_mark_of_its_colour_is_not(observations):
    shown, mark = outline(POSES[0]), (slice(19, 24), slice(42, 47))
    rgb = np.where(shown[..., None], observations[0].photo.rgb, np.uint8(250))
    rgb[mark] = 250
    one = changed(observations[0], rgb=rgb)
    clear = with_outlines([replace(one, drawn=replace(one.drawn, confirmed=shown))])[0].clear
    assert shown[mark].all() and not clear[shown].any() and clear[~shown].mean() > 0.93
    assert clear[HEIGHT // 2 : HEIGHT * 2 // 3, WIDTH // 2].any()
    assert with_outlines(observations)[0].clear is None


def test_a_part_that_the_model_painted_on_the_table_gets_its_shape_from_outlines():
    observations, table = [], figurine.HALL[:1]
    for pose in POSES:
        one, bare = observation(pose, BALL), demo_depth(pose, WIDTH, HEIGHT, figurine.HALL, table)
        is_low = one.drawn.positions()[..., 2] < 0.45
        observations.append(replace(one, drawn=replace(one.drawn, depths=np.where(is_low, bare, one.drawn.depths))))
    region = find_region(observations)
    mesh = closed_mesh(with_guessed_outlines(observations, region), region)
    assert mesh.is_volume and mesh.volume == pytest.approx(4 / 3 * np.pi * 0.5**3, rel=0.2)


def test_the_photos_exposures_are_evened_out():
    sphere, grey = trimesh.creation.icosphere(3, 0.5), np.full((HEIGHT, WIDTH, 3), 120)
    mesh, gains = Mesh(sphere.vertices + np.array([0, 0, 0.5]), sphere.faces), 1.4 ** np.resize([1, -1], 10)
    photos = [changed(observation(pose, BALL), rgb=(grey * gain).astype(np.uint8)) for pose, gain in zip(POSES, gains)]
    np.testing.assert_allclose(255 * Painter(mesh, photos).colors(mesh.vertices), 120, atol=5)


def test_a_thin_ring_stays_closed_when_it_is_simplified():
    parts = [trimesh.creation.icosphere(4), trimesh.creation.torus(1.5, 0.004, 100, 8)]
    joined = trimesh.util.concatenate(parts)
    fewer = simplified(Mesh(np.array(joined.vertices), np.array(joined.faces)), 200)
    assert 50 < len(fewer.faces) <= 200 and trimesh.Trimesh(fewer.vertices, fewer.faces).is_watertight


def test_a_slanted_half_transparent_splat_gives_its_own_plane_and_not_what_is_behind():
    splats = Splats(
        means=torch.tensor([[0.0, 0, 2], [0, 0, 5]]),
        quats=torch.tensor([[np.cos(np.pi / 8), 0, np.sin(np.pi / 8), 0], [1, 0, 0, 0]]).float(),
        scales=torch.tensor([[0.6, 0.6, 1e-3], [1, 1, 1e-3]]),
        opacities=torch.tensor([0.4, 1.0]),
        sh_base=torch.zeros(2, 3),
        sh_rest=torch.zeros(2, 0, 3),
    )
    view = View(np.zeros((HEIGHT, WIDTH, 3), np.uint8), None, None, INTRINSICS, np.eye(4))
    depths, slopes = (
        SplatCloud(splats, False, 10).surface_depth(pinhole_of(view)).numpy(),
        (np.arange(40, 56) + 0.5 - WIDTH / 2) / FOCAL,
    )
    np.testing.assert_allclose(depths[HEIGHT // 2, 40:56], 2 / (1 + slopes), rtol=1e-3)
    assert depths[HEIGHT // 2, WIDTH // 2 + 30] == pytest.approx(5) and np.isinf(depths[0, 0])
