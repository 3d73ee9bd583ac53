"""A zip file of photos, as chat apps and cloud albums hand them out."""

import zipfile
import zlib
from pathlib import Path

from fsnerf_plugin.errors import FsnerfError

MOST_FILES, MOST_GIGABYTES = 10_000, 20


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unpack(path: Path, folder: Path | None) -> None:
    """Check the archive by its index, and unpack it if a folder is given. zipfile keeps every name inside that."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            if len(entries) > MOST_FILES or sum(entry.file_size for entry in entries) > 1e9 * MOST_GIGABYTES:
                raise FsnerfError(
                    f"{path} holds over {MOST_FILES:,} files or {MOST_GIGABYTES} GB. Unpack it, and give a folder "
                    "with the photos of one scene."
                )
            if folder is not None:
                folder.mkdir()
                archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise FsnerfError(
            f"{path} is damaged, has a password, or is packed in an unusual way. Unpack it, and give the folder."
        ) from error
