"""Puts a Triton kernel in the place of a function of plain torch, once the two have agreed on this machine."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from fsnerf_plugin.console import warn
from fsnerf_plugin.ops.contracts import Formula
from fsnerf_plugin.ops.cuda import examples

# Of the norm. A broken kernel is off by far more, and torch's own convolutions may round to ten bits.
_TOLERANCE = 1e-2


@functools.cache
def fused(formula: Formula) -> Formula:
    """Wrap a formula to run as a kernel. The kernel and the example that checks it are found by its name."""

    @functools.wraps(formula)
    def run(*arguments: Any) -> Any:
        kernel = _choose(formula, arguments[0].device)
        usable = hasattr(kernel, "is_differentiable") or not _wants_gradient(arguments)
        return (kernel if usable else formula)(*arguments)

    return cast(Formula, run)


def _wants_gradient(arguments: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in arguments)


@functools.cache
def _choose(formula: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    try:
        from fsnerf_plugin.ops.cuda import kernels

        kernel = getattr(kernels, formula.__name__)
        example = getattr(examples, formula.__name__)(examples.Dice())
        if agree(outcome(kernel, example, device), outcome(formula, example, device), _TOLERANCE):
            return kernel
        cause = f"Triton's {formula.__name__} disagrees with plain torch"
    # Triton may be missing, or lack a C compiler, or be too old for the kernel or the GPU.
    except Exception as error:
        cause = f"Triton is not usable ({type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]})"
    _report(cause)
    return formula


faults: list[str] = []
"""Why plain torch is doing a kernel's work in this process."""


def _report(cause: str) -> None:
    if not faults:
        warn(f"{cause}. Plain torch takes over, which gives the same results more slowly.")
    faults.append(cause)


def outcome(function: Callable[..., Any], example: tuple[Any, ...], device: torch.device | str) -> list[Tensor]:
    """Call the function on a copy of the example. Return its results, its arguments afterwards and their gradients."""
    with torch.inference_mode(False), torch.enable_grad():
        arguments = tree_map_only(
            Tensor, lambda tensor: tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad), example
        )
        results = [leaf for leaf in tree_leaves(function(*arguments)) if isinstance(leaf, Tensor)]
        given = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
        gradients: tuple[Tensor, ...] = ()
        if learned := [result for result in results if result.requires_grad]:
            incoming = [examples.Dice().normal(*result.shape).to(device) for result in learned]
            gradients = torch.autograd.grad(learned, [leaf for leaf in given if leaf.requires_grad], incoming)
    return [tensor.detach().cpu() for tensor in (*results, *given, *gradients)]


def agree(found: list[Tensor], expected: list[Tensor], tolerance: float) -> bool:
    """Say whether the tensors match within a relative tolerance. What is not finite must be so in both."""

    def near(got: Tensor, wanted: Tensor) -> bool:
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return False
        finite = wanted.isfinite()
        error, size = (got.double() - wanted.double())[finite].norm(), wanted[finite].double().norm()
        return torch.equal(got.isfinite(), finite) and bool(error <= tolerance * size)

    return len(found) == len(expected) and all(map(near, found, expected))
