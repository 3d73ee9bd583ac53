"""The claims of tests/upstream, on nerfacc's and gsplat's real kernels. The first run builds them."""

import pytest
import torch

from fsnerf_plugin.ops import backend_for
from fsnerf_plugin.ops.cuda.extensions import EXTENSIONS, load_extension
from tests.ops.degenerate import DegenerateClaims
from tests.ops.parity import ParityClaims

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no NVIDIA GPU")]


@pytest.fixture(scope="module")
def device():
    for extension in EXTENSIONS:
        load_extension(extension)
    return "cuda"


@pytest.fixture
def backend(device):
    return backend_for(torch.zeros(1, device=device))


class TestAgainstCpuKernels(ParityClaims):
    pass


class TestOnDegenerateInput(DegenerateClaims):
    pass
