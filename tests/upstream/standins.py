"""Runs the CUDA adapters on CPU tensors, through nerfacc's and gsplat's real Python layers."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import pytest
import torch
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import Backend
from fsnerf_plugin.ops.cuda import fusion
from tests.upstream import gsplat_kernels, nerfacc_kernels


def _always_cuda(tensor: Tensor) -> Backend:
    from fsnerf_plugin.ops import cuda

    return cuda


def _kernel_for(formula: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    from fsnerf_plugin.ops.cuda import kernels

    return getattr(kernels, formula.__name__)


def cuda_route(monkeypatch: pytest.MonkeyPatch, triton: bool = False) -> None:
    """Until the test ends, `ops.backend_for` gives the CUDA adapters, and the compiled calls run on the host.

    With `triton`, its interpreter runs our kernels, unchecked. Otherwise plain torch takes their place.

    To catch tensors that a GPU run would leave on the host, also run inside `tests.upstream.strays.forbid_strays()`.
    """
    # Both libraries fetch `_C` from this module at every call, so their own loaders never start a build.
    for library, kernels in (("gsplat", gsplat_kernels), ("nerfacc", nerfacc_kernels)):
        loader = ModuleType(f"{library}.cuda._backend")
        loader._C = kernels
        monkeypatch.setitem(sys.modules, loader.__name__, loader)
    if triton:
        from tests.upstream.interpreter import interpret

        interpret(monkeypatch)
    monkeypatch.setattr(fusion, "_choose", _kernel_for if triton else lambda formula, device: formula)
    # Swapping the body also reaches the modules that imported the function by name.
    monkeypatch.setattr(ops.backend_for, "__code__", _always_cuda.__code__)
