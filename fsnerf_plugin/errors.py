"""The errors that users are meant to read."""

import errno
import math
from collections.abc import Iterator
from contextlib import contextmanager

from fsnerf_plugin.terminal import as_text

MOST_STEPS = 1_000_000


class ApiError(Exception):
    """What `fsnerf_plugin.api` raises in place of `FsnerfError`, which would end a notebook's cell or a thread."""


class FsnerfError(SystemExit, Exception):
    """A fault that the user can cure. The message names the file or flag, the cause and the cure.

    The ns-* commands are nerfstudio's, so there is no place of ours to catch this. As a `SystemExit` it ends any of
    them with the message alone and status 1; as an `Exception`, programs catch it like any other error.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = f"fsnerf: error: {as_text(message)}"


def require_range(flag: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse a flag that is given and out of range."""
    if value is not None and not (low <= value <= high and value < math.inf):
        allowed = f"{low:.10g} or more" if high == math.inf else f"{low:.10g} to {high:.10g}"
        raise FsnerfError(f"--{flag.replace('_', '-')} is {value:.10g}. Give {allowed}.")


def is_out_of_memory(error: BaseException) -> bool:
    """Only Python and numpy raise `MemoryError`. torch, OpenCV, Pillow and the system each have their own words."""
    words = ("out of memory", "allocate memory", "not enough memory", "insufficient memory", "bad_alloc", "bad alloc")
    is_foreign = isinstance(error, Exception) and not isinstance(error, FsnerfError)
    return isinstance(error, MemoryError) or (is_foreign and any(word in str(error).lower() for word in words))


@contextmanager
def explaining_system_faults(place: object = None) -> Iterator[None]:
    """Explain a refused path, a full disk or lack of memory. `place` is where the work writes."""
    try:
        yield
    except (FsnerfError, ApiError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise FsnerfError(
                "memory ran out. Close other programs, or use fewer photos or --quality draft."
            ) from error
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT) and (error.filename or place):
            raise FsnerfError(f"the disk under {error.filename or place} is full. Free some space.") from error
        if isinstance(error, OSError) and error.filename:
            cure = "Check the path and its permissions, or give another."
            raise FsnerfError(f"{error.filename} cannot be used ({error.strerror}). {cure}") from error
        raise
