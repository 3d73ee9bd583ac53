import pytest
import torch

from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.contracts import Splats
from tests.reference import splatting as reference

BACKGROUND = torch.tensor([0.2, 0.5, 0.9])


def render_and_differentiate(render, splats, camera):
    leaves = [tensor.clone().requires_grad_() for tensor in (*splats, camera.viewmat)]
    raster = render(Splats(*leaves[:6]), camera._replace(viewmat=leaves[6]))
    image = torch.cat(raster[:3], dim=-1)
    (image * torch.randn(image.shape, generator=torch.Generator().manual_seed(0))).sum().backward()
    return raster, image.detach().float(), [leaf.grad for leaf in leaves]


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize(
    ("count", "degree", "size"), [(1, 0, 0.5), (61, 1, 0.12), (90, 2, 0.03), (45, 3, 0.4), (600, 1, 0.3)]
)
def test_images_and_gradients_match_the_reference(count, degree, size, antialiased):
    splats, camera = reference.random_splats(count, count, degree, size), reference.tilted_camera()
    ours, image, gradients = render_and_differentiate(
        lambda s, c: cpu.rasterize(s, c, BACKGROUND, antialiased, False), splats, camera
    )
    theirs, expected_image, expected_gradients = render_and_differentiate(
        lambda s, c: reference.rasterize(s, c, BACKGROUND, antialiased), splats, camera
    )
    assert ours.accumulation.max() > 0.1
    assert torch.equal(ours.radii, theirs.radii)
    torch.testing.assert_close(image, expected_image, atol=2e-4, rtol=0)
    for gradient, expected in zip(gradients, expected_gradients):
        assert (gradient - expected).norm() <= 1e-3 * expected.norm()


def test_absgrad_sums_each_pixels_absolute_gradient():
    splats, camera = reference.random_splats(20, seed=3), reference.tilted_camera()
    splats.means.requires_grad_()
    weights = torch.randn(camera.height, camera.width, 3, generator=torch.Generator().manual_seed(1))
    raster = cpu.rasterize(splats, camera, BACKGROUND, False, True)
    (raster.rgb * weights).sum().backward()
    nudges = torch.zeros(20, camera.height, camera.width, 2, dtype=torch.float64, requires_grad=True)
    (reference.rasterize(splats, camera, BACKGROUND, False, nudges).rgb * weights).sum().backward()
    torch.testing.assert_close(raster.means2d.absgrad[0], nudges.grad.abs().sum((1, 2)).float(), atol=1e-4, rtol=1e-3)


def test_opaque_gaussians_clamp_and_stop_as_gsplat_does():
    splats = reference.random_splats(300, seed=5, size=0.6)._replace(opacities=torch.ones(300))
    camera = reference.tilted_camera(70, 33)
    raster = cpu.rasterize(splats, camera, BACKGROUND, False, False)
    expected = reference.rasterize(splats, camera, BACKGROUND, False)
    assert raster.accumulation.mean() > 0.99
    torch.testing.assert_close(raster.rgb, expected.rgb.float(), atol=2e-4, rtol=0)


def test_gaussians_at_one_depth_are_drawn_in_index_order():
    camera = reference.tilted_camera()._replace(viewmat=torch.eye(4))
    splats = reference.random_splats(40, seed=2, size=0.4)
    splats.means[:, 2] = 3.0
    expected = reference.rasterize(splats, camera, BACKGROUND, False).rgb.float()
    torch.testing.assert_close(cpu.rasterize(splats, camera, BACKGROUND, False, False).rgb, expected, atol=2e-4, rtol=0)


def test_fields_of_different_lengths_are_refused_by_name():
    splats = reference.random_splats(9, seed=0)
    with pytest.raises(ValueError, match="scales has shape"):
        cpu.rasterize(splats._replace(scales=splats.scales[:5]), reference.tilted_camera(), BACKGROUND, False, False)
