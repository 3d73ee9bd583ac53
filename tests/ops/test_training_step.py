"""The training step's rasteriser, which culls, against the reference, which draws every Gaussian."""

import pytest
import torch

from fsnerf_plugin.ops import Parameters, cpu
from fsnerf_plugin.splat.gaussians import SH_C0, spatial_order
from tests.reference import splatting as reference

BACKGROUND = torch.tensor([0.2, 0.5, 0.9])


def scattered(count, seed, degree=1, size=0.1):
    """Gaussians all round the camera, in spatial order."""
    splats = reference.random_splats(count, seed, degree, size)
    splats = splats._replace(means=12 * torch.rand(count, 3, generator=torch.Generator().manual_seed(seed)) - 6)
    splats = splats.rows(spatial_order(splats.means))
    return Parameters(*splats[:2], splats.scales.log(), splats.opacities.logit()[:, None], *splats[4:])


@pytest.mark.parametrize(("degree", "antialiased"), [(0, False), (1, True), (2, False), (3, True)])
def test_the_picture_and_the_gradients_match_the_reference(degree, antialiased):
    camera, given = reference.tilted_camera(), scattered(1003, degree, degree, 0.3)
    factors = torch.rand(48, generator=torch.Generator().manual_seed(0)).ge(0.3) * 1.2

    def differentiated(draw):
        leaves = [tensor.clone().requires_grad_() for tensor in (*given, camera.viewmat)]
        image = torch.cat(draw(Parameters(*leaves[:6]), camera._replace(viewmat=leaves[6]))[:3], dim=-1)
        (image * torch.randn(image.shape, generator=torch.Generator().manual_seed(0))).sum().backward()
        return image.detach().float(), *(leaf.grad.to_dense() for leaf in leaves)

    def by_the_reference(parameters, camera):
        splats = parameters.activated()
        splats = splats._replace(opacities=splats.opacities * factors[torch.arange(1003) % 48])
        return reference.rasterize(splats, camera, BACKGROUND, antialiased)

    found = differentiated(lambda p, c: cpu.rasterize_parameters(p, factors, c, BACKGROUND, antialiased, False))
    assert found[0][..., 4].mean() > 0.1
    for got, expected in zip(found, differentiated(by_the_reference), strict=True):
        assert (got - expected).norm() <= 1e-3 * expected.norm()


@pytest.mark.parametrize("size", [0.003, 0.1, 1.0])
@pytest.mark.parametrize("seed", range(4))
def test_culling_loses_no_gaussian_that_would_be_drawn(seed, size):
    camera = reference.tilted_camera()
    camera.intrinsics[:2] *= torch.tensor([[0.3, 1.0, 0.2], [1.0, 3.0, 1.9]]) ** (seed - 1)
    # Runs of one Gaussian repeated, so that no neighbour in view covers for a wrong cull.
    parameters = Parameters(*(field.repeat_interleave(16, dim=0) for field in scattered(3000, seed, size=size)))
    raster = cpu.rasterize_parameters(parameters, torch.ones(16), camera, BACKGROUND, False, False)
    radii = cpu.rasterize(parameters.activated(), camera, BACKGROUND, False, False).radii
    assert radii.any() and torch.equal(raster.rows[raster.radii > 0], radii.nonzero()[:, 0])


def test_a_step_carries_few_rows_beyond_those_in_view():
    parameters = Parameters(*(field.requires_grad_() for field in scattered(50_000, 0, size=0.02)))
    raster = cpu.rasterize_parameters(parameters, torch.ones(16), reference.tilted_camera(), BACKGROUND, False, False)
    raster.rgb.sum().backward()
    assert len(raster.rows) < 2 * (raster.radii > 0).sum() < 12_000
    assert all(len(field.grad._values()) == len(raster.rows) for field in parameters)


@pytest.mark.parametrize("count", [0, 7])
def test_factors_that_do_not_fill_whole_vectors_are_refused(count):
    with pytest.raises(ValueError, match="multiples of 16"):
        cpu.rasterize_parameters(
            scattered(9, 0), torch.ones(count), reference.tilted_camera(), BACKGROUND, False, False
        )


def test_a_tolerance_changes_the_picture_little_and_the_gradient_follows_what_was_drawn():
    camera, splats = reference.tilted_camera(120, 90), reference.random_splats(300, 1, size=0.2)
    exact = cpu.rasterize(splats, camera, BACKGROUND, False, False).rgb
    rough = cpu.rasterize(splats, camera._replace(tolerance=0.03), BACKGROUND, False, False).rgb
    assert 0 < (rough - exact).abs().mean() < 0.01
    # Each colour's gradient is its blend weight, and the weights add up to the accumulation.
    grey = splats._replace(sh_base=torch.zeros(300, 3, requires_grad=True), sh_rest=torch.zeros(300, 0, 3))
    raster = cpu.rasterize(grey, camera._replace(tolerance=0.03), BACKGROUND, False, False)
    weights = torch.autograd.grad(raster.rgb[..., 0].sum(), grey.sh_base)[0] / SH_C0
    torch.testing.assert_close(weights.sum(), raster.accumulation.sum(), rtol=1e-4, atol=0)
