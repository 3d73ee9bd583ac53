"""How kernels are compiled and cached, and how tensors reach them."""

import contextlib
import functools
import hashlib
import os
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Shaped
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from torch import Tensor

# Floats in a vector. The tests set the variable, to try the width that their machine would not choose.
LANES = int(os.environ.get("FSNERF_LANES") or (16 if "+avx512f" in get_host_cpu_features() else 8))
# Of fast math only the fused multiply-add: the rest would let the compiler drop our checks for NaN.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[2]
_OWN_IMPORT = re.compile(rf"^from {_PACKAGE.name}([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


class _OptionalCache(FunctionCache):
    """Carries on without the disk if that is full or unreadable."""

    def load_overload(self, *arguments: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(*arguments)


@functools.cache
def _sources(module: Path) -> frozenset[Path]:
    """Return the module's file, and those of ours that it imports, however indirectly."""
    found = {module}
    for dotted, names in _OWN_IMPORT.findall(module.read_text(encoding="utf-8")):
        stem = _PACKAGE.joinpath(*dotted.split("."))
        for path in (stem, *(stem / name for name in re.findall(r"\w+", names))):
            found.update(_sources(path.with_suffix(".py")) if path.with_suffix(".py").is_file() else ())
    return frozenset(found)


@functools.cache
def cache_folder(module: Path) -> Path:
    """Name a folder of the user's by all that the module imports: numba misses edits to helpers and constants."""
    digest = hashlib.sha256(repr((numba.config.BOUNDSCHECK, LANES)).encode())  # type: ignore[attr-defined]
    for source in sorted(_sources(module)):
        digest.update(source.read_bytes())
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("NUMBA_CACHE_DIR") or os.path.join(user_cache, "fsnerf")
    return Path(root) / f"kernels-{digest.hexdigest()[:16]}"


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first call, without the GIL, and cache on disk."""
    compiled = numba.njit(**_OPTIONS | options)(function)
    # numba reads its cache folder from a global, once, when the cache is made.
    config: Any = numba.config
    previous, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder(Path(function.__code__.co_filename)))
    with contextlib.suppress(RuntimeError):  # With nowhere to write, every process compiles.
        compiled._cache = _OptionalCache(function)
    config.CACHE_DIR = previous
    return compiled


def exact_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel without fused multiply-adds, so that it rounds after each operation as torch does."""
    return kernel(function, fastmath=False)


def _helper(**options: bool) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return numba.njit(no_cpython_wrapper=True, **options, **_OPTIONS)  # type: ignore[call-overload]


# Helpers of kernels. Only an allocator counts references to arrays: that is atomic, and too slow for an inner loop.
allocator = _helper(forceinline=True, _nrt=True)
inline = _helper(forceinline=True, _nrt=False)
subroutine = _helper(_nrt=False)


@inline
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """Return the start and end of this thread's even share of `count` items."""
    return count * part // parts, count * (part + 1) // parts


def array(tensor: Shaped[Tensor, "*shape"], dtype: torch.dtype = torch.float32) -> Shaped[np.ndarray, "*shape"]:
    """Return the tensor as kernels take it, sharing its memory if it is contiguous and of that type already."""
    # A step comes here a hundred times, and asking is much quicker than converting for nothing.
    if tensor.dtype is not dtype or not tensor.is_contiguous():
        tensor = tensor.detach().to(dtype).contiguous()
    return tensor.numpy(force=True)


def empty(*shape: int) -> Shaped[Tensor, "*shape"]:
    return torch.empty(shape, dtype=torch.float32, device="cpu")
