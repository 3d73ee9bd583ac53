import itertools

import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox

from fsnerf_plugin.geometry.records import Points
from fsnerf_plugin.splat.gaussians import FrozenGaussians, gaussians_at
from tests.runs import differing, snapshot

EVERYWHERE = torch.ones(1, 1, 1, dtype=torch.bool)


def keep_gaussians(model, rows):
    for parameter in model.gauss_params.values():
        parameter.data = parameter.data[rows]
    model.borders = FrozenGaussians(gaussians_at(Points(), model.config.sh_degree))
    model.densifier.reset(model.gauss_params["means"])


def looking_away(camera):
    camera = camera[:]
    camera.camera_to_worlds = camera.camera_to_worlds.clone()
    camera.camera_to_worlds[0, :, 3] -= 1e4 * camera.camera_to_worlds[0, :, 2]
    return camera


@pytest.mark.parametrize("mode", ["classic", "antialiased"])
def test_retain_grad_and_statistics_happen_only_where_they_are_valid(start, mode):
    pipeline = start("fsnerf-splat", "--pipeline.model.rasterize-mode", mode).pipeline
    model, (camera, batch) = pipeline.model, pipeline.datamanager.next_train(0)
    table = itertools.product([True, False], [True, False], ["nothing", "geometry", "all"], [True, False])
    for training, grad_mode, frozen, visible in table:
        model.train(training)
        for name, parameter in model.gauss_params.items():
            parameter.requires_grad_(frozen == "nothing" or (frozen == "geometry" and name.startswith("features")))
        model.densifier.reset(model.gauss_params["means"])
        with torch.set_grad_enabled(grad_mode):
            outputs = model.get_outputs(camera if visible else looking_away(camera))
            loss = sum(model.get_loss_dict(outputs, batch).values())
        assert loss.isfinite()
        assert loss.requires_grad == (grad_mode and frozen != "all")
        if loss.requires_grad:
            loss.backward()
        model.densifier.add(outputs["raster"], batch["image"], EVERYWHERE)
        valid = training and grad_mode and frozen == "nothing"
        assert outputs["raster"].means2d.retains_grad == valid
        assert bool(model.densifier.collect().gradients.any()) == (valid and visible)
        assert outputs["depth"].shape == (48, 64, 1)


def test_a_step_whose_loss_skips_the_render_records_nothing(start):
    pipeline = start("fsnerf-splat").pipeline
    outputs = pipeline.get_train_loss_dict(0)[0]
    pipeline.model.densifier.add(outputs["raster"], outputs["batch"]["image"], EVERYWHERE)
    assert not pipeline.model.densifier.sums.any()


@pytest.mark.parametrize("case", ["none in view", "one", "none at all"])
def test_losses_reach_the_gaussians_and_a_scaled_step_runs(start, case):
    trainer = start("fsnerf-splat")
    model, (camera, batch) = trainer.pipeline.model, trainer.pipeline.datamanager.next_train(0)
    usual = model.get_outputs_for_camera(camera)
    if case == "none in view":
        camera = looking_away(camera)
    else:
        keep_gaussians(model, slice(300, 301 if case == "one" else 300))
    outputs, scaler = model.get_outputs(camera), torch.amp.GradScaler("cpu")
    losses = model.get_loss_dict(outputs, batch)
    assert len(losses) == 4
    for name, loss in losses.items():
        assert loss.isfinite()
        reached = model.gauss_params["scales" if name == "size_loss" else "means"]
        assert torch.autograd.grad(loss, reached, retain_graph=True)[0].to_dense().isfinite().all()
    scaler.scale(sum(losses.values())).backward()
    trainer.optimizers.optimizer_scaler_step_all(scaler)
    scaler.update()
    picture = model.get_outputs_for_camera(camera)
    assert {name: image.shape for name, image in picture.items()} == {n: i.shape for n, i in usual.items()}
    assert case == "one" or torch.equal(picture["rgb"], model.background().expand(48, 64, 3))


def test_a_picture_is_the_same_whatever_the_training_flag_and_changes_nothing(start, method):
    pipeline = start(method, "--max-num-iterations", "10").pipeline
    model, camera = pipeline.model, pipeline.datamanager.eval_dataset.cameras[:1]
    model.begin_step(model.progress._replace(step=9))
    before, attributes = snapshot(model), dict(vars(model))
    in_training = model.train().get_outputs_for_camera(camera)
    cropped = model.get_outputs_for_camera(camera, OrientedBox(torch.eye(3), torch.zeros(3), torch.ones(3)))
    assert 0 < cropped["accumulation"].sum() < 0.8 * in_training["accumulation"].sum()
    assert {"rgb", "depth", "accumulation", "coverage"} <= in_training.keys()
    assert not differing(in_training, model.eval().get_outputs_for_camera(camera))
    assert not differing(before, model.state_dict())
    assert all(value is attributes[name] for name, value in vars(model.train()).items())
