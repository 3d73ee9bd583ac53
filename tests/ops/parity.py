"""Claims that the CUDA adapters match the CPU kernels. tests/upstream runs them on the host, tests/cuda on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from fsnerf_plugin.ops import cpu, cuda, tracing
from fsnerf_plugin.ops.contracts import Backend, Sampler, Splats
from tests.reference import volume
from tests.reference.splatting import random_splats, tilted_camera
from tests.reference.volume import random_field, random_rays, random_samples

BACKGROUND = torch.tensor([0.2, 0.5, 0.9])


def moved(tree: Any, device: str) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tree)


def backpropagated(outputs: Any) -> Tensor:
    """Run backward from fixed random weights on all the outputs, and return those as one vector."""
    flat = torch.cat([output.flatten() for output in tree_leaves(outputs)])
    flat.backward(torch.randn(flat.shape, generator=torch.Generator().manual_seed(0)).to(flat.device))
    return flat.detach()


def assert_near(got: Tensor, expected: Tensor, tolerance: float) -> None:
    """In norm, because rounding moves a few pixels across the rasteriser's cut-offs."""
    assert got.shape == expected.shape and got.dtype == expected.dtype
    error, size = (got.cpu() - expected).norm(), expected.norm()
    assert size > 0, "there is nothing to compare"
    assert error <= tolerance * size, f"off by {error / size:.2g} of the norm"


def assert_back_ends_agree(
    device: str, op: Callable[..., Any], inputs: Sequence[Tensor], *constants: Any, tolerance: float = 1e-4
) -> None:
    """`op(backend, *inputs, *constants)` has the same values, and the same gradients in `inputs`."""

    def run(backend: Backend, device: str) -> list[Tensor]:
        leaves = [tensor.to(device, copy=True).requires_grad_() for tensor in inputs]
        return [backpropagated(op(backend, *leaves, *moved(constants, device))), *(leaf.grad for leaf in leaves)]

    for got, expected in zip(run(cuda, device), run(cpu, "cpu"), strict=True):
        assert_near(got, expected, tolerance)


class ParityClaims:
    """A subclass gives the fixture `device`, on which the CUDA adapters can run."""

    @pytest.fixture(autouse=True)
    def seeded(self):
        torch.manual_seed(0)

    @pytest.mark.parametrize(("levels", "cone_angle"), [(1, 0.0), (3, 0.0), (3, 0.03)])
    def test_marching_gives_the_same_samples(self, device, levels, cone_angle):
        rays = random_rays(600, seed=levels)
        rays[1][:6], rays[3][6:40] = torch.cat([torch.eye(3), -torch.eye(3)]), 2.0
        arguments = *rays, torch.rand(levels, 8, 8, 8) < 0.3, 0.05, cone_angle
        samples, expected = moved(cuda.march(*moved(arguments, device)), "cpu"), cpu.march(*arguments)
        # nerfacc sums its steps in float32, so a midpoint on a wall may fall either way.
        agrees = samples.offsets.diff() == expected.offsets.diff()
        assert len(expected.t_starts) > 1000 and agrees.float().mean() > 0.98
        for got, wanted in zip(samples[:3], expected[:3]):
            got, wanted = got[agrees[samples.ray_indices]], wanted[agrees[expected.ray_indices]]
            assert got.dtype == wanted.dtype and ((got - wanted).abs() < 1e-3).float().mean() > 0.99

    def test_locating_agrees(self, device):
        rays, samples = random_rays(4, seed=1, spread=0.5)[:2], random_samples([30, 0, 12, 25])
        expected = volume.locate(*rays, samples).float()
        torch.testing.assert_close(cuda.locate(*moved((*rays, samples), device)).cpu(), expected)

    def test_hash_encoding_agrees(self, device):
        inputs, resolutions = (torch.rand(900, 3) * 1.2 - 0.1, torch.randn(3, 256, 4)), torch.tensor([4, 40.5, 400])
        assert_back_ends_agree(device, lambda ops, *arguments: ops.hash_encode(*arguments), inputs, resolutions)

    @pytest.mark.parametrize("counts", [[1], [0, 70, 0, 3], list(range(9)) * 70], ids=["one", "gaps", "many"])
    def test_compositing_agrees(self, device, counts):
        inputs = torch.randn(sum(counts)).mul(2).exp(), torch.rand(sum(counts), 3)
        assert_back_ends_agree(device, lambda ops, *values: ops.composite(*values), inputs, random_samples(counts))

    @pytest.mark.parametrize("log_density", [-3.0, 3.0])
    def test_drawing_a_field_agrees(self, device, log_density, monkeypatch):
        monkeypatch.setattr(tracing, "_SAMPLES_PER_CHUNK", 1000)
        sampler = Sampler(torch.rand(2, 8, 8, 8) < 0.3, 0.05, 0.0, 0.02)
        arguments = *random_rays(600, seed=1), sampler, random_field(log_density)
        samples, wanted = (
            moved(ops.trace(*moved(arguments, on)), "cpu").samples for ops, on in ((cuda, device), (cpu, "cpu"))
        )
        # A midpoint on a wall may fall either way.
        agrees = torch.isclose(
            *(torch.zeros(600).index_add(0, one.ray_indices, one.t_ends) for one in (samples, wanted)), atol=1e-2
        )
        assert len(wanted.t_starts) > 1000 and agrees.float().mean() > 0.98
        for got, expected in zip(cuda.draw(*moved(arguments, device)), cpu.draw(*arguments), strict=True):
            assert_near(got.cpu()[agrees], expected[agrees], 2e-3)

    @pytest.mark.parametrize("size", [(11, 30), (37, 45)])
    def test_ssim_agrees(self, device, size):
        target = torch.rand(*size, 3)
        image = target + 0.2 * torch.randn(*size, 3)
        assert_back_ends_agree(device, lambda ops, *images: ops.l1_and_ssim(*images), [image], target, tolerance=2e-3)

    @pytest.mark.parametrize("antialiased", [False, True])
    @pytest.mark.parametrize(("count", "degree", "size"), [(1, 0, 0.5), (90, 2, 0.03), (45, 3, 0.4), (600, 1, 0.3)])
    def test_splat_images_and_gradients_agree(self, device, count, degree, size, antialiased):
        splats = random_splats(count, count, degree, size)
        learned = splats if degree else splats[:5]

        def render(ops, viewmat, *rest):
            *fields, camera, background = rest
            return ops.rasterize(Splats(*fields), camera._replace(viewmat=viewmat), background, antialiased, False)[:3]

        constants = *splats[len(learned) :], tilted_camera(), BACKGROUND
        assert_back_ends_agree(device, render, [tilted_camera().viewmat, *learned], *constants, tolerance=2e-3)

    def test_the_blur_of_a_strided_photo_is_applied(self, device):
        def render(ops, *fields):
            *fields, camera, background = fields
            return ops.rasterize(Splats(*fields), camera, background, False, False)[:3]

        splats, sharp = random_splats(90, seed=2, size=0.02), tilted_camera()._replace(blur=0.3 / 9)
        assert_back_ends_agree(device, render, splats, sharp, BACKGROUND, tolerance=2e-3)
        assert (
            render(cpu, *splats, sharp, BACKGROUND)[2] - render(cpu, *splats, tilted_camera(), BACKGROUND)[2]
        ).min() < -0.1

    def test_densification_sees_the_same_statistics(self, device):
        def statistics(ops, device):
            splats, camera, background = moved((random_splats(200, seed=3), tilted_camera(), BACKGROUND), device)
            splats.means.requires_grad_()
            raster = ops.rasterize(splats, camera, background, False, True)
            raster.means2d.retain_grad()
            backpropagated(raster.rgb)
            seen = raster.means2d.detach()[0, raster.radii > 0]
            return raster.radii, seen, raster.means2d.grad, raster.means2d.absgrad

        (radii, *rest), (expected_radii, *expected_rest) = statistics(cuda, device), statistics(cpu, "cpu")
        assert 0 < (expected_radii == 0).sum() < 100
        torch.testing.assert_close(radii.cpu(), expected_radii, atol=1, rtol=0)
        for got, expected in zip(rest, expected_rest):
            assert_near(got, expected, 2e-3)
