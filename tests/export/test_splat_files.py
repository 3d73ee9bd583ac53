import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from plyfile import PlyData
from scipy.spatial.transform import Rotation

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.files import export
from fsnerf_plugin.export.frames import FileFrame, capture_frame, in_frame
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.ply import encode_ply
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.scene.cameras import to_pinhole
from fsnerf_plugin.splat.cloud import SplatCloud, without_invisible
from tests.commands.test_export import read_splats
from tests.export.readers import drawn, psnr, read_spz
from tests.reference import splatting
from tests.reference.splatting import random_splats, tilted_camera

CPU = torch.device("cpu")


def read(path):
    return read_splats(path) if path.suffix == ".ply" else read_spz(path.read_bytes())[0]


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("degree", [0, 1, 3])
def test_a_moved_scene_looks_the_same_from_a_camera_that_moved_with_it(degree, mirror):
    splats, camera = random_splats(60, 0, degree), tilted_camera()
    frame = FileFrame(mirror * Rotation.from_rotvec([0.7, -1.9, 0.4]).as_matrix(), np.array([3.0, -2, 5]), 2.5)
    viewmat = camera.viewmat.double().numpy().copy()
    viewmat[:3, :3] = viewmat[:3, :3] @ frame.axes.T
    viewmat[:3, 3] = frame.scale * viewmat[:3, 3] - viewmat[:3, :3] @ frame.origin
    moved = camera._replace(viewmat=torch.from_numpy(viewmat).float())
    assert psnr(drawn(in_frame(splats, frame), moved), drawn(splats, camera)) > 70


@pytest.mark.parametrize("name", ["a.ply", "a.spz"])
@pytest.mark.parametrize(("frame", "right_ahead_up"), [("upright", "+x +z -y"), ("y-up", "+x -z +y")])
def test_both_formats_stand_upright_in_the_same_axes(splat_run, tmp_path, name, frame, right_ahead_up):
    splats = read(export(splat_run, tmp_path / name, ExportOptions(frame=frame)).file)
    camera = splat_run.photos.eval_dataset.cameras[:1]
    to_file = torch.zeros(3, 3)
    for column, (sign, axis) in enumerate(right_ahead_up.split()):
        to_file["xyz".index(axis), column] = float(f"{sign}1")
    picture = drawn(splats, to_pinhole(camera, CPU, to_file @ camera.camera_to_worlds[0]), splat_run.model.background())
    assert psnr(picture, splat_run.model.get_outputs_for_camera(camera)["rgb"]) > (70 if name == "a.ply" else 42)


@pytest.mark.parametrize("name", ["a.ply", "a.spz"])
def test_the_captures_frame_fits_the_poses_in_its_file(splat_run, capture, tmp_path, name):
    splats = read(export(splat_run, tmp_path / name, ExportOptions(frame="capture")).file)
    pose = torch.tensor(json.loads((capture / "transforms.json").read_text())["frames"][0]["transform_matrix"])
    camera = splat_run.photos.eval_dataset.cameras[:1]
    picture = drawn(splats, to_pinhole(camera, CPU, pose[:3]), splat_run.model.background())
    assert psnr(picture, splat_run.model.get_outputs_for_camera(camera)["rgb"]) > 42


def test_a_stretched_capture_has_no_frame_for_gaussians():
    stretch = torch.diag(torch.tensor([1.0, 2, 1, 1]))[:3]
    with pytest.raises(FsnerfError, match="Leave out --frame capture"):
        capture_frame(stretch.numpy())


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_a_ply_has_the_original_layout_at_any_degree(tmp_path, degree):
    splats = random_splats(40, 1, degree)
    (tmp_path / "a.ply").write_bytes(encode_ply(splats, False))
    names = [column.name for column in PlyData.read(tmp_path / "a.ply")["vertex"].properties]
    assert names[:9] == ["x", "y", "z", "nx", "ny", "nz", "f_dc_0", "f_dc_1", "f_dc_2"]
    assert names[9:55] == [*(f"f_rest_{i}" for i in range(45)), "opacity"]
    assert psnr(drawn(read(tmp_path / "a.ply"), tilted_camera()), drawn(splats, tilted_camera())) > 70


def test_an_spz_has_the_plys_gaussians_in_22_bytes_each_and_scores_as_well(splat_run, tmp_path):
    options = ExportOptions(frame="capture")
    ply, spz = (read(export(splat_run, tmp_path / name, options).file) for name in ("a.ply", "a.spz"))
    assert (tmp_path / "a.spz").stat().st_size <= 22 * len(ply.means)
    torch.testing.assert_close(spz.means, ply.means, atol=2e-4, rtol=0)
    torch.testing.assert_close(spz.scales, ply.scales, atol=5e-5, rtol=0.04)
    torch.testing.assert_close(spz.opacities, ply.opacities, atol=0.004, rtol=0)
    ours, theirs = (Rotation.from_quat(one.quats.roll(-1, dims=1)).as_matrix() for one in (spz, ply))
    # An axis of a Gaussian may point either way.
    assert np.abs((ours * theirs).sum(axis=1)).min() > np.cos(np.radians(1.7))

    splats, held_out = read(export(splat_run, tmp_path / "b.spz").file), splat_run.photos.eval_dataset
    for index in range(len(held_out)):
        camera, photo = held_out.cameras[index : index + 1], held_out[index]["image"]
        x, y, z = camera.camera_to_worlds[0]
        picture = drawn(splats, to_pinhole(camera, CPU, torch.stack([x, -z, y])), splat_run.model.background())
        assert psnr(picture, photo) > psnr(splat_run.model.get_outputs_for_camera(camera)["rgb"], photo) - 0.3


@pytest.mark.parametrize("unit", [0.1, 1, 500])
def test_an_spz_keeps_far_and_collapsed_gaussians_in_any_usual_unit(unit):
    splats = random_splats(200, 2)
    splats.means[0], splats.scales[:100] = 3000.0, 1e-9
    splats = in_frame(splats, FileFrame(np.eye(3), scale=unit))
    back, antialiased = read_spz(encode_spz(splats, True, unit))
    assert antialiased
    torch.testing.assert_close(back.means, splats.means.float(), atol=1e-3 * unit, rtol=0)


@pytest.mark.parametrize(
    ("encode", "origin", "unit"),
    [("spz", 5e6, 1), ("ply", 5e6, 1), ("spz", 0, 1e-4), ("spz", 0, 1e5)],
)
def test_coordinates_that_a_format_would_ruin_are_refused(encode, origin, unit):
    splats = in_frame(random_splats(50, 3), FileFrame(np.eye(3), np.full(3, origin), unit))
    with pytest.raises(FsnerfError, match="out --frame capture"):
        encode_ply(splats, False, unit) if encode == "ply" else encode_spz(splats, False, unit)


def test_only_gaussians_that_add_nothing_are_left_out():
    splats = random_splats(60, 4)
    splats.opacities.clamp_(min=0.005)
    splats.opacities[:10], splats.means[10, 0], splats.scales[11, 2] = 0.003, torch.nan, torch.inf
    kept = without_invisible(splats)
    assert torch.equal(kept.means, splats.means[12:])
    assert psnr(drawn(kept, tilted_camera()), drawn(splats, tilted_camera())) > 100


def test_a_contribution_is_the_light_that_a_gaussian_gives():
    splats, camera = random_splats(8, 5, degree=0, size=0.4), tilted_camera()
    lights = []
    for only in torch.eye(8):
        lit = Splats(*splats[:4], (only[:, None].expand(8, 3) - 0.5) * 2 * np.sqrt(np.pi), splats.sh_rest)
        lights.append(splatting.rasterize(lit, camera, torch.zeros(3), False).rgb.sum())
    found, expected = SplatCloud(splats, False, 10).blend_weights(camera), torch.stack(lights).float()
    torch.testing.assert_close(3 * found, expected, atol=1e-3, rtol=2e-3)


@pytest.mark.parametrize("antialiased", [False, True])
def test_both_formats_say_whether_a_run_is_antialiased(splat_run, tmp_path, monkeypatch, antialiased):
    scene = splat_run.scene
    monkeypatch.setattr(
        splat_run, "as_trained", replace(scene, drawable=replace(scene.drawable, antialiased=antialiased))
    )
    assert read_spz(export(splat_run, tmp_path / "a.spz").file.read_bytes())[1] == antialiased
    exported = export(splat_run, tmp_path / "a.ply")
    assert ("SplatRenderMode: mip" in PlyData.read(exported.file).comments) == antialiased and not exported.warnings
