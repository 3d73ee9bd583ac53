"""Read the user's photos once, into the copies that the capture keeps and the small ones that are matched."""

from dataclasses import dataclass
from pathlib import Path

import pillow_heif
from PIL import Image

from fsnerf_plugin.capture.images import PHOTO_SUFFIXES, list_photos, open_photo
from fsnerf_plugin.console import progress, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.exif import Camera, read_camera

# SIFT doubles the image first. Poses are already right to a fraction of a degree here, and time grows with the area.
MATCHING_SIDE = 1024


@dataclass(frozen=True)
class StagedPhoto:
    original: Path
    copy: Path
    """Upright, full size, and without metadata, so that nothing turns it again or tells where it was taken."""
    small: Path
    small_size: tuple[int, int]
    camera: Camera


def find_photos(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise FsnerfError(f"{folder} is not a folder. Give the folder that holds the photos.")
    return list_photos(folder, (*PHOTO_SUFFIXES, ".heic", ".heif"))


def read_photos(paths: list[Path], work: Path) -> list[StagedPhoto]:
    """A photo that cannot be read is named and left out."""
    pillow_heif.register_heif_opener()
    copies, smalls = work / "copies", work / "small"
    copies.mkdir()
    smalls.mkdir()
    photos: list[StagedPhoto] = []
    for path in progress(paths, f"reading {len(paths)} photos"):
        try:
            image = open_photo(path)
        except FsnerfError as error:
            warn(f"leaving out a photo: {error}")
            continue
        lossless = path.suffix.lower() == ".png" or image.mode == "RGBA"
        copy = _free_name(copies, path.stem, ".png" if lossless else ".jpg")
        # Each format ignores the other's settings.
        image.save(copy, compress_level=3, quality=95, subsampling=0)
        small, small_path = image.convert("RGB"), smalls / f"{len(photos):04d}.bmp"
        small.thumbnail((MATCHING_SIDE, MATCHING_SIDE), Image.Resampling.LANCZOS)
        small.save(small_path)
        photos.append(StagedPhoto(path, copy, small_path, small.size, read_camera(path, *image.size)))
    return photos


def _free_name(folder: Path, stem: str, suffix: str) -> Path:
    """IMG_1.HEIC and IMG_1.JPG would both become IMG_1.jpg."""
    while (folder / f"{stem}{suffix}").exists():
        stem += "_"
    return folder / f"{stem}{suffix}"
