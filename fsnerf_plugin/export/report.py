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

from fsnerf_plugin.export.destination import SIGNATURE, check_destination, exported_to
from fsnerf_plugin.export.next_photos import ADVICE, ENOUGH_PHOTOS, STEP_DEGREES, suggest_photos, thinly_seen
from fsnerf_plugin.export.privacy import without_folders
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint, tour_of
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.runs.comparison import compare, depth_advice
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.runs.scene import Scene, to_bytes
from fsnerf_plugin.scene.cameras import pixel_rays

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


def write_report(run: OpenedRun, file: Path, warnings: Sequence[str] = (), overwrite: bool = False) -> None:
    check_destination(file, overwrite)
    scene, (dataset, held_out) = run.scene, run.photos.scored_photos()
    tour = tour_of(scene)
    suggestions = suggest_photos(scene, tour)
    warnings = [without_folders(text, [run.folder, *run.capture_folders]) for text in warnings]
    plan = _plan_around([*tour.viewpoints, *(one.viewpoint for one in suggestions)])
    pairs = [compare(scene, dataset, index, held_out) for index in evenly_spread(len(dataset), _MOST_PAIRS)]
    source = (files("fsnerf_plugin.export") / "report.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        signature=SIGNATURE,
        title=scene.name,
        photo_count=len(scene.cameras),
        confirmed_share=scene.confirmed_share,
        warnings=list(dict.fromkeys(filter(None, [*warnings, depth_advice(scene)]))),
        tour=tour,
        plan=plan,
        plan_side=_PLAN_SIDE,
        from_above=_from_above(scene, tour, plan),
        suggestions=[(one, _tinted(scene, one.viewpoint)) for one in suggestions],
        advice=ADVICE.get(tour.kind),
        step_degrees=STEP_DEGREES,
        enough_photos=ENOUGH_PHOTOS,
        pairs=sorted(pairs, key=lambda pair: pair.score.psnr),
        scored_count=len(dataset),
        held_out=held_out,
        jpeg=_jpeg_url,
    )
    with exported_to(file, overwrite) as unfinished:
        unfinished.write_bytes(page.encode(errors="replace"))


def _plan_around(views: Sequence[Viewpoint]) -> GroundPlan:
    places = np.array([place for view in views for place in (view.position, view.pivot)])[:, :2]
    low, high = places.min(axis=0), places.max(axis=0)
    return GroundPlan((low + high) / 2, max(1.2 * float((high - low).max()), views[0].distance))


def _from_above(scene: Scene, tour: Tour, plan: GroundPlan) -> UInt8[np.ndarray, "side side 3"]:
    """Draw what the photos show as dots. A render from up there would show the ceiling, or guesses."""
    dots = []
    for index in evenly_spread(len(tour.viewpoints), _PLAN_PHOTOS):
        view = tour.viewpoints[index]
        camera = view.resized(_PLAN_SIDE / max(view.width, view.height)).camera()
        render, (origin, rays) = scene.render(camera), pixel_rays(camera)
        is_sure = (render.accumulation > 0.5) & (thinly_seen(scene, camera, render) == 0)
        dots.append(torch.cat([origin + rays * render.z, render.rgb], dim=-1)[is_sure[..., 0]])
    points, colors = np.hsplit(torch.cat(dots).numpy(), 2)
    pixels = np.floor(plan.pixels(points)).astype(int)
    inside = ((pixels >= 0) & (pixels < _PLAN_SIDE)).all(axis=1)
    # Each pixel starts with a little white, so that stray dots fade.
    sums = np.ones((_PLAN_SIDE, _PLAN_SIDE, 4))
    np.add.at(sums, (pixels[inside, 1], pixels[inside, 0]), np.pad(colors[inside], [(0, 0), (0, 1)], constant_values=1))
    return (255 * sums[..., :3] / sums[..., 3:]).astype(np.uint8)


def _tinted(scene: Scene, view: Viewpoint) -> UInt8[np.ndarray, "height width 3"]:
    camera = view.resized(min(_PICTURE_SIDE / max(view.width, view.height), 1)).camera()
    render = scene.render(camera)
    return to_bytes(torch.lerp(render.rgb, torch.tensor(_THIN_TINT), 0.4 * thinly_seen(scene, camera, render)))


def _jpeg_url(picture: UInt8[np.ndarray, "height width 3"]) -> str:
    image, encoded = Image.fromarray(picture), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(encoded, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
