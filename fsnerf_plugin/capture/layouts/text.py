"""Text files as editors and other systems save them."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charset_normalizer import from_bytes

from fsnerf_plugin.capture.limits import MAX_TEXT_BYTES
from fsnerf_plugin.errors import FsnerfError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report the system's refusals under the file's name."""
    try:
        if path.is_fifo():
            raise FsnerfError(f"{path} is a pipe, which would never end. Give a file.")
        yield
    except OSError as error:
        raise FsnerfError(f"cannot read {path}: {error.strerror}. Check the file and its permissions.") from None


def read_text(path: Path, size: int = -1) -> str:
    """Decode the file, or its first `size` bytes, from UTF-8, UTF-16 or Windows-1252, with any line ends."""
    with reading(path), path.open("rb") as file:
        if size < 0 and path.stat().st_size > MAX_TEXT_BYTES:
            raise FsnerfError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**9} GB. Export it as binary.")
        # All of it must decode, but only its plain start is judged as prose: names in two scripts look like a mess.
        found = from_bytes(file.read(size), steps=1, chunk_size=24, threshold=math.inf, cp_isolation=_ENCODINGS).best()
    if found is None:
        raise FsnerfError(f"{path} is damaged, or is not text in UTF-8, UTF-16 or Windows-1252. Export it again.")
    return re.sub(r"\r\n?", "\n", str(found))


def numbered_lines(path: Path, size: int = -1) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, stripped, with their numbers."""
    for line_number, line in enumerate(read_text(path, size).split("\n"), start=1):
        if stripped := line.strip().strip("\x1a"):
            yield line_number, stripped


def number(value: object, what: str) -> float:
    """Parse a number, whether it is written as one or as a string. It may be infinite or NaN."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        try:
            return float(value)
        except OverflowError:
            return math.inf
        except ValueError:
            pass
    raise FsnerfError(f"{what} is {value!r:.60}, which is not a number. Write it as in 1234.5.")
