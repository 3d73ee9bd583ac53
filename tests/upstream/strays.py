"""Finds, on the CPU and with real values, the tensors that a GPU run would have left on the host.

Meta tensors cannot follow a training step, whose shapes depend on its values. Here a tensor is marked as the host's
if it was made without naming a device, came from numpy or from `.cpu()`, or was computed from such tensors alone.
Every other tensor stands for one on the GPU, and naming any device but a host tensor's names the GPU.
Backward passes and other threads are not watched.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# CUDA tensors take host tensors as indices, and as either side of a copy.
INDEXING = {"__getitem__", "__setitem__"}
_TRANSFERS = {"copy_", "__deepcopy__", "_has_compatible_shallow_copy_type"}
_NAMES_A_TENSOR = {"to", "type_as", "new_tensor"}
# These take a host tensor with no axes as they take a number. Others refuse it, or copy it over and wait.
_ARITHMETIC = {"add", "sub", "mul", "div", "truediv", "rsub", "rdiv", "pow", "lt", "le", "gt", "ge", "eq", "ne", "fill"}
_HOST = torch.device("cpu")


class StrayTensorError(RuntimeError):
    """A GPU run would have failed here."""


def is_on_host(tensor: Tensor) -> bool:
    return tensor.__dict__.get("_on_host", False)


def _mark(result: Any, on_host: bool) -> Any:
    for tensor in tensors_in(result):
        if on_host or is_on_host(tensor):
            tensor.__dict__["_on_host"] = on_host
    return result


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def destination(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool | None:
    """Whether a call sends its result to the host, or None if it does not say where."""
    if name == "cpu":
        return True
    for device in (kwargs.get("device"), *(args if name == "to" else ())):
        if isinstance(device, str | torch.device):
            return device is _HOST
    if name == "new_tensor":
        return is_on_host(args[0])
    if name in _NAMES_A_TENSOR and len(args) > 1 and isinstance(args[1], Tensor):
        return is_on_host(args[1])
    return None


class _Watch(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        inputs, result = tensors_in((args, kwargs)), func(*args, **kwargs)
        if name in ("numpy", "__array__") and not is_on_host(args[0]):
            raise StrayTensorError("numpy or a numba kernel was given a tensor of the GPU's; call .cpu() first")
        if name == "__set__" and func.__self__ is Tensor.data:  # how a module moves its parameters
            _mark(args[0], is_on_host(args[1]))
        if name in ("__get__", "__set__") and func.__self__ is Tensor.grad:
            return result
        if name == "__get__" and func.__self__ is Tensor.device and is_on_host(args[0]):
            return _HOST
        if name in _TRANSFERS:
            return result
        if (on_host := destination(name, args, kwargs)) is not None:
            moves = bool(args) and result is args[0] and on_host != is_on_host(result)
            return _mark(result.clone() if moves else result, on_host)
        if name in INDEXING and not is_on_host(args[0]):
            return result
        on_device = [tensor for tensor in inputs if not is_on_host(tensor)]
        takes_numbers = name.strip("_") in _ARITHMETIC or name.startswith("_fused_adam")
        strays = [tensor for tensor in inputs if is_on_host(tensor) and (tensor.dim() or not takes_numbers)]
        if on_device and strays:
            raise StrayTensorError(f"{name} mixes the GPU's tensors with a host tensor of shape {strays[0].shape}")
        return result if on_device else _mark(result, True)


@contextlib.contextmanager
def forbid_strays() -> Iterator[None]:
    """Raise `StrayTensorError` where a GPU run would mix devices. Tensors made beforehand count as the GPU's."""
    from_numpy, new_parameter = torch.from_numpy, torch.nn.Parameter.__new__

    def marked_parameter(cls: type, data: Tensor | None = None, requires_grad: bool = True) -> Tensor:
        return _mark(new_parameter(cls, data, requires_grad), data is None or is_on_host(data))

    with pytest.MonkeyPatch.context() as patch, _Watch():
        # These two make tensors without passing through a torch function.
        patch.setattr(torch.nn.Parameter, "__new__", staticmethod(marked_parameter))
        patch.setattr(torch, "from_numpy", lambda array: _mark(from_numpy(array), True))
        yield
