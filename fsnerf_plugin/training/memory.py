"""Keeps each step's memory for the next, and says what to do when there is not enough."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fsnerf_plugin.errors import FsnerfError, is_out_of_memory

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def reuse_freed_memory() -> None:
    """Have glibc keep the hundreds of megabytes that a step frees, or the next would fault each page in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def release_freed_memory() -> None:
    """Trim the heap. Call it now and then: the viewer's frames, of ever new sizes, leave gaps that nothing fits."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def explaining_lack_of_memory(doing: str, size_flags: str, what_is_kept: Callable[[], str] = str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        memory = "GPU memory" if "CUDA" in str(error) else "memory"
        raise FsnerfError(
            f"{memory} ran out while {doing}. Close other programs, or train with --quality draft, a lower "
            f"{size_flags}, or a larger --downscale-factor after fsnerf-data.{what_is_kept()}"
        ) from error
