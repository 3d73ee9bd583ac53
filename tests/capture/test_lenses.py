"""Photos are made with COLMAP's and nerfstudio's own lens code, so ours is checked against both."""

from dataclasses import replace

import numpy as np
import pycolmap
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.capture.layouts.colmap_cameras import PARAMETERS
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import (
    HEIGHT,
    POSES,
    WIDTH,
    load,
    mean_error,
    render,
    write_blender,
    write_colmap,
    write_json,
    write_transforms,
)

MODELS = {
    "SIMPLE_PINHOLE": [40, 25, 17],
    "PINHOLE": [40, 43, 25, 17],
    "SIMPLE_RADIAL": [40, 25, 17, 0.3],
    "RADIAL": [40, 25, 17, -0.25, 0.1],
    "OPENCV": [40, 43, 25, 17, 0.2, -0.1, 0.03, -0.02],
    "OPENCV_FISHEYE": [30, 32, 25, 17, 0.1, -0.05, 0.03, 0.02],
    "FULL_OPENCV": [40, 43, 25, 17, 0.2, -0.1, 0.03, -0.02, 0.3, 0.4, -0.2, 0.1],
    "FOV": [40, 43, 25, 17, 0.9],
    "SIMPLE_RADIAL_FISHEYE": [30, 25, 17, 0.1],
    "RADIAL_FISHEYE": [30, 25, 17, 0.1, -0.08],
    "THIN_PRISM_FISHEYE": [30, 32, 25, 17, 0.1, -0.05, 0.03, -0.02, 0.03, 0.02, 0.04, -0.03],
    "SIMPLE_FISHEYE": [30, 25, 17],
    "FISHEYE": [30, 32, 25, 17],
}


def sky(directions):
    """Return colours smooth enough to interpolate, and so steep that a third of a pixel costs several levels."""
    x, y = directions[..., 0] / directions[..., 2], directions[..., 1] / directions[..., 2]
    return np.round(128 + 120 * np.sin(10 * np.arctan(np.stack([x, y, x + y], axis=-1)))).astype(np.uint8)


def sky_through(camera: Cameras):
    """Render the sky in a camera's own OpenCV axes, by nerfstudio's rays."""
    directions = camera.generate_rays(0).directions @ camera.camera_to_worlds[:, :3]
    return sky(directions.numpy() * [1, -1, -1])


def assert_is_ideal_and_matches_its_pixels(dataset):
    cameras = dataset.cameras
    assert cameras.distortion_params is None and isinstance(cameras.metadata, dict)
    assert (cameras.camera_type == CameraType.PERSPECTIVE.value).all()
    errors = np.abs(dataset.photo(0).rgb.numpy().astype(float) - sky_through(cameras[0]))
    assert errors.mean() < 2 and errors.max() < 25


@pytest.mark.parametrize("model", MODELS)
def test_each_colmap_model_is_rectified_out_to_the_corners(tmp_path, model):
    camera = pycolmap.Camera(model=model, width=WIDTH, height=HEIGHT, params=MODELS[model])
    write_colmap(tmp_path, camera=(model, int(camera.model.value), MODELS[model]))
    centres = np.stack(np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5), axis=-1).reshape(-1, 2)
    rays = np.column_stack([camera.cam_from_img(centres), np.ones(len(centres))])
    Image.fromarray(sky(rays).reshape(HEIGHT, WIDTH, 3)).save(tmp_path / "images/000.png")
    dataset = load(tmp_path).train
    assert dataset.photo(0).rgb.shape == (HEIGHT, WIDTH, 3)
    assert_is_ideal_and_matches_its_pixels(dataset)


def test_model_numbers_are_colmaps():
    assert [pycolmap.CameraModelId(number).name for number in range(len(PARAMETERS))] == list(PARAMETERS)


LENSES = {
    "pincushion": {"k1": 0.3, "k2": 0.1, "k3": 0.2, "k4": 0.5, "p1": 0.02, "p2": -0.03},
    "listed": {"distortion_params": [-0.3, 0.1, 0, 0, 0.02, 0]},
    "fisheye": {"camera_model": "OPENCV_FISHEYE", "k1": 0.1, "k4": 0.2},
    "fisheye with zero coefficients": {"camera_model": "OPENCV_FISHEYE"},
}


@pytest.mark.parametrize("lens", LENSES)
def test_our_dataparser_and_nerfstudios_rectify_alike_masks_included(tmp_path, lens):
    contents = write_transforms(tmp_path, scale=2, **LENSES[lens])
    for frame in contents["frames"]:
        frame["mask_path"] = "mask.png"
    write_json(tmp_path / "transforms.json", contents)
    stock = NerfstudioDataParserConfig(data=tmp_path, downscale_factor=1).setup().get_dataparser_outputs()
    pixels = sky_through(stock.cameras[0])
    Image.fromarray(pixels).save(tmp_path / "images/000.png")
    Image.fromarray(pixels[..., 0] > 128).save(tmp_path / "mask.png")
    for dataset in (PhotoDataset(stock, scale_factor=0.5), load(tmp_path, downscale_factor=2).train):
        assert_is_ideal_and_matches_its_pixels(dataset)
        mask, red = dataset[0]["mask"], sky_through(dataset.cameras[0])[..., :1]
        assert mask.shape == (HEIGHT, WIDTH, 1)
        assert mask[red > 170].all() and not mask[red < 128].any()


def test_zooming_to_hide_borders_takes_no_more_than_it_must(tmp_path):
    contents = write_transforms(tmp_path, k1=0.3)
    corner = np.hypot(24, 18) / float(load(tmp_path).train.cameras.fx[0])
    assert corner * (1 + 0.3 * corner**2) * contents["fl_x"] == pytest.approx(np.hypot(24, 18), rel=1e-3)


def test_distortion_that_cannot_be_real_is_refused(tmp_path):
    write_transforms(tmp_path, k1=-50)
    with pytest.raises(FsnerfError, match=r"distortion stated for .*000\.png is too strong"):
        load(tmp_path)


def test_the_stock_blender_dataparser_keeps_transparency_for_the_model(tmp_path):
    write_blender(tmp_path, "train")
    alpha = np.full((HEIGHT, WIDTH), 100, np.uint8)
    Image.fromarray(np.dstack([render(POSES[0]), alpha])).save(tmp_path / "train/r_0.png")
    dataset = PhotoDataset(BlenderDataParserConfig(data=tmp_path).setup().get_dataparser_outputs())
    assert mean_error(dataset.photo(0), render(POSES[0])) == 0 and np.array_equal(dataset.photo(0).alpha, alpha)
    assert dataset.get_data(0, "uint8")["image"].shape == (HEIGHT, WIDTH, 4)


def test_other_camera_types_are_refused_by_name_and_building_opens_no_file(tmp_path):
    def cameras(kind):
        return Cameras(torch.eye(4)[None, :3], 40.0, 40.0, 24.0, 18.0, camera_type=kind)

    outputs = DataparserOutputs([tmp_path / "absent.png"], cameras(CameraType.PERSPECTIVE))
    assert len(PhotoDataset(outputs)) == 1
    with pytest.raises(FsnerfError, match=r"absent\.png: ORTHOPHOTO cameras are not supported"):
        PhotoDataset(replace(outputs, cameras=cameras(CameraType.ORTHOPHOTO)))
