"""`fsnerf view`: a run in nerfstudio's viewer, with our panel."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from fsnerf_plugin.errors import require_range
from fsnerf_plugin.runs.places import config_path


@dataclass
class View:
    """Look at a trained scene in a browser, clean it up, measure it and export it."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run's folder, or its config.yml."""
    port: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Where to listen, on this machine only. By default 7007, or another if that is taken."""

    def main(self) -> None:
        require_range("port", self.port, 1, 65535)
        path = config_path(self.run)
        from fsnerf_plugin.ns.panel.serving import serving
        from fsnerf_plugin.runs.opening import OpenedRun

        with serving(OpenedRun(path), self.port), suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)
