"""What every compiled call demands of its arguments."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tests.upstream.strays import is_on_host


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like a CUDA kernel, it reads raw memory on the device, and knows nothing of autograd or autocast."""

    @functools.wraps(function)
    def launch(*arguments: Any) -> Any:
        for position, tensor in enumerate(arguments):
            if not isinstance(tensor, torch.Tensor):
                continue
            name = f"argument {position} of {function.__name__}"
            if is_on_host(tensor):
                raise RuntimeError(f"{name} must be a CUDA tensor")
            if not tensor.is_contiguous():
                raise RuntimeError(f"{name} must be contiguous")
            if tensor.is_floating_point() and tensor.dtype != torch.float32:
                raise RuntimeError(f"{name}: expected scalar type Float but found {tensor.dtype}")
        with torch._C.DisableTorchFunction(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            return function(*(value.detach() if isinstance(value, torch.Tensor) else value for value in arguments))

    return launch
