"""`fsnerf prepare`: find where each photo was taken from, and write a capture that ns-train reads."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from fsnerf_plugin import api
from fsnerf_plugin.console import say


@dataclass
class Prepare:
    """Find the camera poses of photos or a video, on the CPU, and write a nerfstudio capture."""

    photos: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="INPUT")]
    """A folder or zip file of photos and clips, or a video. It is never changed."""
    out: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="OUT")]
    """A new or empty folder for the capture."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the capture in OUT. Anything else in it is kept."""
    num_frames: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """How many frames to take from a video. By default, that follows from how far the camera moved."""

    def main(self) -> None:
        prepared = api.prepare(
            self.photos, self.out, num_frames=self.num_frames, overwrite=self.overwrite, verbose=True
        )
        say(f"train with: ns-train fsnerf-splat --data {shlex.quote(str(prepared.folder))}")
