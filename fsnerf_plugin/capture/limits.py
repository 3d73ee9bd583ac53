"""How large a capture may be. Each limit is checked against what a header claims, before memory is spent on it."""

from pathlib import Path

from fsnerf_plugin.errors import FsnerfError

MAX_PHOTO_PIXELS = 120_000_000
MAX_TRAINING_PIXELS = 4_000_000_000
MAX_PHOTOS = 20_000
MAX_POINTS = 10_000_000
MAX_JSON_BYTES = 64_000_000
MAX_TEXT_BYTES = 2_000_000_000
MIN_SIDE = 8


def check_photo_count(count: int, path: Path) -> None:
    if count > MAX_PHOTOS:
        raise FsnerfError(
            f"{path} claims {count:,} photos or cameras, and the limit is {MAX_PHOTOS:,}. "
            "If the file is not damaged, pose a smaller set of photos."
        )


def check_point_count(count: int, path: Path) -> None:
    if count > MAX_POINTS:
        raise FsnerfError(
            f"{path} claims {count:,} points, and the limit is {MAX_POINTS:,}. "
            "Thin the points, or remove the file: training can start without it."
        )


def check_training_pixels(pixels: int, photos: int) -> None:
    """Refuse too many training pixels, which stay in memory at three to five bytes each."""
    if pixels > MAX_TRAINING_PIXELS:
        raise FsnerfError(
            f"the {photos:,} training photos come to {pixels // 10**6:,} megapixels, and the limit is "
            f"{MAX_TRAINING_PIXELS // 10**6:,}. Give a larger --downscale-factor, or use --num-views."
        )
