"""The claims of tests/upstream, on a GPU."""

import importlib.util

import pytest
import torch

from fsnerf_plugin.ops import backend_for
from fsnerf_plugin.ops.cuda import fusion
from tests.ops.degenerate import DegenerateClaims
from tests.ops.fused import FORMULAS, FusedClaims, twins
from tests.ops.parity import ParityClaims

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no NVIDIA GPU")]


@pytest.fixture
def backend(device):
    return backend_for(torch.zeros(1, device=device))


class TestAgainstCpuKernels(ParityClaims):
    pass


class TestOnDegenerateInput(DegenerateClaims):
    pass


@pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")
class TestTritonKernels(FusedClaims):
    @pytest.mark.parametrize("name", FORMULAS)
    def test_a_kernel_passes_its_check_at_start_up(self, device, name):
        kernel, formula = twins(name)
        assert fusion._choose(formula, torch.zeros(1, device=device).device) is kernel, fusion.faults
