"""Writes files whole or not at all, and leaves no temporary file for good, however the program ends."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from fsnerf_plugin.errors import FsnerfError, is_out_of_memory
from fsnerf_plugin.signals import unwinding_on_signals

SCRATCH, _LOCK, _MARK = ".unfinished-", ".lock", ".fsnerf"
_LONGEST_NAME = 255


def check_writable(folder: Path, cure: str) -> None:
    """Refuse a folder that cannot be made or written to, before the slow part. Nothing is left behind."""
    if any(len(os.fsencode(name)) > _LONGEST_NAME for name in folder.parts):
        raise FsnerfError(f"a name in {folder} is too long. {cure}")
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise FsnerfError(f"{nearest} is not a folder that you can write to ({error.strerror}). {cure}") from None


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder that is removed afterwards, or after `kill -9` by the next one that is made beside it."""
    sweep(parent)
    with unwinding_on_signals():
        folder = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=parent))
        try:
            with ExitStack() as held:
                # Some network disks have no locks. There the folder stays unmarked, so that no sweep takes it.
                with suppress(OSError, NotImplementedError):
                    held.enter_context(FileLock(folder / _LOCK))
                    (folder / _MARK).touch()
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def sweep(parent: Path) -> None:
    """Remove the scratch folders of programs that have died: those are marked as ours, and their locks are free."""
    for mark in list(parent.glob(f"{SCRATCH}*/{_MARK}")):
        with suppress(OSError):
            with FileLock(mark.with_name(_LOCK), timeout=0):
                pass
            shutil.rmtree(mark.parent)


@contextmanager
def written_whole(
    file: Path, cure: str = "Free some space, or give another place.", scratch: Path | None = None
) -> Iterator[Path]:
    """Yield a path to write to, which becomes `file` if all goes well. It lies in `scratch`, or else beside `file`."""
    target = Path(os.path.realpath(file))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(scratch or target.parent) as folder:
            unfinished = folder / "file"
            yield unfinished
            with unfinished.open("r+b") as written:
                os.fsync(written.fileno())
            unfinished.replace(target)
    except Exception as error:
        # torch raises an error of its own on top of the system's.
        fault = error.__context__ if isinstance(error, RuntimeError) else error
        if not isinstance(fault, OSError) or is_out_of_memory(fault):
            raise
        raise FsnerfError(f"{file} could not be written ({fault.strerror or fault}). {cure}") from error
