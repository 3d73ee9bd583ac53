import pytest
import torch

from fsnerf_plugin.ops import cuda
from tests.ops.degenerate import DegenerateClaims
from tests.ops.parity import ParityClaims
from tests.upstream.host_build import needs_compiler
from tests.upstream.standins import cuda_route

pytestmark = [pytest.mark.upstream, needs_compiler]


@pytest.fixture
def device(monkeypatch):
    cuda_route(monkeypatch)
    # The stand-ins are many small ops, and on a busy machine threads spend far longer waiting for each other.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield "cpu"
    torch.set_num_threads(threads)


@pytest.fixture
def backend():
    return cuda


class TestAgainstCpuKernels(ParityClaims):
    pass


class TestOnDegenerateInput(DegenerateClaims):
    pass
