"""Both models' pictures, against the demo scene's own ray tracer."""

import json

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.model_components.renderers import background_color_override_context

from fsnerf_plugin.cli.demo_scene import demo_colours, demo_depth, demo_poses, write_demo_capture
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.scene.coverage import Coverage
from tests.geometry.test_geometry import view_from
from tests.runs import open_run


def test_depth_is_along_the_ray_for_the_nerf_and_camera_z_for_splats(trained, method):
    pipeline = open_run(trained(method))
    camera = pipeline.datamanager.eval_dataset.cameras[1:2]
    scale = json.loads((trained(method) / "dataparser_transforms.json").read_text())["scale"]
    truth = torch.tensor(demo_depth(demo_poses(10)[8], 64, 48) * scale)[..., None]
    if method == "fsnerf":
        truth = truth * camera.generate_rays(0, keep_shape=True).metadata["directions_norm"]
    ratios = pipeline.model.get_outputs_for_camera(camera)["depth"] / truth
    assert abs(ratios.median() - 1) < 0.025
    assert (ratios - 1).abs().median() < 0.04


@pytest.mark.parametrize("kind", [CameraType.FISHEYE, CameraType.EQUIRECTANGULAR])
def test_fisheye_and_equirectangular_cameras_see_what_lies_along_their_rays(trained, method, kind):
    pipeline, pose = open_run(trained(method)), demo_poses(10)[4]
    cameras = pipeline.datamanager.train_dataset.cameras
    transform = json.loads((trained(method) / "dataparser_transforms.json").read_text())
    in_run = torch.tensor(np.array(transform["transform"]) @ pose).float()
    in_run[:, 3] *= transform["scale"]
    focal = 160.0 if kind == CameraType.EQUIRECTANGULAR else float(cameras.fx[0])
    lens = dict(fx=focal, fy=focal, cx=160.0, cy=80.0, width=320, height=160, camera_type=kind)
    outputs = pipeline.model.get_outputs_for_camera(Cameras(in_run[None], **lens))
    rays = Cameras(torch.tensor(pose[None, :3]).float(), **lens).generate_rays(0, keep_shape=True).directions.numpy()
    truth = torch.tensor(demo_colours(pose[:3, 3], rays.reshape(-1, 3).T).T).view(160, 320, 3)
    seen = outputs["coverage"][..., 0] > 0.4
    assert seen.sum() > 1000
    assert (outputs["rgb"] - truth)[seen].abs().mean() < 0.06


def test_splats_refuse_cameras_without_one_centre_by_name(trained):
    camera = Cameras(torch.eye(4)[None, :3], 8.0, 8.0, 8.0, 4.0, camera_type=CameraType.OMNIDIRECTIONALSTEREO_L)
    with pytest.raises(FsnerfError, match="OMNIDIRECTIONALSTEREO_L"):
        open_run(trained("fsnerf-splat")).model.get_outputs_for_camera(camera)


def test_the_background_can_be_overridden_and_rgba_is_free_of_it(start, method):
    pipeline = start(method).pipeline
    model, camera = pipeline.model, pipeline.datamanager.eval_dataset.cameras[:1]
    usual = model.get_outputs_for_camera(camera)
    with background_color_override_context(torch.tensor([1.0, 0.0, 0.0])):
        on_red = model.get_outputs_for_camera(camera)["rgb"]
    colors, alpha = model.get_rgba_image(usual).split([3, 1], dim=-1)
    assert alpha.min() < 0.9
    torch.testing.assert_close(on_red, colors * alpha + (1 - alpha) * torch.tensor([1.0, 0, 0]), atol=1e-4, rtol=0)


def test_what_a_training_photo_shows_is_covered(tmp_path, start, method):
    # Photos several times the size of coverage's own maps.
    write_demo_capture(tmp_path / "large", num_photos=3, width=256, height=192)
    flags = ["--pipeline.model.max-gaussians", "30000"] if method == "fsnerf-splat" else []
    pipeline = start(method, *flags, "fsnerf-data", data=tmp_path / "large").pipeline
    model = pipeline.model
    if method == "fsnerf-splat":
        # A faint floater of tiny Gaussians, as training leaves, must not hide what is behind it.
        eye = pipeline.datamanager.train_dataset.cameras.camera_to_worlds[1, :, 3]
        means, scales = (model.gauss_params[name].data for name in ("means", "scales"))
        means[::3], scales[::3] = (means[::3] + eye) / 2, -9
    model.coverage.refresh(model.render_z)
    outputs = model.get_outputs_for_camera(pipeline.datamanager.train_dataset.cameras[1:2])
    assert (outputs["coverage"][outputs["accumulation"] > 0.5] > 0.3).float().mean() > 0.9


def test_coverage_counts_the_photos_that_frame_a_point_and_are_not_blocked():
    poses = demo_poses(4)
    views = [view_from(pose, np.zeros((48, 48, 3), np.uint8)) for pose in poses]
    truths = [demo_depth(pose, 480, 480) for pose in poses]
    coverage, maps = Coverage(), iter(demo_depth(pose, 64, 64) for pose in poses)
    coverage.start_from(views)
    coverage.refresh(lambda camera: torch.tensor(next(maps)).float())
    points = views[0].unproject(views[0].pixel_centres(), demo_depth(poses[0], 48, 48))
    framed, seen = 0, 0
    for view, truth in zip(views, truths):
        there = view.project(points)
        surface = truth[tuple((there.pixels[..., ::-1] * 10).clip(0, 479).astype(int).transpose(2, 0, 1))]
        framed, seen = framed + there.inside, seen + (there.inside & (there.depths < 1.05 * surface))
    counts = coverage(torch.tensor(points).float(), torch.ones(48, 48, 1))[..., 0].numpy() * 4
    assert (counts == seen).mean() > max(0.9, (framed == seen).mean())
