"""What every compiled call demands of its arguments, and what it costs."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tests.upstream.costs import as_library_call
from tests.upstream.strays import is_on_host


def check_arguments(function_name: str, arguments: tuple[Any, ...]) -> None:
    for position, tensor in enumerate(arguments):
        if isinstance(tensor, torch.Tensor):
            if is_on_host(tensor):
                raise RuntimeError(f"argument {position} of {function_name} must be a CUDA tensor")
            if not tensor.is_contiguous():
                raise RuntimeError(f"argument {position} of {function_name} must be contiguous")


def compiled(launches: int, syncs: int = 0) -> Callable[..., Any]:
    """Like a CUDA kernel, it reads raw memory on the device, and knows nothing of autograd or autocast.

    The costs are those of the library's C++ function, from its source: its kernels, and the torch ops around them.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def launch(*arguments: Any) -> Any:
            check_arguments(function.__name__, arguments)
            with (
                as_library_call(function.__name__, launches, syncs),
                torch._C.DisableTorchFunction(),
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
            ):
                arguments = tuple(value.detach() if isinstance(value, torch.Tensor) else value for value in arguments)
                for tensor in arguments:
                    if (
                        isinstance(tensor, torch.Tensor)
                        and tensor.is_floating_point()
                        and tensor.dtype != torch.float32
                    ):
                        raise RuntimeError(f"{function.__name__}: expected scalar type Float but found {tensor.dtype}")
                return function(*arguments)

        return launch

    return decorate
