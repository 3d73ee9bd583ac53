"""From the names in a pose file, perhaps written on another machine, to the files that are here."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np

from fsnerf_plugin.capture.images import PHOTO_SUFFIXES, list_folder
from fsnerf_plugin.capture.records import Mask, Shot, some_of
from fsnerf_plugin.errors import FsnerfError

# Elsewhere a number names something else: `cam_2` is not a smaller `cam`.
_SCALED_FOLDERS = ("images", "input", "masks")
MASK_FOLDERS = ("masks", "mask")
# Python keeps each byte of a name that is not UTF-8 as a code from U+DC80 on.
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0x100)}
# In a Windows path that was pasted into JSON, "\frame" and "\r_0" are read as escapes.
_PASTED_FROM_WINDOWS = str.maketrans({"\\": "/", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"})


def fold(name: str) -> str:
    """Give one spelling to the names that Windows or macOS treat as the same, also if one is in Windows-1252."""
    return unicodedata.normalize("NFC", name.translate(_WINDOWS_1252)).casefold()


def scaled_folders(parent: Path, name: str) -> list[Path]:
    """List folders such as `images`, `images_2` and `images_8`, largest photos first."""
    pattern = re.compile(re.escape(fold(name)) + (r"(?:_([0-9]+))?" if fold(name) in _SCALED_FOLDERS else "()"))
    matches = [(pattern.fullmatch(fold(path.name)), path) for path in list_folder(parent)]
    ranked = [(int(match[1] or 0), path.name != name, path) for match, path in matches if match and path.is_dir()]
    return [path for *_, path in sorted(ranked) if any(not entry.name.startswith(".") for entry in list_folder(path))]


class Finder:
    """Finds files under a capture's folder, listing each folder once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._subfolders: dict[tuple[Path, str], Path | None] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def find(self, listed: str, within: Path | None = None) -> Path | None:
        """Find the file that `listed` means, seen from `within`. By default that is the root and then its `images`."""
        spellings = dict.fromkeys([listed, listed.strip().translate(_PASTED_FROM_WINDOWS)])
        return next(filter(None, (self._find(text, within) for text in spellings)), None)

    def _find(self, text: str, within: Path | None) -> Path | None:
        parts = [part for part in text.split("/") if part not in ("", ".")]
        if not parts or "\0" in text or len(text) > 4096:
            return None
        base = within or self.root
        is_absolute = re.match(r"/|~/|[A-Za-z]:/|file:/", text) is not None
        if not is_absolute and (found := self._walk(base, parts)):
            return found
        # A moved capture keeps the tail of each path. It goes before the full path, which may lead to an older copy.
        is_foreign = is_absolute or parts[0] == ".."
        tails = [parts[start:] for start in range(len(parts)) if ".." not in parts[start:]] if is_foreign else []
        if not is_foreign and fold(parts[0]) == fold(base.resolve().name):
            tails.append(parts[1:])
        if within is None and (is_foreign or len(parts) == 1):
            tails.append(["images", parts[-1]])
        for tail in tails:
            if tail and (found := self._walk(base, tail)):
                return found
        return Path(text) if is_absolute and os.path.isfile(text) else None

    def mask_beside(self, photo: Path, photo_folder: Path) -> Mask | None:
        """Find COLMAP's `masks/photo.jpg.png`, or `masks/photo.png`, or `masks/photo_mask.png`.

        masks.py has the other names, which a run uses only if its `Reading` says so.
        """
        parent = photo_folder.parent if photo_folder != self.root else self.root
        folder = next(filter(None, (self.subfolder(parent, name) for name in MASK_FOLDERS)), None)
        if folder is None or not photo.is_relative_to(photo_folder):
            return None
        *subfolders, name = photo.relative_to(photo_folder).parts
        paths = (self._walk(folder, [*subfolders, mask]) for mask in (f"{name}.png", name, f"{photo.stem}_mask.png"))
        return next((Mask(path) for path in paths if path), None)

    def _walk(self, folder: Path, parts: list[str]) -> Path | None:
        for part in parts[:-1]:
            subfolder = self.subfolder(folder, part)
            if subfolder is None:
                return None
            folder = subfolder
        return self._file(folder, parts[-1])

    def subfolder(self, folder: Path, name: str) -> Path | None:
        if name == "..":
            return folder.resolve().parent
        if (folder, name) not in self._subfolders:
            self._subfolders[folder, name] = next(iter(scaled_folders(folder, name)), None)
        return self._subfolders[folder, name]

    def _file(self, folder: Path, name: str) -> Path | None:
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            for path in filter(os.path.isfile, list_folder(folder)):
                self._listings[folder][fold(path.name)].append(path)
        listing = self._listings[folder]
        stem, suffix = os.path.splitext(fold(name))
        stem = stem if suffix in (*PHOTO_SUFFIXES, ".heic", ".exr") else fold(name)
        matches = listing.get(fold(name)) or [p for ending in PHOTO_SUFFIXES for p in listing.get(stem + ending, [])]
        # Blender's layout leaves out ".png".
        matches = [path for path in matches if path.name in (name, f"{name}.png")] or matches
        if len(matches) > 1:
            raise FsnerfError(
                f"{folder / name} could be {' or '.join(path.name for path in matches)}. Remove all but one of them."
            )
        return matches[0] if matches else None


def distinct_views(views: list[Shot], pose_file: Path) -> list[Shot]:
    """Keep one view of each photo. A photo may be listed again only with the same pose."""
    by_name: dict[str, Shot] = {}
    for view in views:
        if not np.allclose(by_name.setdefault(view.name, view).pose, view.pose, rtol=1e-9):
            raise FsnerfError(f"{pose_file} gives {view.name} two different poses. Remove the wrong entry.")
    return list(by_name.values())


def report_missing(views: list[Shot], missing: list[str], pose_file: Path) -> list[str]:
    if not views and not missing:
        raise FsnerfError(f"{pose_file} lists no photos. Pose them again, for example with `fsnerf prepare`.")
    if not views:
        raise FsnerfError(
            f"none of the photos that {pose_file} lists is there: {some_of(missing)}. "
            "Put them in the capture's `images` folder, or correct the paths."
        )
    total = len(views) + len(missing)
    return [f"{pose_file} lists {total} photos; skipping {len(missing)} missing: {some_of(missing)}"] if missing else []
