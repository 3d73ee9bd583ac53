"""Tensors in, tensors out. The only place where CPU and CUDA part ways.

`Backend` gives each op's formula and an example.
"""

import functools
from typing import Any, cast

from jaxtyping import Shaped
from torch import Tensor

from fsnerf_plugin.ops.contracts import (
    Backend,
    Composite,
    Field,
    Formula,
    Parameters,
    Pinhole,
    Raster,
    Sampler,
    Samples,
    Splats,
    Sums,
    TrainingRaster,
)

__all__ = [
    "Backend",
    "Composite",
    "Field",
    "Parameters",
    "Pinhole",
    "Raster",
    "Sampler",
    "Samples",
    "Splats",
    "Sums",
    "TrainingRaster",
    "backend_for",
    "fusable",
]


def backend_for(tensor: Shaped[Tensor, "..."]) -> Backend:
    """Return the ops for this tensor's device, imported late: numba is slow to load, and CUDA libraries may build.

    >>> image = torch.zeros(16, 16, 3)
    >>> ops.backend_for(image).l1_and_ssim(image, image).round(decimals=2)
    tensor([0., 1.])
    """
    if tensor.device.type == "cpu":
        from fsnerf_plugin.ops import cpu

        return cpu
    from fsnerf_plugin.ops import cuda

    return cuda


def fusable(formula: Formula) -> Formula:
    """Mark a function of plain torch that has a twin of its name in `cuda/kernels`, and maybe in `cpu.TWINS`.

    Change them together. It takes its arguments by position, and the first is a tensor on the device.

    >>> @ops.fusable
    ... def doubled(values):
    ...     return 2 * values
    >>> doubled(torch.ones(2))  # on a CPU, a function without a twin runs as it is written
    tensor([2., 2.])
    """

    @functools.wraps(formula)
    def run(*arguments: Any) -> Any:
        return backend_for(arguments[0]).fused(formula)(*arguments)

    return cast(Formula, run)
