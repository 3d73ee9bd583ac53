import pytest

from fsnerf_plugin.ops import cpu
from tests.ops.degenerate import DegenerateClaims


class TestCpuKernels(DegenerateClaims):
    @pytest.fixture
    def backend(self):
        return cpu

    @pytest.fixture
    def device(self):
        return "cpu"
