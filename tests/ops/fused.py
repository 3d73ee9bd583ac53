"""Claims on the Triton kernels. tests/upstream runs them in the interpreter, and tests/cuda on a GPU."""

import importlib
import math
import re
from pathlib import Path

import pytest
import torch

import fsnerf_plugin
from fsnerf_plugin.ops import cuda, plain
from fsnerf_plugin.ops.cuda import examples, fusion
from tests.ops.parity import assert_near, backpropagated, moved
from tests.reference import similarity, volume

ROOT = Path(fsnerf_plugin.__file__).parent
# By name, the module of each function that has a kernel. They are imported late, since some need nerfstudio.
FORMULAS = {name: plain.__name__ for name in ("activate", "hash_encode", "l1_and_ssim", "locate")} | {
    name: ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    for path in sorted(ROOT.rglob("*.py"))
    for name in re.findall(r"^@(?:fused|(?:ops\.)?fusable)\n(?:@.*\n)*def (\w+)", path.read_text(), re.MULTILINE)
}


def twins(name):
    from fsnerf_plugin.ops.cuda import kernels

    formula = getattr(importlib.import_module(FORMULAS[name]), name)
    return getattr(kernels, name), getattr(formula, "__wrapped__", formula)


def assert_matches_reference(device, ours, reference, inputs, *constants, tolerance=1e-4):
    def run(function, device):
        leaves = [tensor.to(device, copy=True).requires_grad_() for tensor in inputs]
        return [backpropagated(function(*leaves, *moved(constants, device))).float(), *(leaf.grad for leaf in leaves)]

    for got, expected in zip(run(ours, device), run(reference, "cpu"), strict=True):
        assert_near(got, expected, tolerance)


class FusedClaims:
    """A subclass gives the fixture `device`, on which the kernels can run."""

    @pytest.fixture(autouse=True)
    def seeded(self):
        torch.manual_seed(0)

    @pytest.mark.parametrize("rows", [0, 1, 520])
    @pytest.mark.parametrize("name", FORMULAS)
    def test_a_kernel_gives_what_plain_torch_gives(self, device, name, rows):
        example = getattr(examples, name)(examples.Dice(rows, seed=rows))
        found, expected = (fusion.outcome(function, example, device) for function in twins(name))
        assert len(found) == len(expected)
        assert not [i for i, pair in enumerate(zip(found, expected)) if not fusion.agree(pair[:1], pair[1:], 1e-3)]

    def test_hash_encoding_matches_a_float64_loop(self, device):
        inputs, resolutions = (torch.rand(140, 3), torch.randn(3, 64, 4)), torch.tensor([3.0, 17.5, 300.0])
        assert_matches_reference(device, cuda.hash_encode, volume.hash_encode, inputs, resolutions)

    @pytest.mark.parametrize("size", [(1, 1), (7, 9), (11, 11), (40, 12), (23, 31)])
    def test_ssim_matches_the_definition(self, device, size):
        target = torch.rand(*size, 3)
        image = target + 0.2 * torch.randn(*size, 3)
        assert_matches_reference(device, cuda.l1_and_ssim, similarity.l1_and_ssim, [image], target, tolerance=1e-3)

    @pytest.mark.parametrize("value", [math.nan, math.inf])
    def test_a_pixel_that_is_not_finite_shows_in_the_loss(self, device, value):
        image, target = torch.rand(2, 12, 20, 3, device=device)
        image[11, 19, 2] = value
        assert not cuda.l1_and_ssim(image, target).isfinite().any()

    def test_a_table_entry_that_is_not_finite_spoils_only_the_points_that_read_it(self, device):
        points, tables, resolutions = torch.rand(60, 3), torch.randn(2, 64, 4), torch.tensor([3.0, 17.5])
        tables[1, 5, 2] = math.nan
        found = cuda.hash_encode(*moved((points, tables, resolutions), device)).cpu()
        assert 0 < found.isnan().sum() < 30
        expected = volume.hash_encode(points, tables, resolutions).float()
        torch.testing.assert_close(found, expected, equal_nan=True, atol=1e-4, rtol=0)

    def test_compositing_matches_nerfaccs_dense_functions(self, device):
        samples = volume.random_samples([0, 70, 16, 17, 1] * 8)
        inputs = torch.randn(len(samples.t_starts)).exp(), torch.rand(len(samples.t_starts), 3)
        assert_matches_reference(device, cuda.composite, volume.composite, inputs, samples)

    def test_a_nan_in_the_field_reaches_the_picture_where_the_health_check_finds_it(self, device):
        raw, directions = torch.zeros(7, 4, device=device), torch.ones(4, 3, device=device)
        raw[0, 1] = math.nan
        result = cuda.composite(
            *twins("activate")[0](raw, directions, 1.0), moved(volume.random_samples([2, 2]), device)
        )
        assert result.rgb.isnan().all(dim=1).tolist() == [True, False]
