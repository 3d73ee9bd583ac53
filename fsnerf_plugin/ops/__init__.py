"""Tensors in, tensors out. The only place where CPU and CUDA part ways."""

from torch import Tensor

from fsnerf_plugin.ops.contracts import Backend


def backend_for(tensor: Tensor) -> Backend:
    """The ops for this tensor's device. Imported late: numba is slow to load, and the CUDA libraries may build."""
    if tensor.device.type == "cpu":
        from fsnerf_plugin.ops import cpu

        return cpu
    from fsnerf_plugin.ops import cuda

    return cuda
