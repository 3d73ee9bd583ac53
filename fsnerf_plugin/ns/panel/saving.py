"""The tab that exports into the run's folder."""

import os
from itertools import count
from pathlib import Path

from viser import ClientHandle

from fsnerf_plugin.export.files import export
from fsnerf_plugin.export.options import OPTIONS_OF, SPLAT_SUFFIXES, ExportOptions
from fsnerf_plugin.ns.panel.desk import Desk
from fsnerf_plugin.runs.edits import in_folder

_FORMATS = {
    "Web page (.html)": ".html",
    "Picture of this view (.png)": ".png",
    "Video (.mp4)": ".mp4",
    "Mesh (.glb)": ".glb",
    "Mesh to print (.stl)": ".stl",
    "Splats (.spz)": ".spz",
    "Splats (.ply)": ".ply",
}
_AS_SHOWN = "as shown"
_STILL_SIDE = 1920


class Saving:
    def __init__(self, desk: Desk) -> None:
        self._desk, gui, has_splats = desk, desk.server.gui, desk.viewer.get_model().has_splats
        formats = [name for name, suffix in _FORMATS.items() if has_splats or suffix not in SPLAT_SUFFIXES]
        self._format = gui.add_dropdown("Format", formats)
        self._subject = gui.add_checkbox("Only the subject", False, hint="The object that the photos circle.")
        self._background = gui.add_dropdown("Behind it", [_AS_SHOWN, "white", "black", "transparent"])
        self._plain = gui.add_checkbox("Plain page", False, hint="No title or toolbar, and it turns by itself.")
        self._format.on_update(lambda _: self._offer_options())
        self._offer_options()
        gui.add_button("Save the file").on_click(lambda event: desk.jobs.start(lambda: self._save(event.client)))

    def _offer_options(self) -> None:
        names = OPTIONS_OF[_FORMATS[self._format.value]]
        self._background.visible, self._plain.visible = "background" in names, "plain" in names

    def _save(self, client: ClientHandle) -> str:
        desk, suffix = self._desk, _FORMATS[self._format.value]
        desk.require_leave()
        names, background = OPTIONS_OF[suffix], self._background.value
        options = ExportOptions(
            subject=self._subject.value,
            background=background if "background" in names and background != _AS_SHOWN else None,
            plain=self._plain.value and "plain" in names,
        )
        exported = export(desk.run, self._file(suffix), options, desk.camera_of(client, _STILL_SIDE))
        return f"Wrote {exported.file.absolute()}: {exported.contents}, {exported.bytes / 1e6:.2f} MB."

    def _file(self, suffix: str) -> Path:
        """Choose a name that is free, so that nothing is replaced."""
        names = (f"exports/scene{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
        return in_folder(
            self._desk.folder, next(name for name in names if not os.path.lexists(self._desk.folder / name))
        )
