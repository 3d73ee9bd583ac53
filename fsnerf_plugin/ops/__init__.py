"""Tensors in, tensors out. The only place where CPU and CUDA part ways."""

import functools
from typing import Any, cast

from torch import Tensor

from fsnerf_plugin.ops.contracts import Backend, Formula


def backend_for(tensor: Tensor) -> Backend:
    """The ops for this tensor's device. Imported late: numba is slow to load, and the CUDA libraries may build."""
    if tensor.device.type == "cpu":
        from fsnerf_plugin.ops import cpu

        return cpu
    from fsnerf_plugin.ops import cuda

    return cuda


def fusable(formula: Formula) -> Formula:
    """Marks a function of plain torch that has a twin of its name in `cuda/kernels`, and maybe in `cpu.TWINS`.

    Change them together. It takes its arguments by position, and the first is a tensor on the device.
    """

    @functools.wraps(formula)
    def run(*arguments: Any) -> Any:
        return backend_for(arguments[0]).fused(formula)(*arguments)

    return cast(Formula, run)
