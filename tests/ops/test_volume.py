import pytest
import torch
from skimage.metrics import structural_similarity

from fsnerf_plugin.ops import cpu, plain
from tests.reference import similarity
from tests.reference import volume as reference


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_values_and_gradients(ours, theirs, *inputs, tolerance=1e-4):
    results = []
    for function in (ours, theirs):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        outputs = function(*leaves)
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
        flat = torch.cat([output.flatten() for output in outputs]).float()
        flat.backward(torch.randn(flat.shape, generator=torch.Generator().manual_seed(0)))
        results.append([flat.detach(), *(leaf.grad for leaf in leaves)])
    for got, expected in zip(*results):
        assert expected.norm() > 0
        assert (got - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize(("levels", "cone_angle"), [(1, 0.0), (3, 0.0), (3, 0.03)])
def test_marching_places_samples_by_nerfaccs_rule(levels, cone_angle):
    origins, directions, nears, fars = reference.random_rays(600, seed=levels)
    directions[:6] = torch.cat([torch.eye(3), -torch.eye(3)])
    fars[6:40] = 2.0
    arguments = origins, directions, nears, fars, torch.rand(levels, 8, 8, 8) < 0.3, 0.05, cone_angle
    samples, expected = cpu.march(*arguments), reference.march(*arguments)
    assert len(expected.t_starts) > 1000
    torch.testing.assert_close(samples, expected)


def test_marching_a_full_grid_outgrows_its_first_buffer():
    rays = torch.tensor([[-2.0, 0.1, 0.1]]).repeat(40, 1), torch.eye(3)[:1].repeat(40, 1)
    full = torch.ones(1, 4, 4, 4, dtype=torch.bool)
    samples = cpu.march(*rays, torch.zeros(40), torch.full((40,), torch.inf), full, 1 / 512, 0.0)
    assert torch.equal(samples.t_starts.view(40, -1), (1 + torch.arange(1024) / 512).repeat(40, 1))


def test_located_points_are_the_contracted_midpoints():
    samples = reference.random_samples([30, 0, 12, 25])
    rays = reference.random_rays(4, seed=1, spread=0.5)[:2]
    expected = reference.locate(*rays, samples).float()
    assert (expected - 0.5).abs().amax(dim=1).min() < 0.25 < (expected - 0.5).abs().max()
    torch.testing.assert_close(cpu.locate(*rays, samples), expected)
    assert_same_values_and_gradients(
        lambda *r: plain.locate(*r, samples), lambda *r: reference.locate(*r, samples), *rays
    )


def test_compositing_matches_nerfaccs_dense_functions():
    samples = reference.random_samples(torch.randint(0, 9, (600,)))
    densities, colors = torch.randn(len(samples.t_starts)).mul(2).exp(), torch.rand(len(samples.t_starts), 3)
    assert_same_values_and_gradients(
        lambda d, c: cpu.composite(d, c, samples), lambda d, c: reference.composite(d, c, samples), densities, colors
    )


def test_an_infinite_density_is_opaque_and_spoils_no_other_ray():
    samples, colors = reference.random_samples([4, 4, 4]), torch.rand(12, 3)
    healthy = torch.rand(12) * 10
    densities = healthy.index_fill(0, torch.tensor([5]), torch.inf).requires_grad_()
    result, expected = cpu.composite(densities, colors, samples), cpu.composite(healthy, colors, samples)
    assert torch.equal(result.rgb[[0, 2]], expected.rgb[[0, 2]])
    assert result.accumulation[1].item() == pytest.approx(1.0)
    sum(output.sum() for output in result).backward()
    assert densities.grad.isfinite().all()


def test_compositing_computes_in_float32_under_autocast():
    samples, densities, colors = reference.random_samples([50]), torch.rand(50).bfloat16(), torch.rand(50, 3).bfloat16()
    with torch.autocast("cpu"):
        result = cpu.composite(densities.requires_grad_(), colors, samples)
    torch.testing.assert_close(result, cpu.composite(densities.float(), colors.float(), samples), atol=0, rtol=0)
    assert result.rgb.dtype == torch.float32
    result.rgb.sum().backward()
    assert densities.grad.any()


@pytest.mark.parametrize("encode", [cpu.hash_encode, plain.hash_encode])
def test_hash_encoding_matches_a_float64_loop(encode):
    resolutions = torch.tensor([3.0, 17.5, 300.0])
    assert_same_values_and_gradients(
        lambda p, t: encode(p, t, resolutions),
        lambda p, t: reference.hash_encode(p, t, resolutions),
        torch.rand(25, 3),
        torch.randn(3, 64, 4),
    )


def test_hash_encoding_of_many_points_matches_plain_torch():
    resolutions = torch.tensor([4.0, 40.0, 400.0])
    assert_same_values_and_gradients(
        lambda p, t: cpu.hash_encode(p, t, resolutions),
        lambda p, t: plain.hash_encode(p, t, resolutions),
        torch.rand(3001, 3) * 1.2 - 0.1,
        torch.randn(3, 1024, 4),
    )


@pytest.mark.parametrize("size", [(11, 18), (23, 31), (90, 101), (12, 13)])
@pytest.mark.parametrize("compare", [cpu.l1_and_ssim, plain.l1_and_ssim])
def test_ssim_matches_scikit_image_and_its_gradient_the_definition(compare, size):
    target = torch.rand(*size, 3)
    image = target + 0.2 * torch.randn(*size, 3)
    expected = structural_similarity(
        image.numpy(), target.numpy(), gaussian_weights=True, use_sample_covariance=False, data_range=1, channel_axis=2
    )
    l1 = torch.nn.functional.l1_loss(image, target).item()
    assert compare(image, target).tolist() == pytest.approx([l1, expected], abs=1e-5)
    assert_same_values_and_gradients(lambda x: compare(x, target), lambda x: similarity.l1_and_ssim(x, target), image)
