import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from nerfstudio.scripts import exporter
from PIL import Image
from plyfile import PlyData
from scipy.spatial import KDTree

from benchmarks.commands import command
from fsnerf_plugin import ops
from fsnerf_plugin.cli.demo_scene import demo_depth, demo_poses
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.scene.cameras import to_pinhole
from tests.geometry.test_geometry import view_from
from tests.runs import checkpoints_of, load_checkpoint, ns_train, open_run


def columns(path, *names):
    vertices = PlyData.read(path)["vertex"]
    return np.stack([vertices[name] for name in names], axis=1)


def read_splats(path):
    """By the layout of the original 3DGS files: higher harmonics are stored channel by channel."""
    names = [column.name for column in PlyData.read(path)["vertex"].properties]

    def block(prefix):
        found = [name for name in names if name.startswith(prefix)]
        return torch.tensor(columns(path, *found)) if found else torch.zeros(len(means), 0)

    means = torch.tensor(columns(path, "x", "y", "z"))
    rest = block("f_rest_").unflatten(1, (3, block("f_rest_").shape[1] // 3)).transpose(1, 2)
    return Splats(means, block("rot_"), block("scale_").exp(), block("opacity")[:, 0].sigmoid(), block("f_dc_"), rest)


def assert_gives_the_models_picture(ply, run):
    pipeline = open_run(run)
    camera, splats = pipeline.datamanager.eval_dataset.cameras[:1], read_splats(ply)
    pinhole, background = to_pinhole(camera, torch.device("cpu")), pipeline.model.background()
    picture = ops.backend_for(splats.means).rasterize(splats, pinhole, background, False, False).rgb.clamp(0, 1)
    torch.testing.assert_close(picture, pipeline.model.get_outputs_for_camera(camera)["rgb"], atol=1e-3, rtol=0)


def test_the_real_command_writes_a_ply_that_gives_the_models_picture(trained, tmp_path):
    run = trained("fsnerf-splat")
    flags = "--load-config", run / "config.yml", "--output-dir", tmp_path
    subprocess.run([command("ns-export"), "gaussian-splat", *flags], check=True)
    assert_gives_the_models_picture(tmp_path / "splat.ply", run)


@pytest.mark.parametrize("degree", ["0", "3"])
def test_so_do_other_degrees_of_harmonics(capture, tmp_path, degree):
    run = ns_train(
        "fsnerf-splat", capture, tmp_path, "--max-num-iterations", "20", "--pipeline.model.sh-degree", degree
    )
    exporter.ExportGaussianSplat(run / "config.yml", tmp_path).main()
    assert_gives_the_models_picture(tmp_path / "splat.ply", run)


def test_one_broken_gaussian_does_not_take_the_others_with_it(trained, tmp_path):
    run = shutil.copytree(trained("fsnerf-splat"), tmp_path / "run")
    checkpoint = load_checkpoint(run)
    means = checkpoint["pipeline"]["_model.gauss_params.means"]
    means[3, 0] = torch.nan
    torch.save(checkpoint, checkpoints_of(run)[-1])
    exporter.ExportGaussianSplat(run / "config.yml", tmp_path).main()
    assert len(read_splats(tmp_path / "splat.ply").means) > 0.9 * len(means)


def distances_to_the_true_surface(points, run):
    transform = json.loads((run / "dataparser_transforms.json").read_text())
    matrix, surface = np.array(transform["transform"]), []
    for pose in demo_poses(10)[1::4]:
        view = view_from(pose, np.zeros((150, 200, 3), np.uint8))
        surface.append(view.unproject(view.pixel_centres(), demo_depth(pose, 200, 150)).reshape(-1, 3))
    return KDTree((np.concatenate(surface) @ matrix[:, :3].T + matrix[:, 3]) * transform["scale"]).query(points)[0]


@pytest.mark.parametrize(
    ("kind", "size", "file"),
    [
        (exporter.ExportPointCloud, {"num_points": 5000, "num_rays_per_batch": 4096}, "point_cloud.ply"),
        (
            exporter.ExportPoissonMesh,
            {"num_points": 5000, "num_rays_per_batch": 4096, "num_pixels_per_side": 64, "target_num_faces": 500},
            "poisson_mesh.ply",
        ),
        (
            exporter.ExportTSDFMesh,
            {"resolution": 48, "num_pixels_per_side": 64, "target_num_faces": 500},
            "tsdf_mesh.ply",
        ),
    ],
    ids=["pointcloud", "poisson", "tsdf"],
)
def test_the_nerf_exports_its_surface(trained, tmp_path, kind, size, file):
    kind(trained("fsnerf") / "config.yml", tmp_path, **size).main()
    points = columns(tmp_path / file, "x", "y", "z")
    assert len(points) > 500
    assert np.percentile(distances_to_the_true_surface(points, trained("fsnerf")), 30) < 0.06


def test_the_texture_of_a_fine_mesh_has_the_colours_of_its_vertices(trained, tmp_path):
    flags = {"resolution": 128, "unwrap_method": "custom", "px_per_uv_triangle": 2, "target_num_faces": None}
    exporter.ExportTSDFMesh(trained("fsnerf") / "config.yml", tmp_path, **flags).main()
    texels = np.array(Image.open(tmp_path / "material_0.png")).reshape(-1, 3)
    vertex_colours = columns(tmp_path / "tsdf_mesh.ply", "red", "green", "blue")
    np.testing.assert_allclose(np.median(texels, axis=0), np.median(vertex_colours, axis=0), atol=20)
    assert texels.std(axis=0).min() > 15


def test_the_nerfs_normals_point_up_from_the_floor(trained, tmp_path):
    exporter.ExportPointCloud(trained("fsnerf") / "config.yml", tmp_path, num_points=5000).main()
    heights, upward = columns(tmp_path / "point_cloud.ply", "z", "nz").T
    assert np.median(upward[heights < np.percentile(heights, 20)]) > 0.6


@pytest.mark.parametrize("kind", [exporter.ExportPointCloud, exporter.ExportPoissonMesh, exporter.ExportTSDFMesh])
def test_splats_answer_other_exports_with_the_one_to_use(trained, tmp_path, kind):
    with pytest.raises(FsnerfError, match=r"fsnerf export RUN scene\.glb.*ns-export gaussian-splat"):
        kind(trained("fsnerf-splat") / "config.yml", tmp_path).main()


def box(centre, side):
    return {"obb_center": tuple(map(float, centre)), "obb_rotation": (0.0,) * 3, "obb_scale": (float(side),) * 3}


@pytest.mark.parametrize(
    ("run", "kind", "flags", "message"),
    [
        ("fsnerf", exporter.ExportPointCloud, box((0, 0, 9), 1), "crop box holds no surface"),
        ("fsnerf", exporter.ExportPoissonMesh, box((0, 0, 9), 1), "crop box holds no surface"),
        ("fsnerf-splat", exporter.ExportGaussianSplat, box((0, 0, 900), 1), "crop box holds no splats"),
        ("fsnerf", exporter.ExportGaussianSplat, {}, "has no splats.*fsnerf export"),
        ("fsnerf", exporter.ExportMarchingCubesMesh, {}, "suits neither.*fsnerf export"),
    ],
)
def test_an_export_that_cannot_end_well_is_refused(trained, tmp_path, monkeypatch, run, kind, flags, message):
    monkeypatch.setattr(exporter, "generate_point_cloud", lambda **_: pytest.fail("this would never end"))
    with pytest.raises(FsnerfError, match=message):
        kind(trained(run) / "config.yml", tmp_path, **flags).main()


@pytest.mark.parametrize(
    ("kind", "flags", "warning"),
    [
        (exporter.ExportPoissonMesh, {}, "--unwrap-method custom.*fsnerf export"),
        (exporter.ExportTSDFMesh, {}, "--unwrap-method custom.*fsnerf export"),
        (exporter.ExportPoissonMesh, {"unwrap_method": "custom"}, None),
        (exporter.ExportPointCloud, box((0, 0, 0), 2), None),
        (exporter.ExportPointCloud, box((0, 0, 0), 2) | {"num_points": 10**8}, "smaller --num-points"),
        (exporter.ExportPointCloud, {"obb_scale": (1, 1, 1)}, "without --obb-center and --obb-rotation"),
    ],
)
def test_a_slow_export_is_announced_as_it_starts(trained, tmp_path, monkeypatch, capsys, kind, flags, warning):
    def stop(*args, **kwargs):
        raise InterruptedError

    command = kind(trained("fsnerf") / "config.yml", tmp_path, **flags)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(exporter, "generate_point_cloud", stop)
    monkeypatch.setattr(exporter.tsdf_utils, "export_tsdf_mesh", stop)
    capsys.readouterr()
    with pytest.raises(InterruptedError):
        command.main()
    said = capsys.readouterr().out
    assert re.search(warning, said) if warning else "fsnerf: warning" not in said


def test_cameras_are_exported_with_their_refinement(capture, method, tmp_path):
    flags = "--max-num-iterations", "5", "--pipeline.model.camera-optimizer.mode", "SO3xR3"
    run = ns_train(method, capture, tmp_path, *flags)
    exporter.ExportCameraPoses(run / "config.yml", tmp_path).main()
    exported = [frame["transform"] for frame in json.loads((tmp_path / "transforms_train.json").read_text())]
    changes = np.abs(np.array(exported) - open_run(run).datamanager.train_dataset.cameras.camera_to_worlds.numpy())
    assert 0 < changes.max() < 0.02
    assert len(json.loads((tmp_path / "transforms_eval.json").read_text())) == 2
