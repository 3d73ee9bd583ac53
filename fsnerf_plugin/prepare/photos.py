"""Read the user's photos once, into the copies that the capture keeps and the small ones that are matched."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pillow_heif
from jaxtyping import Bool
from PIL import Image

from fsnerf_plugin.capture.color_profile import ADOBE_RGB, signal_to_srgb
from fsnerf_plugin.capture.images import open_mask, open_photo, read_header, turn
from fsnerf_plugin.capture.layouts.finder import fold
from fsnerf_plugin.capture.layouts.masks import mask_finder
from fsnerf_plugin.capture.lens import same_shape
from fsnerf_plugin.capture.records import Mask
from fsnerf_plugin.console import progress, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.exif import Camera, Hints, read_camera, read_hints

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
    hints: Hints
    has_alpha: bool
    mask: Path | None
    """At full size, and white where the photo is to be used."""

    def usable(self) -> Bool[np.ndarray, "height width"] | None:
        """Return the mask of the small copy."""
        if self.mask is None:
            return None
        with Image.open(self.mask) as mask:
            turned = mask.transpose(Image.Transpose.ROTATE_90) if self.portrait else mask
            return np.asarray(turned.resize(self.small_size))


class Stage:
    """The photos so far, and the folder that holds their copies."""

    def __init__(self, work: Path, names_in_use: Collection[str] = ()) -> None:
        self._names = set(map(fold, names_in_use))
        self.photos: list[StagedPhoto] = []
        self._copies, self._smalls, self._masks = work / "copies", work / "small", work / "masks"
        for folder in (self._copies, self._smalls, self._masks):
            folder.mkdir()

    def add(
        self, name: str, image: Image.Image, camera: Camera, hints: Hints | None = None, mask: Image.Image | None = None
    ) -> None:
        self.photos.append(self._staged(len(self.photos), name, image, camera, hints or Hints(), mask))

    def reopened(self, index: int) -> tuple[Image.Image, Image.Image | None]:
        photo = self.photos[index]
        return open_photo(photo.copy), Image.fromarray(open_mask(photo.mask, upright=True)) if photo.mask else None

    def replace(
        self, index: int, image: Image.Image | None, mask: Image.Image | None, camera: Camera | None = None
    ) -> None:
        """Give a photo another mask, and other pixels unless `image` is None."""
        photo = self.photos[index]
        if image is None:
            self.photos[index] = replace(photo, mask=self._saved_mask(index, mask))
        else:
            photo.copy.unlink()
            self._names.remove(fold(photo.copy.name))
            self.photos[index] = self._staged(index, photo.name, image, camera or photo.camera, photo.hints, mask)

    def _saved_mask(self, index: int, mask: Image.Image | None) -> Path | None:
        if mask is None:
            return None
        mask.save(path := self._masks / f"{index:05d}.png")
        return path

    def _staged(
        self, index: int, name: str, image: Image.Image, camera: Camera, hints: Hints, mask: Image.Image | None
    ) -> StagedPhoto:
        has_alpha = image.mode == "RGBA"
        suffix, stem = ".png" if name.lower().endswith(".png") or has_alpha else ".jpg", Path(name).stem
        # IMG_1.HEIC and IMG_1.JPG would both become IMG_1.jpg.
        while fold(stem + suffix) in self._names:
            stem += "_"
        self._names.add(fold(stem + suffix))
        copy = self._copies / (stem + suffix)
        # Each format ignores the other's settings.
        image.save(copy, compress_level=3, quality=95, subsampling=0)

        # What lies under transparent pixels is not part of the photo.
        small = Image.new("RGB", image.size)
        small.paste(image, mask=image if has_alpha else None)
        small.thumbnail((MATCHING_SIDE, MATCHING_SIDE), Image.Resampling.LANCZOS)
        if portrait := image.height > image.width:
            small = small.transpose(Image.Transpose.ROTATE_90)
        small.save(small_path := self._smalls / f"{index:05d}.bmp")
        return StagedPhoto(
            name, copy, small_path, small.size, camera, portrait, hints, has_alpha, self._saved_mask(index, mask)
        )


def read_photos(paths: list[Path], folder: Path, stage: Stage) -> dict[str, str]:
    """Stage the photos with their masks, and return the reason for each that is of no use."""
    pillow_heif.register_heif_opener()
    unusable, mask_of = {}, mask_finder(folder, set(paths))
    for path in progress(paths, f"reading {len(paths)} photos"):
        name = path.relative_to(folder).as_posix()
        try:
            image, hints = open_photo(path, by_profile=True), read_hints(path)
            check_usable(image, path, hints.is_360_degrees)
        except FsnerfError as error:
            unusable[name] = str(error)
            warn(f"leaving out a photo: {error}")
            continue
        if hints.is_adobe_rgb and image.mode == "RGB":
            image = signal_to_srgb(np.asarray(image), ADOBE_RGB, ADOBE_RGB)
        mask = _mask_for(found, path, image.size) if (found := mask_of(path)) else None
        stage.add(name, image, read_camera(path, *image.size), hints, mask)
    return unusable


def _mask_for(mask: Mask, photo: Path, size: tuple[int, int]) -> Image.Image:
    image = Image.fromarray(open_mask(mask.path, upright=True) != mask.marks_ignored)
    # Editors save a mask the way they show the photo, and scripts the way it is stored.
    for turned in (image, turn(image, read_header(photo).orientation, to_upright=True)):
        if same_shape(turned.size, size):
            return turned.resize(size)
    raise FsnerfError(
        f"the mask {mask.path} is {image.width}x{image.height}, which is not the shape of {photo}. Make it again from "
        "that photo, or move it away."
    )


def check_usable(image: Image.Image, path: Path, tagged_360_degrees: bool = False) -> None:
    if min(image.size) < _MIN_SIDE:
        raise FsnerfError(f"{path} is only {image.width}x{image.height}. Use it at its full size.")
    if tagged_360_degrees or _is_360_degrees(image):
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
