"""A page for the one who took the photos: how the scene came out, and how to make it better."""

import base64
import html
import io
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
import torch
from jaxtyping import UInt8
from PIL import Image

from fsnerf_plugin.console import progress
from fsnerf_plugin.export.destination import SIGNATURE, check_destination, save
from fsnerf_plugin.export.next_photos import (
    ADVICE,
    ENOUGH_PHOTOS,
    STEP_DEGREES,
    shows_subject,
    suggest_photos,
    thinly_seen,
)
from fsnerf_plugin.export.photo_words import label_of, noun_for
from fsnerf_plugin.export.plan import PLAN_SIDE, from_above, plan_around
from fsnerf_plugin.export.privacy import without_folders
from fsnerf_plugin.export.verdict import GRADES, Match, in_a_sentence, judge_sides
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint, tour_of, viewpoint_of
from fsnerf_plugin.runs.comparison import compare, depth_advice, paired
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.runs.scene import Scene, to_bytes
from fsnerf_plugin.scene.metrics import psnr

_MOST_PAIRS = 12
_PICTURE_SIDE = 800
_THIN_TINT = (1.0, 0.2, 0.55)
# A page's signature and title are within this many bytes of its start.
_PAGE_HEAD = 4096


def write_report(run: OpenedRun, file: Path, warnings: Sequence[str] = (), overwrite: bool = False) -> None:
    check_destination(file, overwrite)
    scene, (dataset, held_out) = run.scene, run.photos.scored_photos()
    tour, noun = tour_of(scene), noun_for(scene.photo_names)
    matches = [
        _match(scene, dataset, index, held_out) for index in progress(range(len(dataset)), f"scoring the {noun}s")
    ]
    worst = sorted(range(len(matches)), key=lambda index: matches[index].psnr)[:_MOST_PAIRS]
    sides, suggestions = judge_sides(scene, tour, matches, noun), suggest_photos(scene, tour)
    places = [one.viewpoint for one in suggestions]
    cameras = [viewpoint_of(*photo) for photo in zip(scene.cameras, scene.photo_names)]
    plan = plan_around([*tour.viewpoints, *places])
    # The map names first the photos that the report speaks of.
    spoken_of = {view.name for view in places} | {matches[index].viewpoint.name for index in worst[:3]}
    warnings = [without_folders(text, [run.folder, *run.capture_folders]) for text in warnings]
    source = (files("fsnerf_plugin.export") / "report.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        signature=SIGNATURE,
        title=scene.name,
        noun=noun,
        photo_count=len(scene.cameras),
        verdict=in_a_sentence(sides, tour),
        sides=[(side, _tinted(scene, tour, side.viewpoint)) for side in sides],
        grades=GRADES,
        link=_link_to_page(scene.name, file),
        has_splats=scene.drawable.splats is not None,
        has_subject=tour.subject is not None,
        kind=tour.kind,
        confirmed_share=scene.confirmed_share,
        warnings=list(dict.fromkeys(filter(None, [*warnings, noun == "photo" and depth_advice(scene)]))),
        cameras=cameras,
        plan=plan,
        plan_side=PLAN_SIDE,
        labels=plan.labels(sorted(cameras, key=lambda view: view.name not in spoken_of), places),
        from_above=from_above(scene, tour, plan),
        suggestions=[(one, _tinted(scene, tour, one.viewpoint)) for one in suggestions],
        advice=ADVICE.get(tour.kind),
        step_degrees=STEP_DEGREES,
        enough_photos=min(ENOUGH_PHOTOS, len(scene.cameras)),
        pairs=[(compare(scene, dataset, index, held_out), matches[index]) for index in worst],
        scored_count=len(dataset),
        held_out=held_out,
        label=label_of,
        jpeg=_jpeg_url,
    )
    save(file, page.encode(errors="replace"), overwrite)


def _match(scene: Scene, dataset: Any, index: int, held_out: bool) -> Match:
    """Work out PSNR alone, since the other scores take too long for every frame of a video."""
    camera, render, photo, mask = paired(scene, dataset, index, held_out)
    render, photo = render[mask[..., 0]], photo[mask[..., 0]]
    evened = render * (render * photo).sum(dim=0) / render.square().sum(dim=0).clamp(min=1e-6)
    plain_psnr, evened_psnr = (float(psnr((one - photo).square().mean().nan_to_num())) for one in (render, evened))
    return Match(viewpoint_of(camera, dataset.image_filenames[index].name), plain_psnr, evened_psnr, held_out)


def _link_to_page(title: str, report: Path) -> str | None:
    """Find this scene's page beside the report. The link holds only its name, so the folder may be moved or sent."""
    wanted = f"<title>{html.escape(title)}</title>".encode(errors="replace")
    for path in sorted(report.parent.glob("*.html"), key=lambda path: (path.name != "index.html", path.name)):
        if path.name != report.name and path.is_file() and os.access(path, os.R_OK):
            with path.open("rb") as opened:
                head = opened.read(_PAGE_HEAD)
            if wanted in head and SIGNATURE.rstrip("0").encode() in head:
                return quote(os.fsencode(path.name))
    return None


def _tinted(scene: Scene, tour: Tour, view: Viewpoint) -> UInt8[np.ndarray, "height width 3"]:
    """Draw a view with pink on what too few photos saw. All have one shape, so that they line up."""
    width = min(max(view.width, view.height), _PICTURE_SIDE // 3 * 2)
    camera = view.in_frame(width, width * 3 // 4, tour.span(view)).camera()
    render = scene.render(camera)
    is_thin = thinly_seen(scene, camera, render) * shows_subject(camera, render, tour.subject) * (tour.kind != "walk")
    return to_bytes(torch.lerp(render.rgb, torch.tensor(_THIN_TINT), 0.4 * is_thin))


def _jpeg_url(picture: UInt8[np.ndarray, "height width 3"]) -> str:
    image, encoded = Image.fromarray(picture), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(encoded, "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
