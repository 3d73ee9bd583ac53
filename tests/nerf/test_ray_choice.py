"""Rays go where the error is, and a run's size follows its budget."""

from dataclasses import replace

import pytest
import torch

from fsnerf_plugin.nerf.errors import ErrorMap
from fsnerf_plugin.training.budgets import BUDGETS
from tests.runs import open_run


def test_more_rays_go_where_errors_were_recorded_and_each_counts_for_less(start):
    datamanager, error_map = start("fsnerf").pipeline.datamanager, ErrorMap()
    error_map.start(4)

    def draw():
        bundle, batch = datamanager.next_train(0, 200_000, error_map.errors)
        return batch, (bundle.camera_indices[:, 0] == 1) & (batch["places"][:, 0] < 0.5)

    batch, is_bad = draw()
    assert is_bad.float().mean() == pytest.approx(1 / 8, abs=0.01)
    error_map.record(batch["tiles"], torch.where(is_bad, 0.1, 0.001))
    error_map.update()
    batch, is_bad = draw()
    assert 0.3 < is_bad.float().mean() < 0.7
    assert batch["weights"][is_bad].max() < batch["weights"][~is_bad].min()
    assert batch["weights"].mean() == pytest.approx(1, abs=0.02)


def test_no_ray_goes_through_a_masked_pixel_and_the_others_count_alike(start):
    datamanager, usable = start("fsnerf").pipeline.datamanager, torch.ones(4, 48, 64, dtype=torch.bool)
    usable[0, :, 21:], usable[2, 10:30:2] = False, False
    for index in (0, 2):
        datamanager.train_dataset._photos[index] = replace(datamanager.train_dataset.photo(index), mask=usable[index])
    bundle, batch = datamanager.next_train(0, 2_000_000)
    columns, rows = (batch["places"] * torch.tensor([64, 48])).long().T
    pixels = bundle.camera_indices[:, 0], rows, columns
    assert usable[pixels].all()
    sums = torch.zeros(usable.shape).index_put(pixels, batch["weights"], accumulate=True)[usable]
    assert (sums / sums.mean() - 1).abs().max() < 0.4


def test_training_fills_the_error_map(trained):
    errors = open_run(trained("fsnerf")).model.error_map.errors
    assert errors.quantile(0.95) > 3 * errors.quantile(0.05)


@pytest.mark.parametrize("photos", [3, 20, 300])
def test_a_gpus_standard_is_no_smaller_than_instant_ngp(photos):
    from nerfstudio.fields.nerfacto_field import NerfactoField
    from nerfstudio.models.instant_ngp import InstantNGPModelConfig

    theirs, field = (
        InstantNGPModelConfig(),
        NerfactoField(torch.eye(2, 3), 1, log2_hashmap_size=2, implementation="torch"),
    )
    ours = BUDGETS["fsnerf"]["cuda"]["standard"].shape_flags(photos)
    assert ours["num_levels"] >= field.num_levels and ours["log2_table_size"] >= theirs.log2_hashmap_size
    assert ours["step_size"] <= theirs.cone_angle
