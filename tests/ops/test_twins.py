"""The CPU's kernels for functions that are defined in plain torch."""

import importlib

import pytest
import torch

from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.cuda import examples, fusion
from tests.ops.fused import FORMULAS


def assert_twins_agree(name, example):
    formula = getattr(importlib.import_module(FORMULAS[name]), name).__wrapped__
    assert cpu.fused(formula) is not formula
    found, expected = (fusion.outcome(function, example, "cpu") for function in (cpu.fused(formula), formula))
    assert fusion.agree(found, expected, 1e-4)


@pytest.mark.parametrize("rows", [0, 1, 37, 9000])
@pytest.mark.parametrize("name", cpu.TWINS)
def test_a_kernel_gives_what_plain_torch_gives(name, rows):
    assert_twins_agree(name, getattr(examples, name)(examples.Dice(rows, seed=rows)))


def test_each_ray_may_have_gains_of_its_own():
    assert_twins_agree("undo_gains", (*torch.rand(3, 50, 3, generator=torch.Generator().manual_seed(0)), 0.6))
