"""From a surface to the bytes of a GLB or an STL."""

import numpy as np

from fsnerf_plugin.export.frames import RIGHT_UP_BACK, FileFrame
from fsnerf_plugin.export.mesh_files import encode_glb, encode_stl, standing_frame
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.surface.painter import Painter
from fsnerf_plugin.surface.simplifying import simplified, with_flat_sole
from fsnerf_plugin.surface.subject import Subject, Surface
from fsnerf_plugin.surface.texture import texture_of

# Photos do not show a thing's size. These, in millimetres, fit a printer and a game.
_STL_SIZE, _GLB_SIZE = 100.0, 1000.0


def encode_mesh(
    surface: Surface, name: str, is_stl: bool, options: ExportOptions, frame: FileFrame | None
) -> tuple[bytes, str, int]:
    """Return the file, what is in it, and its faces. Without a `frame`, the mesh stands on the origin."""
    mesh, level, measure = simplified(surface.mesh, options.faces), np.eye(3), ""
    if isinstance(surface, Subject) and surface.region.ground is not None:
        level = surface.solid.grid.axes.T
        mesh = with_flat_sole(mesh, level[2])
    if frame is None:
        size = options.size or (_STL_SIZE if is_stl else _GLB_SIZE)
        axes = np.eye(3) if is_stl and options.frame != "y-up" else RIGHT_UP_BACK.axes
        frame, measure = (
            standing_frame(mesh, level, axes, size if is_stl else size / 1000),
            f", {size:g} mm on its longest side",
        )
    contents = f"{'a closed' if mesh.is_closed() else 'an open'} mesh of {len(mesh.faces):,} faces{measure}"
    if is_stl:
        return encode_stl(mesh, frame), contents, len(mesh.faces)
    return (
        encode_glb(mesh, texture_of(mesh, Painter(mesh, surface.observations)), frame, name),
        contents,
        len(mesh.faces),
    )
