import pytest
import torch

from fsnerf_plugin.nerf import two_passes
from fsnerf_plugin.nerf.dithering import checkerboard, without_checkerboard
from tests.runs import open_run


@pytest.mark.parametrize("size", [(2, 2), (5, 8), (9, 3)])
def test_the_pattern_goes_and_level_and_upright_edges_stay(size):
    stripes = torch.rand(size[0], 1, 3) + torch.rand(1, size[1], 3)
    pattern = checkerboard(*size, "cpu")[..., None] - 0.5
    torch.testing.assert_close(without_checkerboard(stripes + pattern), stripes)


def test_a_dithered_picture_is_nearer_to_one_of_very_small_steps(trained, monkeypatch):
    pipeline = open_run(trained("fsnerf"))
    model, camera = pipeline.model, pipeline.datamanager.eval_dataset.cameras[:1]
    camera.rescale_output_resolution(3)
    dithered = model.get_outputs_for_camera(camera)["rgb"]
    monkeypatch.setattr(two_passes, "checkerboard", lambda height, width, _: torch.zeros(height, width))
    plain = model.get_outputs_for_camera(camera)["rgb"]
    model.config.step_size /= 8
    exact = model.get_outputs_for_camera(camera)["rgb"]
    assert (dithered - exact).square().mean() < 0.7 * (plain - exact).square().mean()


def test_two_passes_give_the_picture_of_one_from_fewer_samples(trained, monkeypatch):
    pipeline = open_run(trained("fsnerf"))
    model, camera, starts = pipeline.model, pipeline.datamanager.eval_dataset.cameras[:1], []
    camera.rescale_output_resolution(6)
    draw = two_passes.draw
    monkeypatch.setattr(two_passes, "draw", lambda *call: starts.append(call[1].nears.median()) or draw(*call))
    quick = model.get_outputs_for_camera(camera)
    monkeypatch.setattr(two_passes, "FEWEST_PIXELS", 10**9)
    exact = model.get_outputs_for_camera(camera)
    assert starts[0] > 5 * starts[-1]
    assert (quick["rgb"] - exact["rgb"]).square().mean() < 10**-3.5
    assert (quick["depth"] / exact["depth"] - 1).abs().median() < 0.01
    assert (quick["accumulation"] - exact["accumulation"]).abs().mean() < 0.01
