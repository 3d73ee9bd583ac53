"""`fsnerf make`: from photos to a page that can be sent."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import tyro

from fsnerf_plugin import api
from fsnerf_plugin.console import say


@dataclass
class Make:
    """Turn photos or a video into a 3D scene in a web page, with a video of it and a report."""

    source: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="INPUT")]
    """A folder or zip file of photos and clips, a video, or a capture with poses. It is never changed."""
    out: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="OUT")]
    """The folder for the results. Give it again to carry on after an interruption, or with more photos."""
    quality: api.Quality = "standard"
    """draft is the quickest, and best the sharpest."""
    subject: tyro.conf.FlagCreatePairsOff[bool] = False
    """Show only the object that the photos circle, without the table or the room."""
    title: str | None = None
    """The page's title. By default the name of INPUT."""
    num_frames: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """How many frames to take from a video."""
    steps: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Training steps, in place of the number that suits the quality."""
    up: api.Up | None = None
    """The axis of a capture's poses that points up, if the scene comes out tilted."""

    def main(self) -> None:
        made = api.make(**asdict(self), verbose=True).made
        assert made is not None
        placed, total = len(made.placed), len(made.placed) + len(made.left_out)
        outcome = "done" if 2 * placed >= total else f"only {placed} of the {total} photos could be used"
        say(f"{outcome}. Open {self.out / 'index.html'} in a browser, or send that one file to someone")
        say(f"{self.out / 'report.html'} shows how well it went, and where another photo would help")
        say(f"to clean it up or measure it: fsnerf view {shlex.quote(str(self.out / 'run'))}")
