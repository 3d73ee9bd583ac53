"""What every compiled call demands of its arguments, and what it costs."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch

from tests.upstream.costs import as_library_call
from tests.upstream.host_build import host_module, host_variable
from tests.upstream.strays import is_on_host


def check_arguments(function_name: str, arguments: tuple[Any, ...]) -> None:
    for position, tensor in enumerate(arguments):
        if isinstance(tensor, torch.Tensor):
            if is_on_host(tensor):
                raise RuntimeError(f"argument {position} of {function_name} must be a CUDA tensor")
            if not tensor.is_contiguous():
                raise RuntimeError(f"argument {position} of {function_name} must be contiguous")


@contextlib.contextmanager
def _unwritten_memory_holds_nan() -> Iterator[None]:
    """That is part of torch's deterministic mode, whose public switch would import its compiler."""
    before = torch.are_deterministic_algorithms_enabled()
    torch._C._set_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before)


def _watched(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        check_arguments(function.__name__, arguments)
        with as_library_call(host_variable("launches")), _unwritten_memory_holds_nan():
            return function(*arguments)

    return call


def watched_binary(extension: str) -> SimpleNamespace:
    """Return the host's build of a library, with the arguments and costs of its calls watched."""
    members = vars(host_module(extension)).items()
    return SimpleNamespace(**{name: _watched(value) if inspect.isbuiltin(value) else value for name, value in members})
