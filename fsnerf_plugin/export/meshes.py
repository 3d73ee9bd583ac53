"""From a surface to the bytes of a GLB or an STL."""

import numpy as np

from fsnerf_plugin.export.frames import RIGHT_UP_BACK, FileFrame
from fsnerf_plugin.export.mesh_files import encode_glb, encode_stl, standing_frame
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.surface.painter import Painter
from fsnerf_plugin.surface.simplifying import simplified, with_flat_sole
from fsnerf_plugin.surface.subject import Subject, Surface
from fsnerf_plugin.surface.texture import texture_of

# For a scene without a scale. These sizes, in millimetres, fit a printer and a game.
_STL_SIZE, _GLB_SIZE = 100.0, 1000.0


def encode_mesh(
    surface: Surface, scene: Scene, is_stl: bool, options: ExportOptions, frame: FileFrame | None, is_level: bool
) -> tuple[bytes, str, int]:
    """Return the file, what is in it, and its faces. Without a `frame`, the mesh stands on the origin.

    It is levelled by its own ground, unless the scene `is_level` by the user's choice.
    """
    mesh, level, measure = simplified(surface.mesh, options.faces), np.eye(3), ""
    if isinstance(surface, Subject) and surface.region.ground is not None:
        mesh = with_flat_sole(mesh, surface.solid.grid.axes[:, 2])
        level = level if is_level else surface.solid.grid.axes.T
    if frame is None:
        true_size = (scene.millimetres_per_unit or 0) * float(np.ptp(mesh.vertices @ level.T, axis=0).max())
        size = options.size or true_size or (_STL_SIZE if is_stl else _GLB_SIZE)
        axes = np.eye(3) if is_stl and options.frame != "y-up" else RIGHT_UP_BACK.axes
        frame, measure = (
            standing_frame(mesh, level, axes, size if is_stl else size / 1000),
            f", {round(size, 1):.10g} mm on its longest side",
        )
    contents = f"{'a closed' if mesh.is_closed() else 'an open'} mesh of {len(mesh.faces):,} faces{measure}"
    if is_stl:
        return encode_stl(mesh, frame), contents, len(mesh.faces)
    return (
        encode_glb(mesh, texture_of(mesh, Painter(mesh, surface.observations)), frame, scene.name),
        contents,
        len(mesh.faces),
    )
