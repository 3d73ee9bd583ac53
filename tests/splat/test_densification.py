import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from fsnerf_plugin.geometry.records import FreeSpace
from fsnerf_plugin.ops import TrainingRaster
from fsnerf_plugin.scene.empty_cells import EmptyCells
from fsnerf_plugin.splat.floaters import clear_floaters
from fsnerf_plugin.splat.gaussians import spatial_order
from fsnerf_plugin.splat.regularisers import dropout_factors, fade
from fsnerf_plugin.splat.statistics import Summary
from tests.runs import run_steps


def refine(trainer, budget, summary=None):
    model = trainer.pipeline.model
    summary = summary or model.densifier.collect()
    model.gauss_params = model.strategy.refine(summary, model.gauss_params, trainer.optimizers, budget)
    model.densifier.reset(model.gauss_params["means"])
    return model


def test_the_count_grows_to_the_budget_and_no_further(start):
    trainer = start("fsnerf-splat", "--max-num-iterations", "100", "--pipeline.model.max-gaussians", "100000")
    model = trainer.pipeline.model
    model.config.max_gaussians = model.num_points + 300
    counts = [metrics["gaussian_count"] for _, _, metrics in run_steps(trainer, 0, 81)]
    assert max(counts) == model.config.max_gaussians
    means = model.means.detach().clone()
    run_steps(trainer, 81, 82)
    assert not torch.equal(means, model.means)
    assert trainer.optimizers.parameters["means"][0] is model.gauss_params["means"]


def test_pruning_takes_the_faded_and_the_broken_but_never_all(start, capsys):
    trainer = start("fsnerf-splat")
    run_steps(trainer, 0, 1)
    model, count = trainer.pipeline.model, trainer.pipeline.model.num_points
    opacities, means, scales = (model.gauss_params[name].data for name in ("opacities", "means", "scales"))
    opacities[-10:], means[-11, 0], scales[-12, 1] = -9, torch.nan, torch.inf
    assert refine(trainer, budget=0).num_points == count - 12
    # The borders never fade, and are of no use to training.
    model.gauss_params["opacities"].data[:] = -9
    assert refine(trainer, budget=0).num_points == len(model.borders) + 100 > 200
    assert "nearly all Gaussians have faded" in capsys.readouterr().out


def test_reordering_keeps_each_gaussian_with_its_moments(start):
    trainer = start("fsnerf-splat")
    run_steps(trainer, 0, 2)
    model, adam = trainer.pipeline.model, trainer.optimizers.optimizers["quats"]
    with torch.no_grad():
        model.gauss_params["means"].copy_(model.gauss_params["means"].flip(0))
        model.gauss_params["features_dc"].copy_(model.gauss_params["means"])
        adam.state[model.gauss_params["quats"]]["exp_avg"][:, :3] = model.gauss_params["means"]
    count = len(model.gauss_params["means"])
    params = refine(trainer, budget=count + 5).gauss_params
    marks = adam.state[params["quats"]]["exp_avg"][:, :3]
    old = marks.any(dim=1)
    assert old.sum() >= count - 5 and torch.equal(marks[old], params["means"][old])
    assert torch.equal(params["features_dc"][old], params["means"][old])
    assert torch.equal(spatial_order(params["means"]), torch.arange(count + 5))


def numbered(trainer):
    """Mark each Gaussian with its row, in a colour, and return a summary in which none needs anything."""
    run_steps(trainer, 0, 1)
    colors = trainer.pipeline.model.gauss_params["features_dc"].data
    colors[:, 0] = torch.arange(len(colors))
    return Summary(
        torch.zeros(len(colors)), torch.full((len(colors),), 9.0), 1 + torch.arange(len(colors)) / 1.0, colors
    )


def test_a_split_puts_two_children_along_the_longest_axis(start):
    trainer = start("fsnerf-splat")
    summary, params = numbered(trainer), trainer.pipeline.model.gauss_params
    turn, mean = Rotation.from_rotvec([0.3, -0.8, 0.5]), params["means"].data[7].clone()
    params["quats"].data[7] = 3 * torch.tensor(np.roll(turn.as_quat(), 1))
    params["scales"].data[7], summary.gradients[7] = torch.tensor([0.01, 0.1, 0.02]).log(), 1
    params = refine(trainer, len(summary.views) + 50, summary).gauss_params
    children = params["features_dc"][:, 0] == 7
    assert len(children) == len(summary.views) + 1
    offsets = turn.inv().apply((params["means"][children] - mean).detach())
    np.testing.assert_allclose(offsets[offsets[:, 1].argsort()], [[0, -0.135, 0], [0, 0.135, 0]], atol=1e-5)
    np.testing.assert_allclose(params["scales"][children].detach().exp(), [[0.0089, 0.055, 0.0178]] * 2, rtol=1e-4)


def test_at_the_limit_those_that_add_least_make_room_unless_they_were_hardly_in_view(start):
    trainer = start("fsnerf-splat")
    summary = numbered(trainer)
    summary.gradients[100:104], summary.views[1] = 1, 1
    rows = refine(trainer, len(summary.views), summary).gauss_params["features_dc"][:, 0].long()
    expected = torch.ones(len(summary.views), dtype=torch.long)
    expected[[0, 2, 3, 4]], expected[100:104] = 0, 2
    assert torch.equal(rows.bincount(), expected)


def test_spatial_order_puts_neighbours_side_by_side():
    points = torch.rand(4096, 3, generator=torch.Generator().manual_seed(0))
    order = spatial_order(points)
    assert torch.equal(order.sort().values, torch.arange(4096))
    assert points[order].diff(dim=0).norm(dim=1).mean() < 0.15 * points.diff(dim=0).norm(dim=1).mean()


def test_gaussians_in_free_space_vanish_and_those_beside_the_path_are_shortened():
    empty = EmptyCells()
    empty.start_from(FreeSpace(np.ones((2, 2, 2), bool), np.full(3, -1.0), 1.0, np.zeros((1, 3))))
    means = torch.tensor([[0.5, 0.0, 0.0], [2.0, 0.0, 0.0], [20.0, 0.0, 0.0]])
    gaussians = {"means": means, "scales": torch.zeros(3, 3), "opacities": torch.zeros(3, 1)}
    clear_floaters(gaussians, empty)
    torch.testing.assert_close(gaussians["opacities"].sigmoid()[:, 0], torch.tensor([0.0, 0.5, 0.5]))
    torch.testing.assert_close(gaussians["scales"].exp()[1:, 0], torch.tensor([0.2, 1.0]))


def test_a_start_above_the_budget_is_thinned_to_it(start):
    flags = "--pipeline.model.max-gaussians", "50"
    assert start("fsnerf-splat", *flags, "fsnerf-data", "--num-views", "3").pipeline.model.num_points == 50
    assert start("fsnerf-splat", *flags, "--pipeline.model.densify", "False").pipeline.model.num_points == 50
    # More photos show where Gaussians are needed, so the start leaves room.
    assert 25 < start("fsnerf-splat", *flags).pipeline.model.num_points < 50


def test_fading_scales_the_opacity_of_what_is_in_view():
    logits, rows = torch.linspace(-12, 30, 50)[:, None], torch.arange(4, 50)
    visible = (torch.arange(50) % 2 == 0) & (torch.arange(50) >= 4)
    expected = logits.sigmoid() * torch.where(visible, 0.99, 1.0)[:, None]
    fade(logits, TrainingRaster(*[None] * 4, visible[rows].int(), rows, None), 0.01)
    torch.testing.assert_close(logits.sigmoid()[:38], expected[:38])
    assert logits.isfinite().all()


def test_dropout_hides_its_share_in_clusters_and_keeps_the_mean():
    torch.manual_seed(0)
    factors = torch.cat([dropout_factors(0.2, torch.device("cpu")) for _ in range(30)])
    assert float((factors == 0).float().mean()) == pytest.approx(0.2, abs=0.01)
    assert float(factors.mean()) == pytest.approx(1, abs=0.01)
    # Drawn one by one, a third of the neighbours would differ.
    assert (factors.diff() != 0).float().mean() < 0.1
