"""A page for the one who took the photos: how the scene came out, and how to make it better."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image

from fsnerf_plugin.export.destination import SIGNATURE, check_destination, written_whole
from fsnerf_plugin.export.next_photos import ENOUGH_PHOTOS, STEP_DEGREES, suggest_photos, thinly_seen
from fsnerf_plugin.export.run import FinishedRun
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint, tour_of
from fsnerf_plugin.scene.cameras import pixel_rays, to_pinhole
from fsnerf_plugin.training.comparison import compare, evenly_spread, scored_photos
from fsnerf_plugin.training.verdict import depth_advice

_MOST_PAIRS = 12
_PICTURE_SIDE = 800
_PLAN_SIDE = 400
_PLAN_PHOTOS = 16
_THIN_TINT = (1.0, 0.2, 0.55)


@dataclass(frozen=True)
class GroundPlan:
    """The square of ground that is shown from above, with +y at the top."""

    centre: Float[np.ndarray, "2"]
    side: float

    def pixels(self, points: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
        return _PLAN_SIDE * (0.5 + (points[..., :2] - self.centre) * [1, -1] / self.side)

    def mark(self, view: Viewpoint) -> dict[str, float]:
        x, y = self.pixels(view.position).round(1)
        return {"x": x, "y": y, "degrees": round(math.degrees(view.yaw), 1)}


def write_report(run: FinishedRun, file: Path, warnings: Sequence[str] = ()) -> None:
    check_destination(file)
    tour, (dataset, held_out) = tour_of(run), scored_photos(run.pipeline)
    suggestions = suggest_photos(run.model, tour)
    plan = _plan_around([*tour.viewpoints, *(one.viewpoint for one in suggestions)])
    pairs = [compare(run.pipeline, dataset, index) for index in evenly_spread(len(dataset), _MOST_PAIRS)]
    source = (files("fsnerf_plugin.export") / "report.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        signature=SIGNATURE,
        title=run.name,
        photo_count=len(run.pipeline.datamanager.train_dataset),
        confirmed_share=float(run.model.confirmed_share),
        warnings=list(dict.fromkeys(filter(None, [*warnings, depth_advice(run.model)]))),
        tour=tour,
        plan=plan,
        plan_side=_PLAN_SIDE,
        from_above=_from_above(run, tour, plan),
        suggestions=[(one, _tinted(run, one.viewpoint)) for one in suggestions],
        step_degrees=STEP_DEGREES,
        enough_photos=ENOUGH_PHOTOS,
        pairs=sorted(pairs, key=lambda pair: pair.score.psnr),
        scored_count=len(dataset),
        held_out=held_out,
        jpeg=_jpeg_url,
    )
    with written_whole(file) as unfinished:
        unfinished.write_bytes(page.encode(errors="replace"))


def _plan_around(views: Sequence[Viewpoint]) -> GroundPlan:
    places = np.array([place for view in views for place in (view.position, view.pivot)])[:, :2]
    low, high = places.min(axis=0), places.max(axis=0)
    return GroundPlan((low + high) / 2, max(1.2 * float((high - low).max()), views[0].distance))


def _from_above(run: FinishedRun, tour: Tour, plan: GroundPlan) -> UInt8[np.ndarray, "side side 3"]:
    """What the photos show, as dots. A render from up there would show the ceiling, or guesses."""
    dots = []
    for index in evenly_spread(len(tour.viewpoints), _PLAN_PHOTOS):
        view = tour.viewpoints[index]
        camera = view.resized(_PLAN_SIDE / max(view.width, view.height)).camera().to(run.model.device)
        outputs = run.model.get_outputs_for_camera(camera)
        origin, rays = pixel_rays(to_pinhole(camera, run.model.device))
        rays = torch.nn.functional.normalize(rays, dim=-1) if run.model.method_name == "fsnerf" else rays
        is_sure = (outputs["accumulation"] > 0.5) & (thinly_seen(run.model, outputs) == 0)
        dots.append(torch.cat([origin + rays * outputs["depth"], outputs["rgb"]], dim=-1)[is_sure[..., 0]].cpu())
    points, colors = np.hsplit(torch.cat(dots).numpy(), 2)
    pixels = np.floor(plan.pixels(points)).astype(int)
    inside = ((pixels >= 0) & (pixels < _PLAN_SIDE)).all(axis=1)
    # Each pixel starts with a little white, so that stray dots fade.
    sums = np.ones((_PLAN_SIDE, _PLAN_SIDE, 4))
    np.add.at(sums, (pixels[inside, 1], pixels[inside, 0]), np.pad(colors[inside], [(0, 0), (0, 1)], constant_values=1))
    return (255 * sums[..., :3] / sums[..., 3:]).astype(np.uint8)


def _tinted(run: FinishedRun, view: Viewpoint) -> UInt8[np.ndarray, "height width 3"]:
    camera = view.resized(min(_PICTURE_SIDE / max(view.width, view.height), 1)).camera().to(run.model.device)
    outputs = run.model.get_outputs_for_camera(camera)
    tinted = torch.lerp(outputs["rgb"], outputs["rgb"].new_tensor(_THIN_TINT), 0.4 * thinly_seen(run.model, outputs))
    return (255 * tinted).byte().cpu().numpy()


def _jpeg_url(picture: UInt8[np.ndarray, "height width 3"]) -> str:
    image, encoded = Image.fromarray(picture), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(encoded, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
