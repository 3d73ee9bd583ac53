"""Short runs of both models with the CUDA adapters in place of the CPU kernels."""

import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox

from fsnerf_plugin.capture.corrections import Corrections
from fsnerf_plugin.nerf.model import FsnerfModel
from fsnerf_plugin.ops.cuda import fusion
from fsnerf_plugin.splat import model as splat_model
from tests.runs import held_out_psnr, open_run, run_steps
from tests.training.test_health import spoil
from tests.upstream.host_build import host_variable, needs_compiler
from tests.upstream.route import cuda_route
from tests.upstream.strays import forbid_strays

pytestmark = [pytest.mark.upstream, needs_compiler]

TINY = {
    "fsnerf": ("--pipeline.model.samples-per-batch", "1500"),
    "fsnerf-splat": ("--pipeline.model.max-gaussians", "900"),
}
VIEWS = "fsnerf-data", "--num-views", "4", "--downscale-factor", "2"


def with_every_cure(trainer):
    """Correct the poses and the lens, straighten one photo, mask another, and sharpen a third and visit it less."""
    photos, moved = trainer.pipeline.datamanager, torch.zeros(12, 16, dtype=torch.bool)
    moved[3:8, 4:9] = True
    poses = photos.train_dataset.cameras.camera_to_worlds.clone()
    poses[:, :, 3] += 0.002
    sharpening = {2: (torch.tensor([[0, -0.1, 0], [-0.1, 0.4, -0.1], [0, -0.1, 0]]), (32, 24))}
    photos.correct(Corrections(poses, 1.002, {0: (0.002, 0.0, 0.0)}, {1: moved}, sharpening, {2: 0.15}))


def test_a_cured_run_learns_as_on_the_cpu_through_refinement_and_an_empty_batch(start, method, monkeypatch):
    # The CPU skips the Gaussians' faint rims to save time, and gsplat does not. That would hide other differences.
    monkeypatch.setattr(splat_model, "TOLERANCE", 0.0)
    # One sample more would change the number of rays, and so all later random choices, as another seed does.
    monkeypatch.setattr(FsnerfModel, "_adjust_batch", lambda *_: None)

    def run():
        trainer = start(method, "--max-num-iterations", "60", *TINY[method], *VIEWS)
        with_every_cure(trainer)
        model, before = trainer.pipeline.model, held_out_psnr(trainer.pipeline)
        if method == "fsnerf-splat":
            model.config.max_gaussians = 1000
        run_steps(trainer, 0, 59)
        with monkeypatch.context() as patch:
            spoil(trainer, patch, "empty", from_step=59)
            run_steps(trainer, 59, 60)
        assert trainer.health.skipped == {"empty": 1, "not finite": 0}
        assert method == "fsnerf" or model.num_points > 900
        return before, held_out_psnr(trainer.pipeline)

    on_cpu = run()
    cuda_route(monkeypatch)
    launches = host_variable("launches").value
    before, after = run()
    assert host_variable("launches").value > launches + 3 * 59
    assert before == pytest.approx(on_cpu[0], abs=0.01)
    assert after == pytest.approx(on_cpu[1], abs=0.2)
    assert after > before + 0.5


def test_a_cured_run_leaves_no_tensor_on_the_host_from_its_set_up_through_refinement(start, method, monkeypatch):
    cuda_route(monkeypatch)
    with forbid_strays():
        trainer = start(method, "--max-num-iterations", "100", *TINY[method], *VIEWS)
        with_every_cure(trainer)
        model = trainer.pipeline.model
        count = getattr(model, "num_points", None)
        # A round of the photos, and then the steps that refine Gaussians, update the grid and end the run.
        losses = [trainer.train_iteration(step)[0] for step in (*range(7), 19, 49, 99)]
    assert torch.stack(losses).isfinite().all() and not any(trainer.health.skipped.values())
    assert method == "fsnerf" or model.num_points > count


def test_a_step_and_a_render_leave_no_tensor_on_the_host(start, method, monkeypatch):
    cuda_route(monkeypatch)
    flags = "--max-num-iterations", "100", "--pipeline.model.camera-optimizer.mode", "SO3xR3", *TINY[method], *VIEWS
    trainer = start(method, *flags)
    model, datamanager = trainer.pipeline.model, trainer.pipeline.datamanager
    # The datamanager starts on the host, as it does on a GPU, and hands its batches over by naming the device.
    batch = datamanager.next_train(0)
    monkeypatch.setattr(datamanager, "next_train", lambda step, **size: batch)
    camera = datamanager.eval_dataset.cameras[:1]
    run_steps(trainer, 0, 1)
    with forbid_strays():
        # The grid is updated after step 49, Gaussians are refined after step 59, and coverage after the last.
        losses = [trainer.train_iteration(step)[0] for step in (49, 59, 99)]
        outputs = model.get_outputs_for_camera(camera)
    assert torch.stack(losses).isfinite().all()
    assert outputs["rgb"].shape == (24, 32, 3)


def test_a_render_needs_no_kernel_that_opening_the_run_did_not_check(trained, method, monkeypatch):
    """The viewer can interrupt a render at any line, which a kernel's compile and check would not survive."""
    run, chosen = trained(method), set()
    cuda_route(monkeypatch)
    monkeypatch.setattr(fusion, "_choose", lambda formula, device: chosen.add(formula.__name__) or formula)
    pipeline = open_run(run)
    checked, camera = set(chosen), pipeline.datamanager.eval_dataset.cameras[:1]
    camera.rescale_output_resolution(0.25)
    for crop in (None, OrientedBox(torch.eye(3), torch.zeros(3), torch.ones(3))):
        pipeline.model.get_outputs_for_camera(camera, crop)
    assert checked and chosen == checked
