"""What the posing is asked to do. It is sent to another process."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    source: Path
    """As the user gave it."""
    folder: Path | None
    """Where the originals are, unless the source is one video."""
    originals: list[Path]
    out: Path
    num_frames: int | None
    names_in_use: set[str]
    needs_most: bool
    """Whether it is a failure if most of many photos are not placed."""
    earlier: Path | None
    """A capture of some of the same photos, whose world the new one is to have."""
