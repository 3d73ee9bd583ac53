"""Whole runs on a walk around a table, scored from between the photos."""

from functools import cache

import numpy as np
import pytest
import torch

from tests.runs import ns_train, open_run
from tests.walk_around import HELD_OUT, TRAINING, depth_at, write_walk_around

STEPS = {"fsnerf": 300, "fsnerf-splat": 360}
HALF_A_STOP = 2 ** np.random.default_rng(0).permutation(np.linspace(-0.5, 0.5, len(TRAINING)))


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    """A finished run's pipeline."""

    @cache
    def run(method, uneven=False):
        folder = tmp_path_factory.mktemp("walk")
        data = write_walk_around(folder / "hall", HALF_A_STOP if uneven else None)
        return open_run(ns_train(method, data, folder, "--max-num-iterations", STEPS[method], "fsnerf-data"))

    return run


def held_out(pipeline):
    """Each view's PSNR, and the share of it that something covers at under half the true depth."""
    dataset, model = pipeline.datamanager.eval_dataset, pipeline.model
    places = dataset.cameras.camera_to_worlds[:, :, 3]
    unit = float((places[0] - places[3]).norm()) / np.linalg.norm(HELD_OUT[0, :3, 3] - HELD_OUT[3, :3, 3])
    scores, floaters = [], []
    for index, pose in enumerate(HELD_OUT):
        outputs = model.get_outputs_for_camera(dataset.cameras[index : index + 1])
        scores.append(model.get_image_metrics_and_images(outputs, dataset.get_data(index))[0]["psnr"])
        floaters.append((outputs["depth"][..., 0].numpy() / unit < 0.5 * depth_at(pose).clip(max=4)).mean())
    return np.array(scores), np.array(floaters)


def test_no_view_between_the_photos_has_floaters_and_half_a_stop_costs_little(walked, method):
    scores, floaters = held_out(walked(method))
    uneven = walked(method, uneven=True)
    assert floaters.max() < 0.005 and scores.min() > {"fsnerf": 19, "fsnerf-splat": 21}[method]
    assert held_out(uneven)[0].mean() > scores.mean() - 0.5
    expected = torch.from_numpy(np.log(HALF_A_STOP)).float()[:, None].expand(-1, 3)
    torch.testing.assert_close(uneven.model.exposure.log_gains, expected, atol=0.08, rtol=0)
    assert walked(method).model.exposure.log_gains.abs().max() < 0.03
