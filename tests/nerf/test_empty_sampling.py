"""No samples, one sample or no rays: the usual outputs, and losses that reach real parameters."""

from itertools import pairwise

import pytest
import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox

from fsnerf_plugin.errors import FsnerfError
from tests.runs import held_out_psnr, run_steps

ALL_LOSSES = "--pipeline.model.occlusion-weight", "0.01", "--pipeline.model.camera-optimizer.mode", "SO3xR3"


def batch_of(trainer, case):
    model = trainer.pipeline.model
    bundle, batch = model.with_priors(*trainer.pipeline.datamanager.next_train(0))
    if case == "empty grid":
        model.grid.occupied.zero_()
    elif case == "rays that miss":
        bundle.origins = bundle.origins - 1e6 * bundle.directions.flip(1)
    else:
        rays = 1 if case == "one sample" else 0
        bundle, batch = bundle[:rays], {name: value[:rays] for name, value in batch.items()}
        model.grid.occupied.fill_(True)
        bundle.nears = torch.full((rays, 1), 0.2) * model.frame.unit
        model.strengths.choose(coarse_start=0)
        bundle.fars = bundle.nears + 0.03 * 1.5 * model.frame.unit
    return bundle, batch


@pytest.mark.parametrize("chunks", [(), ("--pipeline.model.train-rays-per-chunk", "64")], ids=["whole", "chunked"])
def test_every_loss_reaches_the_parameters_and_a_scaled_step_runs(start, chunks):
    trainer = start("fsnerf", *ALL_LOSSES, *chunks)
    model, scaler = trainer.pipeline.model, torch.amp.GradScaler("cpu")
    for case, count in {"rays that miss": 0, "empty grid": 0, "one sample": 1, "no rays": 0}.items():
        bundle, batch = batch_of(trainer, case)
        outputs = model(bundle)
        assert len(outputs["samples"].t_starts) == count, case
        rays = len(bundle.origins)
        assert [outputs[name].shape for name in ("rgb", "depth", "accumulation")] == [(rays, 3), (rays, 1), (rays, 1)]
        assert count or torch.equal(outputs["rgb"], outputs["background"])
        losses = model.get_loss_dict(outputs, batch, model.get_metrics_dict(outputs, batch))
        assert len(losses) == 4
        for name, loss in losses.items():
            assert loss.isfinite(), (case, name)
            reached = model.camera_optimizer.pose_adjustment if "camera" in name else model.field.tables
            assert torch.autograd.grad(loss, reached, retain_graph=True)[0].isfinite().all(), (case, name)
        model.zero_grad()
        scaler.scale(sum(losses.values())).backward()
        trainer.optimizers.optimizer_scaler_step_all(scaler)
        scaler.update()
        assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_model_that_has_not_started_and_a_crop_over_nothing_draw_the_background(start):
    pipeline = start("fsnerf").pipeline
    camera = pipeline.datamanager.eval_dataset.cameras[:1]
    usual = pipeline.model.get_outputs_for_camera(camera)
    fresh = pipeline.config.model.setup(scene_box=None, num_train_data=4)
    nowhere = OrientedBox(torch.eye(3), torch.full((3,), 500.0), torch.ones(3))
    for model, box in ((fresh, None), (pipeline.model, nowhere)):
        outputs = model.get_outputs_for_camera(camera, box)
        assert {name: image.shape for name, image in outputs.items()} == {n: i.shape for n, i in usual.items()}
        assert all(image.isfinite().all() for image in outputs.values())
        assert torch.equal(outputs["rgb"], model.background().expand(48, 64, 3))


def test_a_grid_that_went_empty_reopens_and_the_run_learns(start, capsys):
    trainer = start("fsnerf", "--max-num-iterations", "250")
    model = trainer.pipeline.model
    model.grid.scores.zero_()
    model.grid.update()
    before = held_out_psnr(trainer.pipeline)
    run_steps(trainer, 0, 250)
    assert trainer.health.skipped == {"empty": 1, "not finite": 0}
    assert "opened again" in capsys.readouterr().out
    assert held_out_psnr(trainer.pipeline) > before + 1


def test_a_nan_from_the_field_costs_one_step_and_the_run_learns(start):
    trainer = start("fsnerf", "--max-num-iterations", "120")
    run_steps(trainer, 0, 49)
    before = held_out_psnr(trainer.pipeline)
    hook = trainer.pipeline.model.field.register_forward_hook(lambda *call: (call[2][0] * torch.nan, call[2][1]))
    run_steps(trainer, 49, 50)  # the grid is updated at this step
    hook.remove()
    run_steps(trainer, 50, 120)
    assert trainer.health.skipped == {"empty": 0, "not finite": 1}
    assert held_out_psnr(trainer.pipeline) > before


def test_the_ray_count_is_bounded_and_an_empty_step_leaves_it_alone(start):
    model = start("fsnerf").pipeline.model
    counts = [model.batch_wanted()["rays"]]
    for samples in [0] + [1] * 30:
        model._adjust_batch(samples)
        counts.append(model.batch_wanted()["rays"])
    assert counts[0] == counts[1]
    assert max(after / before for before, after in pairwise(counts)) <= 1.5
    assert counts[-1] == 3000


def test_a_point_cloud_export_that_finds_nothing_stops(start):
    model = start("fsnerf").pipeline.model.eval()
    model.grid.occupied.zero_()
    outputs = model(RayBundle(torch.zeros(32768, 3), torch.ones(32768, 3), None))
    with pytest.raises(FsnerfError, match="nothing to export"):
        for _ in range(20):
            model.get_rgba_image(outputs)
