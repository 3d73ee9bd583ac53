"""Small runs on a generated figurine, judged by its ray tracer. A pixel of these photos is 1.2% of its size."""

import json
import struct
from functools import cache

import av
import numpy as np
import pytest
import torch
import trimesh
from nerfstudio.data.scene_box import OrientedBox
from scipy.ndimage import binary_dilation, binary_erosion
from scipy.spatial import KDTree

from benchmarks import figurine
from benchmarks.mesh import against_figurine, read_mesh
from fsnerf_plugin import api
from fsnerf_plugin.cli.demo_scene import demo_colours, demo_depth, demo_focal_length, demo_photo
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.export import shown_files
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.scene.cameras import to_viewmat
from tests.export.readers import drawn
from tests.export.test_splat_files import read
from tests.runs import ns_train

PHOTOS, WIDTH, HEIGHT = 14, 160, 120
FLAGS = {
    "fsnerf": "--max-num-iterations 300",
    "fsnerf-splat": "--max-num-iterations 60 --pipeline.model.max-gaussians 20000",
}


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    """An opened run, which finds its subject only once."""
    folder = tmp_path_factory.mktemp("figurine")
    capture = figurine.write_figurine_capture(folder / "capture", PHOTOS, WIDTH)

    @cache
    def run(method):
        flags = f"{FLAGS[method]} fsnerf-data --train-on-all True"
        return api.open_run(ns_train(method, capture, folder, *flags.split()))

    return run


def test_the_mesh_is_the_figurine_alone_in_one_closed_piece(walked, method, tmp_path):
    exported = walked(method).export(tmp_path / "a.stl", subject=True, frame="capture", faces=3000)
    mesh = read_mesh(exported.file)
    assert mesh.is_volume and mesh.body_count == 1 and 2500 < len(mesh.faces) <= 3000
    assert max(against_figurine(mesh, PHOTOS).values()) < 2.5
    np.testing.assert_allclose(mesh.bounds, [(-0.497, -0.426, 0), (0.497, 0.426, 1.2)], atol=0.05)
    between_the_legs, in_a_leg = mesh.contains([(0, 0, 0.3), (0.22, 0.08, 0.3)])
    assert in_a_leg and not between_the_legs


@pytest.mark.parametrize(("name", "up", "height"), [("a.stl", 2, 80), ("a.glb", 1, 0.08)])
def test_a_mesh_stands_on_the_origin_in_its_formats_axes_and_unit(walked, tmp_path, name, up, height):
    for _ in "first", "replacing it":
        mesh = read_mesh(walked("fsnerf-splat").export(tmp_path / name, subject=True, size=80, faces=500).file)
    assert mesh.is_volume
    np.testing.assert_allclose(mesh.bounds.mean(axis=0), np.eye(3)[up] * height / 2, atol=1e-4 * height)
    assert mesh.extents[up] == pytest.approx(height)
    is_underside = (mesh.triangles_center[:, up] < 0.01 * height) & (mesh.face_normals[:, up] < -0.99999)
    assert mesh.area_faces[is_underside].sum() / (height / figurine.SIZE) ** 2 == pytest.approx(0.84 * 0.6, rel=0.2)


def test_the_glb_has_the_photos_colours(walked, tmp_path):
    file = walked("fsnerf-splat").export(tmp_path / "a.glb", subject=True, frame="capture", faces=2000).file
    mesh, encoded = trimesh.load(file, force="mesh", process=False), file.read_bytes()
    tree = json.loads(encoded[20 : 20 + struct.unpack_from("<I", encoded, 12)[0]])
    assert tree["materials"][0]["pbrMetallicRoughness"]["metallicFactor"] == 0
    eye, centres = figurine.poses_around(5)[2, :3, 3], mesh.triangles_center
    directions = (centres - eye) / np.linalg.norm(centres - eye, axis=1, keepdims=True)
    hits = np.min([shape.distance(eye[:, None], directions.T) for shape, _ in figurine.FIGURINE], axis=0)
    shown = np.abs(hits - np.linalg.norm(centres - eye, axis=1)) < 0.02
    expected = demo_colours(eye, directions[shown].T, figurine.HALL, figurine.FIGURINE).T
    colors = mesh.visual.material.to_color(mesh.visual.uv[mesh.faces[shown]].mean(axis=1))[:, :3] / 255
    assert shown.sum() > 300 and np.abs(colors - expected).mean() < 0.06


def test_the_splats_show_all_of_the_figurine_and_nothing_else(walked, tmp_path):
    splats = read(walked("fsnerf-splat").export(tmp_path / "a.ply", subject=True, frame="capture").file)
    focal = demo_focal_length(WIDTH)
    intrinsics = torch.tensor([[focal, 0, WIDTH / 2], [0, focal, HEIGHT / 2], [0, 0, 1]])
    for pose in figurine.poses_around(5)[1:]:
        camera = Pinhole(to_viewmat(torch.from_numpy(pose[:3]).float()), intrinsics, WIDTH, HEIGHT)
        on_black, on_white = (np.array(drawn(splats, camera, torch.full((3,), level))) for level in (0.0, 1.0))
        opacity = 1 - (on_white - on_black).mean(axis=2)
        outline = np.isfinite(demo_depth(pose, WIDTH, HEIGHT, [], figurine.FIGURINE))
        inside, outside = binary_erosion(outline, iterations=2), ~binary_dilation(outline, iterations=5)
        assert np.percentile(opacity[inside], 2) > 0.9 and opacity[outside].max() < 0.1
        photo = demo_photo(pose, WIDTH, HEIGHT, figurine.HALL, figurine.FIGURINE) / 255
        assert np.abs(on_black - photo)[inside].mean() < 0.07


def test_the_video_has_the_whole_figurine_on_a_plain_backdrop(walked, method, tmp_path, monkeypatch):
    monkeypatch.setattr(shown_files, "FRAMES_PER_SECOND", 3)
    with av.open(str(walked(method).export(tmp_path / "a.mp4", subject=True, seconds=1).file)) as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()]).astype(int)
    shown = np.abs(frames - frames[0, 0, 0]).max(axis=3) > 20
    assert not shown[:, [0, -1]].any() and not shown[:, :, [0, -1]].any() and shown.mean(axis=(1, 2)).min() > 0.08


def test_a_box_keeps_the_splats_that_nerfstudios_viewer_shows(walked, tmp_path):
    run, box = walked("fsnerf-splat"), [0.1, -0.2, -0.1, 0.9, 0.4, 0.6, 0.3, -0.5, 1.0]
    main(["export", str(run.folder), str(tmp_path / "a.ply"), "--box", *map(str, box)])
    whole, cropped = (read(file).means for file in (run.export(tmp_path / "b.ply").file, tmp_path / "a.ply"))
    # A PLY's y is down, and its z ahead.
    inside = OrientedBox.from_params(box[:3], box[6:], box[3:6]).within(whole[:, [0, 2, 1]] * torch.tensor([1, 1, -1]))
    assert 100 < len(cropped) < len(whole) and torch.equal(cropped, whole[inside])


def test_a_box_overrules_what_the_cameras_circle(walked, tmp_path):
    run = walked("fsnerf-splat")
    unit = float(run._opened.photos.train_dataparser_outputs.dataparser_scale)
    # The run's origin is where the cameras look, 0.52 above the table. This holds the head from its middle up.
    box = unit * np.array([0, 0, 0.9 - 0.52 + 0.3, 1, 1, 0.6])
    mesh = read_mesh(run.export(tmp_path / "a.stl", subject=True, box=box, frame="capture").file)
    assert mesh.is_volume and mesh.bounds[:, 2] == pytest.approx([0.9, 1.2], abs=0.04)


def test_without_subject_the_mesh_is_open_and_has_the_table(walked, tmp_path):
    exported = walked("fsnerf-splat").export(tmp_path / "a.stl", frame="capture", faces=4000)
    mesh = read_mesh(exported.file)
    assert "an open mesh" in exported.contents and "--subject" in exported.warnings[0]
    on_table = (np.abs(mesh.triangles_center) < (1.3, 1.3, 0.04)).all(axis=1) & (mesh.face_normals[:, 2] > 0.8)
    assert mesh.area_faces[on_table].sum() > 2
    head = figurine.true_surface(300)
    assert np.median(KDTree(mesh.sample(100_000)).query(head[head[:, 2] > 0.9])[0]) < 0.03
