import json
import subprocess

import cv2
import numpy as np
import pytest
import torch
import tyro
from nerfstudio.scripts import render
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.commands import command
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import write_transforms
from tests.runs import ns_train, open_run

OUTPUTS = ["rgb", "depth", "accumulation", "coverage"]


def ns_render(name, run, output, *flags):
    kind = {
        "dataset": render.DatasetRender,
        "camera-path": render.RenderCameraPath,
        "interpolate": render.RenderInterpolated,
        "spiral": render.SpiralRender,
    }[name]
    arguments = ["--load-config", run / "config.yml", "--output-path", output, *flags]
    tyro.cli(tyro.conf.FlagConversionOff[kind], args=[str(argument) for argument in arguments]).main()


def pixels(path):
    return np.array(Image.open(path)) / 255


def test_dataset_renders_are_the_models_pictures(trained, method, tmp_path):
    flags = "--split", "train+test", "--image-format", "png", "--rendered-output-names", *OUTPUTS, "rgba", "gt-rgb"
    ns_render("dataset", trained(method), tmp_path, *flags)
    pipeline = open_run(trained(method))
    expected = pipeline.model.get_outputs_for_camera(pipeline.datamanager.eval_dataset.cameras[:1])
    first = {folder.name: pixels(min(folder.iterdir())) for folder in (tmp_path / "test").iterdir()}
    assert len(list((tmp_path / "train" / "depth").iterdir())) == 4
    assert first.keys() == {*OUTPUTS, "rgba", "gt-rgb"}
    np.testing.assert_allclose(first["rgb"], expected["rgb"], atol=0.005)
    np.testing.assert_allclose(first["rgba"][..., 3:], expected["accumulation"], atol=0.005)


@pytest.mark.parametrize("name", ["interpolate", "spiral"])
@pytest.mark.parametrize("outputs", [OUTPUTS, ["rgba"]], ids=["side by side", "rgba"])
def test_paths_give_frames_that_change(trained, method, tmp_path, name, outputs):
    length = ["--interpolation-steps", "3"] if name == "interpolate" else ["--seconds", "1", "--frame-rate", "4"]
    flags = "--output-format", "images", "--image-format", "png", "--rendered-output-names", *outputs, *length
    ns_render(name, trained(method), tmp_path / "frames", *flags)
    frames = [pixels(path) for path in sorted((tmp_path / "frames").iterdir())]
    assert frames[0].shape == ((48, 64, 4) if outputs == ["rgba"] else (48, 64 * 4, 3))
    assert np.abs(frames[0] - frames[1]).mean() > 0.005


@pytest.mark.parametrize("pitch", [-20, 30, -90])
def test_a_spiral_is_as_upright_as_the_photo_that_it_starts_from(trained, tmp_path, monkeypatch, pitch):
    paths, starts = [], []

    def pitched(*args, **kwargs):
        found = eval_setup(*args, **kwargs)
        axes = found[1].datamanager.eval_dataloader.cameras.camera_to_worlds[0, :, :3]
        turn = pitch + np.degrees(np.arcsin(float(axes[2, 2])))
        axes[:] = axes @ torch.tensor(Rotation.from_euler("x", turn, degrees=True).as_matrix()).float()
        starts.append((axes.clone(), found[1].datamanager.eval_dataloader))
        return found

    monkeypatch.setattr(render, "eval_setup", pitched)
    monkeypatch.setattr(render, "_render_trajectory_video", lambda _, cameras, **__: paths.append(cameras))
    ns_render("spiral", trained("fsnerf-splat"), tmp_path / "spiral.mp4")
    axes, loader = starts[0]
    assert (paths[0].camera_to_worlds[:, :, :3] - axes).abs().max() < 0.07
    assert torch.equal(loader.get_camera(0)[0].camera_to_worlds[0, :, :3], axes)


def test_a_path_through_one_held_out_photo_names_the_flag(tmp_path):
    write_transforms(tmp_path, test_filenames=["images/001.png"])
    run = ns_train("fsnerf-splat", tmp_path, tmp_path / "runs", "--max-num-iterations", "1", "fsnerf-data")
    with pytest.raises(FsnerfError, match="--pose-source train"):
        ns_render("interpolate", run, tmp_path / "path.mp4")


def write_path(run, path, camera_type, **extra):
    poses = open_run(run).datamanager.train_dataset.cameras.camera_to_worlds
    matrices = [torch.cat([pose, torch.eye(4)[3:]]).flatten().tolist() for pose in poses]
    frames = [{"camera_to_world": matrix, "fov": 40, "aspect": 2} for matrix in matrices]
    size = {"render_width": 96, "render_height": 48, "fps": 4, "seconds": 1}
    path.write_text(json.dumps({"camera_type": camera_type, "camera_path": frames, **size, **extra}))
    return path


def test_a_camera_path_honours_its_camera_type_and_crop(trained, method, tmp_path):
    crop = {"crop_bg_color": {"r": 255, "g": 0, "b": 0}, "crop_center": [0, 0, 0], "crop_scale": [0.5] * 3}
    frames = []
    for kind, extra in [("perspective", {}), ("equirectangular", {}), ("fisheye", {}), ("perspective", {"crop": crop})]:
        path, output = write_path(trained(method), tmp_path / "path.json", kind, **extra), tmp_path / str(len(frames))
        flags = "--camera-path-filename", path, "--output-format", "images", "--image-format", "png"
        ns_render("camera-path", trained(method), output, *flags)
        frames.append(pixels(min(output.iterdir())))
    assert all(np.abs(frames[0] - other).mean() > 0.01 for other in frames[1:])
    assert frames[3][0, 0].tolist() == [1, 0, 0]


def test_the_real_command_writes_a_video(trained, tmp_path):
    run, video = trained("fsnerf-splat"), tmp_path / "spiral.mp4"
    flags = "--load-config", run / "config.yml", "--output-path", video, "--seconds", "1"
    subprocess.run([command("ns-render"), "spiral", *flags], check=True)
    assert cv2.VideoCapture(str(video)).get(cv2.CAP_PROP_FRAME_COUNT) == 24
