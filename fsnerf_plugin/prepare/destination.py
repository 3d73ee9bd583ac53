"""Moves a finished capture into OUT: all of it or nothing, and over nothing but an earlier capture's own files."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from fsnerf_plugin.disk import SCRATCH, check_writable, scratch_folder, sweep
from fsnerf_plugin.errors import FsnerfError

PICTURE = "cameras.png"
# transforms.json comes last: without it, nothing takes the folder for a capture.
_FILES = ("points.ply", PICTURE, "transforms.json")


def check_destination(out: Path, originals: list[Path], overwrite: bool) -> None:
    for folder in (out, out / "images"):
        check_writable(folder, "Choose another OUT.")
    images = (out / "images").resolve()
    if any(place.resolve().is_relative_to(images) for path in originals for place in (path, path.parent)):
        raise FsnerfError(f"the capture would replace the originals in {out / 'images'}. Choose another OUT.")
    if not overwrite and first_file_in(out):
        raise FsnerfError(f"{out} is not empty. Choose another OUT, or replace the capture in it with --overwrite.")


def first_file_in(out: Path) -> Path | None:
    """Return any file at any depth, apart from what a killed command or a file manager left."""
    sweep(out)
    files = (path for path in out.rglob("*") if not path.is_dir() and path.name != ".DS_Store")
    return next((path for path in files if not path.relative_to(out).parts[0].startswith(SCRATCH)), None)


def mask_name(photo: Path) -> str:
    return f"{photo.name}.mask.png"


def names_in_use(out: Path) -> set[str]:
    """Name the files in `out/images` that are not an earlier capture's photos, and so will stay."""
    return {path.name for path in set((out / "images").glob("*")) - set(_earlier_images(out))}


def move_into_place(capture: Path, out: Path) -> None:
    new_folders = [folder for folder in (out / "images", out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Inside OUT, so that the finished parts move into place by renaming.
        with scratch_folder(out) as scratch:
            _swap(Path(shutil.move(capture, scratch / "new")), out, scratch)
    finally:
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()


def _earlier_images(out: Path) -> list[Path]:
    """List the photos of the capture in `out` and their masks, or the link that stands for their folder."""
    # Imported here because it brings SciPy, which --help should not wait for.
    from fsnerf_plugin.capture.layouts.transforms import read_transforms

    if (out / "images").is_symlink():
        return [out / "images"]
    try:
        views = read_transforms(out / "transforms.json").views
    except FsnerfError:
        return []
    # A mask of any other name is the user's own work.
    masks = [view.mask.path for view in views if view.mask and view.mask.path.name == mask_name(view.path)]
    paths = [view.path for view in views] + masks
    return [path for path in dict.fromkeys(paths) if path.parent == out / "images"]


def _swap(new: Path, out: Path, scratch: Path) -> None:
    old = [*(out / name for name in reversed(_FILES) if os.path.lexists(out / name)), *_earlier_images(out)]
    moves = [(path, scratch / f"old-{index}") for index, path in enumerate(old)]
    images = (
        list((new / "images").iterdir())
        if (out / "images").exists() and out / "images" not in old
        else [new / "images"]
    )
    moves += [(path, out / path.relative_to(new)) for path in (*images, *(new / name for name in _FILES))]
    done = []
    try:
        for source, target in moves:
            if os.path.lexists(target):
                raise FsnerfError(f"{target} has appeared meanwhile. Move it away, or choose another OUT.")
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
