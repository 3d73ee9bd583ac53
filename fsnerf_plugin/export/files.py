"""From an opened run to the file that a suffix asks for."""

from dataclasses import replace
from pathlib import Path

from fsnerf_plugin.console import kept_warnings, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import check_destination, save
from fsnerf_plugin.export.frames import RIGHT_DOWN_FORWARD, RIGHT_UP_BACK, FileFrame, capture_frame, in_frame
from fsnerf_plugin.export.options import SPLAT_SUFFIXES, ExportOptions
from fsnerf_plugin.export.parts import Part
from fsnerf_plugin.export.ply import encode_ply
from fsnerf_plugin.export.showing import Contents, gaussians
from fsnerf_plugin.export.shown_files import write_page, write_video_file
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.export.still import write_still
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.results import Exported
from fsnerf_plugin.runs.opening import OpenedRun


def export(run: OpenedRun, file: Path, options: ExportOptions | None = None, camera: Pinhole | None = None) -> Exported:
    """Write the format that the suffix names. A `camera` in the run's world overrules the options' view for a still."""
    options, suffix = options or ExportOptions(), file.suffix.lower()
    options.check(file)
    check_destination(file, options.overwrite)
    if (
        suffix == ".ply"
        and file.exists()
        and any(file.resolve().is_relative_to(place.resolve()) for place in run.capture_folders)
    ):
        raise FsnerfError(f"{file} is in the run's capture, and may be its points. Give another name.")
    splats = run.as_trained.drawable.splats
    if suffix in SPLAT_SUFFIXES and splats is None:
        raise FsnerfError(
            f"{file} needs splats, and this run is a NeRF. Export an .mp4, a .png, a .glb or an .stl, or train with "
            "`ns-train fsnerf-splat`."
        )
    if splats is not None and len(splats.means) == 0:
        raise FsnerfError("every Gaussian of this run has faded, so there is nothing to export. Train a new run.")
    with kept_warnings() as warnings:
        part = Part(run, run.edits(), options.subject, options.box)
        if suffix in (".glb", ".stl"):
            contents = _write_mesh(part, file, options)
        elif suffix in (".spz", ".ply"):
            contents = _write_splats(part, file, options)
        elif suffix == ".png":
            contents = write_still(replace(part.showing(), background=options.color), file, options, camera)
        else:
            write = write_page if suffix == ".html" else write_video_file
            contents = write(replace(part.showing(), background=options.color), file, options)
    return Exported(file, file.stat().st_size, *contents, tuple(warnings))


def _capture_frame(part: Part, options: ExportOptions) -> FileFrame | None:
    if options.frame != "capture":
        return None
    return capture_frame(part.scene.turn @ part.run.from_capture().numpy())


def _write_mesh(part: Part, file: Path, options: ExportOptions) -> Contents:
    is_stl = file.suffix.lower() == ".stl"
    surface = part.surface(needs_photos=not is_stl)
    from fsnerf_plugin.export.meshes import encode_mesh

    frame, is_level = _capture_frame(part, options), part.edits.up is not None
    encoded, contents, faces = encode_mesh(surface, part.scene, is_stl, options, frame, is_level)
    save(file, encoded, options.overwrite)
    if is_stl and not part.is_subject:
        warn("a printer needs a closed mesh. --subject gives one.")
    return contents, {"faces": faces}


def _write_splats(part: Part, file: Path, options: ExportOptions) -> Contents:
    cloud, encode = part.showing().cloud, encode_ply if file.suffix.lower() == ".ply" else encode_spz
    frame = _capture_frame(part, options) or (RIGHT_UP_BACK if options.frame == "y-up" else RIGHT_DOWN_FORWARD)

    def encoded(frame: FileFrame) -> bytes:
        return encode(in_frame(cloud.splats, frame), cloud.antialiased, frame.scale)

    if options.frame == "capture" or part.scene.millimetres_per_unit is None:
        contents = encoded(frame)
    else:
        try:
            contents = encoded(frame._replace(scale=part.scene.millimetres_per_unit / 1000))
        except FsnerfError:
            contents = encoded(frame)
            warn(
                f"SPZ cannot hold so small or so large a scene in metres, so {file.name} has no true size. A .ply has."
            )
    save(file, contents, options.overwrite)
    return gaussians(len(cloud.splats.means))
