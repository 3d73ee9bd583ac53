"""Counts, on the mock device of strays.py, the launches of a stretch of code and the times that it waits for the GPU.

A launch is a torch op that computes, fills or copies on the device, forward or backward, or a Triton kernel. Each op
counts once, though a sort or an optimiser's step may take a few kernels. Views and uninitialised tensors are free.
"""

import contextlib
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.upstream import strays

_FREE = {
    *("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "_unsafe_view", "lift_fresh"),
    *("_record_function_enter_new", "_record_function_exit", "_local_scalar_dense", "set_", "resize_", "squeeze_"),
}
# Their results' sizes, or their errors, come from the device.
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "bincount", "equal", "_linalg_check_errors"}
_UPLOADS = {"to", "tensor", "new_tensor", "as_tensor", "type_as"}
_DOWNLOADS = {"cpu", "tolist"}


@dataclass
class Costs:
    launches: Counter = field(default_factory=Counter)
    syncs: Counter = field(default_factory=Counter)
    """Ours. Those inside nerfacc's and gsplat's compiled calls are counted apart."""
    library_launches: int = 0
    library_syncs: int = 0
    muted: bool = False

    @contextlib.contextmanager
    def as_one(self, name, launches, syncs=0):
        if not self.muted:
            self.launches += Counter({name: launches})
            self.syncs += Counter({name: syncs})
        before, self.muted = self.muted, True
        try:
            yield
        finally:
            self.muted = before


_counting: list[Costs] = []


def as_our_kernel(name, launches=1):
    return _counting[-1].as_one(name, launches) if _counting else contextlib.nullcontext()


@contextlib.contextmanager
def as_library_call(kernels_launched):
    """Counts a compiled call's own kernels, and the torch ops around them."""
    inside, before = Costs(), kernels_launched.value
    _counting.append(inside)
    try:
        yield
    finally:
        _counting.pop()
    if _counting:
        _counting[-1].library_launches += inside.launches.total() + kernels_launched.value - before
        _counting[-1].library_syncs += inside.syncs.total()


class _Transfers(TorchFunctionMode):
    """Sees what the dispatcher cannot, since both sides are really the CPU: the host's own work, and copies."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs, costs = func.__name__, kwargs or {}, _counting[-1]
        from_host = all(map(strays.is_on_host, strays.tensors_in((args, kwargs))))
        to_host = strays.destination(name, args, kwargs)
        if name == "new_tensor":
            from_host = True
        elif name in ("to", "type_as"):
            from_host = strays.is_on_host(args[0])
        uploads = name in _UPLOADS and from_host and to_host is False
        uploads |= name == "copy_" and strays.is_on_host(args[1]) and not strays.is_on_host(args[0])
        if name in strays.INDEXING and not strays.is_on_host(args[0]):
            uploads |= any(strays.is_on_host(index) and index.dim() for index in strays.tensors_in(args[1]))
        if uploads:
            scope = costs.as_one("upload", 1, syncs=not kwargs.get("non_blocking"))
        elif name in _DOWNLOADS and not from_host:
            scope = costs.as_one("download", 1, syncs=1)
        elif from_host and to_host is not False:
            scope = costs.as_one("on the host", 0)
        else:
            scope = contextlib.nullcontext()
        with scope:
            return func(*args, **kwargs)


class _Ops(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, costs = func.overloadpacket.__name__, _counting[-1]
        by_mask = name.startswith("index") and isinstance(args[1], list | tuple) and any(map(_is_mask, args[1]))
        unsized = func is torch.ops.aten.repeat_interleave.Tensor and (kwargs or {}).get("output_size") is None
        with costs.as_one(name, not (func.is_view or name in _FREE), name in _WAITING or by_mask or unsized):
            return func(*args, **(kwargs or {}))


def _is_mask(index):
    return index is not None and index.dtype == torch.bool


@contextlib.contextmanager
def counted():
    """For use inside `forbid_strays`."""
    _counting.append(Costs())
    try:
        with _Transfers(), _Ops():
            yield _counting[-1]
    finally:
        _counting.pop()
