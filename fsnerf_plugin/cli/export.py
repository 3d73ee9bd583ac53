"""`fsnerf export`: a run to a file that others can open."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from fsnerf_plugin import api
from fsnerf_plugin.export.destination import check_destination
from fsnerf_plugin.export.options import ExportOptions


@dataclass
class Export:
    """Write a trained scene as a web page, a video, a picture, a mesh or a file of splats, with its edits."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run's folder, or its config.yml."""
    file: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="FILE")]
    """Its suffix chooses: .html for a browser, .mp4 for a loop, .png for a still, .spz or .ply for splats, .glb or
    .stl for a mesh."""
    options: Annotated[ExportOptions, tyro.conf.arg(name="")] = field(default_factory=ExportOptions)

    def main(self) -> None:
        self.options.check(self.file)
        check_destination(self.file, self.options.overwrite)
        api.open_run(self.run, verbose=True).export(self.file, **asdict(self.options))
