"""What a page, a video or a file of splats shows: the whole scene, a box of it, or its subject."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox

from fsnerf_plugin import ops
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.run import FinishedRun
from fsnerf_plugin.export.selection import drawable, rows_of
from fsnerf_plugin.export.shape.box import Box
from fsnerf_plugin.export.shape.sightings import Track
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint, tour_of
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.scene.cameras import to_pinhole
from fsnerf_plugin.splat.gaussians import activated

Picture = UInt8[np.ndarray, "height width 3"]

# Behind a subject that was cut out of its surroundings.
_BACKDROP = [0.13, 0.13, 0.14]


@dataclass(frozen=True)
class Showing:
    run: FinishedRun
    picture: Callable[[Cameras], Picture]
    background: list[float]
    splats: Splats | None
    """None for a NeRF."""
    extent: Float[np.ndarray, "n 3"] | None = None
    """Points that every view should hold, if that is not the photos' own."""

    @cached_property
    def tour(self) -> Tour:
        tour = tour_of(self.run)
        if self.extent is None:
            return tour
        centre = (self.extent.min(axis=0) + self.extent.max(axis=0)) / 2
        radius = float(np.linalg.norm(self.extent - centre, axis=1).max())
        return replace(tour, viewpoints=[_framing(view, centre, radius) for view in tour.viewpoints])


def showing_of(run: FinishedRun, options: ExportOptions, track: Track) -> Showing:
    model, splats = run.model, None
    if model.method_name == "fsnerf-splat":
        splats = drawable(activated(model.all_gaussians()))
        if len(splats.means) == 0:
            raise FsnerfError("every Gaussian of this run has faded, so there is nothing to export. Train a new run.")
    if options.box is None and not options.subject:
        return Showing(run, run.picture, model.background().tolist(), splats)
    # A colour that the run was given stays, and so does the white behind photos with transparency.
    is_chosen = model.config.background_color != "auto" or bool((model.background() == 1).all())
    background = model.background().tolist() if is_chosen else _BACKDROP
    if options.box is not None:
        return _boxed(run, splats, Box.from_viewer(options.box), background)

    # Imported here because they bring Open3D, which needs libraries that not every system has.
    from fsnerf_plugin.export.shape.cutout import NerfCutout, subject_splats
    from fsnerf_plugin.export.shape.subject import find_subject

    subject = find_subject(run, None, track)
    if splats is None:
        picture = partial(NerfCutout(model, subject).picture, background=background)
        return Showing(run, picture, background, None, subject.mesh.vertices)
    if "subject's splats" not in run.findings:
        run.findings["subject's splats"] = subject_splats(splats, subject, run.is_antialiased, track)
    splats = run.findings["subject's splats"]
    return Showing(run, partial(_draw_splats, run, splats, background), background, splats, subject.mesh.vertices)


def _boxed(run: FinishedRun, splats: Splats | None, box: Box, background: list[float]) -> Showing:
    """As nerfstudio's viewer crops."""
    if splats is None:
        return Showing(run, partial(_draw_nerf_in, run, box, background), background, None)
    splats = rows_of(splats, torch.from_numpy(np.flatnonzero(box.beyond(splats.means.numpy()) < 0)))
    if len(splats.means) == 0:
        raise FsnerfError("no Gaussian lies inside --box. Check it against the viewer's crop.")
    return Showing(run, partial(_draw_splats, run, splats, background), background, splats, splats.means.numpy())


def _draw_splats(run: FinishedRun, splats: Splats, background: list[float], camera: Cameras) -> Picture:
    device = run.model.device
    splats, behind = Splats(*(values.to(device) for values in splats)), torch.tensor(background, device=device)
    rgb = ops.backend_for(behind).rasterize(splats, to_pinhole(camera, device), behind, run.is_antialiased, False).rgb
    return (255 * rgb.clamp(0, 1)).round().byte().cpu().numpy()


def _draw_nerf_in(run: FinishedRun, box: Box, background: list[float], camera: Cameras) -> Picture:
    crop = OrientedBox(*(torch.from_numpy(part).float() for part in (box.axes, box.centre, box.sides)))
    outputs = run.model.get_outputs_for_camera(camera.to(run.model.device), crop)
    change = outputs["rgb"].new_tensor(background) - run.model.background()
    return (255 * (outputs["rgb"] + (1 - outputs["accumulation"]) * change).clamp(0, 1)).round().byte().cpu().numpy()


def _framing(view: Viewpoint, centre: Float[np.ndarray, "3"], radius: float) -> Viewpoint:
    """From the photo's side, level, and as far back as shows the whole of a ball."""
    x, y, z = centre - view.position
    half_angle = math.atan(min(view.width / view.fx, view.height / view.fy) / 2)
    return replace(
        view,
        pivot=tuple(centre.tolist()),
        distance=1.05 * max(radius, 1e-3) / math.sin(half_angle),
        yaw=math.atan2(x, y),
        pitch=math.atan2(z, math.hypot(x, y)),
        roll=0.0,
        cx=view.width / 2,
        cy=view.height / 2,
    )
