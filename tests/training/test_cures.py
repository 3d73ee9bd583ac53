"""Casual captures of the demo scene, whose true poses and clean photos are known."""

import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage.metrics import peak_signal_noise_ratio

from benchmarks.spoiling import loosened, passer_by, shaken, skewed
from fsnerf_plugin import api
from fsnerf_plugin.capture.corrections import Corrections
from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.cli.demo_scene import demo_focal_length, demo_photo
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.geometry import stereo
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.training.pixels import PixelTable
from fsnerf_plugin.training.start import Cures, starting_geometry
from tests.runs import differing, model_state, ns_train, open_run
from tests.walk_around import pose_at

WIDTH, HEIGHT = 256, 192
POSES = np.stack([pose_at(degrees, 20 + 5 * (degrees % 10 > 0)) for degrees in range(-20, 25, 5)])[:, :3]
ALL = "fsnerf-data", "--train-on-all", "True"


@pytest.fixture(scope="module")
def clean():
    return [demo_photo(pose, WIDTH, HEIGHT) for pose in POSES]


@pytest.fixture(autouse=True)
def small_maps(monkeypatch):
    monkeypatch.setattr(stereo, "MAX_PIXELS_PER_MAP", 16_000)


def write(folder, photos, poses=POSES, zoom=1.0):
    (folder / "images").mkdir(parents=True)
    for index, photo in enumerate(photos):
        Image.fromarray(photo).save(folder / f"images/{index}.png")
    frames = [{"file_path": f"images/{i}.png", "transform_matrix": pose.tolist()} for i, pose in enumerate(poses)]
    (folder / "transforms.json").write_text(json.dumps({"fl_x": zoom * demo_focal_length(WIDTH), "frames": frames}))
    return folder


def dataset_of(folder):
    return PhotoDataset(FsnerfDataParserConfig(data=folder, train_on_all=True).setup().get_dataparser_outputs("train"))


def cured(folder, **cures):
    dataset = dataset_of(folder)
    starting_geometry(dataset, "photos", Cures(**cures))
    return dataset


def degrees_off(dataset, poses):
    """Compare in the capture's own world, so that drift counts."""
    to_run = dataset.from_capture()[:, :3].numpy()
    turns = (
        np.linalg.inv(to_run / np.cbrt(np.linalg.det(to_run)))
        @ poses[:, :, :3].numpy()
        @ POSES[:, :, :3].swapaxes(1, 2)
    )
    return np.degrees(Rotation.from_matrix(turns).magnitude())


def spoiled(clean):
    photos, rng = list(clean), np.random.default_rng(3)
    outline, clothes = passer_by((WIDTH, HEIGHT), rng)
    photos[3], photos[5] = np.where(outline[..., None], clothes, photos[3]), shaken(photos[5], rng, 0.03)
    return photos, outline


def test_a_careful_capture_is_left_exactly_as_it_is(clean, tmp_path):
    assert vars(cured(write(tmp_path, clean)).corrections) == vars(Corrections())


def test_loose_poses_come_back_to_the_true_ones_without_drift(clean, tmp_path):
    dataset = cured(write(tmp_path, clean, loosened(POSES, np.random.default_rng(0), 0.5)), moving=False, shake=False)
    before, after = (degrees_off(dataset, one.camera_to_worlds) for one in (dataset.given_cameras, dataset.cameras))
    assert before.mean() > 0.6 and after.mean() < before.mean() / 3


def test_one_bad_pose_moves_and_the_good_ones_stay(clean, tmp_path):
    poses = POSES.copy()
    poses[4, :, :3] = poses[4, :, :3] @ Rotation.from_euler("x", 1, degrees=True).as_matrix()
    dataset = cured(write(tmp_path, clean, poses), moving=False, shake=False)
    assert degrees_off(dataset, dataset.cameras.camera_to_worlds).max() < 0.1


def test_a_wrong_focal_length_is_corrected_for_held_out_photos_too(clean, tmp_path, start):
    flags = "fsnerf-data", "--train-photos", *(f"{index}.png" for index in range(9) if index != 4)
    photos = start("fsnerf-splat", *flags, data=write(tmp_path / "capture", clean, zoom=1.08)).pipeline.datamanager
    assert not photos.scores_training_photos()
    for dataset in (photos.train_dataset, photos.eval_dataset):
        assert dataset.cameras.fx.numpy() == pytest.approx(demo_focal_length(WIDTH), rel=0.015)
    assert torch.equal(photos.eval_dataset.cameras.camera_to_worlds, photos.eval_dataset.given_cameras.camera_to_worlds)


def test_a_photo_that_a_rolling_shutter_bent_is_straightened(clean, tmp_path):
    photos = list(clean)
    photos[4] = skewed(clean[4], np.random.default_rng(1))
    dataset = cured(write(tmp_path, photos), moving=False, shake=False)
    photo = dataset.photo(4)
    before, after = (
        peak_signal_noise_ratio(clean[4][photo.mask], one[photo.mask]) for one in (photos[4], photo.rgb.numpy())
    )
    assert list(dataset.corrections.sweeps) == [4] and after > before + 6


def test_a_passer_by_is_left_out_and_a_shaken_photo_is_sharpened(clean, tmp_path):
    photos, outline = spoiled(clean)
    dataset = cured(write(tmp_path, photos))
    assert (list(dataset.corrections.moved), list(dataset.corrections.kernels)) == ([3], [5])
    kept = dataset.photo(3).mask.numpy()
    assert kept[outline].mean() < 0.03 and kept[~outline].mean() > 0.9
    before, after = (peak_signal_noise_ratio(clean[5], photo) for photo in (photos[5], dataset.photo(5).rgb.numpy()))
    assert after > before + 1.5


def test_a_shadow_is_left_out_and_a_highlight_is_not(clean, tmp_path):
    photos, (x, y) = list(clean), np.meshgrid(range(WIDTH), range(HEIGHT))
    shadow, glint = np.hypot(x - 60, y - 160) < 25, 150 * np.exp(-((x - 60) ** 2 + (y - 160) ** 2) / 120)
    photos[2] = (photos[2] * (1 - 0.55 * shadow[..., None])).astype(np.uint8)
    photos[6] = cv2.add(photos[6], glint[..., None].repeat(3, 2).astype(np.uint8))
    dataset = cured(write(tmp_path, photos), poses=False, shake=False)
    assert list(dataset.corrections.moved) == [2] and dataset.photo(2).mask.numpy()[shadow].mean() < 0.1


def test_a_photo_that_stays_blurred_is_drawn_less_often(capture, start):
    photos = start("fsnerf-splat").pipeline.datamanager
    photos.correct(Corrections(blur_left={1: 1.0}))
    visits = np.bincount([photos.next_train(step)[1]["views"] for step in range(50)])
    rays = PixelTable(photos.train_dataset, torch.device("cpu")).sample(25_000)[0].camera_indices.flatten().bincount()
    assert visits.tolist() == [16, 2, 16, 16] and rays.numpy() == pytest.approx(500 * visits, rel=0.15)


def test_a_run_says_what_it_found_exports_it_and_resumes_with_it(clean, method, tmp_path, capsys):
    data = write(tmp_path / "capture", spoiled(clean)[0], loosened(POSES, np.random.default_rng(0), 0.5))
    flags = "--max-num-iterations", "4", "--steps-per-save", "2", "--save-only-latest-checkpoint", "False"
    run = ns_train(method, data, tmp_path / "whole", *flags, *ALL)
    said = capsys.readouterr().out
    assert "corrected the poses by 0." in said and "1 photo is blurred; something moved in 1 photo\n" in said
    assert [path.name for path in (run / "left-out").iterdir()] == ["004-3.jpg"]

    dataset, opened = open_run(run).datamanager.train_dataset, api.open_run(run)
    exported = torch.cat([camera.camera_to_worlds for camera in opened.cameras.values()])
    assert torch.allclose(exported, dataset.cameras.camera_to_worlds, atol=1e-5)
    assert degrees_off(dataset, exported).mean() < 0.3
    assert OpenedRun(run).photos.train_dataset.photo(3).mask is not None

    halfway = "--load-checkpoint", run / "nerfstudio_models/step-000000002.ckpt"
    assert differing(model_state(run), model_state(ns_train(method, data, tmp_path / "again", *halfway, *ALL))) == []
    with pytest.raises(FsnerfError, match="undo-shake is False, but a resumed run keeps its own"):
        ns_train(method, data, tmp_path / "other", *halfway, "--pipeline.undo-shake", "False", *ALL)


def test_each_cure_has_a_flag_that_turns_it_off(clean, tmp_path, start):
    data = write(tmp_path / "capture", spoiled(clean)[0], loosened(POSES, np.random.default_rng(0), 0.1))
    off = [
        word for name in ("correct-poses", "ignore-moving", "undo-shake") for word in (f"--pipeline.{name}", "False")
    ]
    trainer = start("fsnerf-splat", *off, *ALL, data=data)
    assert vars(trainer.pipeline.datamanager.train_dataset.corrections) == vars(Corrections())
