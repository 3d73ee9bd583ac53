"""Runs the CUDA adapters on CPU tensors, through nerfacc's and gsplat's real Python layers and compiled code."""

import sys
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import Backend
from fsnerf_plugin.ops.cuda import fusion
from fsnerf_plugin.ops.cuda.libraries import LOADERS
from tests.upstream.launch import watched_binary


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
    for extension, loader in LOADERS.items():
        monkeypatch.setattr(loader, "_C", watched_binary(extension), raising=False)
    if triton:
        from tests.upstream.interpreter import interpret

        interpret(monkeypatch)
    monkeypatch.setattr(fusion, "_choose", _kernel_for if triton else lambda formula, device: formula)
    # Swapping the body also reaches the modules that imported the function by name.
    monkeypatch.setattr(ops.backend_for, "__code__", _always_cuda.__code__)


def stock_route(monkeypatch: pytest.MonkeyPatch) -> None:
    """Do the same for the libraries' public functions, which would otherwise start builds of their own."""
    cuda_route(monkeypatch)
    for extension, loader in LOADERS.items():
        monkeypatch.setitem(sys.modules, f"{extension}.cuda._backend", loader)
