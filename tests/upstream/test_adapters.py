import pytest

from fsnerf_plugin.ops import cuda
from tests.ops.degenerate import DegenerateClaims
from tests.ops.parity import ParityClaims
from tests.upstream.host_build import needs_compiler
from tests.upstream.route import cuda_route

pytestmark = [pytest.mark.upstream, needs_compiler]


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
