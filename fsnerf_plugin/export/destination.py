"""Exports replace only files that are exactly as they were exported. Each carries a checksum of itself to show that."""

import hashlib
import mmap
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from fsnerf_plugin.console import say
from fsnerf_plugin.disk import check_writable, written_whole
from fsnerf_plugin.errors import FsnerfError

_PHRASE, _BLANK = b"made by fsnerf export", b"0" * 32
_PNG, _PNG_CHUNK, _CRC_BYTES = b"\x89PNG", b"tEXt", 4
# Every format holds this as plain text. Only in a PNG does a checksum of the format's own cover it, right after it.
SIGNATURE = (_PHRASE + b" " + _BLANK).decode()


def check_destination(file: Path, overwrite: bool = False, cure: str = "Give another name, or --overwrite.") -> None:
    """Refuse a file that cannot be written or replaced now, and not after the slow part."""
    target = Path(os.path.realpath(file))
    check_writable(target.parent, f"Give another place for {file.name}.")
    try:
        if target.exists() and not (target.is_file() and (overwrite or _is_replaceable(target))):
            cure = cure if target.is_file() else "Give another name."
            raise FsnerfError(f"{file} exists and is not an earlier export, or has been changed since. {cure}")
    except OSError as error:
        raise FsnerfError(f"{file} could not be written ({error.strerror}). Give another name.") from error


@contextmanager
def exported_to(file: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to. If all goes well, its `SIGNATURE` gets the checksum, and it becomes `file`."""
    with written_whole(file) as unfinished:
        yield unfinished
        with unfinished.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as contents:
            end = contents.find(SIGNATURE.encode()) + len(SIGNATURE)
            contents[end - len(_BLANK) : end] = _checksum(contents, end)
            if contents[: len(_PNG)] == _PNG:
                crc = zlib.crc32(contents[contents.rfind(_PNG_CHUNK, 0, end) : end])
                contents[end : end + _CRC_BYTES] = crc.to_bytes(_CRC_BYTES, "big")
        # The file may have been edited while the export ran.
        check_destination(file, overwrite)


def save(file: Path, encoded: bytes, overwrite: bool = False) -> None:
    with exported_to(file, overwrite) as unfinished:
        unfinished.write_bytes(encoded)


def lacks_checksum(file: Path) -> bool:
    """Tell whether this is an export of format 2's time or before, which cannot show whether it has been edited."""
    with file.open("rb") as opened:
        return re.search(_PHRASE + rb"(?! [0-9a-f]{32})", opened.read(1_000_000)) is not None


def set_aside(file: Path) -> None:
    """Make room for an export by renaming a file that it may not replace."""
    if file.is_file() and not _is_replaceable(file):
        names = (file.with_stem(f"{file.stem}-earlier{f'-{number}' * (number > 1)}") for number in count(1))
        say(f"the earlier {file.name} is now {file.rename(next(name for name in names if not os.path.lexists(name)))}")


def _is_replaceable(path: Path) -> bool:
    if path.stat().st_size == 0:
        return True
    with path.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        # A long video has its index before the signature.
        start = contents.find(_PHRASE, 0, 10_000_000)
        end = start + len(SIGNATURE)
        return start >= 0 and contents[end - len(_BLANK) : end] == _checksum(contents, end)


def _checksum(contents: mmap.mmap, end: int) -> bytes:
    """Hash all but the checksum's own place, which ends at `end`."""
    with memoryview(contents) as view:
        digest = hashlib.sha256(view[: end - len(_BLANK)])
        digest.update(view[end + _CRC_BYTES * (view[: len(_PNG)] == _PNG) :])
    return digest.hexdigest()[: len(_BLANK)].encode()
