"""From a finished run to the file that a suffix asks for. It prints nothing."""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path

from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import check_destination, written_whole
from fsnerf_plugin.export.frames import RIGHT_DOWN_FORWARD, RIGHT_UP_BACK, capture_frame, in_frame, sh_degree
from fsnerf_plugin.export.loop import loop_through
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.page import PageContent, fit_page
from fsnerf_plugin.export.ply import encode_ply
from fsnerf_plugin.export.run import FinishedRun
from fsnerf_plugin.export.selection import contributions
from fsnerf_plugin.export.shape.sightings import Track
from fsnerf_plugin.export.showing import Showing, showing_of
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.export.video import FRAMES_PER_SECOND, write_video
from fsnerf_plugin.export.viewpoints import Viewpoint
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.scene.cameras import to_pinhole

_LONGEST_SIDE = 1280
# The NeRF's time goes with its pixels. Splats cost little more at twice the photos' size.
_MOST_ENLARGEMENT = {"fsnerf": 1, "fsnerf-splat": 2}


@dataclass(frozen=True)
class Exported:
    file: Path
    contents: str
    """Such as "148,000 Gaussians"."""
    warnings: tuple[str, ...] = ()


def export(run: FinishedRun, file: Path, options: ExportOptions | None = None, track: Track | None = None) -> Exported:
    """Writes the format that the suffix names. `track`, such as `console.progress`, is given the steps of slow work."""
    options, track, suffix = (
        options or ExportOptions(),
        track or (lambda steps, description: steps),
        file.suffix.lower(),
    )
    options.check(file)
    check_destination(file, run.capture)
    if suffix in (".glb", ".stl") or (options.subject and options.box is None):
        _require_open3d()
    if suffix in (".glb", ".stl"):
        return _export_mesh(run, file, options, track)
    if suffix != ".mp4" and run.model.method_name != "fsnerf-splat":
        raise FsnerfError(
            f"{file} needs splats, and this run is a NeRF. Export an .mp4, a .glb or an .stl, or train with "
            "`ns-train fsnerf-splat`."
        )
    showing = showing_of(run, options, track)
    if suffix == ".mp4" or showing.splats is None:
        return _export_video(showing, file, options, track)
    if suffix == ".html":
        return _export_page(showing, showing.splats, file, options, track)
    return _export_splats(run, showing.splats, file, options)


def _require_open3d() -> None:
    try:
        importlib.import_module("open3d")
    except (ImportError, OSError) as error:
        raise FsnerfError(
            f"meshes and --subject need Open3D, which does not load ({error}). `fsnerf doctor` prints the line that "
            "installs its libraries."
        ) from error


def _export_mesh(run: FinishedRun, file: Path, options: ExportOptions, track: Track) -> Exported:
    from fsnerf_plugin.export.meshes import encode_mesh

    is_stl = file.suffix.lower() == ".stl"
    encoded, contents = encode_mesh(run, is_stl, options, track)
    with written_whole(file) as unfinished:
        unfinished.write_bytes(encoded)
    warning = "a printer needs a closed mesh. --subject gives one."
    return Exported(file, contents, (warning,) if is_stl and not options.subject else ())


def _export_splats(run: FinishedRun, splats: Splats, file: Path, options: ExportOptions) -> Exported:
    is_ply, antialiased = file.suffix.lower() == ".ply", run.is_antialiased
    frame = RIGHT_DOWN_FORWARD if is_ply else RIGHT_UP_BACK
    if options.frame == "capture":
        frame = capture_frame(run.pipeline.datamanager.train_dataparser_outputs)
    moved = in_frame(splats, frame)
    encoded = encode_ply(moved, frame.scale) if is_ply else encode_spz(moved, antialiased, frame.scale)
    with written_whole(file) as unfinished:
        unfinished.write_bytes(encoded)
    warning = "a PLY cannot say that this run is antialiased. Turn that on in the viewer, or export .spz or .html."
    return Exported(file, f"{len(splats.means):,} Gaussians", (warning,) if is_ply and antialiased else ())


def _export_page(showing: Showing, splats: Splats, file: Path, options: ExportOptions, track: Track) -> Exported:
    run, tour, antialiased = showing.run, showing.tour, showing.run.is_antialiased

    def importance() -> Float[Tensor, " n"]:
        # Twice as wide as the photos, since a window shows what lies beyond their borders too.
        wide = [replace(view, fx=view.fx / 2, fy=view.fy / 2) for view in tour.viewpoints]
        views = track([*tour.viewpoints, *wide], "finding the Gaussians that show least")
        return contributions(splats, (to_pinhole(view.camera(), run.model.device) for view in views), antialiased)

    still = showing.picture(_at_output_size(run, tour.viewpoints[tour.opening]).camera())
    content = PageContent(options.title or run.name, splats, antialiased, showing.background, tour, still)
    page, kept = fit_page(content, options.max_megabytes, importance)
    with written_whole(file) as unfinished:
        unfinished.write_bytes(page)
    lost = ["the harmonics above degree 1"] if sh_degree(kept) < sh_degree(splats) else []
    if dropped := len(splats.means) - len(kept.means):
        lost.append(f"the {dropped:,} Gaussians that show least")
    warning = (
        f"to fit in {options.max_megabytes:g} MB, the page leaves out {' and '.join(lost)}. "
        "A larger --max-megabytes keeps them."
    )
    return Exported(file, f"{len(kept.means):,} Gaussians", (warning,) if lost else ())


def _export_video(showing: Showing, file: Path, options: ExportOptions, track: Track) -> Exported:
    run, tour = showing.run, showing.tour
    views = [_at_output_size(run, view) for view in loop_through(tour, round(options.seconds * FRAMES_PER_SECOND))]
    width, height = views[0].width, views[0].height
    with written_whole(file) as unfinished:
        pictures = (showing.picture(view.camera()) for view in track(views, "drawing the video"))
        write_video(unfinished, pictures, width, height)
    return Exported(file, f"a {'full turn' if tour.walks_around else 'sway'} at {width}x{height}")


def _at_output_size(run: FinishedRun, view: Viewpoint) -> Viewpoint:
    return view.resized(min(_MOST_ENLARGEMENT[run.model.method_name], _LONGEST_SIDE / max(view.width, view.height)))
