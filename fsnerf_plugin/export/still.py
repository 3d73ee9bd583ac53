"""One picture of a scene, as PNG."""

import io
import math
from dataclasses import replace
from pathlib import Path

from jaxtyping import UInt8
from numpy import ndarray
from PIL import Image, PngImagePlugin

from fsnerf_plugin.export.destination import SIGNATURE, save
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.showing import Contents, Showing
from fsnerf_plugin.export.shown_files import at_output_size, with_opacity
from fsnerf_plugin.ops.contracts import Pinhole

_FILL = 0.9


def write_still(showing: Showing, file: Path, options: ExportOptions, camera: Pinhole | None = None) -> Contents:
    """Draw the view that the options describe, or that of a camera in the run's world."""
    scene = showing.scene
    camera = _camera(showing, options) if camera is None else scene.placed(camera)
    picture = with_opacity(scene, camera) if options.background == "transparent" else scene.picture(camera)
    save_png(file, picture, options.overwrite)
    return f"a picture of {camera.width}x{camera.height}", {"width": camera.width, "height": camera.height}


def save_png(file: Path, picture: UInt8[ndarray, "h w channels"], overwrite: bool = False) -> None:
    encoded, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("Software", SIGNATURE)
    Image.fromarray(picture).save(encoded, "PNG", pnginfo=notes)
    save(file, encoded.getvalue(), overwrite)


def _camera(showing: Showing, options: ExportOptions) -> Pinhole:
    """Go round the opening view's pivot, with a level horizon."""
    tour = showing.tour
    view = at_output_size(showing.scene, tour.viewpoints[tour.opening])
    pitch = min(max(view.pitch - math.radians(options.tilt), -math.pi / 2), math.pi / 2)
    view = replace(view, yaw=view.yaw - math.radians(options.turn), pitch=pitch, roll=0.0)
    span = None if tour.subject is None else view.span(tour.subject)
    view = view.in_frame(*options.pixels or (view.width, view.height), span)
    # A part has no surroundings to show. It gets one size from all sides, so that pictures of it match.
    zoom = 1.0 if span is None or showing.extent is None else _FILL / float((span / view.field).max(initial=1e-9))
    return replace(view, fx=zoom * view.fx, fy=zoom * view.fy).camera()
