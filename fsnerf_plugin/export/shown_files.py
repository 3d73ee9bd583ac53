"""The files that show a scene by themselves: the page and the video."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.console import progress, warn
from fsnerf_plugin.export.destination import exported_to, save
from fsnerf_plugin.export.frames import sh_degree
from fsnerf_plugin.export.loop import PATHS, loop_through
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.page import PageContent, fit_page
from fsnerf_plugin.export.showing import Contents, Showing, gaussians
from fsnerf_plugin.export.video import FRAMES_PER_SECOND, write_video
from fsnerf_plugin.export.viewpoints import Viewpoint
from fsnerf_plugin.runs.scene import Scene

_LONGEST_SIDE = 1280


def write_page(showing: Showing, file: Path, options: ExportOptions) -> Contents:
    scene, cloud, tour = showing.scene, showing.cloud, showing.tour

    def importance() -> Float[Tensor, " n"]:
        # A window shows what lies beyond the photos' borders too, so views twice as wide count as well.
        wide = [replace(view, fx=view.fx / 2, fy=view.fy / 2) for view in tour.viewpoints]
        views = progress([*tour.viewpoints, *wide], "finding the Gaussians that show least")
        return sum((cloud.blend_weights(view.camera()) for view in views), cloud.splats.opacities * 0)

    still = scene.picture(at_output_size(scene, tour.viewpoints[tour.opening]).camera())
    title, background = options.title or scene.name, scene.background.tolist()
    content = PageContent(title, cloud.splats, cloud.antialiased, background, tour, still)
    page, kept = fit_page(content, options.max_megabytes, importance)
    save(file, page, options.overwrite)
    lost = ["the harmonics above degree 1"] if sh_degree(kept) < sh_degree(cloud.splats) else []
    if dropped := len(cloud.splats.means) - len(kept.means):
        lost.append(f"the {dropped:,} Gaussians that show least")
    if lost:
        warn(
            f"to fit in {options.max_megabytes:g} MB, the page leaves out {' and '.join(lost)}. "
            "A larger --max-megabytes keeps them."
        )
    return gaussians(len(kept.means))


def write_video_file(showing: Showing, file: Path, options: ExportOptions) -> Contents:
    scene, tour = showing.scene, showing.tour
    views = [at_output_size(scene, view) for view in loop_through(tour, round(options.seconds * FRAMES_PER_SECOND))]
    width, height = views[0].width, views[0].height
    with exported_to(file, options.overwrite) as unfinished, closing(progress(views, "drawing the video")) as drawn:
        write_video(unfinished, (scene.picture(view.camera()) for view in drawn), width, height)
    words = f"{PATHS[tour.kind][1]} at {width}x{height}"
    return words, {"frames": len(views), "width": width, "height": height}


def at_output_size(scene: Scene, view: Viewpoint) -> Viewpoint:
    return view.resized(min(scene.drawable.enlargement, _LONGEST_SIDE / max(view.width, view.height)))
