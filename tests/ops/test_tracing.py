"""The CPU's one kernel, against a float64 walk that takes every step and against the ops that it fuses."""

import pytest
import torch

from fsnerf_plugin.ops import cpu, tracing
from fsnerf_plugin.ops.contracts import Sampler
from tests.reference.volume import random_field, random_rays


def every_step(origins, directions, nears, occupied, step):
    """The starts of the occupied intervals of rays from t = 1 on, where each is `step` of its distance long."""
    edges = nears.double()[:, None] * (1 + step) ** torch.arange(150).double()
    points = origins[:, None] + directions[:, None] * (edges[:, 1:] + edges[:, :-1])[..., None] / 2
    levels = points.abs().amax(dim=2).log2().ceil().clamp(min=0).long()
    cells = ((points / 2.0 ** levels[..., None] + 1) / 2 * occupied.shape[1]).long().unbind(dim=2)
    kept = (levels < len(occupied)) & occupied[(levels.clamp(max=len(occupied) - 1), *cells)]
    return edges[:, :-1], kept


@pytest.mark.parametrize(("resolution", "share"), [(8, 0.3), (48, 0.002), (64, 0.0002)])
def test_leaps_over_empty_space_land_where_single_steps_do(resolution, share):
    origins, directions, nears, fars = random_rays(8000, seed=resolution, spread=1.0)
    occupied = torch.rand(3, *[resolution] * 3, generator=torch.Generator().manual_seed(0)) < share
    sampler = Sampler(occupied, 0.02, 0.02, 0.0)
    samples = cpu.trace(origins, directions, nears + 1, fars + 9, sampler, random_field(-9.0)).samples
    starts, kept = every_step(origins, directions, nears + 1, occupied, 0.02)
    agrees = samples.offsets.diff() == kept.sum(dim=1)
    assert kept.sum() > 50 and (~agrees).sum() <= 0.02 * kept.any(dim=1).sum()
    near = torch.isclose(
        samples.t_starts[agrees[samples.ray_indices]].double(), starts[agrees][kept[agrees]], rtol=1e-4
    )
    assert near.float().mean() > 0.99


def test_a_change_to_the_grid_is_seen():
    sampler = Sampler(torch.zeros(1, 8, 8, 8, dtype=torch.bool), 0.05, 0.0, 0.0)
    arguments = *random_rays(50, 0), sampler, random_field(0.0)
    assert not cpu.draw(*arguments).accumulation.any()
    sampler.occupied.fill_(True)
    assert cpu.draw(*arguments).accumulation.any()


@pytest.mark.parametrize("log_density", [-1.0, 2.0])
def test_it_gives_the_features_gradients_and_picture_of_the_separate_ops(log_density):
    rays, field = random_rays(700, seed=3), random_field(log_density)
    sampler = Sampler(torch.rand(2, 8, 8, 8, generator=torch.Generator().manual_seed(0)) < 0.5, 0.01, 0.0, 0.05)
    leaves = [tensor.requires_grad_() for tensor in (*rays[:2], field.tables)]
    both = cpu.trace(*rays, sampler, field), tracing.trace(cpu, *rays, sampler, field)
    sums = [torch.zeros(700).index_add(0, one.samples.ray_indices, one.samples.t_ends) for one in both]
    agrees = torch.isclose(*sums, atol=3e-3)
    assert agrees.float().mean() > 0.95
    features = [one.features[agrees[one.samples.ray_indices]] for one in both]
    torch.testing.assert_close(*features, atol=2e-3, rtol=0)
    for found, expected in zip(*(torch.autograd.grad(one.square().sum(), leaves) for one in features)):
        assert (found - expected).norm() < 0.02 * expected.norm()
    for found, expected in zip(cpu.draw(*rays, sampler, field), tracing.draw(cpu, *rays, sampler, field)):
        torch.testing.assert_close(found[agrees], expected[agrees], atol=2e-3, rtol=0)
