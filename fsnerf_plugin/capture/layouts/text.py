"""Text files as editors and other systems save them."""

import codecs
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fsnerf_plugin.capture.limits import MAX_LINE_CHARACTERS
from fsnerf_plugin.errors import FsnerfError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report the system's refusals under the file's name."""
    try:
        yield
    except OSError as error:
        raise FsnerfError(f"cannot read {path}: {error.strerror}. Check the file and its permissions.") from None


def _windows_fallback(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("fsnerf-cp1252", _windows_fallback)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark, and with any line ends."""
    with reading(path):
        with path.open("rb") as file:
            start = file.read(2)
        if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            encoding = "utf-16"
        elif 0 in start:
            encoding = "utf-16-be" if start[0] == 0 else "utf-16-le"
        else:
            encoding = "utf-8-sig"
        with path.open(encoding=encoding, errors="fsnerf-cp1252") as text:
            yield text


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, one in memory at a time."""
    with open_text(path) as file:
        for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), start=1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise FsnerfError(f"{path}, line {line_number} is too long to be real. Export the file again.")
            if stripped := line.strip().strip("\x1a"):
                yield line_number, stripped


def number(value: object, what: str) -> float:
    """A number, whether it is written as one or as a string. It may be infinite or NaN."""
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        try:
            return float(value)
        except OverflowError:
            return math.inf
        except ValueError:
            pass
    raise FsnerfError(f"{what} is {value!r:.60}, which is not a number. Write it as in 1234.5.")
