"""From an opened run to the file that a suffix asks for."""

import importlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fsnerf_plugin.console import kept_warnings, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import check_destination, save
from fsnerf_plugin.export.frames import RIGHT_DOWN_FORWARD, RIGHT_UP_BACK, FileFrame, capture_frame, in_frame
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.ply import encode_ply
from fsnerf_plugin.export.showing import Contents, Showing, gaussians
from fsnerf_plugin.export.shown_files import write_page, write_video_file
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.results import Exported
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.scene.box import Box

if TYPE_CHECKING:
    from fsnerf_plugin.geometry.records import View
    from fsnerf_plugin.surface.subject import Subject


def export(run: OpenedRun, file: Path, options: ExportOptions | None = None) -> Exported:
    """Write the format that the suffix names."""
    options, suffix = options or ExportOptions(), file.suffix.lower()
    options.check(file)
    check_destination(file, options.overwrite)
    if (
        suffix == ".ply"
        and file.exists()
        and any(file.resolve().is_relative_to(place.resolve()) for place in run.capture_folders)
    ):
        raise FsnerfError(f"{file} is in the run's capture, and may be its points. Give another name.")
    if suffix in (".html", ".spz", ".ply") and run.scene.drawable.splats is None:
        raise FsnerfError(
            f"{file} needs splats, and this run is a NeRF. Export an .mp4, a .glb or an .stl, or train with "
            "`ns-train fsnerf-splat`."
        )
    if run.scene.drawable.splats is not None and len(run.scene.drawable.splats.means) == 0:
        raise FsnerfError("every Gaussian of this run has faded, so there is nothing to export. Train a new run.")
    with kept_warnings() as warnings:
        if suffix in (".glb", ".stl"):
            contents = _write_mesh(run, file, options)
        elif suffix == ".mp4":
            contents = write_video_file(_showing(run, options), file, options)
        elif suffix == ".html":
            contents = write_page(_showing(run, options), file, options)
        else:
            frame = _capture_frame(run, options) or (RIGHT_UP_BACK if options.frame == "y-up" else RIGHT_DOWN_FORWARD)
            contents = _write_splats(_showing(run, options), file, options, frame)
    return Exported(file, file.stat().st_size, *contents, tuple(warnings))


def _capture_frame(run: OpenedRun, options: ExportOptions) -> FileFrame | None:
    if options.frame != "capture":
        return None
    known = run.scene.from_capture
    return capture_frame((run.photos.train_dataset.from_capture() if known is None else known).numpy())


def _showing(run: OpenedRun, options: ExportOptions) -> Showing:
    return replace(_part(run, options), background=options.color)


def _part(run: OpenedRun, options: ExportOptions) -> Showing:
    if options.box is not None:
        part = run.scene.drawable.within(Box.from_viewer(options.box))
        return Showing(run.scene, part, None if part.splats is None else part.splats.means.numpy())
    if not options.subject:
        return Showing(run.scene)
    if "cut-out" not in run.findings:
        subject = _subject(run, None)
        from fsnerf_plugin.surface.cutout import cut_out

        run.findings["cut-out"] = Showing(run.scene, cut_out(run.scene.drawable, subject), subject.mesh.vertices)
    return run.findings["cut-out"]


def _views(run: OpenedRun, needs_photos: bool) -> "list[View]":
    """Read the photos that give a surface its shape. Unless a texture needs them, renders can stand in."""
    # The modules of `surface` are imported only from here on: Open3D needs libraries that not every system has.
    try:
        importlib.import_module("open3d")
    except (ImportError, OSError) as error:
        raise FsnerfError(
            f"meshes and --subject need Open3D, which does not load ({error}). `fsnerf doctor` prints the line that "
            "installs its libraries."
        ) from error
    from fsnerf_plugin.surface.observations import spread_photos

    try:
        return spread_photos(run.scene, run.photos.train_dataset)
    except FsnerfError as error:
        if needs_photos:
            raise
        warn(f"the shape is found from renders, which is less exact, since the photos cannot be used: {error}")
        return spread_photos(run.scene, None)


def _subject(run: OpenedRun, crop: Box | None, needs_photos: bool = False) -> "Subject":
    # This comes first, so that a subject that was found from renders never gets a texture.
    views = _views(run, needs_photos)
    if crop is None and "subject" in run.findings:
        return run.findings["subject"]
    from fsnerf_plugin.surface.subject import find_subject

    subject = find_subject(run.scene.drawable, views, crop)
    return run.findings.setdefault("subject", subject) if crop is None else subject


def _write_mesh(run: OpenedRun, file: Path, options: ExportOptions) -> Contents:
    crop, is_stl = None if options.box is None else Box.from_viewer(options.box), file.suffix.lower() == ".stl"
    source = _subject(run, crop, not is_stl) if options.subject else _views(run, not is_stl)
    from fsnerf_plugin.export.meshes import encode_mesh
    from fsnerf_plugin.surface.subject import scene_surface

    surface = scene_surface(run.scene.drawable, source, crop) if isinstance(source, list) else source
    encoded, contents, faces = encode_mesh(surface, run.scene.name, is_stl, options, _capture_frame(run, options))
    save(file, encoded, options.overwrite)
    if is_stl and not options.subject:
        warn("a printer needs a closed mesh. --subject gives one.")
    return contents, {"faces": faces}


def _write_splats(showing: Showing, file: Path, options: ExportOptions, frame: FileFrame) -> Contents:
    cloud, encode = showing.cloud, encode_ply if file.suffix.lower() == ".ply" else encode_spz
    save(file, encode(in_frame(cloud.splats, frame), cloud.antialiased, frame.scale), options.overwrite)
    return gaussians(len(cloud.splats.means))
