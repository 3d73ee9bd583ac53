"""What reaches training, in both methods."""

import json
import shutil

import numpy as np
import pytest
import torch
import tyro
from nerfstudio.configs.method_configs import AnnotatedBaseConfigUnion
from nerfstudio.data.datasets.base_dataset import InputDataset
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.poses import relative_rotation_errors
from fsnerf_plugin.cli.demo_scene import demo_depth, demo_poses, write_demo_capture
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.scene.schedule import Progress
from tests.runs import differing, held_out_psnr, model_state, ns_eval, ns_train, run_steps, snapshot

SHORT = "--max-num-iterations", "25"


@pytest.fixture
def editable(capture, tmp_path):
    return shutil.copytree(capture, tmp_path / "edited")


@pytest.fixture
def cut_outs(editable):
    """Each photo keeps a disc around the point that all cameras look at: the outline of a ball."""
    alpha = (np.hypot(*np.ogrid[-23.5:24, -31.5:32]) < 9) * np.uint8(255)
    for path in photos_in(editable):
        Image.fromarray(np.dstack([np.array(Image.open(path)), alpha])).save(path)
    return editable


def photos_in(folder):
    return sorted((folder / "images").iterdir())


def edit_frames(folder, edit):
    transforms = json.loads((folder / "transforms.json").read_text())
    for index, frame in enumerate(transforms["frames"]):
        edit(index, frame)
    (folder / "transforms.json").write_text(json.dumps(transforms))


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_held_out_photos_leave_no_trace_in_the_trained_model(capture, editable, method, tmp_path):
    for path in photos_in(editable)[::8]:
        Image.fromarray(noise(48, 64, 3)).save(path)
    flags = *SHORT, "--steps-per-eval-image", "10"
    clean, noisy = (ns_train(method, data, tmp_path, *flags) for data in (capture, editable))
    assert not differing(model_state(clean), model_state(noisy))
    assert ns_eval(noisy, tmp_path)["psnr"] < ns_eval(clean, tmp_path)["psnr"] - 3


@pytest.mark.parametrize("hidden_by", ["mask", "alpha"])
def test_what_lies_under_a_mask_or_transparency_does_not_matter(editable, method, tmp_path, hidden_by):
    states = []
    if hidden_by == "mask":
        edit_frames(editable, lambda index, frame: frame.update(mask_path="mask.png"))
    for junk in (0, noise(20, 24, 3)):
        for path in photos_in(editable):
            pixels = np.array(Image.open(path).convert("RGBA"))
            pixels[:20, :24, :3], pixels[:20, :24, 3] = junk, 0
            Image.fromarray(pixels if hidden_by == "alpha" else pixels[..., :3]).save(path)
        Image.fromarray(pixels[..., 3]).save(editable / "mask.png")
        states.append(model_state(ns_train(method, editable, tmp_path / str(len(states)), *SHORT)))
    assert not differing(*states)


def test_transparent_photos_give_an_empty_background(editable, start, method):
    for path, pose in zip(photos_in(editable), demo_poses(10)):
        solid = demo_depth(pose, 64, 48) < 3.4
        Image.fromarray(np.dstack([np.array(Image.open(path)), solid * np.uint8(255)])).save(path)
    trainer = start(method, "--max-num-iterations", "120", data=editable)
    run_steps(trainer, 0, 120)
    dataset = trainer.pipeline.datamanager.train_dataset
    accumulation = trainer.pipeline.model.get_outputs_for_camera(dataset.cameras[1:2])["accumulation"]
    assert (accumulation - dataset[1]["image"][..., 3:]).abs().mean() < 0.1


def test_training_leaves_the_splats_borders_as_they_began_and_within_their_share(start):
    trainer = start("fsnerf-splat", "--max-num-iterations", "100", "--pipeline.model.max-gaussians", "2000")
    model = trainer.pipeline.model
    before = snapshot(model.borders)
    assert len(model.borders) == 300
    assert trainer.pipeline.get_train_loss_dict(0)[0]["raster"].rows.max() < model.num_points - 300
    run_steps(trainer, 0, 100)
    assert not differing(before, {name: getattr(model, name)[:300] for name in before})


def test_border_rays_skip_what_lies_between_them_and_their_camera(start):
    pipeline = start("fsnerf").pipeline
    bundle, batch = pipeline.datamanager.next_train(0)
    extended, targets = pipeline.model.with_priors(bundle, batch)
    shares = extended.nears[:, 0] / targets["prior_distance"]
    assert len(extended) > len(bundle) and not shares[: len(bundle)].any()
    assert 0.5 < shares[len(bundle) :].min() <= shares.max() < 1


def test_a_hull_raises_the_nerfs_weight_decay(capture, cut_outs, start):
    decays = []
    for data in (capture, cut_outs):
        trainer = start("fsnerf", data=data)
        trainer.train_iteration(0)
        decays.append(trainer.optimizers.optimizers["tables"].param_groups[0]["weight_decay"])
    assert decays[1] > 4 * decays[0] > 0


def test_a_long_run_of_the_nerf_decays_no_more_in_all(start):
    decays = []
    for steps in (300, 3000, 12_000):
        trainer = start("fsnerf", "--max-num-iterations", str(steps))
        trainer.train_iteration(0)
        decays.append(trainer.optimizers.optimizers["tables"].param_groups[0]["weight_decay"])
    assert decays[0] == decays[1] == pytest.approx(4 * decays[2]) and decays[0] > 0


def test_the_nerfs_steps_start_long_and_end_shorter_in_a_hull_than_the_flag(cut_outs, start):
    trainer = start("fsnerf", "--pipeline.model.step-size", "0.06", "--max-num-iterations", "100", data=cut_outs)
    lengths = []
    for step in (0, 99):
        trainer.pipeline.model.begin_step(Progress(step, 100))
        samples = trainer.pipeline.get_train_loss_dict(step)[0]["samples"]
        lengths.append((samples.t_ends - samples.t_starts).aminmax())
    assert lengths[1] == pytest.approx((0.03, 0.03), abs=1e-5) and lengths[0].min > 0.06


def test_splats_from_a_hull_have_no_size_loss_also_when_resumed(capture, cut_outs, start):
    assert "size_loss" in start("fsnerf-splat", data=capture).train_iteration(0)[1]
    trainer = start("fsnerf-splat", data=cut_outs)
    assert "size_loss" not in trainer.train_iteration(0)[1]
    trainer.save_checkpoint(0)
    assert "size_loss" not in start("fsnerf-splat", "--load-dir", trainer.base_dir, data=cut_outs).train_iteration(1)[1]


def test_photos_of_mixed_sizes_train_as_well_as_those_of_one(trained, editable, method, tmp_path):
    for path in photos_in(editable)[1::2]:
        Image.open(path).resize((85, 64), Image.Resampling.BICUBIC).save(path)
    run = ns_train(method, editable, tmp_path, "--max-num-iterations", "200")
    assert ns_eval(run, tmp_path)["psnr"] > ns_eval(trained(method), tmp_path)["psnr"] - 1.5


def test_a_stock_dataparser_works_also_when_it_holds_nothing_out(tmp_path, start, method):
    write_demo_capture(tmp_path / "five", num_photos=5, width=64, height=48)
    trainer = start(method, "--max-num-iterations", "100", "nerfstudio-data", data=tmp_path / "five")
    trainer.train()
    results = ns_eval(trainer.base_dir, tmp_path)
    assert results["scored_on_training_views"] == 1
    assert results["psnr"] > 20


def test_photos_smaller_than_the_ssim_window_train(capture, start, method):
    trainer = start(method, *SHORT, "fsnerf-data", "--downscale-factor", "6")
    run_steps(trainer, 0, 25)
    assert trainer.health.streak == 0
    assert held_out_psnr(trainer.pipeline) > 12


def test_splats_train_and_densify_on_more_than_500_photos(tmp_path, start):
    write_demo_capture(tmp_path / "many", num_photos=580, width=16, height=12)
    flags = "--max-num-iterations", "60", "--pipeline.model.max-gaussians", "100000", "fsnerf-data"
    trainer = start("fsnerf-splat", *flags, data=tmp_path / "many")
    counts = [metrics["gaussian_count"] for _, _, metrics in run_steps(trainer, 0, 30)]
    assert trainer.pipeline.model.num_train_data > 500
    assert counts[-1] > counts[0]


def test_the_camera_optimiser_halves_the_error_of_disturbed_poses(tmp_path, start, method):
    data, rng = tmp_path / "disturbed", np.random.default_rng(1)
    write_demo_capture(data, num_photos=6, width=96, height=72)

    def disturb(index, frame):
        axis, pose = rng.normal(size=3), np.array(frame["transform_matrix"])
        pose[:3, :3] = Rotation.from_rotvec(np.radians(1) * axis / np.linalg.norm(axis)).as_matrix() @ pose[:3, :3]
        frame["transform_matrix"] = pose.tolist()

    edit_frames(data, disturb)
    flags = "--max-num-iterations", "500", "--pipeline.model.camera-optimizer.mode", "SO3xR3", "fsnerf-data"
    trainer = start(method, "--pipeline.correct-poses", "False", *flags, data=data)
    run_steps(trainer, 0, 500)
    given = trainer.pipeline.datamanager.train_dataset.cameras.camera_to_worlds[:, :, :3]
    with torch.no_grad():
        refined = trainer.pipeline.model.camera_optimizer.get_correction_matrices()[:, :, :3] @ given
    before, after = (relative_rotation_errors(r.numpy(), demo_poses(6)[:, :3, :3]).mean() for r in (given, refined))
    assert before > 1
    assert after < before / 2


def test_a_stock_method_is_refused_photos_that_it_would_read_wrongly(capture):
    def parse(*flags):
        line = ["vanilla-nerf", "fsnerf-data", "--data", str(capture), *flags]
        return tyro.cli(AnnotatedBaseConfigUnion, args=line).pipeline.datamanager.dataparser.setup()

    dataset = InputDataset(parse().get_dataparser_outputs())
    assert dataset[0]["image"].shape[1] == dataset.cameras.width[0] == 64
    with pytest.raises(FsnerfError, match="only fsnerf's methods"):
        parse("--downscale-factor", "2").get_dataparser_outputs()
