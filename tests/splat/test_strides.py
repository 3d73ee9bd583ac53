"""A step draws an even grid of a large photo's pixels."""

import torch

from tests.runs import run_steps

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
