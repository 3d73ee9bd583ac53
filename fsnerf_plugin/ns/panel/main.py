"""Puts the panel together, above the viewer's own controls."""

from nerfstudio.viewer.viewer import Viewer

from fsnerf_plugin import editing
from fsnerf_plugin.ns.panel.cleaning import Cleaning
from fsnerf_plugin.ns.panel.desk import Desk
from fsnerf_plugin.ns.panel.measuring import Measuring
from fsnerf_plugin.ns.panel.saving import Saving
from fsnerf_plugin.runs.edits import EDITS
from fsnerf_plugin.runs.opening import OpenedRun

_UNDONE = {"crop": "crop", "erase": "erasure", "keep": "choice of an object", "level": "levelling", "scale": "scale"}


def add_panel(viewer: Viewer, opened: OpenedRun | None = None) -> None:
    """Without `opened`, the run is read from the viewer's folder when the panel is first used."""
    gui = viewer.viser_server.gui
    with gui.add_folder("Finish the scene", order=0):
        # What changes in height comes last, so that no button moves from under the pointer.
        tabs, undo = gui.add_tab_group(), gui.add_button("Undo the last edit", color="gray")
        desk = Desk(viewer, opened)
        for label, kind in (("Clean up", Cleaning), ("Measure", Measuring), ("Save", Saving)):
            with tabs.add_tab(label):
                kind(desk)
        desk.jobs.on(undo, lambda: _undo(desk))
    desk.jobs.start(lambda: _resume(desk))


def _resume(desk: Desk) -> str:
    if (desk.folder / EDITS).exists():
        desk.show()
        if count := len(desk.run.edits().steps):
            return f"This run has {count} edit{'s' * (count > 1)}."
    return "Edits are stored at once, and apply to every export."


def _undo(desk: Desk) -> str:
    desk.require_leave()
    step = editing.undo(desk.run)
    desk.put_down()
    return f"The {_UNDONE[step.kind]} is undone."
