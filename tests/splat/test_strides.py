"""A step draws an even grid of a large photo's pixels, and the grid gets denser over the run."""

import nerfstudio.configs.base_config  # noqa: F401 (nerfstudio's writer fails if it is imported first)
import pytest
import torch
from nerfstudio.utils import writer

from tests.runs import differing, ns_train, run_steps, snapshot

FLAGS = "--pipeline.model.pixels-per-step", "400"


def test_a_strided_step_draws_the_very_pixels_of_the_whole_picture(start):
    trainer = start("fsnerf-splat", *FLAGS, "--pipeline.extend-borders", "False")
    run_steps(trainer, 0, 20)
    model, datamanager = trainer.pipeline.model.eval(), trainer.pipeline.datamanager
    for step in range(6):
        (camera, batch), (whole_camera, whole) = datamanager.next_train(step, pixels=400), datamanager.next_train(step)
        assert camera.metadata["stride"] == 3
        ((top, left),) = (
            (top, left)
            for top in range(3)
            for left in range(3)
            if torch.equal(whole["image"][top::3, left::3], batch["image"])
        )
        expected = model.get_outputs(whole_camera)["rgb"][top::3, left::3]
        torch.testing.assert_close(model.get_outputs(camera)["rgb"], expected, atol=0.01, rtol=0)


def test_every_pixel_of_every_photo_has_its_turn(start):
    datamanager = start("fsnerf-splat", *FLAGS).pipeline.datamanager
    batches = [datamanager.next_train(step, pixels=400)[1] for step in range(4 * 9)]
    for index in range(4):
        taken = torch.cat([batch["image"].flatten() for batch in batches if batch["views"] == index])
        assert torch.equal(taken.sort().values, datamanager.train_dataset[index]["image"].flatten().sort().values)


def pixels_drawn(trainer, first, end):
    sizes = []
    for step in range(first, end):
        trainer.train_iteration(step)
        sizes.append(trainer.pipeline.datamanager.get_train_rays_per_batch())
    return sizes


@pytest.mark.parametrize("steps", [1, 2, 30])
def test_the_pictures_grow_and_a_run_of_any_length_ends_on_whole_photos(start, steps):
    sizes = pixels_drawn(start("fsnerf-splat", *FLAGS, "--max-num-iterations", steps), 0, steps)
    assert sizes[-1] == 64 * 48
    assert steps < 30 or (max(sizes[:10]) <= 400 and 32 * 24 in sizes)


def test_an_extended_run_does_not_go_back_to_smaller_pictures(start, capture, tmp_path):
    run = ns_train("fsnerf-splat", capture, tmp_path, *FLAGS, "--max-num-iterations", "4")
    assert pixels_drawn(start("fsnerf-splat", "--load-dir", run, "--max-num-iterations", "900"), 4, 6) == [64 * 48] * 2


def test_a_run_resumed_before_the_pictures_grow_ends_on_the_same_bits(start):
    whole = start("fsnerf-splat", *FLAGS, "--max-num-iterations", "44")
    run_steps(whole, 0, 10)
    whole.save_checkpoint(9)
    resumed = start("fsnerf-splat", "--load-dir", whole.base_dir)
    assert pixels_drawn(whole, 10, 44) == pixels_drawn(resumed, 10, 44)
    assert not differing(snapshot(whole.pipeline.model), snapshot(resumed.pipeline.model))


def test_the_time_left_allows_for_the_larger_pictures_to_come(start):
    trainer = start("fsnerf-splat", *FLAGS, "--max-num-iterations", "100", "--pipeline.model.max-gaussians", "10")
    writer.put_time(writer.EventName.ITER_TRAIN_TIME, 1.0, step=0, update_eta=True)
    trainer._update_viewer_state(0)
    (shown,) = (event["event"] for event in writer.EVENT_STORAGE if event["name"] == writer.EventName.ETA.value)
    sizes = pixels_drawn(trainer, 0, 100)
    assert shown == pytest.approx(sum(sizes[1:]) / sizes[0], rel=0.05) and shown > 150


def test_hidden_pixels_do_not_thin_out_the_loss(start):
    model = start("fsnerf-splat").pipeline.model
    model.config.smoothness_weight = model.config.size_weight = 0
    outputs = {"rgb": torch.full((40, 40, 3), 0.5), "background": torch.zeros(3)}
    batch = {"image": torch.full((40, 40, 3), 0.25), "mask": torch.arange(40).view(40, 1, 1).expand(40, 40, 1) < 4}
    assert float(model.get_loss_dict(outputs, batch)["l1_loss"]) == pytest.approx((1 - model.config.ssim_weight) * 0.25)
