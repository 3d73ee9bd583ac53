"""Subjects in awkward surroundings. The photos are ray-traced, and so is the model, which may have faults."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
import trimesh

from benchmarks import figurine
from fsnerf_plugin.cli.demo_scene import Ball, Block, Paint, demo_depth, demo_focal_length, demo_photo
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.cameras import to_viewmat
from fsnerf_plugin.surface.subject import find_subject

WIDTH, HEIGHT = 160, 120
FOCAL = demo_focal_length(WIDTH)
INTRINSICS = np.array([[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]])
BLUE, GREY = Paint((0.1, 0.2, 0.7), (0.5, 0.8, 1.0), 16), Paint((0.3, 0.3, 0.3), (0.9, 0.9, 0.9), 16)
BLACK = Paint((0.02, 0.02, 0.02), (0.02, 0.02, 0.02), 1)
POST = (Block((0, 0, 0.55), (0.25, 0.25, 0.55)), BLUE)


@dataclass
class Model:
    objects: list

    def surface_depth(self, camera):
        pose = np.linalg.inv(camera.viewmat.double().numpy()) @ np.diag([1, -1, -1, 1])
        return torch.from_numpy(demo_depth(pose, camera.width, camera.height, figurine.HALL, self.objects)).float()


def photos_of(objects, poses):
    viewmats = (to_viewmat(torch.from_numpy(pose[:3])).numpy() for pose in poses)
    pictures = (demo_photo(pose, WIDTH, HEIGHT, figurine.HALL, objects) for pose in poses)
    return [View(picture, None, None, INTRINSICS, viewmat) for picture, viewmat in zip(pictures, viewmats)]


def subject_of(objects, *choice, model=None):
    photos = photos_of(objects, figurine.poses_around(12))
    mesh = find_subject(Model(model or objects), photos, *(choice or [None])).mesh
    return trimesh.Trimesh(mesh.vertices, mesh.faces)


def assert_is_the_post(mesh, bottom=0.0, top=1.1):
    assert mesh.is_volume and mesh.body_count == 1
    np.testing.assert_allclose(mesh.bounds, [(-0.25, -0.25, bottom), (0.25, 0.25, top)], atol=0.07)


def test_a_mound_that_only_the_model_has_and_a_lump_of_mat_are_left_out():
    lump, mound = (Block((-0.65, 0, 0), (0.15, 0.3, 0.13)), GREY), (Block((0.5, 0, 0), (0.3, 0.5, 0.09)), GREY)
    assert_is_the_post(subject_of([POST, lump], model=[POST, lump, mound]))


def test_a_slab_that_the_subject_stands_on_is_ground():
    assert_is_the_post(subject_of([POST, (Block((0, 0, 0.06), (0.5, 0.5, 0.06)), GREY)]), bottom=0.12)


def test_a_box_that_takes_in_the_table_gives_the_subject_within_it():
    assert_is_the_post(subject_of([POST], Box(np.array([0, 0, 0.2]), np.array([1.6, 1.6, 1.0]))), top=0.7)


def test_a_click_chooses_one_of_two_objects():
    assert_is_the_post(subject_of([POST, (Ball((0.75, 0, 0.3), 0.3), BLUE)], None, np.array([0, -0.25, 0.8])))


def test_a_hole_stays_open_and_a_thin_black_pipe_is_kept():
    legs = [(Block((side, 0, 0.4), (0.12, 0.2, 0.4)), BLUE) for side in (-0.25, 0.25)]
    spans = [(Block((0, 0, height), (0.37, 0.2, 0.2)), BLUE) for height in (0.2, 0.9)]
    objects = [*legs, *spans, (Block((0.55, 0, 0.9), (0.2, 0.025, 0.025)), BLACK)]
    mesh = subject_of(objects)
    assert mesh.body_count == 1 and mesh.contains([(0, 0, 0.55), (0.25, 0, 0.55)]).tolist() == [False, True]
    assert mesh.bounds[1, 0] == pytest.approx(0.75, abs=0.06)


def test_photos_of_one_side_are_refused_before_the_model_is_drawn():
    with pytest.raises(FsnerfError, match=r"go 90 degrees round.*fsnerf view"):
        find_subject(None, photos_of([POST], figurine.poses_around(12)[:4]), None)
