"""From a finished run to the bytes of a GLB or an STL."""

import numpy as np

from fsnerf_plugin.export.frames import RIGHT_UP_BACK, capture_frame
from fsnerf_plugin.export.mesh_files import encode_glb, encode_stl, standing_frame
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.run import FinishedRun
from fsnerf_plugin.export.shape.box import Box
from fsnerf_plugin.export.shape.painter import Painter
from fsnerf_plugin.export.shape.sightings import Track
from fsnerf_plugin.export.shape.simplifying import simplified, with_flat_sole
from fsnerf_plugin.export.shape.subject import find_subject, scene_surface
from fsnerf_plugin.export.shape.texture import texture_of

# Photos do not show a thing's size. These, in millimetres, fit a printer and a game.
_STL_SIZE, _GLB_SIZE = 100.0, 1000.0


def encode_mesh(run: FinishedRun, is_stl: bool, options: ExportOptions, track: Track) -> tuple[bytes, str]:
    """The file, and what is in it."""
    crop, level, stands = None if options.box is None else Box.from_viewer(options.box), np.eye(3), False
    if options.subject:
        subject = find_subject(run, crop, track)
        sightings, fine = subject.sightings, subject.mesh
        if subject.region.ground is not None:
            level, stands = subject.solid.grid.axes.T, True
    else:
        sightings, fine = scene_surface(run, crop, track)
    mesh = simplified(fine, options.faces)
    mesh = with_flat_sole(mesh, level[2]) if stands else mesh
    if options.frame == "capture":
        frame, measure = capture_frame(run.pipeline.datamanager.train_dataparser_outputs), ""
    else:
        size = options.size or (_STL_SIZE if is_stl else _GLB_SIZE)
        axes, unit = (np.eye(3), 1) if is_stl else (RIGHT_UP_BACK.axes, 1000)
        frame, measure = standing_frame(mesh, level, axes, size / unit), f", {size:g} mm on its longest side"
    contents = f"{'a closed' if mesh.is_closed() else 'an open'} mesh of {len(mesh.faces):,} faces{measure}"
    if is_stl:
        return encode_stl(mesh, frame), contents
    return encode_glb(mesh, texture_of(mesh, Painter(mesh, sightings)), frame, run.name), contents
