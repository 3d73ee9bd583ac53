"""Runs the CUDA adapters on CPU tensors, through nerfacc's and gsplat's real Python layers."""

import sys
from types import ModuleType

import pytest
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import Backend
from tests.upstream import gsplat_kernels, nerfacc_kernels


def _always_cuda(tensor: Tensor) -> Backend:
    from fsnerf_plugin.ops import cuda

    return cuda


def cuda_route(monkeypatch: pytest.MonkeyPatch) -> None:
    """Until the test ends, `ops.backend_for` gives the CUDA adapters, and stand-ins answer the compiled calls.

    To catch tensors that a GPU run would leave on the host, also run inside `tests.upstream.strays.forbid_strays()`.
    """
    # Both libraries fetch `_C` from this module at every call, so their own loaders never start a build.
    for library, kernels in (("gsplat", gsplat_kernels), ("nerfacc", nerfacc_kernels)):
        loader = ModuleType(f"{library}.cuda._backend")
        loader._C = kernels
        monkeypatch.setitem(sys.modules, loader.__name__, loader)
    # Swapping the body also reaches the modules that imported the function by name.
    monkeypatch.setattr(ops.backend_for, "__code__", _always_cuda.__code__)
