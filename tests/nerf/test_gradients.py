import pytest
import torch

from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.frame import squash
from fsnerf_plugin.nerf.rays import Rays
from fsnerf_plugin.nerf.regularisers import depth_loss, occlusion_loss
from fsnerf_plugin.nerf.renderer import draw, shade
from fsnerf_plugin.ops.contracts import Sampler


@pytest.fixture
def scene():
    torch.manual_seed(0)
    field = HashField(levels=2, log2_table_size=10, hidden_width=16)
    with torch.no_grad():
        field.resolutions.copy_(torch.tensor([2.0, 3.0]))
        field.tables.normal_()
        field.head.bias[0] = 0
    directions = torch.nn.functional.normalize(torch.randn(40, 3), dim=1)
    rays = Rays(torch.randn(40, 3) * 0.3, directions, torch.zeros(40), torch.full((40,), 3.0))
    rays.origins.requires_grad_(), rays.directions.requires_grad_()
    return field, rays, Sampler(torch.rand(2, 4, 4, 4) < 0.7, 0.05, 0.05, 2e-3)


def loss_of(shading, samples):
    return shading.rgb.square().sum() + shading.depth.sum() + (shading.weights * samples.t_ends).square().sum()


@pytest.mark.parametrize("name", ["origins", "directions"])
def test_ray_gradients_match_finite_differences(scene, name):
    field, rays, sampler = scene
    # Where every cell is occupied and no ray leaves the grid or ends early, moving a ray keeps its intervals.
    sampler, values = Sampler(torch.ones(4, 2, 2, 2, dtype=torch.bool), 0.05, 0.05, 0.0), getattr(rays, name)
    (gradient,) = torch.autograd.grad(loss_of(*shade(field, rays, sampler)), values)
    for shift in (gradient / gradient.abs().max() * 2e-3, gradient.sign() * 1e-3):
        with torch.no_grad():
            ends = [loss_of(*shade(field, rays._replace(**{name: values + s}), sampler)) for s in (shift, -shift)]
        assert float(ends[0] - ends[1]) / 2 == pytest.approx(float((gradient * shift).sum()), rel=0.03)


def test_checkpointed_chunks_give_the_same_gradients_and_store_less(scene):
    field, rays, sampler = scene

    def run(rays_per_chunk):
        stored = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: stored.append(t.numel()) or t, lambda t: t):
            shading, samples = shade(field, rays, sampler, rays_per_chunk)
        inputs = [*field.parameters(), rays.origins, rays.directions]
        return torch.autograd.grad(loss_of(shading, samples), inputs), sum(stored)

    (whole, stored_whole), (chunked, stored_chunked) = run(None), run(7)
    torch.testing.assert_close(chunked, whole, rtol=1e-4, atol=1e-5)
    assert stored_chunked < stored_whole / 10


@pytest.mark.parametrize(("log_density", "tolerance"), [(-1.0, 1e-4), (4.0, 6e-3)])
@pytest.mark.parametrize(("levels", "width"), [(1, 1), (3, 13), (8, 32)])
def test_a_picture_equals_the_training_render(scene, levels, width, log_density, tolerance):
    (_, rays, sampler), field = scene, HashField(levels, 8, width, view_dependence=0.6)
    field.tables.data.normal_()
    field.head.bias.data[0] = log_density
    field.open_levels(0.8)
    torch.testing.assert_close(
        tuple(draw(field, rays, sampler)), shade(field, rays, sampler)[0][:3], atol=tolerance, rtol=0
    )


def test_the_regularisers_equal_their_definitions(scene):
    _, samples = shade(*scene)
    weights, priors, trust = torch.rand(len(samples.t_starts)), torch.rand(40) * 3, torch.rand(40)
    depth = occlusion = 0.0
    for weight, ray, start, end in zip(weights, *samples[:3]):
        depth += weight * trust[ray] * min(((squash((start + end) / 2) - squash(priors[ray])) / 0.05) ** 2, 1)
        occlusion += weight * (end - start) * ((start + end) / 2 < 0.5)
    torch.testing.assert_close(depth_loss(weights, samples, priors, trust), depth / 40)
    torch.testing.assert_close(occlusion_loss(weights, samples, torch.tensor(0.5)), occlusion / 40)


def test_frequency_masking_opens_levels_from_coarse_to_fine(start):
    trainer = start("fsnerf", "--max-num-iterations", "100", "--pipeline.model.frequency-mask-end", "0.7")
    learning = []
    for step in (0, 34, 69):
        trainer.train_iteration(step)
        learning.append(trainer.pipeline.model.field.tables.grad.flatten(1).any(dim=1).tolist())
    assert learning == [[True] * count + [False] * (6 - count) for count in (2, 4, 6)]
