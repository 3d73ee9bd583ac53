import pytest

from fsnerf_plugin.ops import cuda
from tests.ops.degenerate import DegenerateClaims
from tests.ops.parity import ParityClaims
from tests.upstream.standins import cuda_route

pytestmark = pytest.mark.upstream


@pytest.fixture
def device(monkeypatch):
    cuda_route(monkeypatch)
    return "cpu"


@pytest.fixture
def backend():
    return cuda


class TestAgainstCpuKernels(ParityClaims):
    pass


class TestOnDegenerateInput(DegenerateClaims):
    pass
