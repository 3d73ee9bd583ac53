"""The plain records that the API returns."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean


@dataclass(frozen=True)
class Result:
    def to_json(self) -> str:
        """Return every field as JSON, with paths as text."""
        return json.dumps(asdict(self), default=str)


@dataclass(frozen=True)
class Prepared(Result):
    folder: Path
    """The capture, for `ns-train --data`."""
    placed: tuple[str, ...]
    """Names of the photos, or of the video's chosen frames, that are in the capture."""
    left_out: dict[str, str]
    """For each of the others, why, and what to do about it."""
    num_points: int


@dataclass(frozen=True)
class PhotoScore(Result):
    name: str
    psnr: float
    ssim: float
    cc_psnr: float
    """PSNR after the render's colours are fitted to the photo's."""


@dataclass(frozen=True)
class Scores(Result):
    """The first three are means over the photos."""

    psnr: float
    ssim: float
    cc_psnr: float
    worst: PhotoScore
    photos: tuple[PhotoScore, ...]
    held_out: bool
    """False if these are training photos, whose scores do not show how good new views are."""

    @classmethod
    def of(cls, scores: Iterable[PhotoScore], held_out: bool) -> "Scores":
        photos = tuple(scores)
        psnr, ssim, cc_psnr = (fmean(getattr(photo, name) for photo in photos) for name in ("psnr", "ssim", "cc_psnr"))
        return cls(psnr, ssim, cc_psnr, min(photos, key=lambda photo: photo.psnr), photos, held_out)


@dataclass(frozen=True)
class Exported(Result):
    file: Path
    bytes: int
    contents: str
    """Such as "148,000 Gaussians"."""
    counts: dict[str, int]
    """Those of `gaussians`, `faces`, `frames`, `width` and `height` that the format has."""
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Made(Result):
    """What `make` has done in a folder, over all calls. Its make.json holds the same."""

    placed: tuple[str, ...]
    left_out: dict[str, str]
    seconds: dict[str, float]
    """Spent on the `capture`, the `run` and the `files`."""
