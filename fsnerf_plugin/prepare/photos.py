"""Read the user's photos once, into the copies that the capture keeps and the small ones that are matched."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image

from fsnerf_plugin.capture.images import open_photo
from fsnerf_plugin.capture.layouts.finder import fold
from fsnerf_plugin.console import progress, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.exif import Camera, read_camera

# SIFT doubles the image first. Poses are already right to a fraction of a degree here, and time grows with the area.
MATCHING_SIDE = 1024
_MIN_SIDE = 32


@dataclass(frozen=True)
class StagedPhoto:
    name: str
    """What the user knows it by."""
    copy: Path
    """Upright, full size, sRGB and without metadata, so that nothing turns it again or tells where it was taken."""
    small: Path
    small_size: tuple[int, int]
    camera: Camera
    portrait: bool
    """If so, the small copy is turned a quarter to the left, so that one camera serves both ways of holding it."""


class Stage:
    """The photos so far, and the folder that holds their copies."""

    def __init__(self, work: Path, names_in_use: Collection[str] = ()) -> None:
        self._names = set(map(fold, names_in_use))
        self.photos: list[StagedPhoto] = []
        self._copies, self._smalls = work / "copies", work / "small"
        self._copies.mkdir()
        self._smalls.mkdir()

    def add(self, name: str, image: Image.Image, camera: Camera) -> None:
        suffix = ".png" if name.lower().endswith(".png") or image.mode == "RGBA" else ".jpg"
        stem = Path(name).stem
        # IMG_1.HEIC and IMG_1.JPG would both become IMG_1.jpg.
        while fold(stem + suffix) in self._names:
            stem += "_"
        self._names.add(fold(stem + suffix))
        copy = self._copies / (stem + suffix)
        # Each format ignores the other's settings.
        image.save(copy, compress_level=3, quality=95, subsampling=0)

        # What lies under transparent pixels is not part of the photo.
        small = Image.new("RGB", image.size)
        small.paste(image, mask=image if image.mode == "RGBA" else None)
        small.thumbnail((MATCHING_SIDE, MATCHING_SIDE), Image.Resampling.LANCZOS)
        if portrait := image.height > image.width:
            small = small.transpose(Image.Transpose.ROTATE_90)
        small_path = self._smalls / f"{len(self.photos):05d}.bmp"
        small.save(small_path)
        self.photos.append(StagedPhoto(name, copy, small_path, small.size, camera, portrait))


def read_photos(paths: list[Path], folder: Path, stage: Stage) -> dict[str, str]:
    """Stage the photos, and return the reason for each that is of no use."""
    pillow_heif.register_heif_opener()
    unusable = {}
    for path in progress(paths, f"reading {len(paths)} photos"):
        name = path.relative_to(folder).as_posix()
        try:
            image = open_photo(path, by_profile=True)
            check_usable(image, path)
        except FsnerfError as error:
            unusable[name] = str(error)
            warn(f"leaving out a photo: {error}")
        else:
            stage.add(name, image, read_camera(path, *image.size))
    return unusable


def check_usable(image: Image.Image, path: Path) -> None:
    if min(image.size) < _MIN_SIDE:
        raise FsnerfError(f"{path} is only {image.width}x{image.height}. Use it at its full size.")
    if _is_360_degrees(image):
        raise FsnerfError(
            f"{path} is a 360-degree picture, which fsnerf cannot use. "
            "Export ordinary flat views of the subject from the camera's app, all with one field of view."
        )


def _is_360_degrees(image: Image.Image) -> bool:
    """Tell a 360-degree picture from a flat one of the same shape, whose right edge does not run on into its left."""
    if abs(image.width - 2 * image.height) > 1:
        return False
    grey = np.asarray(image.convert("L").resize((256, 128), Image.Resampling.BOX), np.float32)
    across_seam = np.abs(grey[:, 0] - grey[:, -1]).mean()
    beside_seam = np.abs(grey[:, [0, -1]] - grey[:, [1, -2]]).mean()
    # Each of the outermost rows shows a single point, straight up or straight down.
    along_poles, along_equator = (np.abs(np.diff(grey[rows])).mean() for rows in ([0, -1], slice(48, 80)))
    # Before a plain backdrop, both edges are blank and prove nothing.
    return beside_seam > 0.5 and across_seam < 1.6 * beside_seam and along_poles < 0.5 * along_equator
