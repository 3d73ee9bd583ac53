"""The CPU's kernels for functions that are defined in plain torch."""

import importlib

import pytest
import torch

from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.cuda import examples, fusion
from tests.ops.fused import FORMULAS


def assert_twins_agree(name, example, tolerance=1e-4):
    formula = getattr(importlib.import_module(FORMULAS[name]), name).__wrapped__
    assert cpu.fused(formula) is not formula
    found, expected = (fusion.outcome(function, example, "cpu") for function in (cpu.fused(formula), formula))
    assert fusion.agree(found, expected, tolerance)


@pytest.mark.parametrize("rows", [0, 1, 37, 9000])
@pytest.mark.parametrize("name", cpu.TWINS)
def test_a_kernel_gives_what_plain_torch_gives(name, rows):
    assert_twins_agree(name, getattr(examples, name)(examples.Dice(rows, seed=rows)))


@pytest.mark.parametrize("name", ["evidence_in_cells", "in_cells", "surfaces_shown"])
def test_samples_fall_in_the_very_cells_that_plain_torch_finds(name):
    assert_twins_agree(name, getattr(examples, name)(examples.Dice(9000)), tolerance=0)


def test_a_grid_with_too_few_cells_is_refused():
    points, cells, *grid = examples.in_cells(examples.Dice(5))
    with pytest.raises(ValueError, match="59 cells"):
        cpu.in_cells(points, cells[1:], *grid)


def test_each_ray_may_have_gains_of_its_own():
    assert_twins_agree("undo_gains", (*torch.rand(3, 50, 3, generator=torch.Generator().manual_seed(0)), 0.6))
