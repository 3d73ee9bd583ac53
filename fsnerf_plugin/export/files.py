"""From an opened run to the file that a suffix asks for."""

import importlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.console import kept_warnings, progress, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import check_destination, exported_to
from fsnerf_plugin.export.frames import RIGHT_DOWN_FORWARD, RIGHT_UP_BACK, FileFrame, capture_frame, in_frame, sh_degree
from fsnerf_plugin.export.loop import PATHS, loop_through
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.page import PageContent, fit_page
from fsnerf_plugin.export.ply import encode_ply
from fsnerf_plugin.export.showing import Showing
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.export.video import FRAMES_PER_SECOND, write_video
from fsnerf_plugin.export.viewpoints import Viewpoint
from fsnerf_plugin.results import Exported
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.splat.cloud import SplatCloud

if TYPE_CHECKING:
    from fsnerf_plugin.geometry.records import View
    from fsnerf_plugin.surface.subject import Subject

_LONGEST_SIDE = 1280

# What a file holds, in words and in numbers.
Contents = tuple[str, dict[str, int]]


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
            contents = _write_video(_showing(run, options), file, options)
        elif suffix == ".html":
            contents = _write_page(_showing(run, options), file, options)
        else:
            frame = _capture_frame(run, options) or (RIGHT_UP_BACK if options.frame == "y-up" else RIGHT_DOWN_FORWARD)
            contents = _write_splats(_showing(run, options).scene, file, options, frame)
    return Exported(file, file.stat().st_size, *contents, tuple(warnings))


def _save(file: Path, options: ExportOptions, encoded: bytes) -> None:
    with exported_to(file, options.overwrite) as unfinished:
        unfinished.write_bytes(encoded)


def _capture_frame(run: OpenedRun, options: ExportOptions) -> FileFrame | None:
    if options.frame != "capture":
        return None
    known = run.scene.from_capture
    return capture_frame((run.photos.train_dataset.from_capture() if known is None else known).numpy())


def _showing(run: OpenedRun, options: ExportOptions) -> Showing:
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
    _save(file, options, encoded)
    if is_stl and not options.subject:
        warn("a printer needs a closed mesh. --subject gives one.")
    return contents, {"faces": faces}


def _cloud(scene: Scene) -> SplatCloud:
    assert isinstance(scene.drawable, SplatCloud)
    return scene.drawable


def _gaussians(count: int) -> Contents:
    return f"{count:,} Gaussians", {"gaussians": count}


def _write_splats(scene: Scene, file: Path, options: ExportOptions, frame: FileFrame) -> Contents:
    cloud, encode = _cloud(scene), encode_ply if file.suffix.lower() == ".ply" else encode_spz
    _save(file, options, encode(in_frame(cloud.splats, frame), cloud.antialiased, frame.scale))
    return _gaussians(len(cloud.splats.means))


def _write_page(showing: Showing, file: Path, options: ExportOptions) -> Contents:
    scene, cloud, tour = showing.scene, _cloud(showing.scene), showing.tour

    def importance() -> Float[Tensor, " n"]:
        # A window shows what lies beyond the photos' borders too, so views twice as wide count as well.
        wide = [replace(view, fx=view.fx / 2, fy=view.fy / 2) for view in tour.viewpoints]
        views = progress([*tour.viewpoints, *wide], "finding the Gaussians that show least")
        return sum((cloud.blend_weights(view.camera()) for view in views), cloud.splats.opacities * 0)

    still = scene.picture(_at_output_size(scene, tour.viewpoints[tour.opening]).camera())
    title, background = options.title or scene.name, scene.background.tolist()
    content = PageContent(title, cloud.splats, cloud.antialiased, background, tour, still)
    page, kept = fit_page(content, options.max_megabytes, importance)
    _save(file, options, page)
    lost = ["the harmonics above degree 1"] if sh_degree(kept) < sh_degree(cloud.splats) else []
    if dropped := len(cloud.splats.means) - len(kept.means):
        lost.append(f"the {dropped:,} Gaussians that show least")
    if lost:
        warn(
            f"to fit in {options.max_megabytes:g} MB, the page leaves out {' and '.join(lost)}. "
            "A larger --max-megabytes keeps them."
        )
    return _gaussians(len(kept.means))


def _write_video(showing: Showing, file: Path, options: ExportOptions) -> Contents:
    scene, tour = showing.scene, showing.tour
    views = [_at_output_size(scene, view) for view in loop_through(tour, round(options.seconds * FRAMES_PER_SECOND))]
    width, height = views[0].width, views[0].height
    with exported_to(file, options.overwrite) as unfinished, closing(progress(views, "drawing the video")) as drawn:
        write_video(unfinished, (scene.picture(view.camera()) for view in drawn), width, height)
    words = f"{PATHS[tour.kind][1]} at {width}x{height}"
    return words, {"frames": len(views), "width": width, "height": height}


def _at_output_size(scene: Scene, view: Viewpoint) -> Viewpoint:
    return view.resized(min(scene.drawable.enlargement, _LONGEST_SIDE / max(view.width, view.height)))
