"""The files that show a scene by themselves: the page and the video."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from fsnerf_plugin.console import progress, say, warn
from fsnerf_plugin.export.destination import exported_to, save
from fsnerf_plugin.export.frames import sh_degree
from fsnerf_plugin.export.limits import limits_of
from fsnerf_plugin.export.loop import PATHS, loop_through
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.page import PageContent, fit_page
from fsnerf_plugin.export.showing import Contents, Showing, gaussians
from fsnerf_plugin.export.video import FRAMES_PER_SECOND, write_video
from fsnerf_plugin.export.viewpoints import Viewpoint
from fsnerf_plugin.export.walk import PACE
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.scene import Scene, to_bytes

_LONGEST_SIDE = 1280


def write_page(showing: Showing, file: Path, options: ExportOptions) -> Contents:
    scene, cloud, tour = showing.scene, showing.cloud, showing.tour

    def importance() -> Float[Tensor, " n"]:
        # A window shows what lies beyond the photos' borders too, so views twice as wide count as well.
        wide = [replace(view, fx=view.fx / 2, fy=view.fy / 2) for view in tour.viewpoints]
        views = progress([*tour.viewpoints, *wide], "finding the Gaussians that show least")
        return sum((cloud.blend_weights(view.camera()) for view in views), cloud.splats.opacities * 0)

    camera = at_output_size(scene, tour.viewpoints[tour.opening]).camera()
    is_transparent = options.background == "transparent"
    content = PageContent(
        title=options.title or ("3D scene" if options.plain else scene.name),
        splats=cloud.splats,
        antialiased=cloud.antialiased,
        background=None if is_transparent else scene.background.tolist(),
        tour=tour,
        limits=None if tour.kind == "walk" else limits_of(scene, tour),
        photo_focal=float(np.median([float(one.intrinsics[0, 0]) for one in scene.cameras])),
        still=with_opacity(scene, camera) if is_transparent else scene.picture(camera),
        millimetres_per_unit=scene.millimetres_per_unit,
        plain=options.plain,
    )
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
    width, height = options.pixels or (views[0].width, views[0].height)
    # One lens serves all frames, and holds the subject in each.
    span = tour.span(*views)
    views = [view.in_frame(width, height, span) for view in views]
    with exported_to(file, options.overwrite) as unfinished, closing(progress(views, "drawing the video")) as drawn:
        write_video(unfinished, (scene.picture(view.camera()) for view in drawn), width, height)
    if tour.kind == "walk" and tour.path is not None and (seconds := tour.path[-1, 0] / PACE) > 1.5 * options.seconds:
        say(f"this walk is hurried. --seconds {min(seconds, 600):.0f} would show it at an easy pace")
    words = f"{PATHS[tour.kind][1]} at {width}x{height}"
    return words, {"frames": len(views), "width": width, "height": height}


def at_output_size(scene: Scene, view: Viewpoint) -> Viewpoint:
    return view.resized(min(scene.drawable.enlargement, _LONGEST_SIDE / max(view.width, view.height)))


def with_opacity(scene: Scene, camera: Pinhole) -> UInt8[np.ndarray, "height width 4"]:
    """Draw the scene without a background."""
    rgb, _, opacity = scene.drawable.draw(camera, torch.zeros(3))
    return to_bytes(torch.cat([rgb / opacity.clamp(min=1e-4), opacity], dim=-1).clamp(0, 1))
