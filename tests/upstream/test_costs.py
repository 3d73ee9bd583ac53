"""A training step's launches and waits, counted on the mock device with the Triton kernels in place."""

import numpy as np
import pytest
import torch

from fsnerf_plugin.capture.photos import Photo
from fsnerf_plugin.geometry.records import FreeSpace
from fsnerf_plugin.scene.coverage import Coverage
from tests.runs import run_steps
from tests.upstream.costs import counted
from tests.upstream.host_build import needs_compiler
from tests.upstream.route import cuda_route
from tests.upstream.strays import forbid_strays
from tests.upstream.test_training_route import TINY, VIEWS

pytest.importorskip("triton")
pytestmark = [pytest.mark.upstream, pytest.mark.triton, needs_compiler]

MOST_SYNCS = {"fsnerf": 4, "fsnerf-splat": 3}


def with_masks_and_transparency(dataset):
    for index in range(len(dataset)):
        rgb = dataset.photo(index).rgb
        dataset._photos[index] = Photo(rgb, torch.full_like(rgb[..., 0], 255), rgb[..., 1] > 30)


@pytest.mark.parametrize("masked", [False, True])
def test_a_step_with_triton_has_few_syncs_and_gives_what_plain_torch_gives(start, method, masked, monkeypatch):
    """From the set-up on, nothing may be left on the host."""
    monkeypatch.setattr(Coverage, "refresh", lambda *_: None)

    def second_step(triton):
        cuda_route(monkeypatch)
        with forbid_strays():
            trainer = start(method, "--max-num-iterations", "100", *TINY[method], *VIEWS)
            model = trainer.pipeline.model
            if method == "fsnerf":
                model.rays_per_batch.fill_(30)  # the interpreter is slow
            if masked:
                with_masks_and_transparency(trainer.pipeline.datamanager.train_dataset)
            model.empty_cells.start_from(FreeSpace(path=np.zeros((1, 3))))
            model.to(model.device)
            cuda_route(monkeypatch, triton)
            run_steps(trainer, 0, 1)
            with counted() as costs:
                losses = trainer.train_iteration(1)[1]
        assert model.exposure.is_learned and not any(trainer.health.skipped.values())
        return costs, [losses, model.exposure.log_gains], [parameter.grad for parameter in model.parameters()]

    (plain, expected, expected_gradients), (costs, found, gradients) = second_step(False), second_step(True)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
    for got, wanted in zip(gradients, expected_gradients, strict=True):
        assert wanted is None or (got - wanted).norm() <= 2e-3 * wanted.norm()
    # A count on a mock says nothing of time, so it has no limit. This shows only that the kernels were used.
    assert costs.launches.total() < plain.launches.total() and costs.library_launches > 0
    assert costs.syncs.total() + costs.library_syncs <= MOST_SYNCS[method], costs.syncs
