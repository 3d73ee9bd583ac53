"""Claims that every back end must keep on empty, broken and extreme input. The random cases are seeded."""

import math

import pytest
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from fsnerf_plugin.ops.contracts import Raster, Sampler, Samples, Splats
from tests.ops.parity import BACKGROUND, backpropagated, moved
from tests.reference.splatting import random_splats, tilted_camera
from tests.reference.volume import random_field, random_rays, random_samples

NOT_FINITE = [math.nan, math.inf, -math.inf]
EXTREME = [*NOT_FINITE, 0.0, 1e-42, 1e-20, -1e-20, 1e10, 1e20, -1e20, 3e38]
IMAGE_SIZES = [(1, 1), (1, 40), (67, 1), (16, 16), (33, 31), (65, 35)]


def spoiled(tensor: Tensor, values: list[float], share: float = 0.1) -> Tensor:
    """A copy with these values in some single entries and some whole rows."""
    rows = (len(tensor),) + (1,) * (tensor.dim() - 1)
    for shape in (tensor.shape, rows):
        picks = torch.tensor(values)[torch.randint(len(values), shape)]
        tensor = torch.where(torch.rand(shape) < share * math.prod(rows) / max(1, math.prod(shape)), picks, tensor)
    return tensor


def leaves_on(device: str, *tensors: Tensor) -> list[Tensor]:
    return [tensor.to(device, copy=True).requires_grad_() for tensor in tensors]


def assert_finite(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        assert tensor.isfinite().all(), f"{name} has {(~tensor.isfinite()).sum()} entries that are not finite"


def assert_packed(samples: Samples, num_rays: int) -> None:
    assert samples.num_rays == num_rays and samples.offsets[0] == 0
    assert torch.equal(samples.ray_indices, torch.repeat_interleave(samples.offsets.diff()))
    assert samples.t_starts.shape == samples.t_ends.shape == samples.ray_indices.shape
    assert_finite(t_starts=samples.t_starts, t_ends=samples.t_ends)
    assert (samples.t_ends >= samples.t_starts).all()


def draw(backend, device, splats, camera, antialiased) -> tuple[Raster, Splats]:
    """The picture, and the gradients of a random loss on it."""
    leaves = Splats(*leaves_on(device, *splats))
    raster = backend.rasterize(leaves, *moved((camera, BACKGROUND), device), antialiased, True)
    raster.means2d.retain_grad()
    backpropagated(raster[:3])
    return raster, Splats(*(leaf.grad for leaf in leaves))


class DegenerateClaims:
    """A subclass gives the fixtures `backend` and `device`."""

    @pytest.fixture(params=range(12))
    def seed(self, request):
        return request.param

    @pytest.fixture(autouse=True)
    def seeded(self, request):
        torch.manual_seed(request.getfixturevalue("seed") if "seed" in request.fixturenames else 0)

    def test_broken_rays_end_and_disturb_no_other_ray(self, backend, device, seed):
        healthy, resolution = random_rays(600, seed), [1, 2, 5, 16][seed % 4]
        rays = [spoiled(tensor, EXTREME) for tensor in healthy]
        grid = torch.rand(1 + seed % 3, *[resolution] * 3) < 0.7, 0.05, 0.02 * (seed % 2)
        samples, expected = (moved(backend.march(*moved((*r, *grid), device)), "cpu") for r in (rays, healthy))
        assert_packed(samples, 600)
        origins, directions, nears, fars = rays
        void = ~torch.column_stack([origins, directions, nears]).isfinite().all(1) | ~directions.any(1) | fars.isnan()
        assert void.any() and not samples.offsets.diff()[void].any()
        intact = (torch.column_stack(rays) == torch.column_stack(healthy)).all(1)
        assert torch.equal(samples.t_ends[intact[samples.ray_indices]], expected.t_ends[intact[expected.ray_indices]])
        assert_finite(points=backend.locate(*moved((origins, directions, samples), device)))

    def test_rays_along_walls_and_through_corners_are_sampled(self, backend, device):
        lattice = torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0])] * 3)
        origins, directions = lattice.repeat_interleave(27, 0), torch.nn.functional.normalize(lattice).repeat(27, 1)
        limits, full = (torch.zeros(729), torch.full((729,), math.inf)), torch.ones(2, 4, 4, 4, dtype=torch.bool)
        samples = moved(backend.march(*moved((origins, directions, *limits, full), device), 0.1, 0.0), "cpu")
        assert_packed(samples, 729)
        assert torch.equal(samples.offsets.diff() > 0, directions.any(1)) and samples.t_ends.max() < 5.4

    @pytest.mark.parametrize("steps", [(0.0, 0.0), (-1.0, 0.0), (math.nan, 0.0), (0.1, -1.0), (0.1, math.nan)])
    def test_steps_that_would_not_advance_are_refused(self, backend, device, steps):
        with pytest.raises(ValueError, match="step_size > 0 and cone_angle >= 0"):
            backend.march(*moved((*random_rays(3, 0), torch.ones(1, 2, 2, 2, dtype=torch.bool)), device), *steps)

    @pytest.mark.parametrize("num_rays", [0, 1, 700])
    def test_no_samples_give_zeros_that_reach_every_input(self, backend, device, num_rays):
        origins, directions, nears, fars = random_rays(num_rays, 0)
        origins, directions, tables = leaves_on(device, origins, directions, torch.randn(2, 16, 4))
        empty_grid, resolutions = torch.zeros(2, 4, 4, 4, dtype=torch.bool), torch.tensor([2.0, 9.0], device=device)
        samples = backend.march(origins, directions, *moved((nears, fars, empty_grid), device), 0.05, 0.0)
        assert_packed(samples, num_rays)
        features = backend.hash_encode(backend.locate(origins, directions, samples), tables, resolutions)
        result = backend.composite(features[:, 0].exp(), features[:, 1:4], samples)
        assert [output.shape for output in result] == [(num_rays, 3), (num_rays,), (num_rays,), (0,)]
        assert all(output.grad_fn is not None for output in result) and not backpropagated(result).any()
        assert not any(leaf.grad.any() for leaf in (origins, directions, tables))

    def test_any_density_up_to_infinity_gives_finite_values_and_gradients(self, backend, device, seed):
        samples = random_samples(torch.randint(0, 9, (600,)), seed)
        count = len(samples.t_starts)
        samples = samples._replace(t_ends=torch.where(torch.rand(count) < 0.1, samples.t_starts, samples.t_ends))
        extremes = [value for value in EXTREME if value >= 0]
        densities, colors = leaves_on(device, spoiled(torch.rand(count) * 9, extremes, 0.3), torch.rand(count, 3))
        result = backend.composite(densities, colors, moved(samples, device))
        assert_finite(outputs=backpropagated(result), g_densities=densities.grad, g_colors=colors.grad)
        assert result.weights.min() >= 0 and result.accumulation.max() <= 1 + 1e-5

    @pytest.mark.parametrize("density", NOT_FINITE)
    def test_a_density_that_is_not_finite_spoils_no_other_ray(self, backend, device, density):
        samples, healthy, colors = moved(random_samples([4, 4, 4]), device), torch.rand(12) * 9, torch.rand(12, 3)

        def other_rays(densities):
            leaves = leaves_on(device, densities, colors)
            outputs = backend.composite(*leaves, samples)
            backpropagated(outputs)
            return [tensor.reshape(3, -1)[::2] for tensor in (*outputs, *(leaf.grad for leaf in leaves))]

        torch.testing.assert_close(other_rays(healthy.index_fill(0, torch.tensor(5), density)), other_rays(healthy))

    def test_any_point_is_encoded_to_finite_features(self, backend, device, seed):
        count, entries = [1, 7, 513, 1100][seed % 4], [1, 2, 64][seed % 3]
        points = spoiled(torch.rand(count, 3), [*EXTREME, 1.0], 0.5)
        points, tables = leaves_on(device, points, torch.randn(3, entries, 4))
        features = backend.hash_encode(points, tables, torch.tensor([1.0, 16.0, 65536.0], device=device))
        assert_finite(features=backpropagated(features), g_points=points.grad, g_tables=tables.grad)
        assert features.abs().max() <= tables.abs().max() + 1e-5

    @pytest.mark.parametrize("count", [0, 3])
    def test_drawing_no_samples_gives_zeros(self, backend, device, count):
        arguments = (
            *random_rays(count, 0),
            Sampler(torch.zeros(2, 4, 4, 4, dtype=torch.bool), 0.05, 0.0, 0.01),
            random_field(0.0),
        )
        sums = backend.draw(*moved(arguments, device))
        assert sums.rgb.shape == (count, 3) and not any(values.any() for values in sums)

    def test_drawing_never_looks_behind_a_surface(self, backend, device):
        sampler = Sampler(torch.ones(4, 2, 2, 2, dtype=torch.bool), 0.05, 0.0, 0.01)
        arguments = moved((*random_rays(300, 0), sampler, random_field(100.0)), device)
        sums = backend.draw(*arguments)
        assert_finite(**sums._asdict())
        assert sums.accumulation.min() > 0.99 and backend.trace(*arguments).samples.offsets.diff().tolist() == [1] * 300

    def test_tracing_broken_rays_ends_and_disturbs_no_other_ray(self, backend, device, seed):
        healthy, resolution = random_rays(600, seed), [1, 2, 5, 16][seed % 4]
        rays = [spoiled(tensor, EXTREME) for tensor in healthy]
        scene = (
            Sampler(torch.rand(1 + seed % 3, *[resolution] * 3) < 0.7, 0.05, 0.02 * (seed % 2), 0.01),
            random_field(0.0),
        )
        found, expected = (moved(backend.trace(*moved((*r, *scene), device)), "cpu") for r in (rays, healthy))
        assert_packed(found.samples, 600)
        assert_finite(features=found.features)
        intact = (torch.column_stack(rays) == torch.column_stack(healthy)).all(1)
        torch.testing.assert_close(*(one.features[intact[one.samples.ray_indices]] for one in (found, expected)))

    @pytest.mark.parametrize("size", [*IMAGE_SIZES, (11, 17), (11, 18), (10, 40), (12, 19), (91, 93)])
    def test_a_flat_image_of_any_size_is_similar_to_itself(self, backend, device, size):
        for shade in (0.0, 0.5):
            (image,) = leaves_on(device, torch.full((*size, 3), shade))
            assert backpropagated(backend.l1_and_ssim(image, image.detach())).tolist() == pytest.approx(
                [0, 1], abs=1e-3
            )
            assert_finite(g_image=image.grad)

    def test_broken_gaussians_give_a_finite_picture_and_gradients(self, backend, device, seed):
        splats = random_splats([9, 100, 530, 61][seed % 4], seed, degree=seed // 3)
        # An opacity or a colour that is merely huge overflows the sums on any back end.
        values = [EXTREME] * 3 + [[*NOT_FINITE, 0.0, 1.0, -1.0, 1e-42]] * 3
        splats = Splats(*(spoiled(field, choices) for field, choices in zip(splats, values)))
        raster, gradients = draw(backend, device, splats, tilted_camera(*IMAGE_SIZES[seed % 6]), seed % 5 < 2)
        assert_finite(rgb=raster.rgb, depth=raster.depth, absgrad=raster.means2d.absgrad, **gradients._asdict())
        assert raster.accumulation.min() >= 0 and raster.accumulation.max() <= 1 and raster.radii.min() >= 0

    @pytest.mark.parametrize("antialiased", [False, True])
    @pytest.mark.parametrize("scale", [0.0, 1e-30, 1e-8, 1e3, 1e6, 1e12, 1e30])
    def test_gaussians_of_any_size_at_and_behind_the_camera_stay_finite(self, backend, device, scale, antialiased):
        splats, camera = random_splats(40, seed=1, size=scale), tilted_camera()._replace(viewmat=torch.eye(4))
        splats.means[:6] = torch.tensor([0.0, -1.0, 1e-30, 0.01, 0.0101, 1e11])[:, None] * torch.tensor([0, 0, 1])
        raster, gradients = draw(backend, device, splats, camera, antialiased)
        assert_finite(rgb=raster.rgb, depth=raster.depth, **gradients._asdict())
        assert not raster.radii[:3].any() and not gradients.means[:3].any()

    @pytest.mark.parametrize(
        ("field", "value"),
        [("means", math.nan), ("quats", 0.0), ("scales", math.inf), ("opacities", math.nan), ("sh_base", math.inf)],
    )
    def test_a_broken_gaussian_is_left_out_of_the_picture(self, backend, device, field, value):
        splats, camera = random_splats(30, seed=0), tilted_camera()
        splats.means[0], splats.opacities[0] = 0.0, 0.9
        getattr(splats, field)[0] = value
        raster, gradients = draw(backend, device, splats, camera, False)
        expected, expected_gradients = draw(backend, device, Splats(*(f[1:] for f in splats)), camera, False)
        torch.testing.assert_close(raster[:3], expected[:3])
        torch.testing.assert_close([g[1:] for g in gradients], list(expected_gradients), atol=1e-3, rtol=1e-3)
        assert not any(gradient[0].any() for gradient in gradients)

    @pytest.mark.parametrize("antialiased", [False, True])
    @pytest.mark.parametrize("count", [0, 1, 20])
    def test_nothing_in_view_gives_the_background_and_zero_gradients(self, backend, device, count, antialiased):
        splats, camera = random_splats(count, seed=0), tilted_camera()
        raster, gradients = draw(backend, device, splats._replace(means=splats.means - 50), camera, antialiased)
        assert torch.equal(raster.rgb.cpu(), BACKGROUND.expand(camera.height, camera.width, 3))
        assert raster.radii.shape == (count,) and [g.shape for g in gradients] == [field.shape for field in splats]
        assert raster.means2d.grad.shape == raster.means2d.absgrad.shape == (1, count, 2)
        zeros = raster.depth, raster.accumulation, raster.radii, raster.means2d.grad, raster.means2d.absgrad, *gradients
        assert not any(tensor.any() for tensor in zeros)

    def test_an_image_without_pixels_is_refused(self, backend, device):
        with pytest.raises(ValueError, match="0x5 pixels"):
            draw(backend, device, random_splats(3, seed=0), tilted_camera(0, 5), False)

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    @pytest.mark.parametrize("op", ["locate", "hash_encode", "composite", "rasterize", "l1_and_ssim"])
    def test_autocast_and_half_inputs_still_compute_in_float32(self, backend, device, op, dtype):
        samples = random_samples([50, 0, 14])
        learned, constants = {
            "locate": (random_rays(3, 0)[:2], [samples]),
            "hash_encode": ([torch.rand(64, 3), torch.randn(2, 32, 4)], [torch.tensor([5.0, 300.0])]),
            "composite": ([torch.rand(64) * 9, torch.rand(64, 3)], [samples]),
            "rasterize": ([random_splats(30, seed=0)], [tilted_camera(), BACKGROUND, True, False]),
            "l1_and_ssim": ([torch.rand(20, 24, 3)], [torch.rand(20, 24, 3)]),
        }[op]

        def run(input_type, autocast):
            inputs = tree_map_only(Tensor, lambda t: t.to(dtype).to(device, input_type).requires_grad_(), learned)
            with torch.autocast(device, dtype, enabled=autocast):
                outputs = tree_leaves(getattr(backend, op)(*inputs, *moved(constants, device)))[:3]
            assert {output.dtype for output in outputs} == {torch.float32}
            return backpropagated(outputs), [leaf.grad.float() for leaf in tree_leaves(inputs)]

        (values, gradients), (expected, expected_gradients) = run(dtype, True), run(torch.float32, False)
        torch.testing.assert_close(values, expected)
        for gradient, wanted in zip(gradients, expected_gradients):
            assert (gradient - wanted).norm() <= 0.01 * wanted.norm()
