"""Image files of any usual kind, read as 8-bit pictures."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Bool
from PIL import ExifTags, Image, UnidentifiedImageError

from fsnerf_plugin.capture.color_profile import to_srgb
from fsnerf_plugin.capture.limits import MAX_PHOTO_PIXELS
from fsnerf_plugin.errors import FsnerfError, is_out_of_memory

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")
# `fsnerf prepare` converts these too.
ORIGINAL_SUFFIXES = (*PHOTO_SUFFIXES, ".heic", ".heif", ".hif", ".avif")

# Pillow goes by content, and hands some other formats to outside programs. HEIF needs pillow-heif registered.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "HEIF", "AVIF")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TO_STORED = {**_TO_UPRIGHT, 6: _TO_UPRIGHT[8], 8: _TO_UPRIGHT[6]}


@dataclass(frozen=True)
class Header:
    stored_size: tuple[int, int]
    orientation: int
    """The EXIF tag: 1 is upright, and from 5 up width and height trade places."""
    has_alpha: bool = field(default=False, compare=False)

    def size(self, upright: bool) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if upright and self.orientation >= 5 else (width, height)


def list_photos(folder: Path, suffixes: Collection[str] = PHOTO_SUFFIXES) -> list[Path]:
    """List the photos directly in a folder by name, without hidden files such as `._name.jpg`."""
    photos = [path for path in list_folder(folder) if path.suffix.lower() in suffixes]
    return [path for path in photos if not path.name.startswith(".") and path.is_file()]


def list_folder(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir(), key=lambda path: path.name)
    except OSError as error:
        raise FsnerfError(f"cannot list {folder}: {error.strerror}. Check the path and its permissions.") from None


def read_header(path: Path) -> Header:
    with _opened(path) as (_, header):
        return header


def is_grey(path: Path) -> bool:
    """Tell by the header. A file that cannot be read is not."""
    with suppress(FsnerfError), _opened(path) as (image, _):
        return image.mode in ("1", "L") or _is_deep_grey(image)
    return False


def open_photo(path: Path, upright: bool = True, may_shrink_by: float = 1, by_profile: bool = False) -> Image.Image:
    """Decode a photo to 8-bit RGB or RGBA, with its orientation tag applied unless `upright` is false.

    A caller that will scale it down says by how much, which lets a large JPEG decode several times faster.
    """
    with _opened(path) as (image, header):
        width, height = header.stored_size
        # A step that does not divide the size would pad the picture, and shift it against its camera.
        step = max(s for s in (1, 2, 4, 8) if s == 1 or (s <= may_shrink_by and width % s == 0 and height % s == 0))
        if step > 1:
            image.draft(None, (width // step, height // step))
        decoded = _decode(image, header, upright)
        return _to_8_bit(to_srgb(decoded) if by_profile else decoded)


def open_mask(path: Path, upright: bool) -> Bool[np.ndarray, "height width"]:
    """Read a mask as True where it is opaque or, if it has no transparency, where it is bright."""
    with _opened(path) as (image, header):
        lossy = image.format in ("JPEG", "MPO", "WEBP")
        image = _decode(image, header, upright)
        if _is_deep_grey(image):
            values, white = np.nan_to_num(np.asarray(image)), 1 if image.mode == "F" else 65535
        elif image.mode in ("1", "L") and not image.has_transparency_data:
            # The usual kind. At tens of megapixels, going through colour takes seconds.
            values, white = np.asarray(image.convert("L")), 255
        else:
            pixels, white = np.asarray(_to_8_bit(image)), 255
            is_cut_out = pixels.shape[2] == 4 and pixels[..., 3].min() < 128
            values = pixels[..., 3] if is_cut_out else pixels[..., :3].max(axis=2)
    # Dark and bright may have soft or noisy edges, or come from a colour map; anything dimmer holds labels.
    return values > (white / 2 if lossy or values.max() > 0.9 * white else 0)


def turn(image: Image.Image, orientation: int, to_upright: bool) -> Image.Image:
    """Apply an orientation tag, or undo it."""
    return image if orientation == 1 else image.transpose((_TO_UPRIGHT if to_upright else _TO_STORED)[orientation])


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image, Header]]:
    """Open an image without decoding it. Whatever then goes wrong with it is reported under its name."""
    if not Path(path).is_file():
        raise FsnerfError(f"{path} is missing. Put the image back, or correct its path.")
    too_large = f"the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels. Scale it down."
    Image.init()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's remarks on odd metadata, and on sizes within our limit.
            with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
                if image.width * image.height > MAX_PHOTO_PIXELS:
                    raise FsnerfError(f"{path} is {image.width}x{image.height}, over {too_large}")
                yield image, _header(image)
    except FsnerfError:
        raise
    except Image.DecompressionBombError:
        raise FsnerfError(f"{path} is over {too_large}") from None
    except UnidentifiedImageError:
        raise FsnerfError(
            f"{path} is damaged, or is not a JPEG, PNG, TIFF, WebP or BMP image. Copy it again, or convert it."
        ) from None
    except PermissionError:
        raise FsnerfError(f"cannot read {path}: permission denied. Make the file readable.") from None
    except Exception as error:  # Pillow's decoders raise a wide range of types.
        if is_out_of_memory(error):
            raise FsnerfError(
                f"memory ran out while reading {path}. Close other programs, or use smaller or fewer photos: "
                "fsnerf-data has --downscale-factor and --num-views."
            ) from None
        raise FsnerfError(f"{path} is cut short or damaged ({error}). Copy it again, or remove it.") from None


def _header(image: Image.Image) -> Header:
    try:
        # PNG's own `getexif` decodes the whole picture.
        tags = Image.Image.getexif(image)
    except (SyntaxError, ValueError):
        tags = Image.Exif()
    orientation = tags.get(ExifTags.Base.Orientation, 1)
    size = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]) if image.format == "TIFF" else image.size
    return Header(size, int(orientation) if orientation in _TO_UPRIGHT else 1, image.has_transparency_data)


def _decode(image: Image.Image, header: Header, upright: bool) -> Image.Image:
    image.load()
    is_upright = image.format == "TIFF"  # Pillow turns these, and only these, as it loads them.
    return image if is_upright == upright else turn(image, header.orientation, upright)


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _to_8_bit(image: Image.Image) -> Image.Image:
    if _is_deep_grey(image):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() < 16 else 255
        image = Image.fromarray(np.clip(np.round(values * (255 / white)), 0, 255).astype(np.uint8))
    converted = image.convert("RGBA" if image.has_transparency_data else "RGB")
    # A caller that saves this image must not pass on a tag that has been dealt with.
    converted.info = {}
    return converted
