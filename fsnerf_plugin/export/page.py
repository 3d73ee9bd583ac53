"""One HTML file with a scene and the viewer in viewer/."""

import base64
import html
import io
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import SIGNATURE
from fsnerf_plugin.export.limits import Limits
from fsnerf_plugin.export.photo_words import label_of, noun_for
from fsnerf_plugin.export.spz import encode_spz
from fsnerf_plugin.export.viewpoints import Tour
from fsnerf_plugin.export.walk import PACE
from fsnerf_plugin.ops.contracts import Splats

_SOURCES = {
    "style": ["page.css"],
    "vertex_shader": ["splat.vert"],
    "fragment_shader": ["splat.frag"],
    "worker": ["spz.js", "sort.js", "worker.js"],
    "script": [
        *("lens.js", "picking.js", "camera.js", "orbit.js", "walk.js", "ruler.js"),
        *("controls.js", "renderer.js", "viewer.js", "bars.js", "main.js"),
    ],
}
_FEWEST_GAUSSIANS = 100


@dataclass(frozen=True)
class PageContent:
    title: str
    splats: Splats
    """In the run's world."""
    antialiased: bool
    background: list[float] | None
    """None is transparent."""
    tour: Tour
    limits: Limits | None
    """A walk has none, since it stays on its path."""
    photo_focal: float
    """The photos' usual focal length in pixels, which says how much detail there is to zoom in on."""
    still: UInt8[np.ndarray, "height width channels"]
    """Shown until the scene is drawn, and wherever it cannot be. It has opacity if the background is transparent."""
    millimetres_per_unit: float | None = None
    plain: bool = False


def encode_page(content: PageContent) -> bytes:
    still, kind = io.BytesIO(), "jpeg" if content.background else "webp"
    Image.fromarray(content.still).save(still, kind, quality=85)
    page = Template(_source("page.html")).substitute(
        {place: "\n".join(map(_source, names)) for place, names in _SOURCES.items()},
        signature=SIGNATURE,
        title=html.escape(content.title),
        look="plain" if content.plain else "",
        background=f"#{bytes(round(255 * part) for part in content.background).hex()}"
        if content.background
        else "none",
        settings=html.escape(json.dumps(_settings(content))),
        still=f"data:image/{kind};base64,{base64.b64encode(still.getvalue()).decode()}",
        spz=base64.b64encode(encode_spz(content.splats, content.antialiased)).decode(),
    )
    # A file's name need not be valid Unicode.
    return page.encode(errors="replace")


def _settings(content: PageContent) -> dict[str, Any]:
    """Gather what viewer/main.js reads. Names that the page would not show are left out of it."""
    tour, is_walk = content.tour, content.tour.kind == "walk"
    views = tour.viewpoints[:1] if is_walk else tour.viewpoints
    names = ["" if content.plain or is_walk else view.name for view in views]
    return {
        "viewpoints": [asdict(replace(view, name="")) for view in views],
        "labels": [label_of(name) for name in names],
        "noun": noun_for(names),
        "opening": tour.opening,
        "spans": None if tour.subject is None else [view.span(tour.subject).tolist() for view in views],
        "limits": content.limits and asdict(content.limits),
        "path": tour.path.round(5).tolist() if is_walk and tour.path is not None else None,
        "pace": PACE,
        "photoFocal": content.photo_focal,
        "background": content.background,
        "millimetresPerUnit": None if content.plain else content.millimetres_per_unit,
        "plain": content.plain,
    }


def fit_page(
    content: PageContent, megabytes: float, importance: Callable[[], Float[Tensor, " n"]]
) -> tuple[bytes, Splats]:
    """Return the page and its Gaussians. To fit, it loses harmonics above degree 1, then the least important ones."""
    limit, page, splats = 1e6 * megabytes, encode_page(content), content.splats
    if len(page) > limit and splats.sh_rest.shape[1] > 3:
        splats = splats._replace(sh_rest=splats.sh_rest[:, :3])
        page = encode_page(replace(content, splats=splats))
    if len(page) <= limit:
        return page, splats
    ranking, kept = importance().argsort(descending=True, stable=True), splats
    without_scene = len(encode_page(replace(content, splats=splats.rows(ranking[:1]))))
    while len(page) > limit:
        count = int(0.99 * len(kept.means) * (limit - without_scene) / max(len(page) - without_scene, 1))
        if count < _FEWEST_GAUSSIANS:
            raise FsnerfError(f"--max-megabytes is {megabytes:g}, which leaves no room for the scene. Give 1 or more.")
        kept = splats.rows(ranking[:count].sort().values)
        page = encode_page(replace(content, splats=kept))
    return page, kept


def _source(name: str) -> str:
    return (files("fsnerf_plugin.export") / "viewer" / name).read_text(encoding="utf-8")
